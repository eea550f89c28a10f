import numpy as np
import pandas as pd
import pytest

from ldlage.evaluation import metrics
from ldlage.inference.estimates import Estimates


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
