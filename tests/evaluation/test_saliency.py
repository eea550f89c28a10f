"""Saliency maps, on networks whose gradients are known, and the worst errors beside them."""

import base64
import io

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from ldlage.data.dataset import Dataset
from ldlage.evaluation import saliency
from ldlage.models import estimator
from ldlage.models.heads import HEADS
from ldlage.models.networks import Average
from ldlage.reports.pictures import worst_errors

PIXELS = torch.randint(256, (10, 32, 32, 3), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


class TwoPixels(nn.Module):
    """Reads one pixel three times as keenly as another, against it, and no others."""

    def __init__(self, first=lambda x: x):
        super().__init__()
        self.first, self.slopes = first, nn.Parameter(torch.linspace(0, 1, 101))

    def forward(self, x):
        x = self.first(x)
        return (3 * x[:, 0, 2, 5] - x[:, -1, 7, 1])[:, None] * self.slopes


@pytest.mark.parametrize("first", [lambda x: x, lambda x: x.sub_(0.5)])
def test_a_map_is_the_size_of_the_gradient_whatever_the_callers_mode(first):
    network, expected = TwoPixels(first), torch.zeros(10, 32, 32)
    expected[:, 2, 5], expected[:, 7, 1] = 768, 256
    with torch.inference_mode():
        assert torch.allclose(saliency.maps(network, PIXELS), expected)
    assert network.slopes.grad is None


@pytest.mark.parametrize(("name", "loss"), [*(("compact", loss) for loss in HEADS), ("multi-stage", "regression")])
def test_every_loss_has_maps_in_an_ensemble(name, loss):
    members = [estimator.build(name, loss, (32, 32, 3), 101, seed) for seed in range(2)]
    assert saliency.maps(Average(members, mirror=True), PIXELS[:2]).isfinite().all()


@pytest.mark.parametrize("first", [torch.Tensor.detach, torch.round, lambda x: torch.from_numpy(x.numpy())])
def test_a_network_without_a_gradient_has_no_maps(first, dataset):
    data = Dataset.open(dataset)
    assert saliency.by_age_group(TwoPixels(first), data, data.index()[:20], private=False) == []


def test_the_sample_is_bounded_and_a_few_people_stay_private(dataset):
    rows = (data := Dataset.open(dataset)).index()
    rows["subject"] = rows["subject"].mask(rows["age"] >= 60, rows["place"].mod(3).astype(str))
    for private, old in ((True, []), (False, [3])):
        assert [group.subjects for group in saliency.by_age_group(TwoPixels(), data, rows, private)] == [24] * 4 + old


def test_the_worst_errors_show_each_subject_once_with_their_own_image(dataset):
    rows = (data := Dataset.open(dataset)).index()[:4].assign(subject=[*"abbc"])
    answers = rows.assign(age=rows["age"] + np.array([1, -9, 8, 5])).sort_values("age")
    worst = worst_errors(data, rows, answers, show_images=True)
    assert [each["error"] for each in worst] == [-9, 5, 1]
    for each, at in zip(worst, (1, 3, 0), strict=True):
        shown = np.asarray(Image.open(io.BytesIO(base64.b64decode(each["image"]))))
        assert each["source"] == rows["source"][at] and np.array_equal(shown, data.stack(rows)[at, ..., 0])
