"""Whether an image is like those that the intervals were made for.

An image has a score for each of its descriptions, and is unfamiliar if one is over the limit for its estimated age.

    layout    its 16x16 thumbnail                         log of the Mahalanobis distance from the known images
    tone      brightness, contrast, roughness and black   the same
    channels  the mean of each of the network's channels  the same
    grid      the first two, and the network's last map   how far it lies towards corrupted photos

A GEI has only the first two. They are sharp enough, and the network's would flag the oldest walkers.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ldlage.inference import forward
from ldlage.inference.estimates import Outputs
from ldlage.models.loss import point_estimate

SIDE = 16  # of the thumbnail
SIZES = (SIDE * SIDE, 4)  # of the layout and the tone


class PixelDescriber(nn.Module):
    """Stored pixels (N, H, W, C) uint8 -> their layout and tone, (N, 260)."""

    rows: Tensor
    columns: Tensor

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.register_buffer("rows", F.adaptive_avg_pool1d(torch.eye(height), SIDE).T, persistent=False)
        self.register_buffer("columns", F.adaptive_avg_pool1d(torch.eye(width), SIDE), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        grey = pixels[..., 0].float() if pixels.shape[3] == 1 else pixels.float().mean(3)
        small = (self.rows @ grey @ self.columns).flatten(1)
        light = small.mean(1, keepdim=True)
        contrast = (small - light).square().mean(1, keepdim=True).sqrt() + 1
        roughness = (grey[:, 1::4] - grey[:, :-1:4]).abs().mean((1, 2))[:, None] + 0.1
        black = (small < 2).float().mean(1, keepdim=True)
        return torch.cat([(small - light) / contrast, light / 64, contrast.log(), roughness.log(), 4 * black], dim=1)

    def in_batches(self, pixels: np.ndarray) -> Tensor:
        return torch.cat([*map(self, forward.in_batches(torch.from_numpy(pixels), torch.device("cpu")))])


class OODDetector(nn.Module):
    """Holds the tensors that `ood_fit` finds, and flags images by them."""

    mean: Tensor  # (260,), of the layout and the tone
    whitening: Tensor  # (260, 260), a block for each
    limits: Tensor  # (ages, scores)
    channels_mean: Tensor  # (c,); this and the rest only for photos
    channels_whitening: Tensor  # (c, c)
    grid_mean: Tensor  # (d,)
    grid_directions: Tensor  # (d, corruptions)

    def __init__(self, describe: PixelDescriber, tensors: dict[str, Tensor]) -> None:
        super().__init__()
        self.describe, self.uses_features = describe, "grid_mean" in tensors
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)

    def forward(self, described: Tensor, logits: Tensor, *features: Tensor) -> Tensor:
        """Takes what `describe` and `forward.run` give for N images, and says which are unfamiliar. -> (N,) bool."""
        ages = point_estimate(logits).round().long().clamp(0, len(self.limits) - 1)
        return (self.scores(described, features) - self.limits[ages]).amax(1) > 0

    @torch.inference_mode()
    def outputs(self, network: nn.Module, batches: Iterable[np.ndarray], fp16: bool) -> Outputs:
        """Runs the network once on batches of stored pixels, for both its logits and the flags."""
        found, flags = [], []
        for pixels in batches:
            logits, *features = forward.run(network, [pixels], fp16, self.uses_features)
            found.append(logits)
            flags.append(self(self.describe.in_batches(pixels), logits, *features))
        return Outputs(torch.cat(found).numpy(), torch.cat(flags).numpy())

    def scores(self, described: Tensor, features: Sequence[Tensor]) -> Tensor:
        """Scores each description of N images. -> (N, 2), or (N, 4) for photos."""
        found = [_log_length(part) for part in ((described - self.mean) @ self.whitening).split(SIZES, dim=1)]
        if self.uses_features:
            channels, grid = features
            found.append(_log_length((channels - self.channels_mean) @ self.channels_whitening))
            found.append(((torch.cat([described, grid], dim=1) - self.grid_mean) @ self.grid_directions).amax(1))
        return torch.stack(found, dim=1)


def _log_length(vectors: Tensor) -> Tensor:
    return vectors.square().sum(1).clamp(min=1e-12).log() / 2
