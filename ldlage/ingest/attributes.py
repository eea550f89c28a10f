"""Attributes: the columns that sort people into a few groups, to balance splits and to break down errors."""

import re
import unicodedata
from collections.abc import Mapping

import pandas as pd

from ldlage.data.dataset import COLUMNS
from ldlage.ingest.columns import NAMES, UNKNOWN, plain

GENDERS = {"m": "M", "male": "M", "man": "M", "f": "F", "female": "F", "woman": "F"}
YES, NO = ("1", "1.0", "true", "yes", "y"), ("0", "0.0", "-1", "-1.0", "false", "no", "n")
RESERVED = ("true_age", "std", "lower", "upper", "frames", "box", "walk_note", "shard", "place", "error", "stratum")
COPY_COLUMNS = ("copy_group", "signature")
PERSONAL = r"(first|last|full|given|family|middle|nick|sur|user|patient|participant|volunteer)?names?|initials|e?mail"
NAMELESS = r"column\d+"
MAX_CATEGORIES = 12
MIN_ROWS_PER_CATEGORY = 5  # on average, as is the next: notes and measurements are not attributes
MIN_SUBJECTS_PER_CATEGORY = 2  # a value that one person has would name that person in a report


def categories(cells: pd.Series, codes: Mapping[str, str]) -> pd.Series:
    """Gives each value one spelling, whatever its letter case. Unknown values become empty."""

    def spelled(cell: str) -> str:
        folded = " ".join(unicodedata.normalize("NFKC", cell).casefold().split())
        return "" if folded in UNKNOWN else codes.get(folded, folded.upper() if len(folded) == 1 else folded)

    return cells.map({cell: spelled(cell) for cell in cells.unique()}).astype(str)


def genders(cells: pd.Series, name: str) -> pd.Series:
    """Reads a column of genders, or one such as `Male` that holds yes or no."""
    if not plain(name).endswith("male"):
        return categories(cells, GENDERS)
    yes, no = ("F", "M") if plain(name).endswith("female") else ("M", "F")
    return categories(cells, GENDERS | dict.fromkeys(YES, yes) | dict.fromkeys(NO, no))


def others(cells: pd.DataFrame, subjects: pd.Series) -> dict[str, pd.Series]:
    """Returns, by their columns' names, the attributes among columns that play no other role."""
    found = {}
    most = min(MAX_CATEGORIES, len(cells) / MIN_ROWS_PER_CATEGORY)
    for name in cells:
        key = name.casefold()
        taken = key in (
            *COLUMNS,
            *RESERVED,
            *COPY_COLUMNS,
            *NAMES["side"],
            *NAMES.keys() - {"view"},
        ) or "age" in re.split(r"[\W_]", key)
        if taken or re.fullmatch(f"{PERSONAL}|{NAMELESS}", plain(name)) or cells[name].nunique() > 10 * MAX_CATEGORIES:
            continue
        values = categories(cells[name], {})
        known = values != ""
        sharing = subjects[known].groupby(values[known]).nunique().median()
        if 1 < values.nunique() <= most and sharing >= MIN_SUBJECTS_PER_CATEGORY:
            found[name] = values
    return found
