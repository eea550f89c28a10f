"""Puts each subject on the training or the test side: by the source's own lists, or else by seed."""

import re
from collections.abc import Mapping

import pandas as pd

from ldlage.config import DataConfig
from ldlage.data.subjects import isin, shuffled, subject_key
from ldlage.errors import UserError
from ldlage.io import tables


def read_lists(lists: Mapping[str, str]) -> dict[str, str]:
    """From URL: side (`both` is a table of two columns), to subject key: side."""
    sides: dict[str, str] = {}
    for url, side in lists.items():
        if side == "both":
            table = tables.read_table(url, lambda row: len(row) > 1 and "test" in row[1].lower(), "a test column.")
            columns = {"train": list(table.iloc[:, 0]), "test": list(table.iloc[:, 1])}
        else:
            columns = {side: [line.strip(' \t",;') for line in tables.read_text(url).splitlines()]}
        for name, subjects in columns.items():
            for subject in subjects:
                is_id = subject and not re.fullmatch(r"#.*|id|subject", subject, re.IGNORECASE)
                if is_id and sides.setdefault(subject_key(subject.removesuffix(".png")), name) != name:
                    raise UserError(f"Subject {subject} is listed for both training and testing; see {url}.")
    return sides


def by_lists(subjects: pd.Series, listed: Mapping[str, str]) -> pd.Series:
    """Without a training list, all who are not on the test list train. With one, the unlisted get no side."""
    sides = subjects.map(lambda subject: listed.get(subject_key(subject)))
    if "train" not in listed.values():
        return sides.fillna("train")
    return sides if "test" in listed.values() else sides.fillna("test")


def by_seed(subjects: pd.Series, settings: DataConfig) -> pd.Series:
    order = shuffled(subjects, "test", settings.seed)
    return isin(subjects, order[: round(settings.test_share * len(order))]).map({True: "test", False: "train"})
