"""The gait paper's network, settings and equations, against arithmetic that shares no code with ours."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import seeded
from torch import nn

from ldlage.config import Settings
from ldlage.evaluation.metrics import cumulative_score
from ldlage.inference import forward
from ldlage.io.recipes import load_settings
from ldlage.models import loss, networks
from ldlage.training.optimizers import Optimizer


def gaussian(age, bins, sigma):
    return [math.exp(-((k - age) ** 2) / (2 * sigma**2)) / (math.sqrt(2 * math.pi) * sigma) for k in range(bins)]


def test_eq4_is_the_papers_gaussian_away_from_the_ends():
    p = loss.label_distribution(torch.tensor([30.0]), 101, 1.0).exp()[0]
    assert p.tolist() == pytest.approx(gaussian(30, 101, 1.0), abs=1e-6)
    assert p[30].item() == pytest.approx(0.398942, abs=1e-6)


@seeded
@given(st.floats(0, 100), st.floats(0.01, 20))
def test_eq4_sums_to_one_and_peaks_at_the_age(age, sigma):
    p = loss.label_distribution(torch.tensor([age]), 101, sigma).exp()[0]
    assert p.sum().item() == pytest.approx(1, abs=1e-5)
    assert abs(p.argmax().item() - age) <= 0.501


def test_eq5_to_eq7_on_numbers_worked_by_hand():
    label, estimate = torch.tensor([[0.5, 0.25, 0.25]]).log(), torch.tensor([[0.25, 0.25, 0.5]]).log()
    assert loss.kl_loss(label, estimate).item() == pytest.approx(0.25 * math.log(2))
    assert loss.expected_age(estimate).item() == pytest.approx(1.25)
    assert loss.mae_loss(torch.tensor([1.25, 4.0]), torch.tensor([2.0, 1.0])).item() == pytest.approx(1.875)


@pytest.mark.parametrize(("sigma", "kl_weight", "mae_weight"), [(1, 1, 1), (3, 0.5, 2), (10, 1, 0), (2, 0, 1)])
def test_eq8(sigma, kl_weight, mae_weight):
    logits, ages = np.random.default_rng(0).normal(size=(4, 101)), [0, 7.5, 42, 100]
    total = 0
    for row, age in zip(logits, ages, strict=True):
        estimate = [math.exp(z) / sum(map(math.exp, row)) for z in row]
        label = [p / sum(gaussian(age, 101, sigma)) for p in gaussian(age, 101, sigma)]
        total += kl_weight * sum(p * math.log(p / q) for p, q in zip(label, estimate, strict=True) if p)
        total += mae_weight * abs(sum(k * q for k, q in enumerate(estimate)) - age)
    ours = loss.joint_loss(torch.tensor(logits), torch.tensor(ages), sigma, kl_weight, mae_weight)
    assert ours.item() == pytest.approx(total / 4, rel=1e-5)


def test_eq9_counts_an_error_equal_to_the_tolerance():
    assert [cumulative_score(np.array([0.2, -1.0, 1.01, -7.0]), y) for y in (1, 5, 10)] == [0.5, 0.75, 1.0]


def test_geinet_is_table_1():
    net, x = networks.build("geinet", (128, 88, 1), 101), torch.rand(3, 1, 128, 88)
    assert [tuple(w.shape) for w in net.parameters() if w.ndim > 1] == [
        (81, 1, 5, 5), (45, 81, 7, 7), (1024, 45 * 27 * 17), (101, 1024),
    ]  # fmt: skip
    triplets = nn.Sequential(
        net.conv1, nn.ReLU(), nn.MaxPool2d(3, 2), net.norm1, net.conv2, nn.ReLU(), nn.MaxPool2d(2, 2), net.norm2
    )
    assert torch.allclose(net(x), net.head(triplets(x)))


def test_the_paper_recipe_is_section_5_2():
    settings = load_settings("paper", None, Settings.model_fields)
    train = settings.train
    assert (train.epochs, train.batch_size, train.augment, settings.model.bins) == (100, 128, False, 101)
    assert settings.loss.model_dump() == {"name": "ldl", "sigma": 1, "sigma_growth": 0, "kl_weight": 1, "mae_weight": 1}
    assert settings.holdout.validation == settings.holdout.calibration == 0

    ours, plain = (networks.build("geinet", (32, 32, 1), 101) for _ in range(2))
    optimizer, adam = Optimizer(ours, train, steps=3), torch.optim.Adam(plain.parameters(), lr=0.001)
    for step in range(3):
        for one, other in zip(ours.parameters(), plain.parameters(), strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        optimizer.set_rate(step)
        optimizer.update()
        adam.step()
    assert all(torch.allclose(a, b, atol=1e-6) for a, b in zip(ours.parameters(), plain.parameters(), strict=True))


@pytest.mark.parametrize("name", networks.NETWORKS)
@pytest.mark.parametrize("shape", [(32, 32, 1), (64, 44, 1), (65, 47, 3)])
def test_every_network_takes_any_size_and_colour(name, shape):
    pixels = torch.randint(256, (2, *shape), dtype=torch.uint8)
    assert forward.logits(networks.build(name, shape, 91), [pixels]).shape == (2, 91)
