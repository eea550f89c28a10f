"""Divides a data set's training side into subjects to train on, to validate on and to calibrate on."""

import numpy as np
import pandas as pd

from ldlage.config import HoldoutConfig
from ldlage.data.subjects import isin, shuffle_key, shuffled
from ldlage.errors import UserError

MIN_CALIBRATION = 9  # subjects: fewer cannot support a 90% interval
# Where identical images fall into several roles, the copies in the role that comes first here stay.
ROLES = ("test", "calibration", "validation", "train")
REPEATS = "repeats"  # a calibration subject's other images


def roles(index: pd.DataFrame, holdout: HoldoutConfig, least_training: int = 2) -> pd.Series:
    """For each row, one of ROLES, REPEATS or `unused`. Calibration uses one image a subject, as its guarantee needs."""
    subjects = shuffled(index["subject"][index["side"] == "train"], "holdout", holdout.seed)
    calibrating = _count(holdout.calibration, len(subjects), default=1 / 5, least=MIN_CALIBRATION, most=3000)
    validating = _count(holdout.validation, len(subjects), default=1 / 15, least=2, most=1000)
    if calibrating and not validating:
        raise UserError("Calibration fits its temperature on validation subjects: holdout.validation cannot be 0.")

    for spare in range(MIN_CALIBRATION):  # in place of those whose images are others' too
        role = _deal(index, subjects, calibrating + spare, validating)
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
    role = roles(index, holdout, least_training)
    return {name: index[role == name] for name in (*ROLES, REPEATS)}


def _deal(index: pd.DataFrame, subjects: list[str], calibrating: int, validating: int) -> pd.Series:
    role = index["side"].copy()
    role[(role == "train") & isin(index["subject"], subjects[:calibrating])] = "calibration"
    role[(role == "train") & isin(index["subject"], subjects[calibrating : calibrating + validating])] = "validation"
    rank = role.map(ROLES.index)
    role[rank > rank.groupby(index["digest"]).transform("min")] = "unused"
    drawn = index[role == "calibration"].sort_values(
        "digest", key=lambda d: d.map(lambda x: shuffle_key("image", 0, x))
    )
    role[drawn.index[drawn["subject"].duplicated()]] = REPEATS
    role[drawn.index[drawn["digest"].duplicated()]] = "unused"
    return role


def _count(share: float | None, subjects: int, default: float, least: int, most: int) -> int:
    if share is None:
        return int(np.clip(round(default * subjects), least, most))
    return max(1, round(share * subjects)) if share else 0
