"""Runs a network on stored pixels, in batches that suit its device."""

from collections.abc import Iterable, Iterator, Sequence
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from ldlage import console
from ldlage.models.fallback import first_verified
from ldlage.models.loss import point_estimate
from ldlage.models.networks import GEINet, as_input, has_rewrite

REWRITE_BATCH = 256  # always this many, since Triton tunes its kernels anew for each size
REWRITE_TOLERANCE = 0.05  # years

_agrees: WeakKeyDictionary[nn.Module, bool] = WeakKeyDictionary()


@torch.inference_mode()
def logits(network: nn.Module, parts: Iterable[Tensor | np.ndarray], fp16: bool = False) -> Tensor:
    """Runs the network in evaluation mode. Parts (n, H, W, C) uint8 anywhere -> (N, K) on the CPU.

    With `fp16`, GEINet on a GPU takes its rewrite for each full batch.
    """
    if network.training:
        network.eval()
    return torch.cat([batch for pixels in parts for batch in _batches(network, torch.as_tensor(pixels), fp16)]).cpu()


def in_batches(pixels: Tensor, device: torch.device) -> Sequence[Tensor]:
    budget = 2**19 if device.type == "cpu" else 2**23  # pixels in a batch: on a CPU, activations stay in its cache
    return pixels.split(max(1, budget // (pixels.shape[1] * pixels.shape[2])))


def _batches(network: nn.Module, pixels: Tensor, fp16: bool) -> Iterator[Tensor]:
    device = next(network.parameters()).device
    if fp16 and device.type == "cuda" and has_rewrite(network, pixels):
        while len(pixels) >= REWRITE_BATCH and rewrite_agrees(
            network, x := as_input(pixels[:REWRITE_BATCH].to(device))
        ):
            yield _rewritten(network, x)
            pixels = pixels[REWRITE_BATCH:]
    if len(pixels):
        yield from (network(as_input(batch.to(device))) for batch in in_batches(pixels, device))


def rewrite_agrees(network: GEINet, x: Tensor) -> bool:
    """Whether the rewrite gave the plain network's ages, on the first batch that it was asked about."""

    def find_fault(outputs: Tensor) -> str | None:
        gap = (point_estimate(outputs) - point_estimate(network(x))).abs().max().item()
        return None if gap <= REWRITE_TOLERANCE else f"it moves an age by {gap:.2g} years"

    if network not in _agrees:
        rewrite = {"GEINet's fp16 rewrite": lambda: _rewritten(network, x)}
        _agrees[network] = first_verified(rewrite, find_fault, console.info) is not None
    return _agrees[network]


def _rewritten(network: GEINet, x: Tensor) -> Tensor:
    """Runs the convolutions in fp16, which is as precise as cuDNN's default of TF32. The head stays in fp32."""
    from ldlage.models import fast_geinet  # needs Triton, which only torch's GPU builds bring

    with torch.autocast(x.device.type, torch.float16):
        features = fast_geinet.features(network, x)
    return network.head(features.float())
