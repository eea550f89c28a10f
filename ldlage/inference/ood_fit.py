"""Fits the unfamiliar flag to a network and its images, so that it falls on about 1% of new people at every age."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ldlage.images.pixels import Kind
from ldlage.inference import forward
from ldlage.inference.calibration import age_group
from ldlage.inference.corruptions import CORRUPTIONS
from ldlage.inference.ood import SIZES, OODDetector, PixelDescriber
from ldlage.models.loss import point_estimate
from ldlage.models.networks import Average

FLAGGED_SHARE = 0.01
FOLDS = 5
MIN_SUBJECTS = {"gei": 20, "photo": 200}  # behind a limit: fewer follow age more closely, which only GEIs need
MIN_WITHOUT_CALIBRATION = 50  # subjects
MAX_GROUP_IMAGES, MAX_CORRUPTED = 500, 200  # of each age group, and for each corruption: more hardly sharpen the flag


def sample(known: pd.DataFrame, calibration: pd.DataFrame) -> pd.DataFrame:
    """Chooses the rows to fit on, in the data set's shuffled order. Rare ages keep all of theirs.

    Calibration counts flagged subjects as misses, so the flag must meet them as it meets new people. They join only
    where the other subjects are too few, as when `calibrate` gets fewer than 300.
    """
    too_few = known["subject"].nunique() < min(MIN_WITHOUT_CALIBRATION, calibration["subject"].nunique())
    rows = (pd.concat([known, calibration]) if too_few else known).sort_index()
    return rows.groupby(age_group(rows["age"].to_numpy())).head(MAX_GROUP_IMAGES)


@torch.no_grad()
def fit(network: nn.Module, pixels: np.ndarray, rows: pd.DataFrame, kind: Kind, fp16: bool) -> OODDetector:
    """Fits a detector to images (N, H, W, C) uint8, whose `rows` have a `subject` and an `age`.

    The limits come from subjects that are held out of the fit, a fifth of them at a time.
    """
    if isinstance(network, Average):  # its features are its first member's, whose ages are near enough
        network = network.members[0]
    describe = PixelDescriber(*pixels.shape[1:3])
    described = describe.in_batches(pixels)
    logits, *features = forward.run(network, [pixels], fp16, with_features=kind == "photo")
    # Every subject's first image comes before any second one, so that no fold is left without corrupted images.
    chosen = np.argsort(rows.groupby("subject").cumcount().to_numpy(), kind="stable")[:MAX_CORRUPTED]
    rng, corrupted = np.random.default_rng(0), []
    for corrupt in CORRUPTIONS if features else ():
        spoiled = corrupt(pixels[chosen], rng)
        grid = forward.run(network, [spoiled], fp16, with_features=True)[2]
        corrupted.append(torch.cat([describe.in_batches(spoiled), grid], dim=1))

    def tensors(among: np.ndarray) -> dict[str, Tensor]:
        mean = described[among].mean(0)
        blocks = [_whitening(part, ridge=0.1) for part in (described[among] - mean).split(SIZES, dim=1)]
        found = {"mean": mean, "whitening": torch.block_diag(*blocks)}
        if features:
            channels, grid = features[0][among], torch.cat([described, features[1]], dim=1)[among]
            scale = _scale(channels)
            whitening = _whitening((channels - channels.mean(0)) / scale, ridge=0.5) / scale[:, None]
            found |= {"channels_mean": channels.mean(0), "channels_whitening": whitening, "grid_mean": grid.mean(0)}
            found["grid_directions"] = _discriminants(grid, [each[among[chosen]] for each in corrupted])
        return found

    subjects = pd.factorize(rows["subject"])[0]
    folds = subjects % FOLDS
    scores = np.empty((len(rows), len(SIZES) + len(features)))
    for fold in np.unique(folds):
        held = folds == fold
        detector = OODDetector(describe, tensors(held if held.all() else ~held))
        scores[held] = detector.scores(described[held], [each[held] for each in features]).numpy()
    estimates = point_estimate(logits).numpy()
    limits = _limits(scores, estimates, rows["age"].to_numpy(), subjects, MIN_SUBJECTS[kind], logits.shape[1])
    return OODDetector(describe, tensors(np.ones(len(rows), bool)) | {"limits": torch.from_numpy(limits).float()})


def _scale(features: Tensor) -> Tensor:
    """Returns each feature's spread, with a floor for those that are nearly constant. (N, D) -> (D,)."""
    spread = features.std(0, correction=0)
    return spread + 0.1 * spread.mean() + 1e-6


def _whitening(centred: Tensor, ridge: float) -> Tensor:
    """Returns the matrix that makes a sample (N, D) standard. The ridge bounds the weight of what it never shows."""
    variances, axes = torch.linalg.eigh(centred.double().T @ centred.double() / len(centred))
    return (axes / (variances + ridge * variances.mean() + 0.01).sqrt()).float()


def _discriminants(usual: Tensor, corrupted: Sequence[Tensor]) -> Tensor:
    """Finds Fisher's direction from the usual images (N, D) to each kind of corrupted ones. -> (D, kinds)."""
    scale = _scale(torch.cat([usual, *corrupted]))
    within = torch.cat([each - each.mean(0) for each in (usual, *corrupted)]) / scale
    covariance = within.T @ within / len(within) + 0.3 * torch.eye(len(scale))
    gaps = torch.stack([(each.mean(0) - usual.mean(0)) / scale for each in corrupted], dim=1)
    directions = torch.cholesky_solve(gaps, torch.linalg.cholesky(covariance))
    return directions / (directions * gaps).sum(0).sqrt().clamp(min=1e-6) / scale[:, None]  # in standard deviations


def _limits(
    scores: np.ndarray, estimates: np.ndarray, ages: np.ndarray, subjects: np.ndarray, min_subjects: int, bins: int
) -> np.ndarray:
    """Finds the limit of each score (N, J) at each estimated age. -> (bins, J).

    Each group of true ages has its own, which holds at the group's median estimate. With one limit for all, the flag
    would fall on the ages that are rare.
    """
    groups, knots = age_group(ages), []
    for group in np.unique(groups):
        own = ages[groups == group]
        years_outside = np.abs(ages - ages.clip(own.min(), own.max()))
        nearest = pd.Series(years_outside).groupby(subjects).min().nsmallest(min_subjects)
        members = years_outside <= nearest.max()  # a small group borrows the subjects that are nearest in age
        limit = _tail_limit(scores[members], len(np.unique(subjects[members])), FLAGGED_SHARE / scores.shape[1])
        knots.append((np.median(estimates[groups == group]), *limit))
    medians, *columns = np.array(sorted(knots)).T
    return np.stack([np.interp(np.arange(bins), medians, column) for column in columns], axis=1)


def _tail_limit(scores: np.ndarray, subjects: int, share: float) -> np.ndarray:
    """Finds what only `share` of new subjects exceed, in each column of (N, J), if its tail is exponential.

    No group is large enough to show so rare a score. The formula allows for the error of a tail that is fitted to
    `top` subjects, so fewer of them give a wider margin.
    """
    top = max(subjects // 10, min(subjects // 2, 10), 1)
    start = np.quantile(scores, 1 - (top + 1) / (subjects + 1), axis=0, method="weibull")
    mean_excess = (scores - start).clip(min=0).mean(0) * subjects / top
    limit = start + mean_excess * top * (((top + 1) / (subjects + 1) / share) ** (1 / top) - 1)
    return np.minimum(limit, scores.max(0) + 2.5 * mean_excess)  # or the margin of a few dozen would let noise pass
