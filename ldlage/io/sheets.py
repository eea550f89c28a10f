"""Workbooks, Parquet and JSON as rows of text, by the name of each sheet or list."""

import datetime
import io
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

ERRORS = (CalamineError, pa.ArrowException, ValueError, RecursionError)

Rows = list[list[str]]
HeaderScore = Callable[[Sequence[str]], int]  # higher for a likelier header, and 0 for a row that is none


def of_workbook(data: bytes, has_merges: bool) -> dict[str, Rows]:
    """Reads the visible sheets. A cell that is merged over several rows holds for each of them."""
    book, found = CalamineWorkbook.from_filelike(io.BytesIO(data)), {}
    for about in book.sheets_metadata:
        if about.visible == SheetVisibleEnum.Visible and about.typ == SheetTypeEnum.WorkSheet:
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=has_merges)
            rows = found[about.name] = _as_text(sheet.to_python(skip_empty_area=False))
            for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merges else []:
                for row in rows[top + 1 : bottom + 1]:
                    row[left : left + 1] = rows[top][left : left + 1]
    return found


def of_parquet(data: bytes) -> dict[str, Rows]:
    table = pq.read_table(pa.BufferReader(data))
    return {"": _as_text([table.column_names, *zip(*(column.to_pylist() for column in table.columns), strict=True)])}


def of_json(text: str, score: HeaderScore) -> dict[str, Rows]:
    """Reads a list of records or names, an object of such lists, of columns, records or ages, or JSON Lines."""
    try:
        document = json.loads(text, object_pairs_hook=_once_each)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise ValueError(f"it is not valid JSON: {error}") from error
        document = [json.loads(line, object_pairs_hook=_once_each) for line in text.split("\n") if line.strip()]
    if not isinstance(document, dict):
        return {"": _records(document if isinstance(document, list) else [])}
    if columns := _columns(document, score):
        return {"": columns}
    if lists := {name: _records(value) for name, value in document.items() if isinstance(value, list)}:
        return lists
    if all(isinstance(value, dict) for value in document.values()):
        has_id = any("id" in value for value in document.values())
        return {"": _records([{"key" if has_id else "id": key, **value} for key, value in document.items()])}
    return {"": _as_text(document.items())}


def _columns(document: dict[str, Any], score: HeaderScore) -> Rows | None:
    """Returns the rows of an object whose keys are a header, as pandas writes a table."""
    if not all(isinstance(column, dict | list) for column in document.values()) or not score(list(document)):
        return None
    columns = [column if isinstance(column, dict) else dict(enumerate(column)) for column in document.values()]
    if any(isinstance(cell, dict | list) for column in columns for cell in column.values()):
        return None
    keys = dict.fromkeys(key for column in columns for key in column)
    return _as_text([document, *([column.get(key) for column in columns] for key in keys)])


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise ValueError(f"the key {key!r} is given twice")
        found[key] = value
    return found


def _records(items: list[Any]) -> Rows:
    if not all(isinstance(item, dict) for item in items):
        return _as_text(item if isinstance(item, list) else [item] for item in items)
    names = list(dict.fromkeys(name for item in items for name in item))
    return _as_text([names, *(map(item.get, names) for item in items)])


def _as_text(rows: Iterable[Iterable[object]]) -> Rows:
    return [[_text(cell) for cell in row] for row in rows]


def _text(cell: object) -> str:
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, datetime.date):
        return cell.isoformat()[:10]
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell).strip()
