"""Exact deals, the test statistics and refinement, on arrays."""

import itertools
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import seeded

from ldlage.splits import quotas
from ldlage.splits.quotas import S1, S2
from ldlage.splits.refine import refine
from ldlage.splits.search import Pool, best_seeds
from ldlage.splits.similarity import ad_exceeds, ad_p_value, distance, ks_p_value


def sides(sizes, subsets):
    return [int(sizes[subsets == subset].sum()) for subset in (S1, S2)]


def images(sizes, deal):
    assert len(set(np.concatenate(deal))) == sum(map(len, deal))
    return [int(sizes[subjects].sum()) for subjects in deal]


def possible_quotas(sizes):
    deals = (sides(sizes, np.array(subsets)) for subsets in itertools.product(range(3), repeat=len(sizes)))
    return {one for one, two in deals if one == two}


SIZES = st.lists(st.integers(1, 12), min_size=1, max_size=7).map(np.array)


@seeded
@given(SIZES, SIZES, st.integers(1, 3))
def test_s1_and_s2_are_equal_and_as_large_as_brute_force_finds(few, many, ratio):
    unit = max(possible_quotas(few) & {quota // ratio for quota in possible_quotas(many) if quota % ratio == 0})
    one, other = quotas.largest_deal([few, many], [1, ratio])
    assert (images(few, one), images(many, other)) == ([unit] * 2, [ratio * unit] * 2)
    assert images(few, quotas.redeal(few, one, np.random.default_rng(0))) == [unit] * 2


@pytest.mark.parametrize(
    ("sizes", "quota"),
    [
        ([2] * 5001, 5000),
        ([2] * 5000 + [1], 5000),
        ([4] * 3000 + [1, 1], 6001),
        ([100_000, 3, 3], 3),
        ([1000, 900, 700], 0),
    ],
)
def test_awkward_sizes(sizes, quota):
    sizes = np.array(sizes)
    assert images(sizes, *quotas.largest_deal([sizes], [1])) == [quota, quota]


@seeded
@given(st.integers(0, 10**6), st.integers(10, 150), st.sampled_from([None, [1, 1], [1, 3]]))
def test_every_seed_and_its_refinement_is_exact_and_repeatable(seed, count, ratios):
    rng = np.random.default_rng(seed)
    subjects = np.arange(3 * count).repeat(rng.geometric(0.3, 3 * count))
    members = [np.arange(count), np.arange(count, 3 * count - 2)]
    pool = Pool.of(subjects, rng.uniform(16, 70, 3 * count)[subjects].round(), members, ratios)
    dealt = pool.deal(seed)
    refined = refine(pool, dealt, seed)
    for stratum, known in zip(members, pool.known_deals, strict=True):
        quota, _ = images(pool.sizes[stratum], known)
        assert sides(pool.sizes[stratum], dealt[stratum]) == sides(pool.sizes[stratum], refined[stratum]) == [quota] * 2
    assert np.array_equal(dealt == quotas.R, refined == quotas.R) and not dealt[-2:].any()
    assert np.array_equal(refine(pool, pool.deal(seed), seed), refined)
    if pool.images_a_side > 1:
        assert best_seeds(pool, range(12), 2) == sorted((pool.distance(pool.deal(n)), n) for n in range(12))[:2]


def test_each_subject_is_as_likely_in_s1_as_in_s2():
    sizes, rng = np.array([1] * 5 + [2] * 20 + [3] * 20 + [9] * 5), np.random.default_rng(0)
    in_s1 = np.bincount(np.concatenate([quotas.deal(sizes, 75, rng)[0] for _ in range(2000)]))
    assert np.abs(in_s1 / 2000 - 0.5).max() < 0.05


@seeded
@given(st.integers(0, 10**6), st.integers(5, 400), st.integers(5, 400), st.sampled_from([0, 1, 6]))
def test_the_statistics_equal_scipys_with_ties_too(seed, n1, n2, digits):
    rng = np.random.default_rng(seed)
    one, two = rng.normal(30, 5, n1).round(digits), rng.normal(31, 6, n2).round(digits)
    order = np.argsort(pooled := np.concatenate([one, two]))
    ad, ks = distance(pooled[order], order < n1)
    with warnings.catch_warnings(action="ignore"):
        scipy_ad, scipy_ks = stats.anderson_ksamp([one, two]), stats.ks_2samp(one, two, method="asymp")
    assert (ad, ks) == pytest.approx((scipy_ad.statistic, scipy_ks.statistic), abs=1e-9)
    assert ks_p_value(ks, n1, n2) == pytest.approx(scipy_ks.pvalue)
    cuts = np.searchsorted(pooled[order], np.sort(rng.uniform(10, 50, 3)))
    pieces = [*zip(np.split(pooled[order], cuts), np.split(order < n1, cuts), strict=True)]
    assert ad_exceeds(ad - 1e-9, pieces, n1, n2) and not ad_exceeds(ad + 1e-9, pieces, n1, n2)
    if 0.01 < scipy_ad.pvalue < 0.25:
        assert ad_p_value(ad) == pytest.approx(scipy_ad.pvalue, rel=0.1)


def test_ad_p_values_are_not_capped_and_match_permutation():
    rng = np.random.default_rng(0)
    null = np.array([distance(np.arange(600.0), rng.permutation(600) < 300).ad for _ in range(5000)])
    for share in (0.1, 0.4, 0.652, 0.95):
        assert ad_p_value(np.quantile(null, 1 - share)) == pytest.approx(share, abs=0.02)
