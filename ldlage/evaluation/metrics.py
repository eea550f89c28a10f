"""Scores of estimates against true ages, with bootstrap intervals that resample whole subjects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ldlage.inference.calibration import GROUP_NAMES, Calibration, age_bin, age_group, raw_interval
from ldlage.inference.card import ModelCard
from ldlage.inference.estimates import Estimates, Outputs
from ldlage.inference.visits import visits

RESAMPLES = 1000
BY_SUBJECT = ("coverage", "width", "raw_coverage", "raw_width")  # the promise is to people, not to their images


def cumulative_score(errors: np.ndarray, years: float) -> float:
    """Eq. 9: CS(y) = n(y) / N, the share of absolute errors that are at most y years."""
    return float(np.mean(_within(errors, years)))


def _within(errors: np.ndarray, years: float) -> np.ndarray:
    return np.abs(errors) <= years


def crps(p: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """E|X - y| - E|X - X'| / 2, for X and X' drawn from each row of p."""
    below = p.cumsum(axis=1)
    return (p * np.abs(np.arange(p.shape[1]) - ages[:, None])).sum(axis=1) - (below * (1 - below)).sum(axis=1)


def covers(interval: tuple[np.ndarray, np.ndarray], ages: np.ndarray) -> np.ndarray:
    return (interval[0] <= ages) & (ages < interval[1])  # as bins do: k holds k - 0.5 and not k + 0.5


def error_scores(errors: np.ndarray) -> dict[str, np.ndarray]:
    """What a method without a distribution can be scored on."""
    return {"mae": np.abs(errors), **{f"cs{years}": _within(errors, years) for years in (1, 5, 10)}}


def row_scores(found: Estimates, ages: np.ndarray, calibration: Calibration | None, level: float) -> pd.DataFrame:
    """One row for each image; a metric is the mean of its column."""
    scores = {
        **error_scores(found.age - ages),
        "nll": -found.log_p[np.arange(len(ages)), age_bin(ages)],
        "crps": crps(found.p, ages),
    }
    intervals = {"": calibration.interval(found.p, found.age, level)} if calibration else {}
    intervals["raw_"] = raw_interval(found.p, found.age, level)
    for prefix, (lower, upper) in intervals.items():
        scores |= {f"{prefix}coverage": covers((lower, upper), ages), f"{prefix}width": upper - lower}
    return pd.DataFrame(scores, dtype=float)


def summarise(scores: pd.DataFrame, subjects: np.ndarray) -> dict[str, Any]:
    """Each metric, and under `ci` its 95% bootstrap interval."""
    by_subject = scores.groupby(subjects)
    images, totals = by_subject.size().to_numpy()[:, None], by_subject.sum().to_numpy()
    # A metric is a ratio of two sums over subjects, so a resample is two matrix products.
    once = scores.columns.isin(BY_SUBJECT)
    above, below = np.where(once, totals / images, totals), np.where(once, 1.0, images)
    rng, count = np.random.default_rng(0), len(totals)
    draws = (np.bincount(rng.integers(count, size=count), minlength=count).astype(float) for _ in range(RESAMPLES))
    bounds = np.quantile([(times @ above) / (times @ below) for times in draws], [0.025, 0.975], axis=0)
    values = dict(zip(scores.columns, (above.sum(axis=0) / below.sum(axis=0)).tolist(), strict=True))
    return {
        "n": len(scores),
        "subjects": count,
        **values,
        **{name: None for name in BY_SUBJECT if name not in values},
        "ci": dict(zip(scores.columns, bounds.T.tolist(), strict=True)) if count > 1 else {},
    }


def breakdown(scores: pd.DataFrame, rows: pd.DataFrame, attributes: Sequence[str]) -> dict[str, Any]:
    """`summarise` for all rows, for each age group, for each value of each attribute, and for any strata."""
    subjects = pd.factorize(rows["subject"])[0]

    def each(groups: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
        return {name: summarise(scores[groups == name], subjects[groups == name]) for name in names if name in groups}

    def by(column: str) -> dict[str, Any]:
        values = rows[column].replace("", "unknown").to_numpy(dtype=str)
        return each(values, np.unique(values).tolist())

    return summarise(scores, subjects) | {
        "by_age": each(np.array(GROUP_NAMES)[age_group(rows["age"].to_numpy())], GROUP_NAMES),
        "by_attribute": {name: by(name) for name in attributes},
        **({"by_stratum": by("stratum")} if "stratum" in rows else {}),
    }


def together(card: ModelCard, rows: pd.DataFrame, outputs: Outputs, level: float) -> dict[str, Any] | None:
    """Scores one answer for each subject who has several images at one age."""
    several, groups, ages = visits(rows)
    if not len(ages):
        return None
    calibration = card.calibration_together
    calibration = calibration if calibration and calibration.supports(level) else None
    found = Estimates.of(outputs[rows.index.get_indexer(several.index)].pooled(groups).logits, calibration)
    return summarise(row_scores(found, ages, calibration, level), np.arange(len(ages)))
