"""The losses that label distribution learning is compared with, and the distribution that each one's outputs give.

N images, K bins; bin k stands for age k. Every distribution is log p (N, K), and its expectation is the age. A decimal
label is shared between its two bins, so that its expectation is the label; whole ages give the usual forms.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ldlage.models.loss import expected_age

MEAN_WEIGHT, VARIANCE_WEIGHT = 0.2, 0.05
MIN_AGE, MIN_GAP = 1e-3, 1e-4  # they keep logarithms finite


def label_shares(ages: Tensor, bins: int) -> Tensor:
    """t[i, k] = max(0, 1 - |y[i] - k|), which is one-hot for a whole age. (N,) -> (N, K)."""
    return (1 - (ages[:, None] - torch.arange(bins, device=ages.device)).abs()).clamp(min=0)


def label_levels(ages: Tensor, bins: int) -> Tensor:
    """l[i, k] = clip(y[i] - k, 0, 1), which for a whole age says whether y[i] > k. (N,) -> (N, K - 1)."""
    return (ages[:, None] - torch.arange(bins - 1, device=ages.device)).clamp(0, 1)


def cross_entropy_loss(logits: Tensor, ages: Tensor) -> Tensor:
    """The mean over i of -sum_k t[i, k] ln p[i, k], with p = softmax(logits). (N, K), (N,) -> ()."""
    return -(label_shares(ages, logits.shape[1]) * logits.log_softmax(1)).sum(1).mean()


def mean_variance_loss(logits: Tensor, ages: Tensor) -> Tensor:
    """Pan et al.: cross-entropy, plus the mean over i of 0.2 (m[i] - y[i])^2 / 2 + 0.05 v[i]. (N, K), (N,) -> ().

    m[i] and v[i] are the mean and the variance of p[i] = softmax(logits[i]).
    """
    log_p = logits.log_softmax(1)
    mean = expected_age(log_p)
    variance = (log_p.exp() * (torch.arange(logits.shape[1], device=logits.device) - mean[:, None]) ** 2).sum(1)
    return cross_entropy_loss(logits, ages) + (MEAN_WEIGHT * (mean - ages) ** 2 / 2 + VARIANCE_WEIGHT * variance).mean()


def coral_loss(logits: Tensor, ages: Tensor) -> Tensor:
    """Cao et al.: the mean over i of -sum_k l[i, k] ln s[i, k] + (1 - l[i, k]) ln(1 - s[i, k]). (N, K - 1), (N,) -> ().

    s[i, k] = sigmoid(logits[i, k]) is P(y > k).
    """
    levels = label_levels(ages, logits.shape[1] + 1)
    return -(levels * _log_sigmoid(logits) + (1 - levels) * _log_sigmoid(-logits)).sum(1).mean()


def coral_distribution(logits: Tensor) -> Tensor:
    """p[k] = s[k - 1] - s[k], for logits that fall with k. Its expectation is sum_k s[k]. (N, K - 1) -> log p (N, K).

    In logarithms, sigmoid(a) - sigmoid(b) is taken as sigmoid(a) sigmoid(-b) (1 - exp(b - a)).
    """
    gaps = (logits[:, :-1] - logits[:, 1:]).clamp(min=MIN_GAP)
    ends = F.pad(_log_sigmoid(logits), (1, 0)) + F.pad(_log_sigmoid(-logits), (0, 1))
    return ends + F.pad((1 - (-gaps).exp()).log(), (1, 1))


def corn_loss(logits: Tensor, ages: Tensor) -> Tensor:
    """Shi et al.: the mean of -l[i, k] ln c[i, k] - (1 - l[i, k]) ln(1 - c[i, k]) over all (i, k) with y[i] >= k.

    c[i, k] = sigmoid(logits[i, k]) is P(y > k | y >= k). (N, K - 1), (N,) -> ().
    """
    passed = label_levels(ages, logits.shape[1] + 1)
    reached = F.pad(passed[:, :-1], (1, 0), value=1.0)
    return -(passed * _log_sigmoid(logits) + (reached - passed) * _log_sigmoid(-logits)).sum() / reached.sum()


def corn_distribution(logits: Tensor) -> Tensor:
    """p[k] = c[0] ... c[k - 1] (1 - c[k]), where the last bin takes what is left. (N, K - 1) -> log p (N, K)."""
    return F.pad(_log_sigmoid(logits).cumsum(1), (1, 0)) + F.pad(_log_sigmoid(-logits), (0, 1))


def binomial_distribution(estimates: Tensor, bins: int) -> Tensor:
    """p[k] = C(n, k) q^k (1 - q)^(n - k), with n = K - 1 and q = estimate / n. (N,) -> log p (N, K).

    It gives a regression's bare number a spread, which calibration then fits. Unlike a Gaussian that is cut off at
    age 0, its expectation is the estimate at every age within the bins.
    """
    n, k = bins - 1, torch.arange(bins, device=estimates.device, dtype=estimates.dtype)
    log_choose = F.pad(((n - k[:-1]) / k[1:]).log().cumsum(0), (1, 0))
    within = estimates.clamp(MIN_AGE, n - MIN_AGE)[:, None]
    return (log_choose + k * (within / (n - within)).log()).log_softmax(1)


def _log_sigmoid(logits: Tensor) -> Tensor:
    return -F.softplus(-logits)  # F.logsigmoid goes to ONNX as log(sigmoid), which underflows
