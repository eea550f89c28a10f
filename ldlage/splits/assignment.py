"""Reads a split, ours or anyone's, as rows with a subject and a side, and lays it over a data set."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ldlage.data.dataset import Dataset
from ldlage.data.subjects import subject_key
from ldlage.errors import UserError
from ldlage.images.inputs import SUFFIXES
from ldlage.ingest import layouts
from ldlage.ingest.labels import Labels, find_roles, labels_of
from ldlage.ingest.matching import FileFinder
from ldlage.io import records, storage, tables

FORMAT_VERSION = 1
SUMMARY = "summary.json"


@dataclass(frozen=True)
class Assignment:
    origin: str
    rows: pd.DataFrame  # subject (its key) and side, and any of file, digest, age, birth and the attributes


def candidate_file(rank: int) -> str:
    return "assignment.csv" if rank == 1 else f"candidates/{rank}.csv"


def read_summary(folder: str) -> dict[str, Any]:
    if not storage.exists(url := storage.join(folder, SUMMARY)):
        raise UserError(f"{folder} is not a finished split: it has no {SUMMARY}. Make one with `ldlage split`.")
    records.check_version(stored := records.read_any(url), FORMAT_VERSION, url)
    return stored


def read_assignment(
    url: str, columns: Mapping[str, str], image_is_subject: bool, side: str | None = None
) -> Assignment:
    """From a table, a list, a split's folder or a data set. With `side`, all of it is that one side."""
    if storage.exists(storage.join(url, candidate_file(1))):
        url = storage.join(url, candidate_file(1))
    if storage.is_folder(url):
        data = Dataset.open(url)
        rows = data.index().rename(columns={"source": "file"})
        subjects = rows["subject"].map(subject_key) if data.manifest.has_subject_ids else rows["digest"]
        return Assignment(url, rows.assign(subject=subjects, side=side or rows["side"]))

    labels = _read_list_or_table(url, columns)
    rows = labels.rows
    if side is None and "side" not in labels.found:
        raise UserError(f"{url} has no column of sides. Name it with --side-column, or give a file for each side.")
    if "subject" not in rows and "file" in rows:
        names = rows["file"].tolist()
        found = layouts.recognise([], names).matches(names)
        if all("subject" in found.get(name, {}) for name in names):
            rows["subject"] = [found[name]["subject"] for name in names]
    labels.require_subjects(image_is_subject)
    rows["side"] = side or labels.cell("side").str.upper()
    if "birth" in labels.found:
        rows["birth"] = labels.births()
    rows = rows[rows["side"] != ""]
    if (nameless := rows["subject"] == "").any():
        raise UserError(f"{url}, row {nameless.idxmax()}: it names no subject.")
    if rows.empty:
        raise UserError(f"{url} puts no row on any side.")
    return Assignment(url, rows.assign(subject=rows["subject"].map(subject_key)))


def _read_list_or_table(url: str, columns: Mapping[str, str]) -> Labels:
    """Published splits are often bare lists: a file or an ID on each line, and perhaps an age."""

    def bare(first: Sequence[str]) -> list[str] | None:
        if not first or any(re.search(r"[,;\t|]", cell) for cell in first):
            return None
        is_file = first[0].lower().endswith(tuple(SUFFIXES))
        if not is_file and not re.fullmatch(r"\w*\d\w*", first[0]):
            return None
        names = ["file" if is_file else "subject", *(f"column {n}" for n in range(2, len(first) + 1))]
        return [names[0], "age"] if len(first) == 2 and first[1].replace(".", "", 1).isdigit() else names

    def is_header(row: Sequence[str]) -> bool:
        return bool({"subject", "file"} & find_roles(row, columns).keys())

    table = tables.read_table(url, is_header, "a column of subjects or files. Name one with --subject-column.", bare)
    return labels_of(table, url, columns, with_ages="age" in find_roles(list(table.columns), columns))


def rows_in_dataset(assignment: Assignment, index: pd.DataFrame) -> pd.DataFrame:
    """For each row of a data set's index, what the split says of it: by subject or, if any is divided, by file."""
    rows = assignment.rows
    if rows.groupby("subject")["side"].nunique().max() == 1:
        return (
            rows.drop_duplicates("subject")
            .set_index("subject")
            .reindex(index["subject"].map(subject_key))
            .set_axis(index.index)
        )
    if "file" not in rows:
        raise UserError(
            f"{assignment.origin} puts subjects on two sides, and has no file column to tell their images apart."
        )
    found = rows["file"].map(FileFinder(index["source"]).find)
    rows = rows.assign(source=found.str[0])[found.map(len) == 1].drop_duplicates(["source", "side"])
    if (twice := rows["source"].duplicated()).any():
        raise UserError(f"{assignment.origin} puts {rows['source'][twice].iloc[0]} on two sides.")
    return rows.set_index("source").reindex(index["source"]).set_axis(index.index)
