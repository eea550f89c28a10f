import numpy as np
import pandas as pd
import pytest

from ldlage.evaluation import metrics
from ldlage.inference.calibration import Calibration
from ldlage.inference.estimates import Estimates, many_are_flagged
from ldlage.splits.folds import Fold, combine_metrics


def test_crps_is_the_integral_of_the_squared_cdf_error():
    p, ages = np.random.default_rng(0).dirichlet(np.ones(20), 3), np.array([0, 7.3, 19])
    grid = np.arange(0, 20, 0.001) + 0.0005
    integrals = [
        ((row.cumsum()[grid.astype(int)] - (grid >= y)) ** 2).sum() / 1000 for row, y in zip(p, ages, strict=True)
    ]
    assert metrics.crps(p, ages) == pytest.approx(integrals, abs=1e-3)


def test_row_scores_on_numbers_worked_by_hand():
    found = Estimates.of(np.log([[0.02, 0.08, 0.5, 0.36, 0.04]]), None)
    row = metrics.row_scores(found, np.array([3.6]), None, 0.9).iloc[0]
    assert (row["mae"], row["nll"]) == pytest.approx((3.6 - 2.32, -np.log(0.04)))
    assert (row["cs1"], row["cs5"], row["raw_coverage"], row["raw_width"]) == (0, 1, 0, 3)


def test_errors_count_by_image_and_coverage_by_subject():
    scores = pd.DataFrame({"mae": [1, 1, 1, 5.0], "coverage": [1, 1, 1, 0.0]})
    summary = metrics.summarise(scores, np.array([0, 0, 0, 1]))
    assert (summary["n"], summary["subjects"], summary["mae"], summary["coverage"]) == (4, 2, 2, 0.5)


def test_more_images_of_the_same_subjects_do_not_narrow_the_bootstrap():
    errors = np.random.default_rng(0).exponential(5, 400)
    once = metrics.summarise(pd.DataFrame({"mae": errors}), np.arange(400))["ci"]["mae"]
    tenfold = metrics.summarise(pd.DataFrame({"mae": errors.repeat(10)}), np.arange(400).repeat(10))["ci"]["mae"]
    assert tenfold == pytest.approx(once)
    assert once[1] - once[0] == pytest.approx(2 * 1.96 * errors.std() / 20, rel=0.1)


def test_an_image_without_an_interval_is_a_miss_and_has_no_width():
    found = Estimates.of(np.log([[0.1, 0.2, 0.4, 0.2, 0.1]] * 4), None)
    calibration = Calibration(temperature=1, scores=[[0.31] * 9, [], [], [], []])
    scores = metrics.row_scores(found, np.full(4, 3.0), calibration, 0.9, np.array([True, False, False, True]))
    summary = metrics.summarise(scores, np.array([0, 0, 1, 2]))
    assert [summary[name] for name in ("coverage", "flagged", "width", "bias")] == pytest.approx([0.5, 0.5, 3, -1])


def test_the_usual_share_of_flags_is_no_cause_for_a_warning():
    assert not any(many_are_flagged(*counts) for counts in [(0, 0), (1, 10), (3, 100), (17, 1200), (1500, 100_000)])
    assert all(many_are_flagged(*counts) for counts in [(1, 1), (3, 10), (10, 100), (60, 1200)])


@pytest.mark.parametrize("gap", [0, 1.5])
def test_adjusting_for_age_removes_a_false_gap_and_keeps_a_true_one(gap):
    rng, older = np.random.default_rng(0), np.arange(4000) % 2
    ages = 90 * rng.beta(1 + 2 * older, 3 - 2 * older)
    errors = rng.choice([-1, 1], 4000) * (1 + ages / 10 + gap * older + rng.uniform(-1, 1, 4000))
    rows = pd.DataFrame({"subject": range(4000), "age": ages, "gender": np.where(older, "M", "F")})
    summary = metrics.breakdown(pd.DataFrame(metrics.error_scores(errors), dtype=float), rows, ["gender"])
    women, men = summary["by_attribute"]["gender"].values()
    assert men["mae"] - women["mae"] == pytest.approx(4.5 + gap, abs=0.2)
    assert men["adjusted_mae"] - women["adjusted_mae"] == pytest.approx(gap, abs=0.1)
    assert (men["adjusted_mae"] + women["adjusted_mae"]) / 2 == pytest.approx(summary["mae"])


def test_folds_average_what_each_of_them_has():
    common = dict.fromkeys(("model", "data_fingerprint", "synthetic", "best_possible_mae", "level")) | {"n": 5}
    folds = [common | {"bias": -1, "width": None, "flagged": 1}, common | {"bias": 2, "width": 8}]
    mean = combine_metrics([(Fold("", pd.DataFrame(), ""), fold) for fold in folds])
    assert (mean["bias"], mean["width"], "flagged" in mean) == (0.5, 8, False)
