"""Scores of estimates against true ages, with bootstrap intervals that resample whole subjects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ldlage.errors import UserError
from ldlage.inference.calibration import GROUP_NAMES, Calibration, age_bin, age_group, raw_interval
from ldlage.inference.card import ModelCard
from ldlage.inference.estimates import Estimates, Outputs
from ldlage.inference.visits import visits

RESAMPLES = 1000
BY_SUBJECT = ("coverage", "width", "flagged", "raw_coverage", "raw_width")  # the promise is to people, not to images
KNOTS = (0, 3, 6, 13, 20, 30, 40, 50, 60, 75, 100)  # ages at which the fitted effect of age may bend
RIDGE = 0.01  # keeps the fit tame at ages that hardly anyone has
CHECKED_AGES, CHECKED_RISKS = (13, 18, 25), (0.02, 0.05, 0.1, 0.2)


def cumulative_score(errors: np.ndarray, years: float) -> float:
    """Eq. 9: CS(y) = n(y) / N, the share of absolute errors that are at most y years."""
    return float(np.mean(_within(errors, years)))


def _within(errors: np.ndarray, years: float) -> np.ndarray:
    return np.abs(errors) <= years


def crps(p: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """Returns E|X - y| - E|X - X'| / 2, for X and X' drawn from each row of p. (N, K), (N,) -> (N,)."""
    below = p.cumsum(axis=1)
    return (p * np.abs(np.arange(p.shape[1]) - ages[:, None])).sum(axis=1) - (below * (1 - below)).sum(axis=1)


def covers(interval: tuple[np.ndarray, np.ndarray], ages: np.ndarray) -> np.ndarray:
    return (interval[0] <= ages) & (ages < interval[1])  # as bins do: k holds k - 0.5 and not k + 0.5


def error_scores(errors: np.ndarray) -> dict[str, np.ndarray]:
    """Scores estimates minus true ages, which is all that a method without a distribution has."""
    return {"mae": np.abs(errors), "bias": errors, **{f"cs{years}": _within(errors, years) for years in (1, 5, 10)}}


def row_scores(
    found: Estimates,
    ages: np.ndarray,
    calibration: Calibration | None,
    level: float,
    unfamiliar: np.ndarray | None = None,
) -> pd.DataFrame:
    """Scores each image; a metric is the mean of a column. An image without an interval is a miss, and has no width."""
    scores = {
        **error_scores(found.age - ages),
        "nll": -found.log_p[np.arange(len(ages)), age_bin(ages)],
        "crps": crps(found.p, ages),
    }
    if unfamiliar is not None:
        scores["flagged"] = unfamiliar
    intervals = {"": given_interval(found, calibration, level, unfamiliar)} if calibration else {}
    intervals["raw_"] = raw_interval(found.p, found.age, level)
    for prefix, (lower, upper) in intervals.items():
        scores |= {f"{prefix}coverage": covers((lower, upper), ages), f"{prefix}width": upper - lower}
    return pd.DataFrame(scores, dtype=float)


def given_interval(
    found: Estimates, calibration: Calibration, level: float, unfamiliar: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the bounds that `predict` gives, with NaN where it gives none. -> two of (N,)."""
    lower, upper = calibration.interval(found.p, found.age, level)
    if unfamiliar is not None:
        lower[unfamiliar] = upper[unfamiliar] = np.nan
    return lower, upper


def summarise(scores: pd.DataFrame, subjects: np.ndarray) -> dict[str, Any]:
    """Returns each metric, and under `ci` its 95% bootstrap interval. A NaN score is left out of its metric."""
    scores = scores.dropna(axis=1, how="all")
    by_subject = scores.groupby(subjects)
    images, totals = by_subject.count().to_numpy(), by_subject.sum().to_numpy()
    # A metric is a ratio of two sums over subjects, so a resample is two matrix products.
    per = np.where(scores.columns.isin(BY_SUBJECT), images.clip(min=1), 1)
    above, below = totals / per, images / per
    rng, count = np.random.default_rng(0), len(totals)
    draws = (np.bincount(rng.integers(count, size=count), minlength=count).astype(float) for _ in range(RESAMPLES))
    with np.errstate(invalid="ignore"):  # a resample may hold nobody with an interval
        bounds = np.nanquantile([(times @ above) / (times @ below) for times in draws], [0.025, 0.975], axis=0)
    values = dict(zip(scores.columns, (above.sum(axis=0) / below.sum(axis=0)).tolist(), strict=True))
    return {
        "n": len(scores),
        "subjects": count,
        **values,
        **{name: None for name in BY_SUBJECT if name not in values},
        "ci": dict(zip(scores.columns, bounds.T.tolist(), strict=True)) if count > 1 else {},
    }


