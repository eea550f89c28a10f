"""How often two methods are called different, in simulated comparisons."""

import numpy as np
import pytest
from scipy import stats

from ldlage.evaluation.paired import MeanError, differences, margin

SUBJECTS = np.repeat(np.arange(60), np.arange(60) % 5 + 1)  # one to five images each


def found_different(seeds, seed_sd, own_sd=0.0, gain=0.0, methods=2, repeats=1000):
    """The share of comparisons with any finding. A subject is hard for all methods, for one, and for one run."""
    rng, findings = np.random.default_rng(0), 0
    for _ in range(repeats):
        hard, errors = rng.exponential(4, 60), {}
        for method in range(methods):
            by_subject = hard + rng.normal(0, own_sd, 60) + rng.normal(0, 1, (seeds, 60))
            luck = rng.normal(0, seed_sd, (seeds, 1)) + rng.normal(0, 0.3, (seeds, len(SUBJECTS)))
            errors[f"m{method}"] = MeanError.of(by_subject[:, SUBJECTS] + luck - gain * method, SUBJECTS, seeds > 1)
        findings += any(pair.better == "m1" if gain else pair.better for pair in differences(errors))
    return findings / repeats


@pytest.mark.parametrize(
    ("seeds", "seed_sd", "own_sd", "least"),
    [(5, 1, 0, 0.03), (3, 1, 0, 0.025), (3, 0.2, 1, 0.01), (3, 0, 2, 0.025), (2, 1, 0, 0.01), (2, 0.2, 0, 0.005)],
)
def test_two_copies_of_a_method_are_called_different_one_time_in_twenty_at_most(seeds, seed_sd, own_sd, least):
    assert least <= found_different(seeds, seed_sd, own_sd) <= 0.06  # 5%, and the simulation's own error


def test_so_are_two_equal_methods_without_seeds():
    assert 0.035 <= found_different(seeds=1, seed_sd=0, own_sd=1) <= 0.065


def test_so_is_any_pair_among_six_copies():
    assert 0.01 <= found_different(seeds=3, seed_sd=1, methods=6, repeats=400) <= 0.05


def test_a_real_gain_is_found():
    assert found_different(seeds=3, seed_sd=0.2, gain=1.5, repeats=200) > 0.9


def test_without_seeds_it_is_the_paired_t_test():
    a, b = np.random.default_rng(0).exponential(4, (2, 1, 30))
    (pair,) = differences({name: MeanError.of(each, np.arange(30), False) for name, each in (("a", a), ("b", b))})
    assert (pair.lower, pair.upper) == pytest.approx(stats.ttest_rel(a[0], b[0]).confidence_interval())


def test_with_seed_noise_alone_it_is_welchs_test():
    a, b = np.array([4.0, 4.3, 4.1]), np.array([5.0, 4.2, 4.8, 5.5])
    both = [MeanError.of(each[:, None] + np.arange(30), np.arange(30), True) for each in (a, b)]
    lower, upper = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert margin(*both, 0.05) == pytest.approx((upper - lower) / 2)


def test_copies_of_each_image_narrow_nothing():
    errors, subjects = np.random.default_rng(0).exponential(4, (2, 3, 30)), np.arange(30)
    once, thrice = ([MeanError.of(np.tile(each, n), np.tile(subjects, n), True) for each in errors] for n in (1, 3))
    assert margin(*once, 0.05) == pytest.approx(margin(*thrice, 0.05))


def test_one_seed_of_a_network_gives_no_interval():
    runs = {name: MeanError.of(np.full((1, 30), mae), np.arange(30), True) for name, mae in (("a", 1.0), ("b", 9.0))}
    (pair,) = differences(runs)
    assert (pair.difference, pair.lower, pair.better) == (-8, None, None)
