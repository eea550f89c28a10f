"""Convolutions with fewer multiplications, for CPUs, whose direct ones already run at the processor's peak.

Along one axis, a convolution equals `output @ ((data @ x) * (filter @ w))` for three fixed matrices (Winograd, 1980;
Lavin and Gray, 2016). Along both, with a sum over the channels in the middle, that is five matrix products, which
autograd differentiates like any others. Maps are (H, W, N, C), so that none of the five needs a copy.
"""

import functools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

POINTS = (0, 1, -1, 2, -2)  # Toom-Cook evaluates at these and at infinity; more would cost precision
MAX_TILE = 4  # outputs, of a kernel of 3


class Axis(NamedTuple):
    data: Tensor  # (products * tiles, inputs), with the padding and the overlap of the tiles built in
    filter: Tensor  # (products, kernel)
    output: Tensor  # (outputs, products * tiles)

    @property
    def tiles(self) -> int:
        return len(self.data) // len(self.filter)


class Convolution:
    """A convolution of stride 1 without a bias, for maps of one size. (H, W, N, C) -> (H', W', N, C')."""

    def __init__(self, weight: Tensor, size: tuple[int, int], padding: int) -> None:
        outputs, inputs, kernel, _ = weight.shape
        self._down, self._across = down, across = [_axis(side, kernel, padding, weight.dtype) for side in size]
        filters = torch.kron(down.filter, across.filter) @ weight.permute(2, 3, 1, 0).reshape(kernel**2, -1)
        each_tile = filters.view(len(down.filter), 1, -1).expand(-1, down.tiles, -1)
        self._filters = each_tile.reshape(-1, inputs, outputs)

    def __call__(self, x: Tensor) -> Tensor:
        (height, width, images, channels), down, across = x.shape, self._down, self._across
        rows = len(down.data)
        y = down.data @ x.reshape(height, -1)
        y = across.data.expand(rows, -1, -1).bmm(y.view(rows, width, -1))
        y = y.view(len(self._filters), -1, channels).bmm(self._filters)
        y = across.output.expand(rows, -1, -1).bmm(y.view(rows, len(across.data), -1))
        return (down.output @ y.view(rows, -1)).view(len(down.output), len(across.output), images, -1)


@functools.cache
@torch.inference_mode(False)  # training may use them later
def _axis(inputs: int, kernel: int, padding: int, dtype: torch.dtype) -> Axis:
    outputs = inputs + 2 * padding - kernel + 1
    tiles = -(-outputs // MAX_TILE) if kernel == 3 else 1
    step = -(-outputs // tiles)
    span = step + kernel - 1
    data, filter_ = _toom_cook(span, kernel) if kernel == 3 else _fourier(span, kernel)
    # The output matrix is whatever turns these products into the convolution's sums.
    products = (data[:, :, None] * filter_[:, None]).reshape(len(data), -1)
    sums = np.stack([np.eye(span, kernel, -shift).ravel() for shift in range(step)], axis=1)
    output = np.linalg.lstsq(products.T, sums)[0].T

    all_data = np.stack([np.pad(data, ((0, 0), (n * step, (tiles - 1 - n) * step))) for n in range(tiles)], axis=1)
    all_output = np.einsum("ts,op->tops", np.eye(tiles), output).reshape(tiles * step, -1)
    matrices = all_data[..., padding : padding + inputs].reshape(-1, inputs), filter_, all_output[:outputs]
    return Axis(*(torch.from_numpy(matrix).to(dtype).contiguous() for matrix in matrices))


def _toom_cook(span: int, kernel: int) -> tuple[np.ndarray, np.ndarray]:
    """One product for each input of a short tile."""

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[: span - 1], count, increasing=True), np.eye(count)[-1]])

    return np.linalg.inv(powers(span)).T, powers(kernel)


def _fourier(span: int, kernel: int) -> tuple[np.ndarray, np.ndarray]:
    """Three real products for each complex one of a Fourier transform, which stays precise for any length."""
    angles = 2 * np.pi / span * np.outer(np.arange(span // 2 + 1), np.arange(span))
    cos, sin = np.cos(angles), np.sin(angles)
    complex_ = slice(1, (span + 1) // 2)
    data, filter_ = (np.vstack([cos, sin[complex_], (cos + sign * sin)[complex_]]) for sign in (1, -1))
    return data, filter_[:, :kernel]
