"""Deals whole subjects into S1, S2 and R so that S1 and S2 get an exact number of images.

`sizes` holds the number of images of each subject in one stratum.
"""

from collections.abc import Sequence

import numpy as np

R, S1, S2 = 0, 1, 2
SUBSETS = np.array(["R", "S1", "S2"])
TRIES = 100

Deal = tuple[np.ndarray, np.ndarray]  # the subjects in S1, and those in S2


def deal(sizes: np.ndarray, quota: int, rng: np.random.Generator) -> Deal | None:
    """Deals the subjects at random into exact quotas, or returns None if many tries fail."""
    total = int(sizes.sum())
    # Of S1, S2 and R, the largest takes what is left, since the last subjects cannot be chosen.
    images = min(quota, total - 2 * quota)
    likely_needed = int(1.05 * len(sizes) * (images + quota) / total) + 100
    for attempt in range(TRIES):
        few = not attempt and 2 * likely_needed < len(sizes)
        order = rng.choice(len(sizes), likely_needed, replace=False) if few else rng.permutation(len(sizes))
        if (cut := _fill(order, sizes, images)) is not None and (more := _fill(order[cut:], sizes, quota)) is not None:
            one, other = order[cut : cut + more], order[:cut] if images == quota else order[cut + more :]
            return (one, other) if rng.random() < 0.5 else (other, one)  # filling favours small subjects a little
    return None


def redeal(sizes: np.ndarray, known: Deal, rng: np.random.Generator) -> Deal:
    """Makes another exact deal from a known one: subjects of equal size change places at random."""
    stand_in = np.empty(len(sizes), int)
    stand_in[np.argsort(sizes, kind="stable")] = np.lexsort((rng.random(len(sizes)), sizes))
    return stand_in[known[0]], stand_in[known[1]]


def most_possible(strata: Sequence[np.ndarray], ratios: Sequence[int]) -> int:
    """Finds the largest unit if subjects could be divided. A stratum gives S1 and S2 ratio * unit images each."""
    return min(int(sizes.sum()) // (2 * ratio) for sizes, ratio in zip(strata, ratios, strict=True))


def largest_deal(strata: Sequence[np.ndarray], ratios: Sequence[int]) -> list[Deal]:
    """Deals each stratum exactly, at the largest unit that whole subjects allow. At worst, all are in R."""
    rng, sums = np.random.default_rng(0), [_all_sums(sizes) for sizes in strata]
    for unit in range(most_possible(strata, ratios), 0, -1):
        quotas = [ratio * unit for ratio in ratios]
        if not all(map(_may_fit, strata, quotas, sums)):
            continue
        deals = [deal(sizes, quota, rng) for sizes, quota in zip(strata, quotas, strict=True)]
        if all(deals):
            return list(filter(None, deals))
    return [(np.arange(0), np.arange(0))] * len(strata)


def _may_fit(sizes: np.ndarray, quota: int, sums: int) -> bool:
    return bool(sums >> quota & sums >> 2 * quota & 1) and sizes[sizes <= quota].sum() >= 2 * quota


def _all_sums(sizes: np.ndarray) -> int:
    """Returns a bit set, in which bit n is set if some subjects have n images together."""
    sums = 1
    for size, count in zip(*(values.tolist() for values in np.unique(sizes, return_counts=True)), strict=True):
        lot = 1
        while count:  # lots of 1, 2, 4, ... subjects make up every count
            lot = min(lot, count)
            sums |= sums << size * lot
            count, lot = count - lot, 2 * lot
    return sums


def _fill(order: np.ndarray, sizes: np.ndarray, images: int) -> int | None:
    """Rearranges `order` to begin with subjects who have exactly so many images, and says how many those are.

    They are the first ones, and then a subset sum for the last few, which filling greedily would often miss.
    """
    sizes = sizes.take(order)
    filled = sizes.cumsum()
    fit = int(filled.searchsorted(images, side="right"))
    for undone in (0, 4, 32, 256):
        count, stop = max(0, fit - undone), min(len(sizes), fit + 32 + 4 * undone)
        choices: Sequence[int] = range(count, stop)
        offered = sizes[count:stop]
        if undone > 4:  # the only size that fits may be a rare one
            choices = [*choices, *np.sort(stop + np.unique(sizes[stop:], return_index=True)[1]).tolist()]
            offered = sizes.take(choices)
        picked = _subset_sum(offered.tolist(), images - (int(filled[count - 1]) if count else 0))
        if picked is not None:
            for to, at in enumerate(reversed(picked), start=count):
                order[to], order[choices[at]] = order[choices[at]], order[to]
            return count + len(picked)
    return None


def _subset_sum(sizes: list[int], total: int) -> list[int] | None:
    """Positions, last first, of sizes that add up to the total, from the shortest start of the list that has them."""
    sums, up_to_total = [1], (2 << total) - 1
    while not sums[-1] >> total:
        if len(sums) > len(sizes):
            return None
        sums.append((sums[-1] | sums[-1] << sizes[len(sums) - 1]) & up_to_total)
    picked = []
    for at in reversed(range(len(sums) - 1)):
        if not sums[at] >> total & 1:
            picked.append(at)
            total -= sizes[at]
    return picked
