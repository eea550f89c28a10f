"""Finds the subjects and images that are on two sides of a split, and the labels that contradict each other."""

from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from ldlage import console
from ldlage.data import comparing
from ldlage.data.dataset import Dataset, is_dataset
from ldlage.errors import UserError
from ldlage.images import inputs
from ldlage.ingest.matching import FileFinder
from ldlage.io import storage
from ldlage.splits.conflicts import settle

TEXT_COLUMNS = ["subject", "side", "file", "digest", "copy_group", "gender", "race", "birth"]


class Finding(NamedTuple):
    name: str  # of the subject or image
    detail: str


@dataclass(frozen=True)
class Audit:
    images: dict[str, int]  # on each side
    leaking_images: dict[str, int]  # on each side: those whose subject, or a copy of them, is on another side too
    subjects: int
    compared_by_pixels: int  # rows; the others are compared by file name
    subjects_on_two_sides: list[Finding]
    images_on_two_sides: list[Finding]
    near_copies_on_two_sides: list[Finding]
    label_conflicts: list[Finding]
    listed: int | None = 10  # findings of each kind that a printout lists; None for all

    @property
    def leaks(self) -> bool:
        return any(self.leaking_images.values())

    @property
    def leaking_share(self) -> dict[str, float]:
        """The share of each side's images that leak."""
        return {side: self.leaking_images[side] / count for side, count in self.images.items()}


def examine(rows: pd.DataFrame) -> Audit:
    """Audits rows that have a subject and a side, and any of file, digest, copy_group, age, gender, race and birth."""
    rows = rows.reindex(columns=[*TEXT_COLUMNS, "age"]).reset_index(drop=True)
    text = rows[TEXT_COLUMNS].astype(object).fillna("").astype(str)
    image = text["digest"].mask(text["digest"] == "", text["file"].str.casefold())
    pictured = rows.assign(image=image, copy_group=text["copy_group"].mask(text["copy_group"] == "", image))[
        image != ""
    ]
    near_copies = pictured[_varies(pictured, "copy_group", "image")]
    copied = _varies(pictured, "copy_group", "side").reindex(rows.index, fill_value=False)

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
        leaking_images=(copied | _varies(rows, "subject", "side")).groupby(rows["side"]).sum().to_dict(),
        subjects=rows["subject"].nunique(),
        compared_by_pixels=int((text["digest"] != "").sum()),
        subjects_on_two_sides=[
            Finding(same["subject"].iloc[0], ", ".join(same["side"]))
            for same in _disagreements(rows[["subject", "side"]], "subject", "side")
        ],
        images_on_two_sides=_copies(pictured, "image", "side", "{file} in {side}"),
        near_copies_on_two_sides=_copies(near_copies, "copy_group", "side", "{file} in {side}"),
        label_conflicts=conflicts + _copies(pictured, "copy_group", "age", "{file} is {age:g}"),
    )


def _varies(rows: pd.DataFrame, key: str, column: str) -> pd.Series:
    """Tells for each row whether the rows with its `key` hold more than one value in `column`."""
    return rows.groupby(key)[column].transform("nunique") > 1


def _disagreements(rows: pd.DataFrame, key: str, column: str) -> list[pd.DataFrame]:
    """Returns, for each `key` that has several values in `column`, one row with each value."""
    rows = rows.dropna(subset=column).drop_duplicates([key, column]).sort_values([key, column])
    return [same for _, same in rows[rows[key].duplicated(keep=False)].groupby(key)]


def _copies(rows: pd.DataFrame, key: str, column: str, pattern: str) -> list[Finding]:
    return [
        Finding(same["file"].iloc[0], ", ".join(pattern.format(**row) for row in same.to_dict("records")))
        for same in _disagreements(rows, key, column)
    ]


def compare_files(files: pd.Series, root: str) -> pd.DataFrame:
    """Returns each file's `digest` and `signature`, in order; NaN where it is missing or unreadable."""
    stored = comparing.of_dataset(Dataset.open(root)) if is_dataset(root) else None
    finder = FileFinder(inputs.images(storage.files(root), videos=True) if stored is None else stored.index.to_series())
    sources = files.map(lambda file: found[0] if len(found := finder.find(file)) == 1 else None)
    if not (names := sorted(set(sources.dropna()))):
        raise UserError(f"{root} holds none of the split's images, such as {files.iloc[0]}.")
    return (comparing.of_files(root, names) if stored is None else stored).reindex(sources)
