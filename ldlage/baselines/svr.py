"""Support vector regression, on scikit-learn. Each takes (N, D), (N,), (M, D), and gives (M,) with no spread."""

import warnings

import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVR, LinearSVR
from torch import Tensor

from ldlage.baselines.features import rbf

LINEAR_GRID = [{"c": c} for c in (0.1, 1, 10, 100)]
GAUSSIAN_GRID = [{"r": r, "c": c} for r in (0.5, 1, 2) for c in (1, 10, 100)]
EPSILON = 0.1  # standard deviations of age


def linear(x: Tensor, y: Tensor, at: Tensor, *, c: float) -> tuple[Tensor, None]:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # validation judges such a C
        fitted = LinearSVR(C=c, epsilon=EPSILON, dual=True, random_state=0).fit(x.cpu().numpy(), y.cpu().numpy())
    return torch.from_numpy(fitted.predict(at.cpu().numpy())).to(y), None


def gaussian(x: Tensor, y: Tensor, at: Tensor, *, r: float, c: float) -> tuple[Tensor, None]:
    fitted = SVR(C=c, epsilon=EPSILON, gamma=0.5 / r**2, cache_size=1000).fit(x.cpu().numpy(), y.cpu().numpy())
    # As `fitted.predict`, but in matrix products.
    support, weights = (torch.from_numpy(part).to(x.device) for part in (fitted.support_vectors_, fitted.dual_coef_[0]))
    sums = torch.cat([rbf(some.double(), support, r) @ weights for some in at.split(512)])
    return (sums + fitted.intercept_[0]).to(y), None
