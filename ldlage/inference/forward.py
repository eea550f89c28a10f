"""Runs a network on stored pixels, in batches that suit its device."""

from collections.abc import Iterable, Iterator, Sequence
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from ldlage import console
from ldlage.errors import first_line
from ldlage.models.loss import point_estimate
from ldlage.models.networks import GEINet, as_input, has_rewrite

REWRITE_BATCH = 256  # always this many, since Triton tunes its kernels anew for each size
REWRITE_TOLERANCE = 0.05  # years

_agrees: WeakKeyDictionary[nn.Module, bool] = WeakKeyDictionary()


@torch.inference_mode()
def logits(network: nn.Module, parts: Iterable[Tensor | np.ndarray]) -> Tensor:
    """Parts (n, H, W, C) uint8 anywhere -> (N, K) on the CPU, from the network in evaluation mode."""
    if network.training:
        network.eval()
    return torch.cat([batch for pixels in parts for batch in _in_turn(network, torch.as_tensor(pixels))]).cpu()


def in_batches(pixels: Tensor, device: torch.device) -> Sequence[Tensor]:
    budget = 2**19 if device.type == "cpu" else 2**23  # pixels in a batch: on a CPU, activations stay in its cache
    return pixels.split(max(1, budget // (pixels.shape[1] * pixels.shape[2])))


def _in_turn(network: nn.Module, pixels: Tensor) -> Iterator[Tensor]:
    device = next(network.parameters()).device
    if device.type == "cuda" and has_rewrite(network, pixels):
        while len(pixels) >= REWRITE_BATCH and rewrite_agrees(
            network, x := as_input(pixels[:REWRITE_BATCH].to(device))
        ):
            yield _rewritten(network, x)
            pixels = pixels[REWRITE_BATCH:]
    if len(pixels):
        yield from (network(as_input(batch.to(device))) for batch in in_batches(pixels, device))


def rewrite_agrees(network: GEINet, x: Tensor) -> bool:
    """With the plain network's ages, on the first batch that it was asked about."""
    if network not in _agrees:
        try:
            gap = (point_estimate(_rewritten(network, x)) - point_estimate(network(x))).abs().max().item()
            fault = None if gap <= REWRITE_TOLERANCE else f"it moves an age by {gap:.2g} years"
        except Exception as error:  # no C compiler, too little shared memory, an old driver
            fault = first_line(error)
        if fault:
            console.info(f"Predicting with plain GEINet, not its rewrite: {fault}")
        _agrees[network] = not fault
    return _agrees[network]


def _rewritten(network: GEINet, x: Tensor) -> Tensor:
    """Convolutions in fp16, which is as precise as the TF32 that cuDNN uses by default. The head stays in fp32."""
    from ldlage.models import fast_geinet  # needs Triton, which only torch's GPU builds bring

    with torch.autocast(x.device.type, torch.float16):
        features = fast_geinet.features(network, x)
    return network.head(features.float())
