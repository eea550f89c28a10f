"""A table as people save it, as cells of text under its header. Rows are indexed by their number in the file."""

import csv
import datetime
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

import charset_normalizer
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from ldlage.errors import UserError
from ldlage.io import storage
from ldlage.io.csv_output import GUARD

SHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", *SHEETS)
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252", "cp932"]
MAX_BYTES = 1 << 30
HEADER_WITHIN = 50  # rows

Rows = Iterable[Sequence[str]]


class NoHeader(UserError):
    """The file is a table, but not the one looked for."""


def read_text(url: str) -> str:
    text = charset_normalizer.from_bytes(storage.read(url, MAX_BYTES), cp_isolation=ENCODINGS, threshold=1).best()
    if text is None:
        raise UserError(f"{url} is not text in UTF-8, UTF-16, Windows-1252 or Shift-JIS. Save it as UTF-8.")
    return str(text)


def read_table(
    url: str,
    is_header: Callable[[Sequence[str]], bool],
    wanted: str,
    bare: Callable[[Sequence[str]], Sequence[str] | None] = lambda first: None,
) -> pd.DataFrame:
    """Takes the first sheet, or the first delimiter, under which a row near the top passes `is_header`.

    Failing that, `bare` may name the columns of a table without a header, from its first row.
    """
    try:
        readings = _readings(url)
        for reading in readings:
            for number, row in enumerate(islice(reading(), HEADER_WITHIN)):
                if is_header(row):
                    return _frame(row, islice(reading(), number + 1, None), number + 2, url)
        tops = [next((row for row in islice(reading(), HEADER_WITHIN) if any(row)), []) for reading in readings]
        for reading, top in zip(readings, tops, strict=True):
            if header := bare(top):
                return _frame(header, reading(), 1, url)
    except (csv.Error, CalamineError, pa.ArrowException) as error:
        raise UserError(f"Cannot read the table {url}: {error}.") from error
    widest = max(tops, key=len)
    raise NoHeader(f"{url} has no header with {wanted} Its first row is: {', '.join(widest)[:200]}")


def _readings(url: str) -> list[Callable[[], Rows]]:
    """The ways that the file might divide into rows and cells."""

    def cells(rows: Iterable[Iterable[object]]) -> Callable[[], Rows]:
        return lambda: ([_text(cell) for cell in row] for row in rows)

    def delimited(delimiter: str) -> Callable[[], Rows]:
        def rows() -> Iterator[list[str]]:
            for row in csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True):
                if any("\n" in cell for cell in row) and text.count('"') % 2:
                    raise csv.Error(f"a quotation mark is never closed, after {row[0][:40]!r}")
                yield [cell.strip() if not GUARD.match(cell) else cell[1:] for cell in row]

        return rows

    if storage.suffix(url) == ".parquet":
        table = pq.read_table(pa.BufferReader(storage.read(url, MAX_BYTES)))
        return [cells([table.column_names, *zip(*(column.to_pylist() for column in table.columns), strict=True)])]
    if storage.suffix(url) in SHEETS:
        book = CalamineWorkbook.from_filelike(io.BytesIO(storage.read(url, MAX_BYTES)))
        return [
            cells(book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False))
            for name in book.sheet_names
        ]
    text = read_text(url)
    return [*map(delimited, ",;\t|"), lambda: (line.split() for line in io.StringIO(text, newline=None))]


def _text(cell: object) -> str:
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, datetime.date):
        return cell.isoformat()[:10]
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell).strip()


def _frame(header: Sequence[str], rows: Rows, first: int, url: str) -> pd.DataFrame:
    header, width = list(header), len(header)
    numbers, columns = [], [[] for _ in header]  # type: tuple[list[int], list[list[str]]]
    for number, row in enumerate(rows, start=first):
        if not any(row) or row == header or (row[0].startswith("#") and not any(row[1:])):
            continue
        if any(row[width:]):
            raise UserError(
                f"{url}, row {number}: it has {len(row)} cells under {width} column names. "
                "Quote cells that contain the delimiter, such as decimal commas."
            )
        numbers.append(number)
        for column, cell in zip(columns, [*row, *[""] * (width - len(row))], strict=False):
            column.append(cell)
    named = [(name, column) for name, column in zip(header, columns, strict=True) if name]
    table = pd.DataFrame(dict(enumerate(column for _, column in named)), index=numbers, dtype=str)
    return table.set_axis([name for name, _ in named], axis=1)
