"""Keeps the ranks of a data-parallel run in step."""

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ldlage.errors import UserError
from ldlage.training.checkpoints import Checkpoint
from ldlage.training.state import TrainState
from ldlage.training.step import gradients

MAX_DRIFT = 1e-3  # of a weight tensor's norm, in an epoch; unlike processors round the same update differently


def broadcast_state(state: TrainState) -> None:
    """Gives every rank the weights, optimiser state and step of rank 0."""
    message = [state.snapshot().to_bytes() if dist.get_rank() == 0 else b""]
    dist.broadcast_object_list(message, src=0)
    if dist.get_rank() != 0:
        state.restore(Checkpoint.from_bytes(message[0]))


def all_reduce_gradients(network: nn.Module, loss: Tensor) -> Tensor:
    """Leaves every rank with the global batch's gradients, and returns its loss: all see a NaN at the same step.

    One all-reduce after the backward pass, rather than DDP's hooks within it, keeps the pass fit for a CUDA graph.
    """
    tensors = [loss, *gradients(network)]
    dist.all_reduce(flat := _flatten(tensors))
    for tensor, total in zip(tensors, _unflatten(flat, tensors), strict=True):
        tensor.copy_(total)
    return loss


@torch.no_grad()
def require_in_step(state: TrainState) -> None:
    """Fails on every rank if any has another step or other weights than rank 0. Rounding errors are wiped out."""
    weights: list[Tensor] = [*state.network.parameters()]
    dist.broadcast(flat := _flatten(weights), src=0)
    firsts, step = _unflatten(flat, weights), state.progress.step
    drifts = torch.stack([(w - first).norm() / (first.norm() + 1e-3) for w, first in zip(weights, firsts, strict=True)])
    worst = torch.tensor([drifts.nan_to_num().max().item(), step, -step], dtype=torch.float64, device=flat.device)
    dist.all_reduce(worst, dist.ReduceOp.MAX)
    drift, latest, earliest = worst.abs().tolist()
    if drift > MAX_DRIFT or earliest != latest:
        raise UserError(
            f"The workers have come apart: they are at steps {earliest:,.0f} to {latest:,.0f}, and their weights "
            f"differ by up to {drift:.1%}. Check that every node runs the same ldlage and torch, and run it again."
        )
    for weight, first in zip(weights, firsts, strict=True):
        weight.copy_(first)


def _flatten(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def _unflatten(flat: Tensor, like: list[Tensor]) -> list[Tensor]:
    parts = flat.split([tensor.numel() for tensor in like])
    return [part.view(tensor.shape) for part, tensor in zip(parts, like, strict=True)]
