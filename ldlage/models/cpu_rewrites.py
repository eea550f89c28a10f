"""The default network and GEINet, rewritten for CPUs: the same weights and the same function, in less arithmetic.

A rewrite is built from the weights as they are. So training builds one for each step, and inference keeps its own.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ldlage.models import winograd
from ldlage.models.networks import Average, Compact, GEINet, Residual, standardise

WithMaps = Callable[[Tensor], tuple[Tensor, list[Tensor]]]
Layer = Callable[[Tensor], Tensor]
Size = tuple[int, int]

# A map's transforms cost in proportion to its side, so on larger maps than these the direct convolution is quicker.
CHANNELS_PER_SIDE = 3  # in a residual block
MAX_GEINET_SIDE = 64


def rewrite(network: Any, size: Size) -> WithMaps:
    """Returns `with_maps` for images of this height and width: the network's own, if it has no rewrite."""
    _keep_freed_memory()
    if isinstance(network, Compact):
        return _compact(network, size)
    if isinstance(network, GEINet):
        return _geinet(network, size)
    if isinstance(network, Average):
        return functools.partial(network.with_maps, members=[rewrite(member, size) for member in network.members])
    return network.with_maps


def forward(network: nn.Module, x: Tensor) -> Tensor:
    if not isinstance(network, Compact | GEINet):
        return network(x)
    return rewrite(network, (x.shape[2], x.shape[3]))(x)[0]


@functools.cache
def _keep_freed_memory() -> None:
    """Frees one large block, after which glibc reuses smaller ones. It would map each activation anew, page by page."""
    torch.empty(31 << 20, dtype=torch.uint8)


def _geinet(network: GEINet, size: Size) -> WithMaps:
    pooled = (size[0] - 5) // 2, (size[1] - 5) // 2
    if max(pooled) > MAX_GEINET_SIDE:
        return network.with_maps
    convolve = winograd.Convolution(network.conv2.weight, pooled, padding=0)

    def conv2(x: Tensor) -> Tensor:
        return _images_first(convolve(_images_inside(x)) + network.get_parameter("conv2.bias"))

    return functools.partial(network.with_maps, conv2=conv2)


def _compact(network: Any, size: Size) -> WithMaps:
    stem, stages, size = _downsample(network.stem), [], (size[0] // 4, size[1] // 4)
    for downsample, residual in network.stages:
        size = (size[0] + 1) // 2, (size[1] + 1) // 2
        stages.append((_downsample(downsample), _residual(residual, size)))

    def with_maps(x: Tensor) -> tuple[Tensor, list[Tensor]]:
        maps = [stem(standardise(x))]
        for downsample, residual in stages:
            maps.append(residual(downsample(maps[-1])))
        return network.head(maps[-1].mean((2, 3))), maps

    return with_maps


def _downsample(block: Any) -> Layer:
    conv, norm, _ = block
    if block.training:
        return block
    weight, bias = _folded(conv, norm)
    return lambda x: F.conv2d(x, weight, bias, conv.stride, conv.padding).relu_()


def _residual(block: Residual, size: Size) -> Layer:
    if CHANNELS_PER_SIDE * max(size) > block.conv1.in_channels:
        return block
    first, second = _normalised(block.conv1, block.norm1, size), _normalised(block.conv2, block.norm2, size)

    def residual(x: Tensor) -> Tensor:
        x = _images_inside(x)
        return _images_first((x + second(first(x).relu())).relu_())

    return residual


def _normalised(conv: nn.Conv2d, norm: nn.BatchNorm2d, size: Size) -> Layer:
    """A convolution and its BatchNorm, on (H, W, N, C). BatchNorm treats all axes but the channels alike."""
    if norm.training:
        convolve = winograd.Convolution(conv.weight, size, padding=1)
        return lambda x: norm(convolve(x).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    weight, bias = _folded(conv, norm)
    convolve = winograd.Convolution(weight, size, padding=1)
    return lambda x: convolve(x).add_(bias)


def _folded(conv: nn.Conv2d, norm: Any) -> tuple[Tensor, Tensor]:
    """Returns the weight and bias of one convolution that does the work of both, in evaluation mode."""
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return conv.weight * scale.view(-1, 1, 1, 1), norm.bias - norm.running_mean * scale


def _images_inside(x: Tensor) -> Tensor:
    """(N, C, H, W) -> (H, W, N, C)."""
    return _Move.apply(x.permute(0, 2, 3, 1), 0, 2)


def _images_first(x: Tensor) -> Tensor:
    """(H, W, N, C) -> (N, C, H, W), channels-last in memory."""
    return _Move.apply(x, 2, 0).permute(0, 3, 1, 2)


class _Move(torch.autograd.Function):
    """Moves an axis in memory, and the gradient's too: BatchNorm is five times slower on a gradient left strided."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, source: int, target: int) -> Tensor:
        ctx.back = target, source
        return x.movedim(source, target).contiguous()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad.movedim(*ctx.back).contiguous(), None, None
