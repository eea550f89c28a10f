"""Sees inside any network, by watching the convolutions and linear layers that one pass calls."""

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


class LastLayers(TorchFunctionMode):
    """Within its block, keeps what the last convolution gives and what the last linear layer takes.

    Unlike hooks, it leaves the network as it is and belongs to one thread, and a server's threads share a network.
    """

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.map = x  # (N, c, h, w); without a convolution, the images
        self._features: Tensor | None = None

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func is F.conv2d:
            self.map, self._features = result, None
        elif func is F.linear and args and args[0].ndim == 2:
            self._features = args[0]
        return result

    @property
    def embedding(self) -> Tensor:
        """What the last linear layer takes or, if none follows the last map, that map's channel means. -> (N, D)."""
        return self.map.mean((2, 3)) if self._features is None else self._features
