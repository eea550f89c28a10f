"""The one reader of labels: what tables and lists say of each row, and how that fits what the paths say."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import pandas as pd

from ldlage import console
from ldlage.errors import UserError
from ldlage.ingest import ages, attributes, columns, lists, people
from ldlage.ingest.columns import is_unknown, plain
from ldlage.ingest.hints import Hints
from ldlage.ingest.ids import doubtful_ids
from ldlage.ingest.problems import Problem
from ldlage.io import tables
from ldlage.io.tables import Table

AGES_WANTED = "an age column, or two dates. Name it with --age-column, or them with --birth-column and --date-column."
ESTIMATES = {"source", "age", "std", "lower", "upper"}  # columns of what `predict` and `evaluate` write

# What a file is read for: ages; the same, as one of a source's files, which must then have a header that says so;
# or a split, whose ages do not matter, as a list of train or test subjects or with sides of any names.
Purpose = Literal["ages", "search", "one side", "sides"]


class NoLabels(UserError):
    """The file is a table, but not one of labels."""


@dataclass
class Labels:
    """Labelled rows, each an image or a subject, with the table's own text under the same index."""

    table: str
    cells: pd.DataFrame
    rows: pd.DataFrame  # `where`, `bad`, `age` (NaN if unknown), the attributes, and the roles that the table has
    sheet: str = ""
    columns: dict[str, str] = field(default_factory=dict)  # the column of each role and attribute
    origins: dict[str, str] = field(default_factory=dict)  # where subjects, ages and sides are from, in words
    attributes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    has_subject_ids: bool = True

    def reject(self, reasons: pd.Series) -> None:
        """Records a problem for each row, and marks it `bad`."""
        if len(reasons):
            self.problems += map(Problem, self.rows["where"][reasons.index], reasons)
            self.rows.loc[reasons.index, "bad"] = True


def read_labels(url: str, hints: Hints, date_format: str | None = None, purpose: Purpose = "ages") -> list[Labels]:
    """Reads each sheet of a table or list that names subjects or images."""

    def score(row: Sequence[str]) -> int:
        roles = columns.candidates(row, hints.named)
        gives_ages = sum(map(bool, row)) > 1 and _gives_ages(roles)
        if gives_ages or purpose == "search":
            return len(roles) if gives_ages else 0
        return len(roles) if {"subject", "file"} & roles.keys() else len(lists.side_columns(row))

    bare = purpose != "search"
    found = tables.read_tables(url, score, needs_header=not bare)
    has_header = any(table.has_header for table in found)
    read, missed = [], []
    for table in found:
        cells = table.cells
        if not table.has_header:
            may_be_list = bare and (not has_header or plain(table.sheet) in columns.SIDES)
            cells = lists.name_columns(cells) if may_be_list else None
        elif lists.side_columns(list(cells)):
            cells = lists.stack_sides(cells)
        try:
            read.append(_of_table(table, cells, hints, date_format, purpose))
        except NoLabels as miss:
            missed.append((table, miss))
    if not read:
        raise missed[0][1] if missed else NoLabels(f"{url} is empty: it has no header and no rows.")
    for table, _ in missed if bare else []:
        console.info(f"Not read, as it names no subjects or images: {table}")
    return read


def _gives_ages(roles: Mapping[str, object]) -> bool:
    return "age" in roles or {"birth", "date"} <= roles.keys()


