"""Label distribution learning: Eq. 4 to 8 of Sakata et al. Eq. 9 is `evaluation.metrics.cumulative_score`.

N images, K bins; bin k stands for age k. Distributions are carried as logarithms, in fp32.
"""

from torch import Tensor, arange

Scalar = float | Tensor


def label_distribution(ages: Tensor, bins: int, sigma: Scalar) -> Tensor:
    """Eq. 4: p[i, k] is proportional to exp(-(k - y[i])^2 / (2 sigma^2)). (N,) -> log p (N, K).

    Normalised over the bins: with the paper's constant, a row does not sum to 1 near age 0 or for a small sigma.
    """
    k = arange(bins, device=ages.device)
    return (-((k - ages[:, None]) ** 2) / (2 * sigma**2)).log_softmax(1)


def sigma_at(ages: Tensor, sigma: Scalar, growth: Scalar) -> Tensor:
    """Beyond the paper, whose growth is 0: labels spread more with age, and by `sigma` at 30. (N,) -> (N, 1)."""
    return sigma * ((ages[:, None] + 1) / 31) ** growth


def kl_loss(log_label: Tensor, log_estimate: Tensor) -> Tensor:
    """Eq. 5: the mean over i of sum_k p[i, k] ln(p[i, k] / p_hat[i, k]). (N, K), (N, K) -> ()."""
    return (log_label.exp() * (log_label - log_estimate)).sum(1).mean()


def mae_loss(estimates: Tensor, ages: Tensor) -> Tensor:
    """Eq. 6: the mean over i of |y_hat[i] - y[i]|. (N,), (N,) -> ()."""
    return (estimates - ages).abs().mean()


def expected_age(log_estimate: Tensor) -> Tensor:
    """Eq. 7: y_hat[i] = sum_k k p_hat[i, k]. (N, K) -> (N,)."""
    return (log_estimate.exp() * arange(log_estimate.shape[1], device=log_estimate.device)).sum(1)


def point_estimate(logits: Tensor) -> Tensor:
    """Eq. 7, from logits. (N, K) -> (N,)."""
    return expected_age(logits.float().log_softmax(1))


def joint_loss(logits: Tensor, ages: Tensor, sigma: Scalar, kl_weight: Scalar, mae_weight: Scalar) -> Tensor:
    """Eq. 8: lambda_KL L_KL + lambda_MAE L_MAE. (N, K), (N,) -> ()."""
    log_estimate = logits.float().log_softmax(1)
    log_label = label_distribution(ages, logits.shape[1], sigma)
    return kl_weight * kl_loss(log_label, log_estimate) + mae_weight * mae_loss(expected_age(log_estimate), ages)
