"""Random variations of a batch, on its device. The random numbers are an argument, so a step is a pure function."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ldlage.images.pixels import Kind

DRAWS = 7  # numbers from -1 to 1, for each image


def augment(x: Tensor, draws: Tensor, kind: Kind) -> Tensor:
    """Varies each image in the ways that suit its kind. (N, C, H, W), (N, DRAWS) -> (N, C, H, W)."""
    right, down, zoom, tilt, flip, contrast, brightness = draws.unbind(1)
    one = torch.ones_like(zoom)
    if kind == "gei":  # aligned already, and its proportions and lean are the signal: only errors of centring
        return _warp(x, one, 0 * tilt, one, 0.03 * right, 0.01 * down)
    x = _warp(x, (0.12 * zoom).exp(), 0.17 * tilt, torch.where(flip < 0, -one, one), 0.12 * right, 0.1 * down)
    return ((x - 0.5) * (0.3 * contrast).exp().view(-1, 1, 1, 1) + 0.5 + 0.15 * brightness.view(-1, 1, 1, 1)).clamp(
        0, 1
    )


def _warp(x: Tensor, scale: Tensor, angle: Tensor, mirror: Tensor, right: Tensor, down: Tensor) -> Tensor:
    """A similarity transform. Coordinates run from -1 to 1 along both sides, hence the aspect ratio."""
    height, width = x.shape[2:]
    cos, sin, mirror, right, down = (
        v.view(-1, 1, 1) for v in (scale * angle.cos(), scale * angle.sin(), mirror, right, down)
    )
    u = mirror * ((torch.arange(width, device=x.device) + 0.5) * (2 / width) - 1)
    v = ((torch.arange(height, device=x.device) + 0.5) * (2 / height) - 1)[:, None]
    by_column = torch.stack([cos * u, sin * (width / height) * u], 1)  # (N, 2, 1, W)
    by_row = torch.stack([right - sin * (height / width) * v, cos * v + down], 1)  # (N, 2, H, 1)
    return F.grid_sample(x, (by_column + by_row).permute(0, 2, 3, 1), padding_mode="border", align_corners=False)
