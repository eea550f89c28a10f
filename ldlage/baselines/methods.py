"""Each classical method from images to ages, with its parameters chosen on validation subjects."""

import functools
import math
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ldlage.baselines import agdmlr, features, gpr, subspaces, svr
from ldlage.data.dataset import Dataset
from ldlage.data.subjects import isin, shuffled

MAX_VALIDATION_IMAGES = 400
ANSWERS_AT_ONCE = 1024


@dataclass(frozen=True)
class BaselineAnswers:
    age: np.ndarray
    std: np.ndarray | None
    chosen: dict[str, float]
    variance_kept: float


@dataclass(frozen=True)
class Method:
    predict: Callable[..., tuple[Tensor, Tensor | None]]
    grid: Sequence[Mapping[str, float]]
    most_to_choose: int | None = None  # training images, where time grows with their square
    most_to_fit: int | None = None
    lazy: bool = False  # nothing is fitted before the test images are known
    in_years: bool = False  # it takes ages as they are, and not standardised

    def answer(
        self, data: Dataset, train: pd.DataFrame, test: pd.DataFrame, device: torch.device
    ) -> Generator[float, None, BaselineAnswers]:
        """Yields its share done. A data set's rows are in random order, so its first few are a sample."""
        sample = train[: max(2, features.MAX_VALUES // math.prod(data.manifest.preprocessing.shape))]
        project = features.Projection.fit(data.stack(sample), device)
        x, at = project(data.pixels(train)), project(data.pixels(test))
        centre, scale = (0.0, 1.0) if self.in_years else (train["age"].mean(), train["age"].std() or 1.0)
        y = torch.tensor(((train["age"] - centre) / scale).to_numpy()).to(x)

        subjects = shuffled(train["subject"], "baseline", 0)
        held = isin(train["subject"], subjects[: min(MAX_VALIDATION_IMAGES, -(-len(subjects) // 5))]).to_numpy()
        fitting = np.flatnonzero(~held)[: self.most_to_choose].tolist()
        judging = np.flatnonzero(held)[:MAX_VALIDATION_IMAGES].tolist()
        errors = []
        for parameters in self.grid:
            errors.append(_crps(y[judging], *self.predict(x[fitting], y[fitting], x[judging], **parameters)))
            yield 0.2 * len(errors) / len(self.grid)

        chosen, found = dict(self.grid[int(np.argmin(errors))]), []
        for some in (parts := at.split(ANSWERS_AT_ONCE if self.lazy else len(at))):
            found.append(self.predict(x[: self.most_to_fit], y[: self.most_to_fit], some, **chosen))
            yield 0.2 + 0.8 * len(found) / len(parts)
        means, spreads = zip(*found, strict=True)
        std = None if spreads[0] is None else scale * torch.cat(spreads).cpu().numpy()
        return BaselineAnswers(centre + scale * torch.cat(means).cpu().numpy(), std, chosen, project.variance_kept)


METHODS = {
    **{f"gpr-{k}": Method(functools.partial(gpr.predict, k=k), gpr.GRID, lazy=True) for k in (10, 100, 1000)},
    "svr-linear": Method(svr.linear, svr.LINEAR_GRID),
    "svr-gaussian": Method(svr.gaussian, svr.GAUSSIAN_GRID, most_to_choose=4000, most_to_fit=50_000),
    "mlg": Method(subspaces.mlg, subspaces.MLG_GRID, in_years=True),
    "oplda": Method(subspaces.oplda, subspaces.ORDINAL_GRID, in_years=True),
    "opmfa": Method(subspaces.opmfa, subspaces.ORDINAL_GRID, most_to_choose=4000, most_to_fit=50_000, in_years=True),
    "agdmlr": Method(agdmlr.predict, agdmlr.GRID, most_to_choose=4000, most_to_fit=50_000, in_years=True),
}


def _crps(truth: Tensor, mean: Tensor, std: Tensor | None) -> float:
    """Computes a Gaussian's CRPS, so that its variance counts too. Without a spread, that is the absolute error."""
    if std is None:
        return float((truth - mean).abs().mean())
    z = (truth - mean) / std
    bell = math.sqrt(2 / math.pi) * (-(z**2) / 2).exp()
    return float((std * (z * (z / math.sqrt(2)).erf() + bell - 1 / math.sqrt(math.pi))).mean())
