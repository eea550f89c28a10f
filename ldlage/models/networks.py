"""The networks. Each maps images (N, C, H, W), from 0 to 1, to (N, K) outputs: under `ldl`, a logit for each age."""

import functools
import itertools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ldlage.errors import UserError
from ldlage.models import backbones, user_code
from ldlage.models.user_network import UserNetwork

Shape = tuple[int, int, int]  # height, width, channels

_seeding = threading.RLock()  # threads share the generator that draws the first weights


class GEINet(nn.Module):
    """Table 1 of Sakata et al. Shapes are for a 128x88 GEI."""

    def __init__(self, shape: Shape, bins: int) -> None:
        super().__init__()
        height, width = (((side - 5) // 2 - 6) // 2 for side in shape[:2])
        self.conv1, self.norm1 = nn.Conv2d(shape[2], 81, 5), nn.BatchNorm2d(81)
        self.conv2, self.norm2 = nn.Conv2d(81, 45, 7), nn.BatchNorm2d(45)
        self.fc3, self.norm3 = nn.Linear(45 * height * width, 1024), nn.BatchNorm1d(1024)
        self.fc4 = nn.Linear(1024, bins)

    def forward(self, x: Tensor) -> Tensor:
        return self.with_maps(x)[0]

    def with_maps(self, x: Tensor, conv2: Callable[[Tensor], Tensor] | None = None) -> tuple[Tensor, list[Tensor]]:
        # ReLU and max-pool commute, and pooling first leaves ReLU a quarter of the values.
        x = self.norm1(F.max_pool2d(self.conv1(x), 3, 2).relu())  # (N, 81, 61, 41)
        x = self.norm2(F.max_pool2d((conv2 or self.conv2)(x), 2, 2).relu())  # (N, 45, 27, 17)
        return self.head(x), [x]

    def head(self, x: Tensor) -> Tensor:
        return self.fc4(self.norm3(self.fc3(x.permute(0, 2, 3, 1).flatten(1)).relu()))


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1, self.norm1 = nn.Conv2d(channels, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels)
        self.conv2, self.norm2 = nn.Conv2d(channels, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels)
        nn.init.zeros_(self.norm2.weight)  # starts as the identity

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.norm2(self.conv2(self.norm1(self.conv1(x)).relu_()))).relu_()


class Compact(nn.Module):
    """A residual net that a laptop trains: a stride-4 stem leaves little work at high resolution."""

    WIDTHS = (24, 48, 96, 128)

    def __init__(self, shape: Shape, bins: int) -> None:
        super().__init__()
        self.stem = _downsample(shape[2], self.WIDTHS[0], kernel=8, stride=4)
        self.stages = nn.Sequential(
            *(nn.Sequential(_downsample(a, b, 3, 2), Residual(b)) for a, b in itertools.pairwise(self.WIDTHS))
        )
        self.head = nn.Linear(self.WIDTHS[-1], bins)
        start_smooth(self.head)

    def forward(self, x: Tensor) -> Tensor:
        return self.with_maps(x)[0]

    def with_maps(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        maps = [self.stem(standardise(x))]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return self.head(maps[-1].mean((2, 3))), maps


class DenseLayer(nn.Module):
    """Adds `growth` channels, made from all before them through a bottleneck."""

    def __init__(self, channels: int, growth: int) -> None:
        super().__init__()
        self.new = nn.Sequential(_activated(channels, 4 * growth, 1), _activated(4 * growth, growth, 3))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.new(x)], dim=1)


