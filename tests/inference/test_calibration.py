import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import seeded

from ldlage import UserError
from ldlage.inference.calibration import Calibration, age_group, bin_scores, fit_temperature
from ldlage.inference.estimates import Estimates

BINS = np.arange(101)


def overconfident(rng, count, decimal):
    """True ages, and the logits of a model that is far too sure, and takes the old for younger."""
    ages = rng.uniform(1, 90, count)
    ages = ages if decimal else ages.round()
    guess = ages + rng.normal(size=count) * (0.3 + 0.12 * ages) - 0.4 * np.maximum(ages - 55, 0)
    return -0.5 * ((BINS - guess[:, None]) / (0.5 + 0.05 * guess[:, None].clip(0))) ** 2, ages


@pytest.mark.parametrize("decimal", [False, True])
@pytest.mark.parametrize("level", [0.8, 0.9, 0.95])
def test_intervals_cover_every_age_group(decimal, level):
    rng, covered, groups = np.random.default_rng(0), [], []
    for _ in range(80):
        temperature = fit_temperature(*overconfident(rng, 100, decimal))
        calibration = Calibration.fit(*overconfident(rng, 700, decimal), temperature)
        logits, ages = overconfident(rng, 600, decimal)
        found = Estimates.of(logits, calibration)
        lower, upper = calibration.interval(found.p, found.age, level)
        covered.append((lower <= ages) & (ages <= upper))
        groups.append(age_group(ages))
    covered, groups = np.concatenate(covered), np.concatenate(groups)
    assert min(covered[groups == group].mean() for group in range(5)) > level - 0.012
    assert covered.mean() < level + 0.06


@seeded
@given(st.integers(0, 10**6), st.floats(0.05, 0.97), st.floats(0.05, 0.97))
def test_intervals_hold_the_estimate_end_on_bin_edges_and_grow_with_the_level(seed, one, other):
    rng = np.random.default_rng(seed)
    calibration = Calibration(temperature=2, scores=[sorted(rng.uniform(0, 0.5, 40)) for _ in range(5)])
    found = Estimates.of(3 * rng.normal(size=(20, 101)), calibration)
    (lower, upper), (below, above) = (calibration.interval(found.p, found.age, at) for at in sorted((one, other)))
    assert np.all((below <= lower) & (lower <= found.age) & (found.age <= upper) & (upper <= above))
    assert np.all((upper % 1 == 0.5) & ((lower % 1 == 0.5) | (lower == 0)))


def test_scores_and_thresholds_on_numbers_worked_by_hand():
    p = np.array([[0.1, 0.2, 0.4, 0.2, 0.1]])
    assert bin_scores(p)[0] == pytest.approx([0.45, 0.3, 0, 0.3, 0.45])
    calibration = Calibration(temperature=1, scores=[[0.1] * 55 + [0.31] * 35 + [0.46] * 9, [], [], [], []])
    intervals = {
        level: np.ravel(calibration.interval(p, np.array([2.0]), level)).tolist() for level in (0.55, 0.9, 0.91)
    }
    assert intervals == {0.55: [1.5, 2.5], 0.9: [0.5, 3.5], 0.91: [0, 4.5]}


def test_a_decimal_age_joins_the_group_of_its_bin():
    assert age_group(np.array([0, 12.4, 12.5, 19.49, 59.5, 100])).tolist() == [0, 0, 1, 1, 4, 4]


def test_small_groups_merge_and_say_so():
    calibration = Calibration(temperature=1, scores=[[0.2] * n for n in (30, 9, 40, 20, 3)])
    assert calibration.pools(0.9) == [[0], [1], [2], [3, 4]]
    assert "ages 40+ " in calibration.caveat(0.9)
    assert calibration.caveat(0.5) is None
    assert calibration.pools(0.99) == [[0, 1, 2, 3, 4]]


@pytest.mark.parametrize("level", [0.995, 1, 0, 90, float("nan")])
def test_a_level_that_cannot_hold_is_refused(level):
    with pytest.raises(UserError, match="level"):
        Calibration(temperature=1, scores=[[0.2] * 20] * 5).pools(level)


def test_the_temperature_is_recovered_and_never_moves_the_age():
    rng = np.random.default_rng(0)
    centres = rng.uniform(30, 60, 5000)
    logits = -0.5 * ((BINS - centres[:, None]) / 3) ** 2
    assert fit_temperature(logits, rng.normal(centres, 6)) == pytest.approx(4, rel=0.08)
    skewed = rng.normal(size=(5, 101))
    assert np.array_equal(
        Estimates.of(skewed, Calibration(temperature=4, scores=[])).age, Estimates.of(skewed, None).age
    )
