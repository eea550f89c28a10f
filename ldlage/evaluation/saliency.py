"""Where a network looks: the gradient of its age with respect to each pixel, averaged over each age group."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ldlage.data.dataset import Dataset
from ldlage.inference.calibration import GROUP_NAMES, age_group
from ldlage.models.loss import expected_age
from ldlage.models.networks import as_input

SAMPLE = 24  # subjects of each age group
MIN_PRIVATE = 10  # subjects: one person's map traces their face or figure, and so may the mean of a few
BATCH = 8  # a backward pass holds every activation


@dataclass(frozen=True)
class GroupSaliency:
    name: str
    subjects: int
    mean_map: np.ndarray  # (H, W), with a mean of 1
    mean_image: np.ndarray  # (H, W, C), from 0 to 255


def by_age_group(network: nn.Module, data: Dataset, rows: pd.DataFrame, private: bool) -> list[GroupSaliency]:
    """Returns the groups that have a map. Rows are stored in random order, so a group's first few are a sample."""
    people = rows.assign(group=age_group(rows["age"].to_numpy())).drop_duplicates(["group", "subject"])
    sample = people.groupby("group").head(SAMPLE)
    pixels, found = data.stack(sample), []
    least = MIN_PRIVATE if private else 1
    for number, name in enumerate(GROUP_NAMES):
        if len(images := pixels[sample["group"] == number]) < least:
            continue
        each = maps(network, torch.from_numpy(images))
        if len(each := each[each.isfinite().all((1, 2))]) >= least:
            found.append(GroupSaliency(name, len(each), each.mean(0).numpy(), images.mean(0)))
    return found


@torch.inference_mode(False)
@torch.enable_grad()
def maps(network: nn.Module, pixels: Tensor) -> Tensor:
    """Returns |d age / d pixel|, summed over colours. (N, H, W, C) uint8 -> (N, H, W).

    Each map has a mean of 1, so that every image counts alike. It is NaN if the network has no gradient there.
    """
    device, found = next(network.eval().parameters()).device, []
    for batch in pixels.split(BATCH):
        x = as_input(batch.to(device)).requires_grad_()
        try:
            ages = expected_age(network(x.clone()).float().log_softmax(1))  # a network may change its input in place
            gradient = torch.autograd.grad(ages.sum(), x)[0]
        except RuntimeError:  # it has detached its input, or uses an operation without a derivative
            gradient = torch.zeros_like(x)
        found.append(gradient.abs().sum(1).cpu())
    return (each := torch.cat(found)) / each.mean((1, 2), keepdim=True)
