"""Ages in years from a table's cells, checked against whatever else in the table implies an age."""

import re
from collections.abc import Mapping

import pandas as pd

from ldlage.errors import UserError
from ldlage.ingest import columns, dates
from ldlage.ingest.columns import is_unknown, plain

PER_YEAR = {
    **dict.fromkeys(["y", "yr", "yrs", "yo", "year", "years", "歳"], 1.0),
    **dict.fromkeys(["m", "mo", "mos", "month", "months"], 12.0),
    **dict.fromkeys(["w", "wk", "wks", "week", "weeks"], 365.25 / 7),
    **dict.fromkeys(["d", "day", "days"], 365.25),
}
AGE = r"^([-+]?\d*[.,]?\d+(?:e[-+]?\d\d?)?)\s*(\D*)$"
YEAR = r"(?:^|\D)((?:18|19|20)\d\d)(?:\d{4})?(?:\D|$)"
TOLERANCE = 1  # years between two statements of one age: either may be rounded, or count calendar years
OLDEST = 150  # no age in years is higher
YOUNGEST_BESIDE_BABIES = 5  # where all others are older than this, an age of 0 stands for "unknown"


def read_ages(
    cells: pd.DataFrame, roles: Mapping[str, str], named: Mapping[str, str], date_format: str | None, table: str
) -> tuple[pd.Series, pd.Series, str]:
    """Returns each row's age (NaN if unknown), the reason for each bad row, and in words where the ages are from."""
    if "age" not in roles:
        born, taken = cells[roles["birth"]], cells[roles["date"]]
        ages = dates.ages_between(born, taken, date_format, table)
        unread = ages.isna() & ~is_unknown(born) & ~is_unknown(taken)
        reasons = "cannot read the dates '" + born[unread] + "' and '" + taken[unread] + "'"
        return ages, reasons, f"the columns {roles['birth']!r} and {roles['date']!r}"

    name, units = roles["age"], cells[roles["unit"]] if "unit" in roles else None
    stated, heading = cells[name], name
    if len(stated) and plain(stated.iloc[0]) in PER_YEAR:  # a row of units under the header
        stated, heading = stated.iloc[1:].reindex(stated.index, fill_value=""), f"{name} {stated.iloc[0]}"
    ages = in_years(stated, heading, units)
    unread = stated[ages.isna() & ~is_unknown(stated)]
    reasons = ["the age '" + unread + "' is not a number of years, months, weeks or days"]
    if (too_old := ages[ages > OLDEST]).nunique() > 2 and len(too_old) > ages.count() / 20:
        raise UserError(
            f"{table}: the column {name!r} goes up to {ages.max():g}, so it does not hold years. "
            "If it holds months or days, call it age_months or age_days."
        )
    if (youngest := ages[ages > 0].min()) > YOUNGEST_BESIDE_BABIES:
        advice = f"the age is 0, but all others are {youngest:g} or more: leave it empty if unknown, or write a decimal"
        reasons.append(pd.Series(advice, ages.index[ages == 0], dtype=str))
    for source, other in _other_ages(cells, roles, named).items():
        reasons.append(disagreements(ages, other, source) + ": choose with --age-column")
    unit = (
        f" and {roles['unit']!r}"
        if units is not None
        else f", in {_unit(heading)}"
        if _unit(heading) != "years"
        else ""
    )
    return ages, pd.concat(reasons), f"the column {name!r}{unit}"


def in_years(cells: pd.Series, name: str = "", units: pd.Series | None = None) -> pd.Series:
    """Converts by the unit in each cell, or else in the column of units, or else in the column's name."""

    def convert(cell: str) -> float:
        found = re.match(AGE, cell)
        per_year = PER_YEAR.get(found[2].strip(" .") or _unit(name)) if found else None
        if not found or not per_year:
            return float("nan")
        number = float(found[1].replace(",", "."))
        return number if per_year == 1 else round(number / per_year, 3)

    stated = cells if units is None else cells.mask(cells.str.contains(r"\d$"), cells + " " + units)
    codes, distinct = pd.factorize(stated)
    years = [convert(cell) for cell in distinct.str.normalize("NFKC").str.lower()]
    return pd.Series(years, dtype=float).take(codes).set_axis(cells.index)


def disagreements(ages: pd.Series, other: pd.Series, source: str) -> pd.Series:
    """Returns the reason for each row whose age differs from that in another source."""
    differing = ages.index[(ages - other).abs() > TOLERANCE]
    reasons = [f"the age is {ages[row]:g}, but {other[row]:g} by {source}" for row in differing]
    return pd.Series(reasons, differing, dtype=str)


def _unit(name: str) -> str:
    """Returns the unit that a column's name states, as age_months and AgeInDays do."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)
    stated = [word.lower() for word in words if len(word) > 1 and word.lower() in PER_YEAR]
    joined = re.fullmatch(r"age(?:in)?(m|months|weeks|days)", plain(name))
    unit = stated[0] if stated else joined[1] if joined else "years"
    return "months" if unit == "m" else unit


def _other_ages(cells: pd.DataFrame, roles: Mapping[str, str], named: Mapping[str, str]) -> dict[str, pd.Series]:
    if "age" in named:
        return {}
    others = {}
    for name in columns.candidates(list(cells.columns), named)["age"][1:]:
        ages = in_years(cells[name], name)
        if ages.max() >= 1:  # or else it holds the months beyond the whole years
            others[f"the column {name!r}"] = ages
    if "birth" in roles and "date" in roles:  # by the years alone, which are clear in any spelling
        born, taken = (_years(cells[roles[role]]) for role in ("birth", "date"))
        others["the years of its dates"] = taken - born
    return others


def _years(cells: pd.Series) -> pd.Series:
    codes, distinct = pd.factorize(cells)
    return pd.Series(distinct).str.extract(YEAR)[0].astype(float).take(codes).set_axis(cells.index)
