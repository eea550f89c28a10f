"""The subsetting paper's search: a random exact split for each seed, ranked by how alike S1's and S2's ages are."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ldlage.splits import quotas
from ldlage.splits.quotas import S1, S2, Deal, R
from ldlage.splits.similarity import Distance, distance

FIRST_LOOK = 0.4  # share of the images


@dataclass(frozen=True)
class Pool:
    """Subjects, numbered from 0, and their images in order of age."""

    sizes: np.ndarray  # images of each subject
    members: list[np.ndarray]  # the subjects of each stratum that S1 and S2 draw on
    known_deals: list[Deal]  # an exact one for each of those, which sets its quota
    ages: np.ndarray
    subjects: np.ndarray  # of each image

    @classmethod
    def of(
        cls, subjects: np.ndarray, ages: np.ndarray, members: list[np.ndarray], ratios: Sequence[int] | None
    ) -> Self:
        """Builds the pool. Without `ratios`, each stratum gives as many images as it can."""
        sizes, order = np.bincount(subjects), np.lexsort((subjects, ages))
        strata = [sizes[stratum] for stratum in members]
        deals = quotas.largest_deal(strata, ratios) if ratios else [quotas.largest_deal([s], [1])[0] for s in strata]
        return cls(sizes, members, deals, ages[order], subjects[order])

    @cached_property
    def _strata(self) -> list[tuple[np.ndarray, int]]:
        """Lists each stratum's sizes and quota."""
        sizes = [self.sizes[stratum] for stratum in self.members]
        return [(some, int(some[known[0]].sum())) for some, known in zip(sizes, self.known_deals, strict=True)]

    @cached_property
    def images_a_side(self) -> int:
        return sum(quota for _, quota in self._strata)

    def deal(self, seed: int) -> np.ndarray:
        """Gives each subject a subset."""
        rng, subsets = np.random.default_rng(seed), np.full(len(self.sizes), R, np.int8)
        for stratum, known, (sizes, quota) in zip(self.members, self.known_deals, self._strata, strict=True):
            one, two = quotas.deal(sizes, quota, rng) or quotas.redeal(sizes, known, rng)
            subsets[stratum.take(one)], subsets[stratum.take(two)] = S1, S2
        return subsets

    def distance(self, subsets: np.ndarray, youngest: float = 1.0) -> Distance:
        """Measures how far S1's ages are from S2's. Over only the `youngest` share of images, that is a lower bound."""
        stop = self.ages.searchsorted(self.ages[round(youngest * (len(self.ages) - 1))], side="right")
        of_images = subsets.take(self.subjects[:stop])
        used = np.flatnonzero(of_images != R)
        return distance(self.ages.take(used), of_images.take(used) == S1, (self.images_a_side,) * 2)


def best_seeds(pool: Pool, seeds: Iterable[int], keep: int) -> list[tuple[Distance, int]]:
    """Ranks seeds by AD, then KS, then number. Most are out of the running after the youngest images alone."""
    best: list[tuple[Distance, int]] = []
    for seed in seeds:
        subsets = pool.deal(seed)
        if len(best) == keep and pool.distance(subsets, FIRST_LOOK).ad > best[-1][0].ad + 1e-9:
            continue
        best = sorted([*best, (pool.distance(subsets), seed)])[:keep]
    return best
