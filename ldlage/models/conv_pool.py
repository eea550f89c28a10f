"""Triton kernels for the greatest of nine matrix products: GEINet's conv1 and pool1, without the map between them.

patches (M, 64) and filters (9, 64, 96) give out[m, c] = max_j (patches @ filters[j])[m, c]. Only the filters get a
gradient, since the patches come from the image.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

PARTS = 132  # partial sums of the filters' gradient: one for each multiprocessor of an H100
TILES = [triton.Config({"BM": rows}, num_warps=warps) for rows in (64, 128) for warps in (4, 8)]


@triton.autotune(TILES, key=["M"])
@triton.jit
def forward_kernel(
    patches: tl.tensor, filters: tl.tensor, out: tl.tensor, winners: tl.tensor, M: tl.tensor, BM: tl.constexpr
) -> None:
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    k, live = tl.arange(0, 64), (rows < M)[:, None]
    p = tl.load(patches + rows[:, None] * 64 + k[None, :], mask=live, other=0.0)
    for block in range(3):
        c = block * 32 + tl.arange(0, 32)
        best = tl.full((BM, 32), float("-inf"), tl.float32)
        winner = tl.zeros((BM, 32), tl.int32)
        for j in tl.static_range(9):
            v = tl.dot(p, tl.load(filters + j * 6144 + k[:, None] * 96 + c[None, :]))
            winner = tl.where(v > best, j, winner)
            best = tl.maximum(v, best)
        at = rows[:, None] * 96 + c[None, :]
        tl.store(out + at, best.to(out.dtype.element_ty), mask=live)
        tl.store(winners + at, winner.to(tl.int8), mask=live)


@triton.autotune(TILES, key=["M"])
@triton.jit
def backward_kernel(
    patches: tl.tensor,
    grad: tl.tensor,
    winners: tl.tensor,
    sums: tl.tensor,
    M: tl.tensor,
    PARTS: tl.constexpr,
    BM: tl.constexpr,
) -> None:
    """Each program sums a share of the rows, for 32 channels of three filters."""
    k, c = tl.arange(0, 64), tl.program_id(1) * 32 + tl.arange(0, 32)
    first = tl.program_id(2) * 3
    a0 = tl.zeros((64, 32), tl.float32)
    a1, a2 = a0, a0
    for start in range(tl.program_id(0) * BM, M, PARTS * BM):
        rows = start + tl.arange(0, BM)
        live, at = (rows < M)[:, None], rows[:, None] * 96 + c[None, :]
        p = tl.trans(tl.load(patches + rows[:, None] * 64 + k[None, :], mask=live, other=0.0))
        g = tl.load(grad + at, mask=live, other=0.0)
        winner, zero = tl.load(winners + at, mask=live, other=0) - first, tl.zeros_like(g)
        a0 = tl.dot(p, tl.where(winner == 0, g, zero), a0)
        a1 = tl.dot(p, tl.where(winner == 1, g, zero), a1)
        a2 = tl.dot(p, tl.where(winner == 2, g, zero), a2)
    to = sums + (tl.program_id(0) * 9 + first) * 6144 + k[:, None] * 96 + c[None, :]
    tl.store(to, a0)
    tl.store(to + 6144, a1)
    tl.store(to + 2 * 6144, a2)


def _outputs(patches: Tensor, filters: Tensor) -> tuple[Tensor, Tensor]:
    out = patches.new_empty(len(patches), 96)
    return out, torch.empty_like(out, dtype=torch.int8)


@torch.library.custom_op("ldlage::conv_pool", mutates_args=())
def conv_pool(patches: Tensor, filters: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the pooled maxima (M, 96), and which filter gave each."""
    out, winners = _outputs(patches, filters)
    forward_kernel[lambda tile: (triton.cdiv(len(out), tile["BM"]),)](
        patches.contiguous(), filters.contiguous(), out, winners, len(out)
    )
    return out, winners


@torch.library.custom_op("ldlage::filter_grad", mutates_args=())
def filter_grad(patches: Tensor, grad: Tensor, winners: Tensor) -> Tensor:
    sums = torch.empty(PARTS, 9, 64, 96, device=grad.device)
    backward_kernel[(PARTS, 3, 3)](patches.contiguous(), grad.contiguous(), winners, sums, len(grad), PARTS)
    return sums.sum(0).to(patches.dtype)


def _save(ctx: Any, inputs: tuple[Tensor, Tensor], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(inputs[0], output[1])


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[None, Tensor]:
    patches, winners = ctx.saved_tensors
    return None, filter_grad(patches, grad, winners)


conv_pool.register_fake(_outputs)
filter_grad.register_fake(lambda patches, grad, winners: patches.new_empty(9, 64, 96))
conv_pool.register_autograd(_backward, setup_context=_save)
