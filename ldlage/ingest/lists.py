"""Lists without a header, as splits are often published: names their columns by what they hold."""

import re
from collections.abc import Sequence

import pandas as pd

from ldlage.ingest import columns
from ldlage.ingest.ages import OLDEST
from ldlage.ingest.attributes import GENDERS
from ldlage.ingest.columns import SIDES, is_unknown, plain
from ldlage.ingest.patterns import stem

NUMBER = r"-?\d+(?:[.,]\d+)?"
TITLES = ("name", "names", "ids", "subjects", "files", "images")
MAX_COLUMNS = 50  # a wider row can only be a run of names


def side_columns(header: Sequence[str]) -> dict[str, str]:
    """Returns each column's side, if the header is of one column of IDs for each side, as OU-MVLP's is."""
    found = {name: re.match(r"(train|val|test)(ing|id|idation)?(subjects?)?(ids?)?$", plain(name)) for name in header}
    sides = {name: match[1] for name, match in found.items() if match}
    return sides if len(set(sides.values())) == len([name for name in header if name]) > 1 else {}


def stack_sides(cells: pd.DataFrame) -> pd.DataFrame:
    """Turns a column of IDs for each side into one of IDs and one of sides."""
    parts = [pd.DataFrame({"id": cells[name], "side": side}) for name, side in side_columns(list(cells)).items()]
    return pd.concat([part[part["id"] != ""] for part in parts])


def name_columns(cells: pd.DataFrame) -> pd.DataFrame | None:
    """Returns the cells under the names id, file, age, gender and side, or None if they are no list."""
    if cells.empty:
        return None
    first = cells.iloc[0].tolist()
    numbered = cells.iloc[:, 0].str.contains(r"\d")
    if cells.shape[1] == 1:
        is_title = len(cells) > 1 and not numbered.iloc[0] and numbered.iloc[1:].all() and stem(first[0]) == first[0]
        is_title = is_title or (len(cells) > 1 and plain(first[0]) in TITLES)
        cells = _words(cells.iloc[1:, 0] if is_title else cells.iloc[:, 0])
    elif columns.candidates(first, {}).keys() - {"gender"} or _is_header(cells):
        return None
    if cells.shape[1] > 1 and _is_run_of_names(cells):
        names = cells.stack().droplevel(1)
        cells = names[names != ""].to_frame("column 1")
    return cells.rename(columns=_roles(cells)) if cells.shape[1] <= MAX_COLUMNS else None


def _is_header(cells: pd.DataFrame) -> bool:
    """Whether the first row has no digits above a column of them: it then holds names that we do not know."""
    has_digits = cells.head(10).map(lambda cell: bool(re.search(r"\d", cell)))
    return len(cells) > 1 and not has_digits.iloc[0].any() and has_digits.iloc[1:].all().any()


def _words(lines: pd.Series) -> pd.DataFrame:
    """Divides lines at their spaces, but not within a name such as Ann Lee, `my photo.jpg` or `Subject 7`."""

    def stands_alone(word: str) -> bool:
        return bool(re.fullmatch(NUMBER, word)) or word.lower() in (*GENDERS, *SIDES, *columns.UNKNOWN)

    def divide(line: str) -> list[str]:
        found: list[str] = []
        for word in line.split():
            goes_on = found and not stands_alone(found[-1]) and not re.search(r"\d$", found[-1])
            if goes_on and stem(found[-1]) == found[-1] and not stands_alone(word):
                found[-1] += f" {word}"
            else:
                found.append(word)
        return found

    if lines.str.contains(" ").any():
        cells = pd.DataFrame([dict(enumerate(divide(line))) for line in lines], lines.index, dtype=str).fillna("")
        if len(cells) == 1 or cells[0].nunique() > 1 or re.search(r"\d", cells[0].iloc[0]):
            return cells.rename(columns=lambda at: f"column {at + 1}")
    return lines.to_frame("column 1")


def _is_run_of_names(cells: pd.DataFrame) -> bool:
    """Whether every cell is a name of the same kind, as in `P01, P02, P03`."""
    names = pd.Series([cell for cell in cells.head(100).to_numpy().ravel() if cell], dtype=str)
    if names.str.fullmatch(NUMBER).all():  # two columns of numbers are IDs and ages
        padded_alike = names.str.len().nunique() == 1 and names.str.match(r"0\d\d").any()
        return len(cells) == 1 or padded_alike or (cells.shape[1] > 2 and names.is_unique)
    if all(columns.holds_files(column) for _, column in cells.iloc[:, :MAX_COLUMNS].items()):
        return True
    shapes = names.str.replace(r"[^\W\d]+([ '.][^\W\d]+)*", "a", regex=True).str.replace(r"\d+", "0", regex=True)
    return shapes.nunique() == 1 and not names.str.lower().isin([*GENDERS, *SIDES]).any()


def _roles(cells: pd.DataFrame) -> dict[str, str]:
    roles: dict[str, str] = {}
    numbers, texts = [], []
    for name in cells:
        known = cells[name][~is_unknown(cells[name])]
        if columns.holds_files(known):
            roles.setdefault("file", name)
        elif known.str.lower().isin(list(SIDES)).all():
            roles.setdefault("side", name)
        elif name != cells.columns[0] and known.str.lower().isin(list(GENDERS)).all():
            roles.setdefault("gender", name)
        elif known.str.fullmatch(NUMBER).mean() > 0.5:
            numbers.append(name)
        else:
            texts.append(name)

    def could_be_ages(name: str) -> bool:
        padded = cells[name].str.match(r"0\d\d").any()
        return not padded and pd.to_numeric(cells[name].str.replace(",", "."), errors="coerce").median() <= OLDEST

    # A plain number at the start of a line may only count the lines, so a likelier ID outranks it.
    first = cells.columns[0]
    counts = (
        bool((pd.to_numeric(cells[first], errors="coerce").diff().iloc[1:] == 1).all()) if cells.shape[1] > 1 else False
    )
    beside = cells.columns[1:2] if counts else []
    codes = [name for name in texts if name in beside or cells[name].str.contains(r"\d").all() or cells[name].is_unique]
    codes = [name for name in codes if cells[name].str.len().max() > 1]
    codes += [name for name in numbers if name != first and not could_be_ages(name) and counts]
    if first in texts or (first in numbers and (not codes or cells[first].str.match(r"0\d").any())):
        roles["id"] = first
    elif codes:
        roles["id"] = codes[0]
    rest = [name for name in numbers if name not in (first, roles.get("id"))]
    if len(rest) == 1 and could_be_ages(rest[0]):
        roles["age"] = rest[0]
    return {name: role for role, name in roles.items()}
