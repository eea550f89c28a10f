"""What turns gradients into new weights: Adam, with Muon for hidden convolutions unless the recipe says Adam."""

import functools
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw  # the class imports torch's compiler, which takes over a second

from ldlage.config import TrainConfig
from ldlage.models.backbones import rate_scales

WARM_UP = 0.1  # share of a one-cycle run in which the rate rises
MUON_RATE = 7.0  # times the learning rate: an orthogonal update has far smaller entries than one of Adam's
NEWTON_SCHULZ_STEPS = 4
ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False, "fused": True}
ADAM_STATE = ("exp_avg", "exp_avg_sq", "step")


class Optimizer:
    def __init__(self, network: nn.Module, settings: TrainConfig, steps: int) -> None:
        self._settings, self._steps = settings, steps
        weights = dict(network.named_parameters())
        hidden = [name for name, weight in weights.items() if weight.ndim == 4][1:]
        self._muon = {name: weights.pop(name) for name in hidden} if settings.optimizer == "muon" else {}
        self._scales = defaultdict(lambda: 1.0, rate_scales(network, settings.layer_decay))
        device = next(network.parameters()).device
        self._rates = {self._scales[weight]: torch.zeros((), device=device) for weight in network.parameters()}
        self._state = {f"{name}/momentum": torch.zeros_like(weight) for name, weight in self._muon.items()}
        self._adam: dict[tuple[float, float], dict[str, nn.Parameter]] = defaultdict(dict)  # by scale and decay
        for name, weight in weights.items():
            self._adam[self._scales[weight], settings.weight_decay if weight.ndim > 1 else 0.0][name] = weight
            # Fused Adam walks a weight and its moments in memory order, so they must share a layout.
            self._state |= {f"{name}/{key}": torch.zeros_like(weight) for key in ("exp_avg", "exp_avg_sq")}
            self._state[f"{name}/step"] = torch.zeros((), dtype=torch.float32, device=device)

    def rate(self, step: int) -> float:
        """Returns the learning rate at a step. One cycle rises in a line, and falls in a line to 0."""
        if self._settings.schedule == "constant":
            return self._settings.learning_rate
        rising, falling = (step + 1) / (WARM_UP * self._steps), (1 - step / self._steps) / (1 - WARM_UP)
        return self._settings.learning_rate * min(rising, falling, 1.0)

    def set_rate(self, step: int) -> None:
        for scale, rate in self._rates.items():
            rate.fill_(scale * self.rate(step))

    @torch.no_grad()
    def update(self) -> None:
        """Takes one step. All that differs between steps is in tensors, so a CUDA graph can replay this."""
        for (scale, decay), weights in self._adam.items():
            used = {name: weight for name, weight in weights.items() if weight.grad is not None}
            first, second, steps = ([self._state[f"{name}/{key}"] for name in used] for key in ADAM_STATE)
            grads = [weight.grad for weight in used.values() if weight.grad is not None]
            adamw([*used.values()], grads, first, second, [], steps, lr=self._rates[scale], weight_decay=decay, **ADAM)
        for name, weight in self._muon.items():
            if weight.grad is None:  # frozen, or unused
                continue
            rate = MUON_RATE * self._rates[self._scales[weight]]
            momentum = self._state[f"{name}/momentum"].lerp_(weight.grad, 0.1)
            nesterov = weight.grad.lerp(momentum, 0.9).permute(0, 2, 3, 1)
            direction = orthogonalise(nesterov.flatten(1)).view(nesterov.shape).permute(0, 3, 1, 2)
            weight.mul_(1 - rate * self._settings.weight_decay).addcmul_(direction, rate, value=-1)

    def state_dict(self) -> dict[str, Tensor]:
        return self._state

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Takes what there is: a checkpoint need not hold anything for a weight that never had a gradient."""
        for key, tensor in state.items():
            self._state[key].copy_(tensor)


def orthogonalise(matrix: Tensor) -> Tensor:
    """Brings a wide matrix's singular values near 1 by Newton-Schulz steps, as in Muon (Jordan et al., 2024).

    Each step multiplies the matrix by a polynomial of its Gram matrix, so all but the last product are of the small,
    square size. torch.optim.Muon takes no convolutions, and works in bf16, which most CPUs only emulate.
    """
    x = matrix / (matrix.norm() + 1e-7)
    gram, factors = x @ x.T, []
    for step in range(NEWTON_SCHULZ_STEPS):
        factors.append(factor := torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315))
        factor.diagonal().add_(3.4445)
        if step < NEWTON_SCHULZ_STEPS - 1:
            gram = factor @ gram @ factor
    return functools.reduce(torch.matmul, factors) @ x
