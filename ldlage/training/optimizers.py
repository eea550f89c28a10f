"""What turns gradients into new weights: Adam, with Muon for hidden convolutions unless the recipe says Adam."""

import torch
from torch import Tensor, nn

from ldlage.config import TrainConfig

WARM_UP = 0.1  # share of a one-cycle run in which the rate rises
MUON_RATE = 7.0  # times the learning rate: an orthogonal update has far smaller entries than one of Adam's


class Optimizer:
    def __init__(self, network: nn.Module, settings: TrainConfig, steps: int) -> None:
        self._settings, self._steps = settings, steps
        weights = dict(network.named_parameters())
        hidden = [name for name, weight in weights.items() if weight.ndim == 4][1:]
        self._muon = {name: weights.pop(name) for name in hidden} if settings.optimizer == "muon" else {}
        self._momentum = {name: torch.zeros_like(weight) for name, weight in self._muon.items()}
        self._adam_weights = weights
        groups = [
            {"params": [w for w in weights.values() if w.ndim > 1], "weight_decay": settings.weight_decay},
            {"params": [w for w in weights.values() if w.ndim == 1], "weight_decay": 0.0},
        ]
        self._rate = torch.zeros((), device=next(network.parameters()).device)
        self._adam = torch.optim.AdamW(groups, self._rate, fused=True, capturable=self._rate.is_cuda)

    def rate(self, step: int) -> float:
        """The learning rate at a step. One cycle rises in a line, and falls in a line to 0."""
        if self._settings.schedule == "constant":
            return self._settings.learning_rate
        rising, falling = (step + 1) / (WARM_UP * self._steps), (1 - step / self._steps) / (1 - WARM_UP)
        return self._settings.learning_rate * min(rising, falling, 1.0)

    def set_rate(self, step: int) -> None:
        self._rate.fill_(self.rate(step))

    @torch.no_grad()
    def update(self) -> None:
        """Takes one step. All that differs between steps is in tensors, so a CUDA graph can replay this."""
        self._adam.step()
        rate = MUON_RATE * self._rate
        kept = 1 - rate * self._settings.weight_decay
        for name, weight in self._muon.items():
            assert weight.grad is not None
            nesterov = weight.grad.lerp(self._momentum[name].lerp_(weight.grad, 0.1), 0.9).permute(0, 2, 3, 1)
            direction = orthogonalise(nesterov.flatten(1)).view(nesterov.shape).permute(0, 3, 1, 2)
            weight.mul_(kept).addcmul_(direction, rate, value=-1)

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
    """Muon (Jordan et al., 2024): Newton-Schulz steps bring a wide matrix's singular values near 1.

    torch.optim.Muon takes no convolutions, and works in bf16, which most CPUs only emulate.
    """
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(4):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
