"""`ldlage audit`: subjects or images on two sides of a split, and labels that contradict each other."""

from collections.abc import Mapping

import pandas as pd

from ldlage.data import comparing
from ldlage.data.dataset import Dataset, copy_groups, is_dataset
from ldlage.errors import UserError
from ldlage.images import inputs
from ldlage.ingest.matching import FileFinder
from ldlage.io import storage
from ldlage.splits.assignment import read_assignment
from ldlage.splits.audit import Audit, examine


def audit(
    *splits: storage.PathLike,
    images: storage.PathLike | None = None,
    columns: Mapping[str, str] | None = None,
    image_is_subject: bool = False,
) -> Audit:
    """Checks one table, split or data set with its sides, or several that are a side each.

    `images` is the folder or data set that a table's file names refer to, so that renamed, re-saved, resized and
    mirrored copies are found too.
    """
    urls = [storage.to_url(path) for path in splits]
    if len(set(urls)) != len(urls) or not urls:
        raise UserError("Give one table with a column of sides, or a different file for each side.")
    sides = [url.rpartition("/")[2] for url in urls]
    sides = sides if len(set(sides)) == len(sides) else urls
    parts = [
        read_assignment(url, columns or {}, image_is_subject, side if len(urls) > 1 else None).rows
        for url, side in zip(urls, sides, strict=True)
    ]
    rows = pd.concat(parts, ignore_index=True)
    if rows["side"].nunique() < 2:
        raise UserError(f"All of {urls[0]} is on one side, {rows['side'][0]}: there is nothing to compare it with.")
    if images:
        if "file" not in rows:
            raise UserError("--images needs a column of file names. Name it with --file-column.")
        compared = [_compare_files(rows["file"].fillna(""), storage.to_url(images))]
    else:  # from the pixels, not the manifest: a data set may be older than the search, or be one side of several
        compared = [comparing.of_dataset(Dataset.open(url)) for url in urls if is_dataset(url)]
    if compared:
        described = pd.concat(compared, ignore_index=True)
        digests = described["digest"] if images else rows["digest"]
        rows = rows.assign(digest=digests, copy_group=copy_groups(digests, comparing.find_near_copies(described)))
    return examine(rows)


def _compare_files(files: pd.Series, root: str) -> pd.DataFrame:
    """Returns each file's `digest` and `signature`, in order; NaN where it is missing or unreadable."""
    stored = comparing.of_dataset(Dataset.open(root)) if is_dataset(root) else None
    finder = FileFinder(inputs.images(storage.files(root)) if stored is None else stored.index.to_series())
    sources = files.map(lambda file: found[0] if len(found := finder.find(file)) == 1 else None)
    if not (names := sorted(set(sources.dropna()))):
        raise UserError(f"{root} holds none of the split's images, such as {files.iloc[0]}.")
    return (comparing.of_files(root, names) if stored is None else stored).reindex(sources)
