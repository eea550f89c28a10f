"""`ldlage audit`: subjects or images on two sides of a split, and labels that contradict each other."""

import contextlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from ldlage import console
from ldlage.data.dataset import MANIFEST, Dataset, image_digest
from ldlage.errors import BadInput, UserError
from ldlage.images import inputs, pixels
from ldlage.ingest.matching import FileFinder
from ldlage.io import storage
from ldlage.splits.assignment import read_assignment
from ldlage.splits.conflicts import settle


class Finding(NamedTuple):
    name: str  # of the subject or image
    detail: str


@dataclass(frozen=True)
class Audit:
    images: dict[str, int]  # on each side
    subjects: int
    compared_by_pixels: int  # rows; the others are compared by file name
    subjects_on_two_sides: list[Finding]
    images_on_two_sides: list[Finding]
    label_conflicts: list[Finding]

    @property
    def leaks(self) -> bool:
        return bool(self.subjects_on_two_sides or self.images_on_two_sides)


def audit(
    *splits: storage.PathLike,
    images: storage.PathLike | None = None,
    columns: Mapping[str, str] | None = None,
    image_is_subject: bool = False,
) -> Audit:
    """Checks one table, split or data set with its sides, or several that are a side each.

    `images` is the folder or data set that a table's file names refer to, so that renamed copies are found too.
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
        rows["digest"] = _digests(rows["file"].fillna(""), storage.to_url(images))
    return examine(rows)


def examine(rows: pd.DataFrame) -> Audit:
    """Rows have a subject and a side, and any of file, digest, age, gender, race and birth."""
    rows = rows.reindex(columns=["subject", "side", "file", "digest", "age", "gender", "race", "birth"])
    text = rows.drop(columns="age").astype(object).fillna("").astype(str)
    image = text["digest"].mask(text["digest"] == "", text["file"].str.casefold())
    pictured = rows.assign(image=image)[image != ""]

    def divided(some: pd.DataFrame, key: str, column: str) -> list[pd.DataFrame]:
        some = some.dropna(subset=column).drop_duplicates([key, column]).sort_values([key, column])
        return [same for _, same in some[some[key].duplicated(keep=False)].groupby(key)]

    def copies(same: pd.DataFrame, pattern: str) -> Finding:
        return Finding(same["file"].iloc[0], ", ".join(pattern.format(**row) for row in same.to_dict("records")))

    conflicts = [
        Finding(
            f"subject {found.subject}",
            f"{column}: " + ", ".join(f"{v} in {console.plural(n, 'row')}" for v, n in found.values.items()),
        )
        for column in ("gender", "race", "birth")
        for found in settle(text["subject"], text[column], column)[1]
    ]
    return Audit(
        images=rows.groupby("side").size().to_dict(),
        subjects=rows["subject"].nunique(),
        compared_by_pixels=int((text["digest"] != "").sum()),
        subjects_on_two_sides=[
            Finding(same["subject"].iloc[0], ", ".join(same["side"]))
            for same in divided(rows[["subject", "side"]], "subject", "side")
        ],
        images_on_two_sides=[copies(same, "{file} in {side}") for same in divided(pictured, "image", "side")],
        label_conflicts=conflicts + [copies(same, "{file} is {age:g}") for same in divided(pictured, "image", "age")],
    )


def _digests(files: pd.Series, root: str) -> pd.Series:
    """Of each file's pixels; NaN where it is missing or unreadable."""

    def digest(name: str) -> str | None:
        with contextlib.suppress(BadInput):
            image = pixels.open_image(storage.read(storage.join(root, name), pixels.MAX_FILE_BYTES))
            return image_digest(np.asarray(pixels.flatten(image, color=True)))
        return None

    index = Dataset.open(root).index() if storage.exists(storage.join(root, MANIFEST)) else None
    finder = FileFinder(inputs.images(storage.files(root)) if index is None else index["source"])
    sources = files.map(lambda file: found[0] if len(found := finder.find(file)) == 1 else None)
    if not (names := sorted(set(sources.dropna()))):
        raise UserError(f"{root} holds none of the split's images, such as {files.iloc[0]}.")
    if index is not None:
        return sources.map(index.set_index("source")["digest"])
    digests = {}
    with ThreadPoolExecutor() as pool, console.progress("Comparing") as show:
        for name, value in zip(names, pool.map(digest, names), strict=True):
            digests[name] = value
            show(len(digests) / len(names), f"{len(digests):,} of {len(names):,} images")
    return sources.map(digests)
