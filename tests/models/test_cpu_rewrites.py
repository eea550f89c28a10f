import copy
import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from ldlage.config import TrainConfig
from ldlage.inference import forward
from ldlage.models import cpu_rewrites, networks, winograd
from ldlage.training.optimizers import Optimizer, orthogonalise

SHAPES = [(128, 88, 1), (128, 128, 3), (47, 33, 1), (32, 35, 3), (192, 150, 1)]


def unsettled(name, shape):
    """A network in which no BatchNorm is the identity, or zero."""
    network, generator = networks.build(name, shape, 101), torch.Generator().manual_seed(0)
    for tensor in network.state_dict().values():
        if tensor.ndim == 1:
            tensor += 0.5 * torch.rand(tensor.shape, generator=generator)
    return network


def images(shape, count=6):
    return torch.randint(256, (count, *shape), dtype=torch.uint8, generator=torch.Generator().manual_seed(1))


def distance(found, exact):
    return ((found - exact).norm() / exact.norm()).item()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from([(3, 1), (3, 0), (7, 0), (5, 2)]), st.integers(1, 40), st.integers(1, 40))
def test_a_convolution_of_any_size_equals_the_direct_one(kind, rows, columns):
    (kernel, padding), generator = kind, torch.Generator().manual_seed(0)
    size = [side + kernel - 1 - 2 * padding for side in (rows, columns)]
    x, weight = (torch.randn(shape, generator=generator) for shape in [(2, 5, *size), (3, 5, kernel, kernel)])
    found = winograd.Convolution(weight, size, padding)(x.permute(2, 3, 0, 1)).permute(2, 3, 0, 1)
    assert distance(found, F.conv2d(x, weight, padding=padding)) < 1e-5


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", ["compact", "geinet"])
def test_training_gives_the_plain_outputs_gradients_and_statistics(name, shape):
    plain, x = unsettled(name, shape), networks.as_input(images(shape))
    fast, direction = copy.deepcopy(plain), torch.randn(len(x), 101, generator=torch.Generator().manual_seed(2))
    outputs = cpu_rewrites.forward(fast, x), plain(x)
    for each in outputs:
        each.backward(direction)
    assert distance(*outputs) < 1e-4
    for found, exact in zip(fast.parameters(), plain.parameters(), strict=True):
        assert exact.ndim == 1 or distance(found.grad, exact.grad) < 2e-2  # a ReLU or a pool may fall the other way
    for found, exact in zip(fast.buffers(), plain.buffers(), strict=True):
        assert torch.allclose(found, exact, atol=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", ["compact", "geinet"])
def test_inference_gives_the_plain_logits_and_features(name, shape):
    network = networks.Average([unsettled(name, shape), networks.build(name, shape, 101, seed=1)], mirror=True)
    found = forward.run(network, [pixels := images(shape)], fp16=False, with_features=True)
    logits, maps = network.with_maps(networks.as_input(pixels))
    assert all(distance(*pair) < 1e-5 for pair in zip(found, (logits, *forward.pooled(maps)), strict=True))


@pytest.mark.parametrize("name", ["compact", "geinet"])
def test_inference_follows_every_change_of_the_weights_and_of_the_size(name):
    network, pixels = unsettled(name, SHAPES[2]), images(SHAPES[2])
    optimizer = Optimizer(network, TrainConfig(), steps=1)

    def train():
        cpu_rewrites.forward(network.train(), networks.as_input(pixels)).square().sum().backward()
        optimizer.set_rate(0)
        optimizer.update()

    def load():
        network.load_state_dict(networks.build(name, SHAPES[2], 101, seed=5).state_dict())

    def replace():
        last = [module for module in network.modules() if isinstance(module, torch.nn.Conv2d)][-1]
        last.weight = torch.nn.Parameter(2 * last.weight.detach())

    for change, seen in [(train, pixels), (replace, pixels), (load, pixels), (train, pixels[:, :45])]:
        before = forward.logits(network, [pixels])
        change()
        after = forward.logits(network, [seen])
        assert distance(after, network(networks.as_input(seen))) < 1e-5 < distance(after, before)


@pytest.mark.parametrize("name", ["compact", "geinet", "densenet"])
def test_a_kept_rewrite_does_not_keep_its_network(name):
    forward.logits(network := networks.build(name, SHAPES[2], 101), [images(SHAPES[2])])
    alive = weakref.ref(network)
    del network
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("rank", [1, 5, 48])
def test_newton_schulz_on_the_gram_matrix_equals_the_usual_steps(rank):
    generator = torch.Generator().manual_seed(0)
    matrix = torch.randn(48, rank, generator=generator) @ torch.randn(rank, 432, generator=generator)
    x = matrix.double() / matrix.norm()
    for _ in range(4):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    assert distance(orthogonalise(matrix), x) < 1e-3
