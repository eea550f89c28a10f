"""Reads a split, ours or anyone's, as rows with a subject and a side, and lays it over a data set."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from ldlage import console
from ldlage.data.dataset import Dataset
from ldlage.data.subjects import isin, subject_key
from ldlage.errors import UserError
from ldlage.ingest import dates, evidence
from ldlage.ingest.columns import plain
from ldlage.ingest.hints import Hints
from ldlage.ingest.ids import id_keys
from ldlage.ingest.labels import Labels, read_labels
from ldlage.ingest.matching import FileFinder
from ldlage.ingest.problems import Problem
from ldlage.io import records, storage
from ldlage.io.csv_output import to_csv

FORMAT_VERSION = 1
SUMMARY = "summary.json"


@dataclass(frozen=True)
class Assignment:
    origin: str
    rows: pd.DataFrame  # subject (its key) and side, and any of file, digest, age, birth and the attributes
    origins: dict[str, str] = field(default_factory=dict)  # where subjects and sides are from, in words
    problems: list[Problem] = field(default_factory=list)


def candidate_file(rank: int) -> str:
    return "assignment.csv" if rank == 1 else f"candidates/{rank}.csv"


def read_summary(folder: str) -> dict[str, Any]:
    if not storage.exists(url := storage.join(folder, SUMMARY)):
        raise UserError(f"{folder} is not a finished split: it has no {SUMMARY}. Make one with `ldlage split`.")
    records.check_version(stored := records.read_any(url), FORMAT_VERSION, url)
    return stored


def write_assignment(url: str, cells: pd.DataFrame, subsets: pd.Series) -> None:
    header = [f"old_{name}" if plain(name) == "subset" else name for name in cells.columns]
    body = zip(cells.to_numpy().tolist(), subsets.reindex(cells.index).fillna(""), strict=True)
    storage.write(url, to_csv([*header, "subset"], ([*row, subset] for row, subset in body)))


def read_assignment(url: str, columns: Mapping[str, str], image_is_subject: bool) -> Assignment:
    """Reads a split to train on. One that `split` wrote keeps the subjects that it was made with."""
    stored = _stored_hints(url)
    hints = Hints(columns=columns, image_is_subject=image_is_subject, trust_names=stored == {})
    parts = read_sides(url, hints)
    return Assignment(url, pd.concat([part.rows for part in parts], ignore_index=True))


def read_sides(url: str, hints: Hints, side: str | None = None) -> list[Assignment]:
    """Reads a list, a table's sheets, a split's folder or a data set. With `side`, all of it is that one side."""
    if storage.exists(storage.join(url, candidate_file(1))):
        url = storage.join(url, candidate_file(1))
    if storage.is_folder(url):
        data = Dataset.open(url)
        rows = data.index().rename(columns={"source": "file"})
        subjects = rows["subject"].map(subject_key) if data.manifest.has_subject_ids else rows["digest"]
        return [Assignment(url, rows.assign(subject=subjects, side=side or rows["side"]))]

    if (stored := _stored_hints(url)) is not None:
        hints = replace(
            hints,
            columns={"side": "subset", **stored.get("columns", {}), **hints.named},
            pattern=hints.pattern or stored.get("pattern"),
            image_is_subject=hints.image_is_subject or stored.get("image_is_subject", False),
        )
    sheets = read_labels(url, hints, purpose="one side" if side else "sides")
    sided = [each for each in sheets if "side" in each.rows]
    if side is None and not sided and len(sheets) == 1:
        raise UserError(f"{url} has no column of sides. Name it with --side-column, or give a file for each side.")
    used = sided if sided and side is None else sheets
    for table in sorted({each.table for each in sheets} - {each.table for each in used}):
        console.info(f"Not read, as it gives no side: {table}")
    return [_of_labels(each, hints, side) for each in used]


def _stored_hints(url: str) -> dict[str, Any] | None:
    """Returns how `split` read the rows that it wrote to `url`: empty if it did not say, None if it wrote none."""
    folder, found = re.subn(r"/(assignment|candidates/\d+)\.csv$", "", url)
    if not found or not storage.exists(summary := storage.join(folder, SUMMARY)):
        return None
    stored = records.read_any(summary)
    return stored.get("labels", {}) if "candidates" in stored else None


def _of_labels(labels: Labels, hints: Hints, side: str | None) -> Assignment:
    evidence.read_paths(labels, hints, needs_ages=False)
    rows, origins = labels.rows, {"subject": labels.origins["subject"]}
    if side is None:
        rows["side"] = rows["side"].str.upper() if "side" in rows else labels.sheet.upper()
        origins["side"] = labels.origins.get("side", "the sheets' names")
    else:
        rows["side"] = side
    if "birth" in rows:
        rows["birth"] = dates.comparable(rows["birth"])
    rows = rows[rows["side"] != ""]
    if (nameless := rows["subject"] == "").any():
        raise UserError(f"{rows['where'][nameless.idxmax()]}: it names no subject.")
    if rows.empty:
        raise UserError(f"{labels.table} puts no row on any side.")
    return Assignment(labels.table, rows.assign(subject=rows["subject"].map(subject_key)), origins, labels.problems)


def rows_in_dataset(assignment: Assignment, index: pd.DataFrame) -> pd.DataFrame:
    """Returns what the split says of each row of a data set's index: by subject or, if any is divided, by file."""
    rows = assignment.rows
    if rows.groupby("subject")["side"].nunique().max() == 1:
        subjects = rows.drop_duplicates("subject").set_index("subject")
        keys = index["subject"].map(subject_key)
        # The split may spell an ID in another way, unless that spelling is another subject of the data set.
        unmatched = subjects.index.difference(keys.unique()).to_series()
        spellings = dict(zip(id_keys(unmatched), unmatched, strict=True))
        keys = keys.where(isin(keys, subjects.index), id_keys(keys).map(spellings))
        if keys.notna().any() or "file" not in rows:
            return subjects.reindex(keys).set_axis(index.index)
    if "file" not in rows:
        raise UserError(
            f"{assignment.origin} puts subjects on two sides, and has no file column to tell their images apart."
        )
    found = rows["file"].map(FileFinder(index["source"]).find)
    rows = rows.assign(source=found.str[0])[found.map(len) == 1].drop_duplicates(["source", "side"])
    if (twice := rows["source"].duplicated()).any():
        raise UserError(f"{assignment.origin} puts {rows['source'][twice].iloc[0]} on two sides.")
    return rows.set_index("source").reindex(index["source"]).set_axis(index.index)
