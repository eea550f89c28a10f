"""`ldlage audit`: subjects or images on two sides of a split, and labels that contradict each other."""

from dataclasses import replace

import pandas as pd

from ldlage import console
from ldlage.data import comparing
from ldlage.data.dataset import Dataset, copy_groups, is_dataset
from ldlage.errors import UserError
from ldlage.ingest import evidence
from ldlage.ingest.hints import Hints
from ldlage.ingest.ids import one_spelling
from ldlage.io import storage
from ldlage.splits.assignment import Assignment, read_sides
from ldlage.splits.audit import Audit, Finding, compare_files, examine


def audit(
    *splits: storage.PathLike,
    images: storage.PathLike | None = None,
    pattern: str | None = None,
    side_column: str | None = None,
    subject_column: str | None = None,
    file_column: str | None = None,
    image_is_subject: bool = False,
    all: bool = False,
) -> Audit:
    """Checks one table, split or data set with its sides, or several that are a side each.

    `images` is the folder or data set that a table's file names refer to, so that renamed, re-saved, resized and
    mirrored copies are found too. The result holds every finding; with `all`, a printout of it lists them all too.
    """
    urls = [storage.to_url(path) for path in splits]
    if len(set(urls)) != len(urls) or not urls:
        raise UserError("Give one table with a column of sides, or a different file for each side.")
    sides = [url.rpartition("/")[2] for url in urls]
    sides = sides if len(set(sides)) == len(sides) else urls
    columns = {"side": side_column, "subject": subject_column, "file": file_column}
    hints = Hints(columns=columns, pattern=pattern, image_is_subject=image_is_subject)
    parts = [
        part
        for url, side in zip(urls, sides, strict=True)
        for part in read_sides(url, hints, side if len(urls) > 1 else None)
    ]
    for part in parts:
        _describe(part)
    rows = pd.concat([part.rows for part in parts], ignore_index=True)
    rows["subject"] = one_spelling(rows["subject"])
    if rows["side"].nunique() < 2:
        raise UserError(f"All of {urls[0]} is on one side, {rows['side'][0]}: there is nothing to compare it with.")
    if images:
        if "file" not in rows:
            raise UserError("--images needs a column of file names. Name it with --file-column.")
        compared = [compare_files(rows["file"].fillna(""), storage.to_url(images))]
    else:  # from the pixels, not the manifest: a data set may be older than the search, or be one side of several
        compared = [comparing.of_dataset(Dataset.open(url)) for url in urls if is_dataset(url)]
    if compared:
        described = pd.concat(compared, ignore_index=True)
        digests = described["digest"] if images else rows["digest"]
        rows = rows.assign(digest=digests, copy_group=copy_groups(digests, comparing.find_near_copies(described)))
    found = examine(rows)
    doubts = [Finding(*problem) for part in parts for problem in part.problems]
    return replace(found, label_conflicts=found.label_conflicts + doubts, listed=None if all else found.listed)


def _describe(part: Assignment) -> None:
    rows = part.rows
    subjects = console.plural(rows["subject"].nunique(), "subject")
    console.info(f"Read {part.origin}: {console.plural(len(rows), 'row')} of {subjects}")
    if part.origins:
        evidence.describe(part.origins, rows)
