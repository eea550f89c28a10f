"""What a label table says: for each row a subject or a file, an age, and attributes."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from ldlage.data import dates, tables
from ldlage.data.dataset import COLUMNS
from ldlage.data.subjects import subject_key
from ldlage.errors import UserError

# The usual names of each column, the most telling first, as `plain` spells them.
ALIASES = {
    "subject": "subject subjectid person personid participant participantid patient patientid identity idnum pid id",
    "file": "file filename filepath path imagepath imagefile imagename image img photo picture sequence folder",
    "age": "agedec age ageyears ageinyears ageyrs agey realage",
    "birth": "dob dateofbirth birthdate birthday born birth",
    "date": "doa datetaken capturedate recordingdate photodate visitdate recorded taken date",
    "side": "split side set subset partition",
    "gender": "gender sex",
    "race": "race ethnicity",
}
UNKNOWN = frozenset(["", "-", "--", "\u2013", "\u2014", "?", "na", "n/a", "#n/a", "nan", "null", "none", "unknown"])
GENDERS = {"m": "M", "male": "M", "man": "M", "f": "F", "female": "F", "woman": "F"}
SIDES = {"train": "train", "training": "train", "val": "train", "valid": "train", "validation": "train"}
SIDES |= {"test": "test", "testing": "test"}
RESERVED = ("true_age", "std", "lower", "upper", "frames", "shard", "place", "where", "key", "error", "role")
MOST_CATEGORIES, LEAST_ROWS_A_CATEGORY = 12, 5  # names, notes and measurements are not attributes


class Problem(NamedTuple):
    where: str
    what: str


@dataclass
class Labels:
    rows: pd.DataFrame  # indexed by row number: `age` (NaN if unknown), attributes, and any of subject, file, side
    columns: dict[str, str]  # what each was read from
    attributes: list[str]
    table: str
    problems: list[Problem] = field(default_factory=list)

    def reject(self, reasons: pd.Series) -> None:
        """Records a problem for each row. They stay in `rows`, marked `bad`, so that their images are not unnamed."""
        self.problems += [Problem(f"{self.table}, row {row}", str(what)) for row, what in reasons.items()]
        self.rows.loc[reasons.index, "bad"] = True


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
        roles = _roles(row, named)
        return sum(map(bool, row)) > 1 and ("age" in roles or {"birth", "date"} <= roles.keys())

    wanted = "an age column, or two dates. Name it with --age-column, or them with --birth-column and --date-column."
    table = tables.read_table(url, is_header, wanted, columns_if_bare)
    header = list(table.columns)
    roles = _roles(header, named)
    for role, name in named.items():
        if role not in roles:
            raise UserError(f"{url} has no column {name!r}. Its columns are: {', '.join(header)}.")
    for name in roles.values():
        if list(map(plain, header)).count(plain(name)) > 1:
            raise UserError(f"{url} has two columns named {name!r}. Remove or rename one.")
    table = table.loc[:, ~table.columns.duplicated()]
    by_dates = "age" not in roles or ({"birth", "date"} <= named.keys() and "age" not in named)
    unused = ["age"] if by_dates else ["birth", "date"]
    if "side" in roles and "side" not in named and not table[roles["side"]].str.lower().isin(list(SIDES)).any():
        unused.append("side")
        del roles["side"]
    others = [name for name in table.columns if name not in roles.values()] if other_attributes else []
    roles = {role: name for role, name in roles.items() if role not in unused}

    text = pd.DataFrame({role: table[name] for role, name in roles.items()})
    labels = Labels(pd.DataFrame({"bad": False}, index=table.index), roles, [], url)
    _read_ages(labels, text, date_format)
    _read_names(labels, text)
    for role in ("gender", "race"):
        if role in roles:
            labels.rows[role] = categories(text[role], GENDERS if role == "gender" else {})
            labels.attributes.append(role)
    for name in others:
        values, key = categories(table[name], {}), name.casefold()
        taken = key in (*COLUMNS, *RESERVED, *ALIASES, *labels.rows.columns) or "age" in re.split(r"[\W_]", key)
        if not taken and 1 < values.nunique() <= min(MOST_CATEGORIES, len(values) / LEAST_ROWS_A_CATEGORY):
            labels.rows[key], labels.columns[key] = values, name
            labels.attributes.append(key)
    return labels


def categories(cells: pd.Series, codes: Mapping[str, str]) -> pd.Series:
    """One spelling for each value, whatever its letter case. Unknown values become empty."""

    def spelled(cell: str) -> str:
        folded = unicodedata.normalize("NFKC", cell).casefold()
        return "" if folded in UNKNOWN else codes.get(folded, folded.upper() if len(folded) == 1 else folded)

    return cells.map({cell: spelled(cell) for cell in cells.unique()}).astype(str)


def _roles(header: Sequence[str], named: Mapping[str, str]) -> dict[str, str]:
    present = {plain(name): name for name in header if name}
    roles = {role: present[plain(name)] for role, name in named.items() if plain(name) in present}
    for role, aliases in ALIASES.items():
        free = [
            present[alias] for alias in aliases.split() if alias in present and present[alias] not in roles.values()
        ]
        if free and role not in named:
            roles[role] = free[0]
    return roles


def _read_ages(labels: Labels, text: pd.DataFrame, date_format: str | None) -> None:
    if "age" in text:
        cells, unknown = text["age"], text["age"].str.casefold().isin(UNKNOWN)
        number = cells.str.normalize("NFKC").str.extract(r"(?i)^([-+]?\d*[.,]?\d+)\s*(?:y|yrs?|years?|歳)?$")[0]
        age = pd.to_numeric(number.str.replace(",", "."), errors="coerce").astype(float)
        reasons = "the age '" + cells + "' is not a number"
    else:
        unknown = text["birth"].str.casefold().isin(UNKNOWN) | text["date"].str.casefold().isin(UNKNOWN)
        age = dates.ages_between(text["birth"], text["date"], date_format, labels.table)
        reasons = "cannot read the dates '" + text["birth"] + "' and '" + text["date"] + "'"
    labels.rows["age"] = age
    labels.reject(reasons[age.isna() & ~unknown])


def _read_names(labels: Labels, text: pd.DataFrame) -> None:
    for role in ("subject", "file"):
        if role in text:
            labels.rows[role] = text[role].str.replace("\\", "/") if role == "file" else text[role]
            missing = text[role].str.casefold().isin(UNKNOWN) & labels.rows["age"].notna()
            labels.reject(text[role][missing].map(lambda _, role=role: f"it names no {role}"))
    if "subject" in text:
        ids = labels.rows["subject"] = text["subject"].str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)
        labels.reject("a spreadsheet has rounded the ID " + ids[ids.str.fullmatch(r"\d[.,]\d+[Ee]\+\d+")])
        spellings = ids.drop_duplicates()
        keys = spellings.map(subject_key)
        for _, same in spellings[keys.duplicated(keep=False)].groupby(keys):
            clash = f"the IDs {' and '.join(same)} differ only in zeros or letter case: is that one subject or two?"
            labels.reject(ids[ids.isin(same)].map(lambda _, clash=clash: clash))
    if "side" in text:
        labels.rows["side"] = text["side"].str.lower().map(SIDES)
        labels.reject("its side '" + text["side"][labels.rows["side"].isna()] + "' is neither train nor test")
