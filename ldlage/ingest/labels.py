"""What a label table says: for each row a subject or a file, an age, and attributes."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from ldlage.data.dataset import COLUMNS
from ldlage.data.subjects import subject_key
from ldlage.errors import UserError
from ldlage.ingest import dates
from ldlage.ingest.problems import Problem
from ldlage.io import tables

# The usual names of each column, the most telling first, as `plain` spells them.
ALIASES = {
    "subject": "subject subjectid person personid participant participantid patient patientid identity idnum pid id",
    "file": "file filename filepath path imagepath imagefile imagename image img photo picture sequence folder",
    "age": "agedec age ageyears ageinyears ageyrs agey realage",
    "birth": "dob dateofbirth birthdate birthday born birth",
    "date": "doa datetaken capturedate recordingdate photodate visitdate recorded taken date",
    "side": "subset split side set partition fold",
    "gender": "gender sex",
    "race": "race ethnicity",
}
UNKNOWN = frozenset(["", "-", "--", "\u2013", "\u2014", "?", "na", "n/a", "#n/a", "nan", "null", "none", "unknown"])
GENDERS = {"m": "M", "male": "M", "man": "M", "f": "F", "female": "F", "woman": "F"}
SIDES = {"train": "train", "training": "train", "val": "train", "valid": "train", "validation": "train"}
SIDES |= {"test": "test", "testing": "test"}
RESERVED = ("true_age", "std", "lower", "upper", "frames", "shard", "place", "where", "key", "error", "stratum", "unit")
AGE = r"(?i)^([-+]?\d*[.,]?\d+(?:e[-+]?\d\d?)?)\s*(?:y|yrs?|years?|歳)?$"
MAX_CATEGORIES, MIN_ROWS_PER_CATEGORY = 12, 5  # names, notes and measurements are not attributes


@dataclass
class Labels:
    """`cells` and `rows` are indexed by the row's number in the file."""

    table: str
    cells: pd.DataFrame  # the table's own text
    found: dict[str, str]  # the column for each role in ALIASES that the table has
    rows: pd.DataFrame  # `age` (NaN if unknown), `bad`, the attributes, and any of subject, file and side
    columns: dict[str, str] = field(default_factory=dict)  # what those were read from
    attributes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    def cell(self, role: str) -> pd.Series:
        return self.cells.loc[:, self.cells.columns == self.found[role]].iloc[:, 0]

    def use(self, role: str) -> pd.Series:
        self.columns[role] = self.found[role]
        return self.cell(role)

    def reject(self, reasons: pd.Series) -> None:
        """Records a problem for each row, and marks it `bad`."""
        self.problems += [Problem(f"{self.table}, row {row}", str(what)) for row, what in reasons.items()]
        self.rows.loc[reasons.index, "bad"] = True

    def require_subjects(self, image_is_subject: bool) -> None:
        if "subject" in self.rows:
            return
        if not image_is_subject:
            raise UserError(
                f"{self.table} has no subject column, so one person could land in both training and test data. Name "
                "it with --subject-column or, if every image shows a different person, pass --image-is-subject."
            )
        self.rows["subject"] = self.rows["file"] if "file" in self.rows else "row " + self.rows.index.astype(str)

    def births(self) -> pd.Series:
        """As written, but for zero padding and the time of day; empty if unknown."""
        born = self.cell("birth").mask(self.cell("birth").str.casefold().isin(UNKNOWN), "")
        return born.str.replace(dates.TIME_OF_DAY, "", regex=True).str.replace(r"\b(\d)\b", r"0\1", regex=True)

    def read_sides(self) -> None:
        """From a column that says train or test, if there is one."""
        if "side" in self.found and self.cell("side").str.lower().isin(list(SIDES)).any():
            self.rows["side"] = self.use("side").str.lower().map(SIDES)
            self.reject("its side '" + self.cell("side")[self.rows["side"].isna()] + "' is neither train nor test")


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def read_labels(
    url: str,
    named: Mapping[str, str],
    date_format: str | None = None,
    columns_if_bare: Sequence[str] = (),
    other_attributes: bool = True,
) -> Labels:
    """`named` maps a role in ALIASES to the user's name for that column."""

    def is_header(row: Sequence[str]) -> bool:
        roles = find_roles(row, named)
        return sum(map(bool, row)) > 1 and ("age" in roles or {"birth", "date"} <= roles.keys())

    def bare(first: Sequence[str]) -> Sequence[str] | None:
        return columns_if_bare if first and len(first) == len(columns_if_bare) else None

    wanted = "an age column, or two dates. Name it with --age-column, or them with --birth-column and --date-column."
    return labels_of(tables.read_table(url, is_header, wanted, bare), url, named, date_format, other_attributes)


