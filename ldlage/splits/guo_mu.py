"""Guo and Mu's scheme, for comparison: it deals images, not subjects, so one person can be on both sides."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ldlage.splits.quotas import S1, S2, R


def deal_images(rows: pd.DataFrame, ratios: Mapping[str, int] | None, seed: int) -> np.ndarray:
    """Gives each row a subset. Strata of one ratio get equally many images of each whole age, on both sides."""
    rng, years = np.random.default_rng(seed), rows["age"].astype(int)
    pairs = pd.crosstab(years, rows["stratum"]) // 2
    if ratios:
        alike = {ratio: [name for name in ratios if ratios[name] == ratio] for ratio in sorted(set(ratios.values()))}
        most = {ratio: pairs[names].min(axis=1).to_numpy() for ratio, names in alike.items()}
        unit = min(int(counts.sum()) // ratio for ratio, counts in most.items())
        pairs = pairs * 0
        for ratio, names in alike.items():
            pairs[names] = rng.multivariate_hypergeometric(most[ratio], ratio * unit)[:, None].repeat(len(names), 1)
    subsets = np.full(len(rows), R, np.int8)
    for (year, stratum), images in rows.groupby([years, "stratum"]).indices.items():
        count = pairs.at[year, stratum]
        subsets[rng.permutation(images)[: 2 * count]] = [S1, S2] * count
    return subsets
