"""Divides a data set's training side into subjects to train on, to validate on and to calibrate on."""

import numpy as np
import pandas as pd

from ldlage.config import HoldoutConfig
from ldlage.data.subjects import isin, shuffle_key, shuffled
from ldlage.errors import UserError

MIN_CALIBRATION = 9  # subjects: fewer cannot support a 90% interval
# Where copies of an image fall into several roles, those in the role that comes first here stay.
ROLES = ("test", "calibration", "validation", "train")
REPEATS = "repeats"  # a calibration subject's other images


def roles(index: pd.DataFrame, holdout: HoldoutConfig, least_training: int = 2) -> pd.Series:
    """Gives each row one of ROLES, REPEATS or `unused`. The guarantee allows calibration one image a subject."""
    keys = split_keys(index)
    subjects = shuffled(keys[index["side"] == "train"], "holdout", holdout.seed)
    calibrating = _count(holdout.calibration, len(subjects), default=1 / 5, least=MIN_CALIBRATION, most=3000)
    validating = _count(holdout.validation, len(subjects), default=1 / 15, least=2, most=1000)
    if calibrating and not validating:
        raise UserError("Calibration fits its temperature on validation subjects: holdout.validation cannot be 0.")

    for spare in range(MIN_CALIBRATION):  # in place of those whose images are others' too
        role = _deal(index, keys, subjects, calibrating + spare, validating)
        if holdout.calibration is not None or (role == "calibration").sum() >= MIN_CALIBRATION:
            break

    kept = role.value_counts()
    enough = kept.get("train", 0) >= least_training and (kept.get("validation", 0) or not validating)
    if not enough or (calibrating and kept.get("calibration", 0) < MIN_CALIBRATION):
        raise UserError(
            f"The training side has {len(subjects)} subjects: too few to train with {validating} held out for "
            f"validation and {calibrating} for calibration (a 90% interval needs {MIN_CALIBRATION} with distinct "
            "images). Add subjects, or train without intervals: holdout.calibration=0 holdout.validation=0."
        )
    return role


def by_role(index: pd.DataFrame, holdout: HoldoutConfig, least_training: int = 2) -> dict[str, pd.DataFrame]:
    """Returns the rows that have each of ROLES, and REPEATS."""
    role = roles(index, holdout, least_training)
    return {name: index[role == name] for name in (*ROLES, REPEATS)}


def split_keys(rows: pd.DataFrame) -> pd.Series:
    """Names what goes to a side or role as a whole: the subject, or the group of near copies of its only image.

    In data without IDs, each of a photo's copies is a subject. Dealt one by one, most would have to be dropped.
    """
    has_near_copies = (rows["copy_group"] != rows["digest"]).groupby(rows["copy_group"]).transform("any")
    return rows["subject"].mask(has_near_copies & ~rows["subject"].duplicated(keep=False), rows["copy_group"])


def _deal(index: pd.DataFrame, keys: pd.Series, subjects: list[str], calibrating: int, validating: int) -> pd.Series:
    role = index["side"].copy()
    role[(role == "train") & isin(keys, subjects[:calibrating])] = "calibration"
    role[(role == "train") & isin(keys, subjects[calibrating : calibrating + validating])] = "validation"
    rank = role.map(ROLES.index)
    role[rank > rank.groupby(index["copy_group"]).transform("min")] = "unused"
    drawn = index[role == "calibration"].sort_values(
        "digest", key=lambda d: d.map(lambda x: shuffle_key("image", 0, x))
    )
    role[drawn.index[drawn["subject"].duplicated()]] = REPEATS
    role[drawn.index[drawn["copy_group"].duplicated()]] = "unused"
    return role


def _count(share: float | None, subjects: int, default: float, least: int, most: int) -> int:
    if share is None:
        return int(np.clip(round(default * subjects), least, most))
    return max(1, round(share * subjects)) if share else 0
