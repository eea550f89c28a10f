"""Runs a network on stored pixels, in batches that suit its device."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ldlage import console
from ldlage.models import cpu_rewrites, networks
from ldlage.models.fallback import first_verified
from ldlage.models.layers import LastLayers
from ldlage.models.loss import point_estimate
from ldlage.models.networks import Average, GEINet, as_input, has_rewrite

REWRITE_BATCH = 256  # always this many, since Triton tunes its kernels anew for each size
REWRITE_TOLERANCE = 0.05  # years
MIN_CPU_REWRITE = 4  # images: for fewer, its many small operations cost more than they save
MAX_CHANNELS, GRID = 128, (4, 3)  # they bound the size of the features, whatever the network


class _Rewrite(NamedTuple):
    with_maps: cpu_rewrites.WithMaps
    key: list  # the size of image, and each weight's address and version
    weights: list[Tensor]  # so that no other takes one of those addresses


_agrees: WeakKeyDictionary[nn.Module, bool] = WeakKeyDictionary()
_rewrites: WeakKeyDictionary[nn.Module, _Rewrite] = WeakKeyDictionary()


def logits(network: nn.Module, parts: Iterable[Tensor | np.ndarray], fp16: bool = False) -> Tensor:
    """Runs the network in evaluation mode. Parts (n, H, W, C) uint8 anywhere -> (N, K) on the CPU.

    With `fp16`, GEINet on a GPU takes its rewrite for each full batch.
    """
    return run(network, parts, fp16, with_features=False)[0]


@torch.inference_mode()
def run(network: nn.Module, parts: Iterable[Tensor | np.ndarray], fp16: bool, with_features: bool) -> list[Tensor]:
    """Returns what `logits` does and, if asked, the two `pooled` features from the same pass."""
    if network.training:
        network.eval()
    batches = (batch for pixels in parts for batch in _batches(network, torch.as_tensor(pixels), fp16))
    found = [(outputs, *pooled(maps)) if with_features else (outputs,) for outputs, maps in batches]
    return [torch.cat(each).cpu() for each in zip(*found, strict=True)]


@torch.inference_mode()
def embeddings(network: nn.Module, pixels: np.ndarray) -> Tensor:
    """Returns what the last layer reads; of an ensemble, its first member's. (N, H, W, C) uint8 -> (N, D)."""
    network = network.members[0] if isinstance(network, Average) else network
    device, found = next(network.parameters()).device, []
    for batch in in_batches(torch.as_tensor(pixels), device):
        with LastLayers(x := as_input(batch.to(device))) as last:
            network(x)
        found.append(last.embedding)
    return torch.cat(found).cpu()


def pooled(maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Averages each channel of every map, and of the last map in each cell of a coarse grid. -> (N, c), (N, d).

    Stored models depend on exactly these features.
    """
    maps = [each[:, :MAX_CHANNELS].float() for each in maps]
    sides = [(side, min(side, cells)) for side, cells in zip(maps[-1].shape[2:], GRID, strict=True)]
    stride = [side // cells for side, cells in sides]
    kernel = [side // cells + side % cells for side, cells in sides]
    return torch.cat([each.mean((2, 3)) for each in maps], dim=1), F.avg_pool2d(maps[-1], kernel, stride).flatten(1)


def in_batches(pixels: Tensor, device: torch.device) -> Sequence[Tensor]:
    budget = 2**19 if device.type == "cpu" else 2**23  # pixels in a batch: on a CPU, activations stay in its cache
    most = max(1, budget // (pixels.shape[1] * pixels.shape[2]))
    return pixels.tensor_split(max(1, -(-len(pixels) // most)))


def _batches(network: nn.Module, pixels: Tensor, fp16: bool) -> Iterator[tuple[Tensor, list[Tensor]]]:
    device = next(network.parameters()).device
    if fp16 and device.type == "cuda" and has_rewrite(network, pixels):
        while len(pixels) >= REWRITE_BATCH and rewrite_agrees(
            network, x := as_input(pixels[:REWRITE_BATCH].to(device))
        ):
            yield _rewritten(network, x)
            pixels = pixels[REWRITE_BATCH:]
    if len(pixels):
        rewritten = device.type == "cpu" and len(pixels) >= MIN_CPU_REWRITE
        with_maps = _for_cpu(network, pixels) if rewritten else partial(networks.with_maps, network)
        yield from (with_maps(as_input(batch.to(device))) for batch in in_batches(pixels, device))


def _for_cpu(network: nn.Module, pixels: Tensor) -> cpu_rewrites.WithMaps:
    """Returns the network's rewrite, which is kept until a weight changes."""
    tensors, size = [*network.parameters(), *network.buffers()], (pixels.shape[1], pixels.shape[2])
    key = [size, *((each.data_ptr(), each.is_inference() or each._version) for each in tensors)]
    if (kept := _rewrites.get(network)) is None or kept.key != key:
        # Of a shallow copy, since an entry that held its own network would never be freed.
        kept = _rewrites[network] = _Rewrite(cpu_rewrites.rewrite(copy.copy(network), size), key, tensors)
    return kept.with_maps


def rewrite_agrees(network: GEINet, x: Tensor) -> bool:
    """Whether the rewrite gave the plain network's ages, on the first batch that it was asked about."""

    def find_fault(outputs: Tensor) -> str | None:
        gap = (point_estimate(outputs) - point_estimate(network(x))).abs().max().item()
        return None if gap <= REWRITE_TOLERANCE else f"it moves an age by {gap:.2g} years"

    if network not in _agrees:
        rewrite = {"GEINet's fp16 rewrite": lambda: _rewritten(network, x)[0]}
        _agrees[network] = first_verified(rewrite, find_fault, console.info) is not None
    return _agrees[network]


def _rewritten(network: GEINet, x: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Runs the convolutions in fp16, which is as precise as cuDNN's default of TF32. The head stays in fp32."""
    from ldlage.models import fast_geinet  # needs Triton, which only torch's GPU builds bring

    with torch.autocast(x.device.type, torch.float16):
        features = fast_geinet.features(network, x)
    return network.head(features.float()), [features]
