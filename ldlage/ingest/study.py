"""A study's spreadsheet as input to `predict`: its rows, each with the walks or photos that it names."""

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import pandas as pd

from ldlage.errors import BadInput, UserError
from ldlage.images import inputs
from ldlage.images.items import Item
from ldlage.ingest import boxes, columns, places
from ldlage.ingest.columns import UNKNOWN, plain
from ldlage.ingest.ids import doubtful_ids, id_key, id_keys
from ldlage.ingest.matching import FileFinder
from ldlage.ingest.patterns import stem
from ldlage.io import storage, tables

FILE_COLUMN = re.compile(rf"({'|'.join(columns.NAMES['file'])}|walk|video|clip)s?\d*")
SEPARATOR = re.compile(r"[;|\n]|(?<=\.\w{3}),|(?<=\.\w{4}),")


@dataclass
class Row:
    """One person's visit: the table's own cells, and what to predict from."""

    cells: dict[str, str]
    items: list[Item] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # of the files that it names in vain


@dataclass
class Folder:
    """Where the files are. It is listed only if a cell is not simply a path below it."""

    url: str
    walks: bool

    @cached_property
    def names(self) -> list[str]:
        return inputs.images(storage.files(self.url), videos=self.walks)

    @cached_property
    def _finder(self) -> FileFinder:
        return FileFinder({*self.names, *inputs.by_folder(self.names)} - {""})

    def items(self, name: str) -> list[Item]:
        name = name.replace("\\", "/")
        if not os.path.exists(storage.join(self.url, name)):  # so a cell never names a URL to be opened
            found = self._finder.find(name)
            if len(found) != 1:
                raise BadInput(
                    f"{name} could be {' or '.join(found)}" if found else f"there is no {name} in {self.url}"
                )
            name = found[0]
        return self.below(name)

    def below(self, name: str) -> list[Item]:
        url = storage.join(self.url, name)
        found = inputs.expand(url, self.walks)
        return [replace(item, source=name + item.source.removeprefix(url)) for item in found]


def read_study(url: str, folder: str | None, walks: bool, named: Mapping[str, str], together: bool) -> list[Row]:
    """Returns a row for each of the table's or, with `together`, for each subject at each age or date."""
    cells = _read(url, named)
    roles = {role: names[0] for role, names in columns.candidates(list(cells), named).items()}
    for role, name in named.items():
        if role not in roles:
            raise UserError(f"{url} has no column {name!r}. Its columns are: {', '.join(cells)}.")
    files = Folder(folder or posixpath.dirname(url), walks)
    rows = [Row(own) for own in cells.to_dict("records")]
    if names := [roles["file"]] if "file" in named else _file_columns(cells):
        _by_names(rows, names, files)
    elif "subject" in roles:
        _by_subjects(rows, cells[roles["subject"]], files, url)
    else:
        raise UserError(f"{url} has no column of files or subjects. Name one with --file-column or --subject-column.")

    if not walks:
        found, wrong = boxes.read_boxes(cells, url)
        for at, box in found.items():
            rows[at].items = [replace(item, box=box) for item in rows[at].items]
        for at, reason in wrong.items():
            rows[at].items, rows[at].problems = [], [reason]
    return _by_visit(rows, cells, roles, url) if together else rows


def _read(url: str, named: Mapping[str, str]) -> pd.DataFrame:
    def score(row: Sequence[str]) -> int:
        is_data = any(stem(cell) != cell for cell in row)
        return 0 if is_data else 10 * len(columns.candidates(row, named)) + min(9, sum(map(bool, row)))

    sheets = [table.cells for table in tables.read_tables(url, score) if len(table.cells)]
    for cells in sheets:
        if cells.columns.has_duplicates:
            raise UserError(
                f"{url} has two columns named {cells.columns[cells.columns.duplicated()][0]!r}. Rename one."
            )
    if not sheets:
        raise UserError(f"{url} has no rows under its header.")
    sheets = (
        [cells for cells in sheets if _file_columns(cells)]
        or [cells for cells in sheets if {"subject", "file"} & columns.candidates(list(cells), named).keys()]
        or sheets
    )
    return pd.concat(sheets, ignore_index=True).fillna("")


def _file_columns(cells: pd.DataFrame) -> list[str]:
    """Returns the columns that hold files' names or, if none shows a suffix, those that are called so."""
    holding = [name for name in cells if 2 * sum(stem(cell) != cell for cell in cells[name]) > _filled(cells[name])]
    return holding or [name for name in cells if FILE_COLUMN.fullmatch(plain(name)) and _filled(cells[name])]


def _filled(cells: pd.Series) -> int:
    return int((~columns.is_unknown(cells)).sum())


def _by_names(rows: Sequence[Row], file_columns: Sequence[str], files: Folder) -> None:
    for row in rows:
        names = (name.strip() for column in file_columns for name in SEPARATOR.split(row.cells[column]))
        for name in dict.fromkeys(name for name in names if name.lower() not in UNKNOWN):
            try:
                row.items += files.items(name)
            except UserError as error:
                row.problems.append(str(error).rstrip("."))


def _by_subjects(rows: Sequence[Row], ids: pd.Series, files: Folder, table: str) -> None:
    """Gives each row the files that its ID names, by the rule of `prepare`."""
    _require_clear(ids, table)
    keys = id_keys(ids)
    if (again := keys.duplicated() & (keys != "")).any():
        raise UserError(
            f"{table} has several rows for {ids[again].iloc[0]}, so it must say which files are whose. "
            "Add a column of file names."
        )
    if not files.names:
        raise UserError(f"{files.url} holds no images or walks. Name their folder after the table.")
    items = [replace(item, source=item.source.lstrip("/")) for item in files.below("")]
    subjects, _ = places.subjects([item.source for item in items], ids.tolist(), table, walks=False)
    by_key = {key: row for key, row in zip(keys, rows, strict=True) if key}
    for item, subject in zip(items, subjects, strict=True):
        if row := by_key.get(id_key(subject)):
            row.items.append(item)


def _require_clear(ids: pd.Series, table: str) -> None:
    if len(doubts := doubtful_ids(ids)):
        raise UserError(f"In {table}, {doubts.iloc[0]}")


def _by_visit(rows: Sequence[Row], cells: pd.DataFrame, roles: Mapping[str, str], table: str) -> list[Row]:
    """Joins the rows of one subject at one age and date. Cells that differ are listed."""
    if "subject" not in roles:
        raise UserError(f"--together needs to know whose rows are whose in {table}. Pass --subject-column.")
    _require_clear(ids := cells[roles["subject"]], table)
    visits: dict[object, list[Row]] = {}
    for at, (row, key) in enumerate(zip(rows, id_keys(ids.mask(columns.is_unknown(ids), "")), strict=True)):
        when = [row.cells[roles[role]] for role in ("age", "date") if role in roles]
        visits.setdefault((key or at, *when), []).append(row)
    return [
        Row(
            {name: "; ".join(dict.fromkeys(filter(None, (row.cells[name] for row in same)))) for name in cells},
            [item for row in same for item in row.items],
            [problem for row in same for problem in row.problems],
        )
        for same in visits.values()
    ]
