"""What turns gradients into new weights: Adam, with Muon for hidden convolutions unless the recipe says Adam."""

import functools
from collections import defaultdict

import torch
from torch import Tensor, nn

from ldlage.config import TrainConfig
from ldlage.models.backbones import rate_scales

WARM_UP = 0.1  # share of a one-cycle run in which the rate rises
MUON_RATE = 7.0  # times the learning rate: an orthogonal update has far smaller entries than one of Adam's
NEWTON_SCHULZ_STEPS = 4


class Optimizer:
    def __init__(self, network: nn.Module, settings: TrainConfig, steps: int) -> None:
        self._settings, self._steps = settings, steps
        weights = dict(network.named_parameters())
        hidden = [name for name, weight in weights.items() if weight.ndim == 4][1:]
        self._muon = {name: weights.pop(name) for name in hidden} if settings.optimizer == "muon" else {}
        self._momentum = {name: torch.zeros_like(weight) for name, weight in self._muon.items()}
        self._adam_weights = weights
        self._scales = defaultdict(lambda: 1.0, rate_scales(network, settings.layer_decay))
        device = next(network.parameters()).device
        self._rates = {self._scales[weight]: torch.zeros((), device=device) for weight in network.parameters()}
        alike = defaultdict(list)
        for weight in weights.values():
            alike[self._scales[weight], settings.weight_decay if weight.ndim > 1 else 0.0].append(weight)
        groups = [{"params": some, "lr": self._rates[scale], "weight_decay": d} for (scale, d), some in alike.items()]
        self._adam = torch.optim.AdamW(groups, fused=True, capturable=device.type == "cuda")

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
        self._adam.step()
        for name, weight in self._muon.items():
            if weight.grad is None:  # frozen, or unused
                continue
            rate = MUON_RATE * self._rates[self._scales[weight]]
            nesterov = weight.grad.lerp(self._momentum[name].lerp_(weight.grad, 0.1), 0.9).permute(0, 2, 3, 1)
            direction = orthogonalise(nesterov.flatten(1)).view(nesterov.shape).permute(0, 3, 1, 2)
            weight.mul_(1 - rate * self._settings.weight_decay).addcmul_(direction, rate, value=-1)

    def state_dict(self) -> dict[str, Tensor]:
        adam = self._adam.state
        state = {f"{name}/{key}": value for name, w in self._adam_weights.items() for key, value in adam[w].items()}
        return state | {f"{name}/momentum": value for name, value in self._momentum.items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name, weight in self._adam_weights.items():
            if f"{name}/step" not in state:  # Adam makes its state at the first update
                continue
            # Fused Adam walks a weight and its moments in memory order, so they must share a layout.
            moments = {key: torch.empty_like(weight).copy_(state[f"{name}/{key}"]) for key in ("exp_avg", "exp_avg_sq")}
            self._adam.state[weight] = moments | {"step": state[f"{name}/step"].to(weight.device, copy=True)}
        for name, momentum in self._momentum.items():
            momentum.copy_(state[f"{name}/momentum"])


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
