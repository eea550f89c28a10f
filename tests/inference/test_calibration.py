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


def noisy_tails(rng, count):
    """Simulates a network that fits its training set: a sharp peak, over a floor that training never shaped."""
    ages = rng.uniform(2, 70, count).round()
    guess = (ages + 5) * np.exp(rng.normal(0, 0.13, count)) - 5
    floor = rng.normal(-9, 2, (count, 1)) + rng.normal(size=(count, 101))
    return np.logaddexp(-0.5 * ((BINS - guess[:, None]) / 1.5) ** 2, floor), ages


def fit(validation, logits, ages, unfamiliar=None):
    unfamiliar = np.zeros(len(ages), bool) if unfamiliar is None else unfamiliar
    return Calibration.fit(logits, ages, unfamiliar, fit_temperature(*validation))


def interval(calibration, logits, level):
    found = Estimates.of(logits, calibration)
    return calibration.interval(found.p, found.age, level)


@pytest.mark.parametrize(("decimal", "level"), [(False, 0.8), (True, 0.9), (False, 0.95)])
def test_intervals_cover_every_age_group_though_the_flagged_get_none(decimal, level):
    rng, covered, groups = np.random.default_rng(0), [], []

    def flags(ages):
        return rng.random(len(ages)) < np.where(ages >= 60, 0.4 * (1 - level), 0.005)

    for _ in range(60):
        logits, ages = overconfident(rng, 700, decimal)
        calibration = fit(overconfident(rng, 100, decimal), logits, ages, flags(ages))
        logits, ages = overconfident(rng, 600, decimal)
        lower, upper = interval(calibration, logits, level)
        covered.append((lower <= ages) & (ages < upper) & ~flags(ages))
        groups.append(age_group(ages))
    covered, groups = np.concatenate(covered), np.concatenate(groups)
    assert min(covered[groups == group].mean() for group in range(5)) > level - 0.012
    assert covered.mean() < level + 0.06


@pytest.mark.parametrize("sureness", [1, 50])
def test_a_sure_network_with_noisy_tails_gets_intervals_under_five_times_its_mae(sureness):
    rng = np.random.default_rng(0)
    validation, held_out, (logits, ages) = (
        (sureness * logits, ages) for logits, ages in (noisy_tails(rng, count) for count in (100, 600, 3000))
    )
    lower, upper = interval(fit(validation, *held_out), logits, 0.9)
    assert np.mean(upper - lower) < 5 * np.abs(Estimates.of(logits, None).age - ages).mean()
    assert np.mean((lower <= ages) & (ages < upper)) > 0.88


COUNTS = st.lists(st.sampled_from([0, 1, 3, 8, 9, 22, 125]), min_size=5, max_size=5)


@seeded
@given(st.integers(0, 10**6), COUNTS, st.sampled_from([None, 1, 16]), st.sampled_from([0, 0.02, 0.5]))
def test_intervals_are_nested_hold_the_estimate_and_end_on_bin_edges(seed, counts, spread_weight, flagged_share):
    rng = np.random.default_rng(seed)
    scores = [sorted(rng.uniform(0, rng.uniform(0.05, 0.5), count)) for count in counts]
    flagged = rng.binomial(counts, flagged_share).tolist()
    calibration = Calibration(temperature=2, scores=scores, flagged=flagged, spread_weight=spread_weight)
    found = Estimates.of(overconfident(rng, 20, True)[0] + rng.normal(size=(20, 101)), calibration)
    below = above = found.age
    for level in filter(calibration.supports, np.arange(1, 200) / 200):
        lower, upper = calibration.interval(found.p, found.age, level)
        assert np.all((lower <= below) & (above <= upper) & (upper % 1 == 0.5) & ((lower % 1 == 0.5) | (lower == 0)))
        below, above = lower, upper


def test_scores_and_thresholds_on_numbers_worked_by_hand():
    p, age = np.array([[0.1, 0.2, 0.4, 0.2, 0.1]]), np.array([2.0])
    distances = np.log([7 / 5, 7 / 6, 1, 8 / 7, 9 / 7])
    assert bin_scores(p, age, 2)[0] == pytest.approx(distances / (1 + 2 * 0.11632), rel=1e-4)
    assert bin_scores(p, age, None)[0] == pytest.approx([0.45, 0.3, 0, 0.3, 0.45])
    calibration = Calibration(temperature=1, scores=[[0.1] * 55 + [0.31] * 35 + [0.46] * 9, [], [], [], []])
    intervals = {level: np.ravel(calibration.interval(p, age, level)).tolist() for level in (0.55, 0.9, 0.91)}
    assert intervals == {0.55: [1.5, 2.5], 0.9: [0.5, 3.5], 0.91: [0, 4.5]}


def test_a_decimal_age_joins_the_group_of_its_bin():
    assert age_group(np.array([0, 12.4, 12.5, 19.49, 59.5, 100])).tolist() == [0, 0, 1, 1, 4, 4]


def test_a_group_that_runs_out_of_scores_takes_its_largest_or_everyones_and_says_so():
    scores = [[0.2] * 80, [0.1] * 9, [0.1] * 18 + [0.3], [], [0.1, 0.1, 0.4]]
    calibration = Calibration(temperature=1, scores=scores, flagged=[0, 1, 1, 0, 0])
    assert calibration.thresholds(0.9, 101)[[0, 13, 20, 40, 60]].tolist() == [0.2, 0.2, 0.3, 0.2, 0.4]
    assert calibration.caveat(0.9).endswith("promises 81% at ages 13-19, nothing at ages 40-59, 75% at ages 60+.")
    assert Calibration(temperature=1, scores=[[0.2] * 9] * 5).caveat(0.9) is None


def test_flagged_subjects_limit_the_level_but_never_take_away_the_default():
    with pytest.raises(UserError, match=r"10 of them unfamiliar, support a level of 0\.989 at most"):
        Calibration(temperature=1, scores=[[0.2] * 198] * 5, flagged=[2] * 5).require(0.99)
    few = Calibration(temperature=1, scores=[[0.2] * 8, [], [], [], []], flagged=[1, 0, 0, 0, 0])
    assert "promises 80% at ages 0-12" in few.caveat(0.9)


@pytest.mark.parametrize("level", [0.995, 1, 0, 90, float("nan")])
def test_a_level_that_cannot_hold_is_refused(level):
    with pytest.raises(UserError, match="level"):
        Calibration(temperature=1, scores=[[0.2] * 20] * 5).require(level)


def test_the_temperature_is_recovered_and_never_moves_the_age():
    rng = np.random.default_rng(0)
    centres = rng.uniform(30, 60, 5000)
    logits = -0.5 * ((BINS - centres[:, None]) / 3) ** 2
    assert fit_temperature(logits, rng.normal(centres, 6)) == pytest.approx(4, rel=0.08)
    skewed = rng.normal(size=(5, 101))
    assert np.array_equal(
        Estimates.of(skewed, Calibration(temperature=4, scores=[])).age, Estimates.of(skewed, None).age
    )
