"""Whether a column called `id` names people, or only numbers the rows while something else names the people."""

import re
from collections.abc import Mapping

import pandas as pd

from ldlage.errors import UserError
from ldlage.ingest.attributes import MAX_CATEGORIES, NO, YES
from ldlage.ingest.columns import NAMES, is_unknown, plain

YES_OR_NO = {*YES, *NO}
MIN_PAIRS = 4  # of rows that share a value: fewer may be alike in age by chance
ALIKE = 0.15  # their difference in age, as a share of the ages' standard deviation
ABOUT_AGE = r"(?<![a-z])age|year|birth|born|grade|class|decade"


def check_id_column(
    cells: pd.DataFrame, roles: Mapping[str, str], ages: pd.Series, table: str, one_side: bool
) -> dict[str, str]:
    """Returns the roles, with a column such as `volunteer` as the subject if `id` turns out to number the rows.

    If the table may be `one_side` of a split, people who do not repeat in it may yet be in the other.
    """
    ids = cells[roles["subject"]]
    for name in cells:
        if name in roles.values():
            continue
        known, called_so = ~is_unknown(cells[name]), plain(name) in NAMES["subject"]
        values = cells[name][known]
        if (values.is_unique and not (called_so and one_side)) or set(values.str.lower().unique()) <= YES_OR_NO:
            continue
        if called_so:
            if ids.is_unique:
                return {**roles, "row": roles["subject"], "subject": name}
            if ids.groupby(values).nunique().max() == 1:
                continue
        elif not ids.is_unique or not _names_people(name, values, ages[known]):
            continue
        raise UserError(
            f"In {table}, the subjects could be in {roles['subject']!r} or in {name!r}, and the wrong one would put a "
            "person on both sides. Choose with --subject-column."
        )
    return dict(roles)


def are_alike_in_age(groups: pd.Series, ages: pd.Series) -> bool:
    """Whether the rows of a group are as close in age as one person's, although the group is not named for its age."""
    gaps = ages.groupby(groups).diff().abs().dropna()
    if len(gaps) < MIN_PAIRS or not gaps.mean() < ALIKE * ages.std():
        return False
    numbers = groups.str.extract(r"(\d+)")[0].astype(float)
    return not ((numbers - ages).abs().dropna() < 10).reindex(ages.dropna().index, fill_value=False).mean() > 0.9


def _names_people(name: str, values: pd.Series, ages: pd.Series) -> bool:
    if re.search(ABOUT_AGE, name.lower()):
        return False
    # First names repeat among strangers, so where there are ages, those decide about a column of names.
    called_so = plain(name).endswith(("id", "code") if ages.count() else ("id", "code", "name"))
    many_and_small = MAX_CATEGORIES < values.nunique() <= len(values) / 1.5
    return (called_so and many_and_small) or are_alike_in_age(values, ages)
