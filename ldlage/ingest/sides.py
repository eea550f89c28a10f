"""Puts each subject on the training or the test side: as lists, a column or folders say, or else by seed."""

from collections.abc import Mapping

import pandas as pd

from ldlage.config import DataConfig
from ldlage.data.subjects import isin, shuffled
from ldlage.errors import UserError
from ldlage.ingest.columns import SIDES
from ldlage.ingest.hints import Hints
from ldlage.ingest.ids import id_key, id_keys
from ldlage.ingest.labels import read_labels
from ldlage.ingest.matching import FileFinder
from ldlage.ingest.patterns import stem
from ldlage.ingest.problems import Problem

TWO_SIDES = {"train": "train", "val": "train", "test": "test"}
SIDE_WORDS = "|".join(SIDES)


def by_lists(lists: Mapping[str, str | None], rows: pd.DataFrame, unused: pd.Series) -> tuple[pd.Series, list[Problem]]:
    """Returns each row's side, and a problem for each listed test subject who has no label.

    `lists` gives each URL's side, unless the file says. `unused` are subjects and images that were left out for a
    reason. With one list, all others are on the other side; with two, the unlisted get no side.
    """
    keys = id_keys(rows["subject"])
    of_file = dict(zip(rows["file"].tolist(), keys.tolist(), strict=True))
    known, finder = set(of_file.values()), FileFinder(of_file)
    listed: dict[str, str] = {}
    unlabelled = []
    for url, whole_side in lists.items():
        entries = _entries(url, whole_side)
        for name, key, side in entries:
            if key not in known:
                files = finder.find(name)
                key = of_file[files[0]] if len(files) == 1 else id_key(stem(name))
            if listed.setdefault(key, side) != side:
                raise UserError(f"Subject {name} is listed for both training and testing; see {url}.")
            if key not in known and side == "test":
                unlabelled.append(name)
        if whole_side == "test" and not any(side == "test" and key in known for key, side in listed.items()):
            example = f", such as {entries[0][0]}" if entries else ""
            raise UserError(f"{url} names no subject or image that has a label{example}, so nothing would be tested.")
    if unlabelled:
        excused = FileFinder(unused.tolist())
        others = set(id_keys(unused).tolist())
        unlabelled = [name for name in unlabelled if id_key(stem(name)) not in others and not excused.find(name)]
    problems = [Problem("the test list", f"subject {name} has no label") for name in sorted(set(unlabelled))]
    sides = pd.Series([listed.get(key) for key in keys.tolist()], keys.index, dtype=str)
    unlisted = {"train", "test"} - set(listed.values())
    return sides.fillna(unlisted.pop()) if unlisted else sides, problems


def _entries(url: str, whole_side: str | None) -> list[tuple[str, str, str]]:
    """Returns the subjects or images that a list names, each with its key as an ID, and its side."""
    entries: list[tuple[str, str, str]] = []
    for labels in read_labels(url, Hints(), purpose="one side"):
        rows = labels.rows
        stated = rows["side"].map(TWO_SIDES) if "side" in rows else pd.Series(whole_side, rows.index, dtype=str)
        names = rows["file"] if "file" in rows and labels.columns.get("subject", "id") == "id" else rows["subject"]
        used = stated.notna() & (names != "")
        entries += zip(names[used].tolist(), id_keys(names[used]).tolist(), stated[used].tolist(), strict=True)
    return entries


def by_folders(files: pd.Series) -> pd.Series | None:
    """Returns each image's side, if all lie in folders called train, val or test, and both sides have some."""
    if not files.str.contains(f"(?i)(?:^|/)(?:{SIDE_WORDS})/").all():
        return None
    sides = files.str.extract(f"(?i)(?:^|/)({SIDE_WORDS})/")[0].str.lower().map(SIDES).map(TWO_SIDES)
    return sides if sides.nunique() == 2 else None


def by_seed(subjects: pd.Series, settings: DataConfig) -> pd.Series:
    order = shuffled(subjects.tolist(), "test", settings.seed)
    return isin(subjects, order[: round(settings.test_share * len(order))]).map({True: "test", False: "train"})


def straddling(subjects: pd.Series, sides: pd.Series) -> pd.Series:
    """Marks the training rows of subjects who are on the test side too."""
    return (sides == "train") & isin(subjects, subjects[sides == "test"].tolist())
