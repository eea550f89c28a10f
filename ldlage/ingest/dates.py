"""Ages from two columns of dates, in whichever spelling the table uses."""

import re

import pandas as pd

from ldlage.errors import UserError

SPELLINGS = ["%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%Y%m%d", "%d/%b/%Y", "%d/%B/%Y", "%b/%d/%Y", "%B/%d/%Y"]
TIME_OF_DAY = r"[T ]\d{1,2}:\d\d.*$"


def ages_between(born: pd.Series, taken: pd.Series, spelling: str | None, table: str) -> pd.Series:
    """Computes ages in decimal years, which are whole on a birthday, and NaN where a date cannot be read."""
    dates = _parse(pd.concat([born, taken]), spelling, table)
    start, end = dates.iloc[: len(born)], dates.iloc[len(born) :]
    if spelling and "%y" in spelling:  # which reads 55 as 2055
        start = start.mask(start > end, start - pd.DateOffset(years=100))

    def years(date: pd.Series) -> pd.Series:  # every year is taken to have a 29 February, so that birthdays agree
        return date.dt.year + (date.dt.day_of_year + (~date.dt.is_leap_year & (date.dt.month > 2))) / 366

    return (years(end) - years(start)).round(3)


def comparable(dates: pd.Series) -> pd.Series:
    """Returns dates as they are written, but for zero padding and the time of day."""
    return dates.str.replace(TIME_OF_DAY, "", regex=True).str.replace(r"\b(\d)\b", r"0\1", regex=True)


def _parse(texts: pd.Series, spelling: str | None, table: str) -> pd.Series:
    """Parses a table's dates in the one spelling that reads most of them. Year-first dates are always clear."""
    bare = texts.str.replace(TIME_OF_DAY, "", regex=True).str.replace(r"[-./, 年月]+", "/", regex=True).str.strip("/日")
    year_first = pd.to_datetime(bare, format=SPELLINGS[0], errors="coerce")
    if spelling:
        days = texts if re.search("%[HI]", spelling) else texts.str.replace(TIME_OF_DAY, "", regex=True)
        try:
            given = pd.to_datetime(days, format=spelling, errors="coerce")
        except ValueError as error:
            raise UserError(f"Bad setting data.date_format={spelling}: {error}") from error
        unread = texts[year_first.isna() & texts.str.contains(r"\d")]
        if len(unread) and given.isna().all():
            raise UserError(
                f"{table}, row {unread.index[0]}: {unread.iloc[0]} does not fit data.date_format={spelling}."
            )
        return given.where(given.notna(), year_first)
    short = bare.str.fullmatch(r"\d\d?/\w+/\d\d")
    if short.any():
        raise UserError(
            f"{table}, row {short.idxmax()}: the year in {texts[short].iloc[0]} could be in either century. "
            "Save the table with four-digit years or, if nobody is 100, set data.date_format, such as %m/%d/%y."
        )
    readings = [
        year_first.where(year_first.notna(), pd.to_datetime(bare, format=s, errors="coerce")) for s in SPELLINGS
    ]
    if texts.str.match(r"\d\d?\.\d\d?\.").any():
        del readings[SPELLINGS.index("%m/%d/%Y")]  # nobody writes month.day.year
    best, *others = sorted(readings, key=lambda dates: dates.count(), reverse=True)
    for other in others:
        differ = (best != other) & best.notna() & other.notna()
        if differ.any() and (other.notna() & best.isna()).any():
            row = (other.notna() & best.isna()).idxmax()
            raise UserError(f"{table}, row {row}: its dates have day and month in another order than most rows.")
        if differ.any() and other.count() == best.count():
            raise UserError(
                f"{table}, row {differ.idxmax()}: {texts[differ].iloc[0]} could have the day or the month first. "
                "Set data.date_format, such as data.date_format=%d/%m/%Y."
            )
    return best
