"""Networks from timm, named as `timm/resnet18.a1_in1k`."""

from typing import Any

import torch
from torch import Tensor, nn

from ldlage.errors import UserError

PREFIX = "timm/"


class Backbone(nn.Module):
    centre: Tensor
    scale: Tensor

    def __init__(self, name: str, shape: tuple[int, int, int], bins: int, pretrained: bool) -> None:
        super().__init__()
        name, (height, width, channels) = name.removeprefix(PREFIX), shape
        source = describe(name)
        size = {"img_size": (height, width)} if source.get("fixed_input_size") else {}
        try:
            self.body = _timm().create_model(name, pretrained=pretrained, in_chans=channels, num_classes=bins, **size)
        except Exception as error:  # of the hub, the network, or a size that the model cannot take
            way_out = " To train it from scratch, set model.pretrained=false." if pretrained else ""
            raise UserError(f"Cannot build {PREFIX}{name} for {height}x{width} images: {error}{way_out}") from error
        for buffer, values in (("centre", source.get("mean", (0.5,))), ("scale", source.get("std", (0.25,)))):
            each = torch.tensor(values)
            self.register_buffer(buffer, (each if len(each) == channels else each.mean()).view(1, -1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.body((x - self.centre) / self.scale)

    def with_maps(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Returns the logits, and the one map that the head reads. A transformer's tokens make a single column."""
        found = self.body.forward_features((x - self.centre) / self.scale)
        last = found if isinstance(found, Tensor) else found[-1]  # some have a branch for each scale
        if last.ndim == 3 or getattr(self.body, "output_fmt", None) == "NHWC":
            last = last.movedim(-1, 1)
        return self.body.forward_head(found), [last.reshape(*last.shape, *[1] * (4 - last.ndim))]


def rate_scales(network: nn.Module, decay: float) -> dict[Tensor, float]:
    """Gives each weight of a timm network its share of the learning rate: 1 in the head, times `decay` a layer back."""
    bodies = [module.body for module in network.modules() if isinstance(module, Backbone) and decay < 1]
    groups = (group for body in bodies for group in _timm().optim.param_groups_layer_decay(body, layer_decay=decay))
    return {weight: group["lr_scale"] for group in groups for weight in group["params"]}


def describe(name: str) -> dict[str, Any]:
    """Looks a network up in timm's own list. timm would take any other name for a place to fetch a model from."""
    timm, name = _timm(), name.removeprefix(PREFIX)
    if not timm.is_model(name):
        raise UserError(f"timm has no model {name}. `timm.list_models()` names those that it has.")
    try:
        found = timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise UserError(f"timm has no weights {name}. `timm.list_pretrained()` names those that it has.") from error
    return found.to_dict() if found else {}


def _timm() -> Any:
    try:
        import timm.optim
    except ImportError as error:
        raise UserError("This network comes from timm. Install ldlage with its `pretrained` extra.") from error
    return timm
