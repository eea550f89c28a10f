"""Which column of a table plays which role, by its name and by what it holds."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

import pandas as pd

from ldlage.errors import UserError
from ldlage.ingest import layouts
from ldlage.ingest.patterns import stem

# The usual names of each column, the most telling first, as `plain` spells them. Stored splits rely on this order.
ALIASES = {
    "subject": "subject subjectid person personid participant participantid patient patientid identity idnum pid id "
    "volunteer volunteerid individual individualid proband walker walkerid userid subj subjid subjectno subjectcode "
    "subjectname personname",
    "file": "file filename filepath path imagepath imagefile imagename image img photo picture sequence folder",
    "age": "agedec age ageyears ageinyears ageyrs agey realage agemonths ageinmonths agemo ageweeks ageinweeks agedays "
    "ageindays",
    "unit": "ageunit ageunits unitofage unit units",
    "birth": "dob dateofbirth birthdate birthday born birth",
    "date": "doa datetaken capturedate recordingdate photodate visitdate recorded taken date",
    "side": "subset split side set partition fold",
    "gender": "gender sex male ismale female isfemale",
    "race": "race ethnicity",
    "view": "view viewangle angle",
}
NAMES = {role: aliases.split() for role, aliases in ALIASES.items()}
UNKNOWN = frozenset(["", "-", "--", "\u2013", "\u2014", "?", "na", "n/a", "#n/a", "nan", "null", "none", "unknown"])
SIDES = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val"}
SIDES |= {"test": "test", "testing": "test"}
SUBSETS = {"s1", "s2"}
SAMPLE = 200  # cells, by which a column's content is judged


def plain(name: str) -> str:
    """Returns a name without its letter case and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def is_unknown(cells: pd.Series) -> pd.Series:
    return cells.str.lower().isin(list(UNKNOWN))


def candidates(header: Sequence[str], named: Mapping[str, str]) -> dict[str, list[str]]:
    """Returns the columns whose names suit each role. Where the user has named one, it is the only one."""
    present = {plain(name): name for name in header if name and not re.search(r"[;\t|]", name)}
    present |= {plain(name): name for name in header if name in named.values()}
    taken = {plain(name) for name in named.values()}
    wanted = {role: [name for name in names if name not in taken] for role, names in NAMES.items()}
    wanted |= {role: [plain(name)] for role, name in named.items()}
    found = {role: [present[name] for name in names if name in present] for role, names in wanted.items()}
    return {role: names for role, names in found.items() if names}


def choose(cells: pd.DataFrame, named: Mapping[str, str], table: str, own_subsets: bool) -> dict[str, str]:
    """Returns the column for each role. With `own_subsets`, sides need not be train and test."""
    suitable = candidates(list(cells.columns), named)
    for role, name in named.items():
        if role not in suitable:
            raise UserError(f"{table} has no column {name!r}. Its columns are: {', '.join(cells.columns)}.")
    names = [plain(name) for name in cells.columns]
    for name, *_ in suitable.values():
        if names.count(plain(name)) > 1:
            raise UserError(f"{table} has two columns named {name!r}. Remove or rename one.")

    roles = {role: found[0] for role, found in suitable.items()}
    cells = cells.loc[:, ~cells.columns.duplicated()]
    if "file" not in named:  # the column that holds images' names, even one that has no name or is called `id`
        free = [
            name for name in cells if name not in roles.values() or (plain(name) == "id" and "subject" not in named)
        ]
        if files := next((name for name in suitable.get("file", free) if holds_files(cells[name])), None):
            roles = {role: name for role, name in roles.items() if name != files} | {"file": files}
        if "subject" not in roles and suitable.get("subject", [])[1:]:
            roles["subject"] = suitable["subject"][1]
    is_any_unit = plain(roles.get("unit", "")) in ("unit", "units")  # perhaps of a height, or a hospital's
    if is_any_unit and not cells[roles["unit"]].str.contains("(?i)year|month|week|day").any():
        del roles["unit"]
    if "side" not in named:
        roles.pop("side", None)
        others = [name for name in cells if name not in (*roles.values(), *suitable.get("side", []))]
        if side := _side_column(cells, suitable.get("side", []), others, table, own_subsets):
            roles["side"] = side
    return roles


def holds_files(cells: pd.Series) -> bool:
    """Whether most cells are the names of images: by their suffix, or as a known data set spells them."""
    names = [cell.replace("\\", "/") for cell in cells.iloc[:: len(cells) // SAMPLE + 1].tolist() if cell]
    with_suffix = sum(stem(name) != name for name in names)
    return 2 * with_suffix > len(names) or layouts.recognise(names) is not layouts.GENERAL


def sides(cells: pd.Series) -> pd.Series:
    """Spells each side one way: train, val, test, or else as it is but for its letter case."""
    spelled = {cell: SIDES.get(plain(cell), unicodedata.normalize("NFKC", cell).lower()) for cell in cells.unique()}
    return cells.map(spelled).astype(str)


def _side_column(cells: pd.DataFrame, usual: list[str], others: list[str], table: str, own_subsets: bool) -> str | None:
    def words(name: str) -> set[str]:
        return {plain(cell) for cell in cells[name].unique()[:SAMPLE]} - {""}

    if own_subsets and (ours := [name for name in usual if words(name) >= SUBSETS]):
        return ours[0]
    found = [name for name in usual if words(name) & SIDES.keys()]
    found = found or [name for name in others if len(words(name)) > 1 and words(name) <= SIDES.keys()]
    found = found or [name for name in usual if own_subsets and words(name)]
    for other in found[1:]:
        if not sides(cells[other]).equals(sides(cells[found[0]])):
            raise UserError(f"In {table}, {found[0]!r} and {other!r} give other sides. Choose with --side-column.")
    return found[0] if found else None