class DenseNet(nn.Module):
    """A small DenseNet-BC (Huang et al.): three dense blocks, with the channels and the sides halved between them."""

    LAYERS, GROWTH = (4, 6, 8), 12

    def __init__(self, shape: Shape, bins: int) -> None:
        super().__init__()
        channels, self.blocks = 2 * self.GROWTH, nn.ModuleList()
        entry = _downsample(shape[2], channels, kernel=8, stride=4)
        for count in self.LAYERS:
            if self.blocks:
                entry = nn.Sequential(_activated(channels, channels // 2, 1), nn.AvgPool2d(2))
                channels //= 2
            layers = (DenseLayer(channels + n * self.GROWTH, self.GROWTH) for n in range(count))
            self.blocks.append(nn.Sequential(entry, *layers))
            channels += count * self.GROWTH
        self.norm, self.head = nn.BatchNorm2d(channels), nn.Linear(channels, bins)
        start_smooth(self.head)

    def forward(self, x: Tensor) -> Tensor:
        return self.with_maps(x)[0]

    def with_maps(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        maps = [x := block(x) for block in self.blocks]
        maps[-1] = self.norm(x).relu()
        return self.head(maps[-1].mean((2, 3))), maps


def standardise(x: Tensor) -> Tensor:
    """Takes away each image's exposure and contrast, which say nothing about age."""
    x = x - x.mean((1, 2, 3), keepdim=True)
    return x / (x.square().mean((1, 2, 3), keepdim=True).sqrt() + 0.02)


def start_smooth(head: nn.Linear) -> None:
    """Starts each feature as a random, slow wave over the ages.

    White noise would linger from one age to the next. From zero, the net learns to say "old" by silencing every
    feature, since the mean of a flat distribution is 50; and then it can say nothing older.
    """
    waves, ages = torch.arange(1, 9), (torch.arange(head.out_features)[:, None] + 0.5) / head.out_features
    with torch.no_grad():
        head.weight.copy_((math.pi * waves * ages).cos() / waves @ torch.randn(len(waves), head.in_features) / 20)
        head.bias.zero_()


def _downsample(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=(kernel - stride + 1) // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _activated(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), conv)


class Average(nn.Module):
    """The mean of several networks' distributions; with `mirror`, over each image and its mirror image too."""

    def __init__(self, members: Sequence[nn.Module], mirror: bool) -> None:
        super().__init__()
        self.members, self.mirror = nn.ModuleList(members), mirror

    def forward(self, x: Tensor) -> Tensor:
        return self.with_maps(x)[0]

    def with_maps(self, x: Tensor, members: Sequence[Callable] = ()) -> tuple[Tensor, list[Tensor]]:
        """The maps are the first member's, of the image as it is. `members` may stand in for each one's `with_maps`."""
        views = (x, x.flip(3)) if self.mirror else (x,)
        members = members or [functools.partial(with_maps, member) for member in self.members]
        (first, maps), *others = [member(view) for member in members for view in views]
        each = torch.stack([logits.float().log_softmax(1) for logits in (first, *(logits for logits, _ in others))])
        return each.logsumexp(0) - math.log(len(each)), maps


NETWORKS = {"compact": Compact, "geinet": GEINet, "densenet": DenseNet}


def check(name: str) -> None:
    if name.startswith(backbones.PREFIX):
        backbones.describe(name)
    elif name not in NETWORKS and not user_code.needed_by(name):
        raise UserError(f"The model needs the network {name!r}, which this ldlage lacks. Upgrade ldlage.")


def build(name: str, shape: Shape, bins: int, seed: int = 0, pretrained: bool = False) -> nn.Module:
    check(name)
    with _seeding, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if user_code.is_own(name):
            return UserNetwork(name, shape, bins)
        network = NETWORKS[name](shape, bins) if name in NETWORKS else backbones.Backbone(name, shape, bins, pretrained)
    return network.to(memory_format=torch.channels_last)


def with_maps(network: Any, x: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Returns a network's logits, and feature maps (N, c, h, w) from the same pass, with the deepest last."""
    return network.with_maps(x)


def as_input(pixels: Tensor) -> Tensor:
    """Stored pixels (N, H, W, C) uint8 -> (N, C, H, W) from 0 to 1, channels-last in memory."""
    return pixels.permute(0, 3, 1, 2) / 255


def has_rewrite(network: nn.Module, pixels: Tensor) -> TypeGuard[GEINet]:
    """Whether `fast_geinet` can run it on images like these."""
    return isinstance(network, GEINet) and pixels.shape[1:] == (128, 88, 1)
