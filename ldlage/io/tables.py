"""A table as people save it, as cells of text under its header. Rows are indexed by their number in the file."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import chardet
import pandas as pd

from ldlage.errors import UserError
from ldlage.io import sheets, storage, suffixes
from ldlage.io.csv_output import GUARD
from ldlage.io.sheets import HeaderScore

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252", "cp1251", "cp932", "gb18030", "cp949"]
DELIMITERS = ",;\t|"
MAX_BYTES = 1 << 30
HEADER_WITHIN = 50  # rows


@dataclass(frozen=True)
class Table:
    url: str
    sheet: str  # empty unless the file has several
    cells: pd.DataFrame  # a column without a name is called by its place, such as "column 3"
    has_header: bool

    def __str__(self) -> str:
        return f"{self.url}, sheet {self.sheet}" if self.sheet else self.url


def read_text(url: str) -> str:
    data = storage.read(url, MAX_BYTES)
    found = chardet.detect(data, max_bytes=MAX_BYTES, include_encodings=ENCODINGS, compat_names=False)
    try:
        return data.decode(found["encoding"] or "utf-8")
    except UnicodeDecodeError as error:
        raise UserError(f"{url} is not text in an encoding that ldlage knows. Save it as UTF-8.") from error


def read_tables(url: str, score: HeaderScore, needs_header: bool = False) -> list[Table]:
    """Reads the table of a text file, or one from each visible sheet of a workbook or each list of a JSON file.

    With `needs_header`, only the top of a text without one is read.
    """
    suffix = storage.suffix(url)
    try:
        if suffix in suffixes.JSON:
            found = sheets.of_json(read_text(url), score)
        elif suffix in suffixes.WORKBOOKS:
            found = sheets.of_workbook(storage.read(url, MAX_BYTES), has_merges=suffix != ".ods")
        elif suffix == ".parquet":
            found = sheets.of_parquet(storage.read(url, MAX_BYTES))
        else:
            found = {"": _text_rows(read_text(url), score, needs_header)}
    except (csv.Error, *sheets.ERRORS) as error:
        raise UserError(f"Cannot read the table {url}: {error}.") from error
    found = {name: rows for name, rows in found.items() if any(map(any, rows))}
    return [_table(url, name if len(found) > 1 else "", rows, score) for name, rows in found.items()]


def _text_rows(text: str, score: HeaderScore, needs_header: bool) -> sheets.Rows:
    """Divides text by the delimiter that gives the best header or, without a header, the most rows of several cells."""

    def split(delimiter: str) -> Iterator[list[str]]:
        return csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)

    tops = {delimiter: list(islice(split(delimiter), HEADER_WITHIN)) for delimiter in DELIMITERS}
    merits = {
        delimiter: (max(map(score, top), default=0), sum(len(row) > 1 for row in top))
        for delimiter, top in tops.items()
    }
    delimiter = max(DELIMITERS, key=merits.__getitem__)
    if not merits[delimiter][0]:
        top = [line.split() for line in islice(io.StringIO(text, newline=None), HEADER_WITHIN)]
        # A title or a comment may hold a column's name, but no row is as long; and `Subject 7` is an ID.
        lengths = [len(row) for row in top]
        headers = [row for row in top if score(row) and row[0] != "#" and not any(word[0].isdigit() for word in row)]
        if any(lengths.count(len(row)) > 1 for row in headers):
            return [line.split() for line in io.StringIO(text, newline=None)]
        if needs_header:
            return tops[delimiter]
    if '"' in text:
        _check_quotes(split(delimiter), delimiter, width=len(max(tops[delimiter], key=score)))
    return [
        [cell[1:] if cell[:1] == "'" and GUARD.match(cell) else cell.strip() for cell in row]
        for row in split(delimiter)
    ]


def _check_quotes(rows: Iterator[list[str]], delimiter: str, width: int) -> None:
    """Refuses a quoted cell that has swallowed the rest of its row, or other rows. A note may hold a line break."""
    for number, row in enumerate(rows, start=1):
        lines = delimiter.join(row).split("\n")
        if len(lines) > 1 and (len(row) < width or sum(line.count(delimiter) >= width - 1 for line in lines) > 1):
            raise csv.Error(f"a quotation mark in row {number} is never closed in that row")


def _table(url: str, sheet: str, rows: sheets.Rows, score: HeaderScore) -> Table:
    scores = [score(row) for row in rows[:HEADER_WITHIN]]
    start = scores.index(max(scores)) + 1 if any(scores) else 0
    header = rows[start - 1] if start else [""] * max(map(len, rows))
    width, kept = len(header), {}
    for number, row in enumerate(rows[start:], start=start + 1):
        if not any(row) or (row[0].startswith(("#", "```")) and not any(row[1:])):
            continue
        if row[0] == header[0] and (row[0] or row == header):  # the header again, as in files that were joined
            continue
        if len(row) > width and any(row[width:]):
            raise UserError(
                f"{url}, row {number}: it has {len(row)} cells under {width} column names. "
                "Quote cells that contain the delimiter, such as decimal commas."
            )
        kept[number] = row if len(row) == width else (row + [""] * width)[:width]
    columns = list(zip(*kept.values(), strict=True)) or [()] * width
    used = [at for at in range(width) if header[at] or any(columns[at])]
    cells = pd.DataFrame({at: list(columns[at]) for at in used}, index=list(kept), dtype=str)
    return Table(url, sheet, cells.set_axis([header[at] or f"column {at + 1}" for at in used], axis=1), start > 0)
