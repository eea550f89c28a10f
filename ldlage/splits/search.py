"""The subsetting paper's search: a random exact split for each seed, ranked by how alike S1's and S2's ages are."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ldlage.splits import quotas
from ldlage.splits.quotas import S1, S2, Deal, R
from ldlage.splits.similarity import Distance, ad_exceeds, distance

LOOKS = (0.15, 0.35, 0.6)  # shares of the images, after which a seed may be out of the running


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

    def distance(self, subsets: np.ndarray) -> Distance:
        """Measures how far S1's ages are from S2's."""
        return distance(*self._used(subsets, slice(None)))

    def is_farther(self, subsets: np.ndarray, ad: float) -> bool:
        """Whether the distance's AD is surely over this. The youngest images alone mostly settle it."""
        pieces = (self._used(subsets, images) for images in self._pieces)
        return ad_exceeds(ad + 1e-9, pieces, self.images_a_side, self.images_a_side)

    @cached_property
    def _pieces(self) -> list[slice]:
        ends = [self.ages.searchsorted(self.ages[int(share * len(self.ages))], side="right") for share in LOOKS]
        return [slice(*bounds) for bounds in itertools.pairwise([0, *ends, None])]

    def _used(self, subsets: np.ndarray, images: slice) -> tuple[np.ndarray, np.ndarray]:
        """Returns the ages of those images that are in S1 or S2, and whether each is in S1."""
        of_images = subsets.take(self.subjects[images])
        used = (of_images != R).nonzero()[0]
        return self.ages[images].take(used), of_images.take(used) == S1


def best_seeds(pool: Pool, seeds: Iterable[int], keep: int) -> list[tuple[Distance, int]]:
    """Ranks seeds by AD, then KS, then number."""
    best: list[tuple[Distance, int]] = []
    for seed in seeds:
        subsets = pool.deal(seed)
        if len(best) == keep and pool.is_farther(subsets, best[-1][0].ad):
            continue
        best = sorted([*best, (pool.distance(subsets), seed)])[:keep]
    return best