def labels_of(
    table: pd.DataFrame,
    url: str,
    named: Mapping[str, str],
    date_format: str | None = None,
    other_attributes: bool = True,
    with_ages: bool = True,
) -> Labels:
    if unknown := set(named) - set(ALIASES):
        raise UserError(f"Unknown column role {', '.join(unknown)}. The roles are: {', '.join(ALIASES)}.")
    header = list(table.columns)
    roles = find_roles(header, named)
    for role, name in named.items():
        if role not in roles:
            raise UserError(f"{url} has no column {name!r}. Its columns are: {', '.join(header)}.")
    for name in roles.values():
        if list(map(plain, header)).count(plain(name)) > 1:
            raise UserError(f"{url} has two columns named {name!r}. Remove or rename one.")

    labels = Labels(url, table, roles, pd.DataFrame({"bad": False, "age": float("nan")}, index=table.index))
    if with_ages:
        _read_ages(
            labels, "age" not in roles or ({"birth", "date"} <= named.keys() and "age" not in named), date_format
        )
    _read_names(labels)
    for role in ("gender", "race"):
        if role in roles:
            labels.rows[role] = categories(labels.use(role), GENDERS if role == "gender" else {})
            labels.attributes.append(role)
    for name, cells in table.items() if other_attributes else []:
        key = name.casefold()
        taken = key in (*COLUMNS, *RESERVED, *ALIASES, *labels.rows.columns) or "age" in re.split(r"[\W_]", key)
        most = min(MAX_CATEGORIES, len(cells) / MIN_ROWS_PER_CATEGORY)
        if not taken and name not in roles.values() and 1 < (values := categories(cells, {})).nunique() <= most:
            labels.rows[key], labels.columns[key] = values, name
            labels.attributes.append(key)
    return labels


def categories(cells: pd.Series, codes: Mapping[str, str]) -> pd.Series:
    """One spelling for each value, whatever its letter case. Unknown values become empty."""

    def spelled(cell: str) -> str:
        folded = unicodedata.normalize("NFKC", cell).casefold()
        return "" if folded in UNKNOWN else codes.get(folded, folded.upper() if len(folded) == 1 else folded)

    return cells.map({cell: spelled(cell) for cell in cells.unique()}).astype(str)


def find_roles(header: Sequence[str], named: Mapping[str, str]) -> dict[str, str]:
    present = {plain(name): name for name in header if name}
    roles = {role: present[plain(name)] for role, name in named.items() if plain(name) in present}
    for role, aliases in ALIASES.items():
        free = [
            present[alias] for alias in aliases.split() if alias in present and present[alias] not in roles.values()
        ]
        if free and role not in named:
            roles[role] = free[0]
    return roles


def _read_ages(labels: Labels, by_dates: bool, date_format: str | None) -> None:
    if by_dates:
        born, taken = labels.use("birth"), labels.use("date")
        unknown = born.str.casefold().isin(UNKNOWN) | taken.str.casefold().isin(UNKNOWN)
        age = dates.ages_between(born, taken, date_format, labels.table)
        reasons = "cannot read the dates '" + born + "' and '" + taken + "'"
    else:
        cells = labels.use("age")
        unknown = cells.str.casefold().isin(UNKNOWN)
        number = cells.str.normalize("NFKC").str.extract(AGE)[0]
        age = pd.to_numeric(number.str.replace(",", "."), errors="coerce").astype(float)
        reasons = "the age '" + cells + "' is not a number"
    labels.rows["age"] = age
    labels.reject(reasons[age.isna() & ~unknown])


def _read_names(labels: Labels) -> None:
    for role in ("subject", "file"):
        if role in labels.found:
            names = labels.rows[role] = labels.use(role).str.replace("\\", "/") if role == "file" else labels.use(role)
            missing = names.str.casefold().isin(UNKNOWN) & labels.rows["age"].notna()
            labels.reject(pd.Series(f"it names no {role}", names.index[missing]))
    if "subject" in labels.found:
        ids = labels.rows["subject"] = labels.rows["subject"].str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)
        labels.reject("a spreadsheet has rounded the ID " + ids[ids.str.fullmatch(r"\d[.,]\d+[Ee]\+\d+")])
        spellings = ids.drop_duplicates()
        keys = spellings.map(subject_key)
        clashes = {
            spelling: f"the IDs {' and '.join(same)} differ only in zeros or letter case: is that one subject or two?"
            for _, same in spellings[keys.duplicated(keep=False)].groupby(keys)
            for spelling in same
        }
        labels.reject(ids.map(clashes).dropna())