def age_adjusted(scores: pd.DataFrame, ages: np.ndarray, groups: np.ndarray) -> pd.DataFrame:
    """Takes the effect of age out of the scores, so that groups compare as if each had everyone's ages.

    The effect is a broken line, fitted within the groups, so that no true difference between them is put down to age.
    """
    basis = pd.DataFrame({knot: np.interp(ages, KNOTS, np.equal(KNOTS, knot)) for knot in KNOTS}, scores.index)
    within = basis - basis.groupby(groups).transform("mean")
    effects = np.linalg.solve(within.T @ within + RIDGE * np.eye(len(KNOTS)), within.T @ scores)
    return scores - (basis - basis.mean()).to_numpy() @ effects


def breakdown(scores: pd.DataFrame, rows: pd.DataFrame, attributes: Sequence[str]) -> dict[str, Any]:
    """Summarises all rows, each age group, each value of each attribute, and any strata."""
    subjects, ages = pd.factorize(rows["subject"])[0], rows["age"].to_numpy()

    def each(table: pd.DataFrame, groups: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
        return {name: summarise(table[groups == name], subjects[groups == name]) for name in names if name in groups}

    def by(column: str) -> dict[str, Any]:
        values = rows[column].replace("", "unknown").to_numpy(dtype=str)
        adjusted = age_adjusted(scores[["mae", "bias"]], ages, values).add_prefix("adjusted_")
        return each(scores.join(adjusted), values, np.unique(values).tolist())

    return summarise(scores, subjects) | {
        "by_age": each(scores, np.array(GROUP_NAMES)[age_group(ages)], GROUP_NAMES),
        "by_attribute": {name: by(name) for name in attributes},
        **({"by_stratum": by("stratum")} if "stratum" in rows else {}),
    }


def together(card: ModelCard, rows: pd.DataFrame, outputs: Outputs, level: float) -> dict[str, Any] | None:
    """Scores one answer for each subject who has several images at one age. `caveat` says why it has no coverage."""
    several, groups, ages = visits(rows)
    if not len(ages):
        return None
    calibration = card.calibration_together
    try:
        caveat = card.caveat(level, together=True)
    except UserError as too_high:
        calibration, caveat = None, str(too_high)
    pooled = outputs[rows.index.get_indexer(several.index)].pooled(groups)
    scores = row_scores(Estimates.of(pooled.logits, calibration), ages, calibration, level, pooled.unfamiliar)
    return summarise(scores, np.arange(len(ages))) | {"caveat": caveat}


def age_checks(card: ModelCard, rows: pd.DataFrame, found: Estimates, outputs: Outputs) -> list[dict[str, Any]]:
    """Tries each of CHECKED_AGES at the least of CHECKED_RISKS that the model supports. Each subject counts once."""
    if not (check := card.calibration and card.calibration.age_check):
        return []

    def pass_rate(some: pd.DataFrame) -> float | None:
        return float(some.groupby("subject")["passed"].mean().mean()) if len(some) else None

    tried = []
    for age in CHECKED_AGES:
        if risk := next((risk for risk in CHECKED_RISKS if check.supports(age, risk)), None):
            answers = rows[["subject", "age"]].assign(passed=check.passes(found.log_p, age, risk) & outputs.familiar)
            by_year = answers.groupby(answers["age"].astype(int))
            tried.append(
                {
                    "at_least": age,
                    "risk": risk,
                    "younger_passed": pass_rate(answers[answers["age"] < age]),
                    "older_passed": pass_rate(answers[answers["age"] >= age]),
                    "passed_by_age": {str(year): pass_rate(some) for year, some in by_year},
                }
            )
    return tried
