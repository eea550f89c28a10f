"""GEINet on grey 128x88 images, rewritten for tensor cores: the same weights and the same function.

A convolution followed by a k x k max-pool of stride 2 equals the maximum over k * k shifted copies of the filter,
each applied at stride 2. Channel counts are padded with zeros to multiples of 8.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ldlage.models.conv_pool import conv_pool
from ldlage.models.networks import GEINet


def forward(network: GEINet, x: Tensor) -> Tensor:
    return network.head(features(network, x))


def features(network: GEINet, x: Tensor) -> Tensor:
    x = network.norm1(_block1(x, network.get_parameter("conv1.weight"), network.get_parameter("conv1.bias")).relu())
    return network.norm2(_block2(x, network.get_parameter("conv2.weight"), network.get_parameter("conv2.bias")).relu())


def _block1(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Nine shifted filters on 7x7 patches, in one kernel: the 124x84x81 map is never stored."""
    dtype = torch.get_autocast_dtype(x.device.type) if torch.is_autocast_enabled(x.device.type) else x.dtype
    shifted = [F.pad(weight[:, 0], (j, 2 - j, i, 2 - i)).flatten(1).T for i in range(3) for j in range(3)]
    filters = F.pad(torch.stack(shifted), (0, 15, 0, 15)).to(dtype)  # (9, 64, 96)
    patches = F.pad(x[:, 0].to(dtype).unfold(1, 7, 2).unfold(2, 7, 2).reshape(-1, 49), (0, 15))  # (N * 61 * 41, 64)
    pooled = conv_pool(patches, filters)[0].view(-1, 61, 41, 96)[..., :81]
    return (pooled + bias.to(dtype)).permute(0, 3, 1, 2)


def _block2(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Four shifted filters on a space-to-depth input: 192 output channels fill the tensor cores, where 45 do not."""
    w = F.pad(weight, (0, 0, 0, 0, 0, 7, 0, 3))  # (48, 88, 7, 7)
    w = torch.cat([F.pad(w, (j, 1 - j, i, 1 - i)) for i in (0, 1) for j in (0, 1)])
    w = w.view(192, 88, 4, 2, 4, 2).permute(0, 2, 4, 3, 5, 1).reshape(192, 4, 4, 352)
    x = F.pad(x[:, :, :60, :40].permute(0, 2, 3, 1), (0, 7))  # pool2 never sees the last row and column
    x = x.reshape(-1, 30, 2, 20, 2, 88).transpose(2, 3).reshape(-1, 30, 20, 352)
    y = F.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    pooled = y.reshape(-1, 27, 17, 4, 48).amax(3)[..., :45]
    return (pooled + bias.to(y.dtype)).permute(0, 3, 1, 2)