def _of_table(
    table: Table, cells: pd.DataFrame | None, hints: Hints, date_format: str | None, purpose: Purpose
) -> Labels:
    name, named, for_sides = str(table), hints.named, purpose in ("one side", "sides")
    if cells is None:
        first = ", ".join(table.cells.iloc[0])[:200] if len(table.cells) else ""
        wanted = (
            "a column of subjects or files. Name one with --subject-column or --file-column."
            if for_sides
            else AGES_WANTED
        )
        raise NoLabels(f"{name} has no header with {wanted} Its first row is: {first}.")
    if not for_sides and set(cells.columns) >= ESTIMATES:
        raise NoLabels(f"{name} holds a model's estimates, not true ages. Give a table of labels with --labels.")
    roles = columns.choose(cells, named, name, own_subsets=purpose == "sides")
    if not {"subject", "file"} & roles.keys() and (for_sides or not hints.image_is_subject):
        raise NoLabels(f"{name} has no column of subjects or files. Name one with --subject-column or --file-column.")
    if {"birth", "date"} <= named.keys() and "age" not in named:
        roles.pop("age", None)

    copy = pd.Series(cells.columns).groupby(list(cells.columns)).cumcount()
    cells = cells.set_axis(
        [f"{column} ({n + 1})" if n else column for column, n in zip(cells, copy, strict=True)], axis=1
    )
    where = f"{name}, row " + cells.index.astype(str)
    cells = cells if cells.index.is_unique else cells.reset_index(drop=True)
    rows = pd.DataFrame({"where": where, "bad": False, "age": float("nan")}, index=cells.index)
    labels = Labels(name, cells, rows, table.sheet)
    if "age" in roles or (_gives_ages(roles) and not for_sides):
        with contextlib.suppress(*[UserError] if for_sides else []):
            rows["age"], reasons, labels.origins["age"] = ages.read_ages(cells, roles, named, date_format, name)
            labels.reject(reasons)
    if plain(roles.get("subject", "")) == "id" and "subject" not in named and not hints.trust_names:
        roles = people.check_id_column(cells, roles, rows["age"], name, one_side=for_sides)
    labels.columns = roles
    _read_roles(labels)
    if "side" not in roles and plain(table.sheet) in columns.SIDES:
        rows["side"], labels.origins["side"] = columns.SIDES[plain(table.sheet)], "the sheets' names"
    return labels


def _read_roles(labels: Labels) -> None:
    rows = labels.rows
    for role, name in labels.columns.items():
        cells = labels.cells[name]
        if role in ("subject", "file"):
            if role == "file":
                rows[role] = cells.str.replace("\\", "/")
            else:
                rows[role] = cells.str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)
                labels.reject(doubtful_ids(rows[role]))
            labels.reject(pd.Series(f"it names no {role}", cells.index[is_unknown(cells) & rows["age"].notna()]))
        elif role == "side":
            rows[role] = columns.sides(cells)
        elif role in ("birth", "date"):
            rows[role] = cells.mask(is_unknown(cells), "")
        elif role in ("gender", "race"):
            rows[role] = attributes.genders(cells, name) if role == "gender" else attributes.categories(cells, {})
            labels.attributes.append(role)
        if role in ("subject", "file", "side"):
            labels.origins[role] = f"the column {name!r}"


def with_ages(parts: Sequence[Labels]) -> list[Labels]:
    """Returns the sheets that give ages or, if none does, all: their paths may."""
    return [part for part in parts if "age" in part.origins] or list(parts)


def combine(parts: Sequence[Labels]) -> Labels:
    """Joins tables or sheets into one, under the first one's column names."""
    first, *others = parts
    if not others:
        return first
    for other in others:
        if differing := {"subject", "file"} & (set(first.rows) ^ set(other.rows)):
            raise UserError(
                f"Only one of {first.table} and {other.table} has a {differing.pop()} column, so they cannot be read "
                "as one table. Give them the same columns, or leave one out (hide it, if it is a sheet)."
            )
    names = {role: name for part in reversed(parts) for role, name in part.columns.items()}
    cells = [part.cells.rename(columns={name: names[role] for role, name in part.columns.items()}) for part in parts]
    if any(each.columns.has_duplicates for each in cells):
        raise UserError(f"One column name has two meanings in {first.table} and {others[0].table}. Rename one.")
    rows = pd.concat([part.rows for part in parts], ignore_index=True)
    joined = Labels(
        " and ".join(part.table for part in parts),
        pd.concat(cells, ignore_index=True).fillna(""),
        rows.fillna(dict.fromkeys(set(rows) - {"age"}, "")),
        columns=names,
        origins={role: origin for part in reversed(parts) for role, origin in part.origins.items()},
        attributes=list(dict.fromkeys(name for part in parts for name in part.attributes)),
        problems=[problem for part in parts for problem in part.problems],
    )
    if "subject" in rows:
        joined.reject(doubtful_ids(rows["subject"][~rows["bad"]]))
    return joined
