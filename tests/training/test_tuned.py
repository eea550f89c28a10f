"""The GPU path, as far as a CPU can check it."""

import dataclasses
import importlib.util
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from ldlage.config import TrainConfig
from ldlage.models import estimator, networks
from ldlage.models.heads import Head
from ldlage.training.augment import DRAWS
from ldlage.training.optimizers import Optimizer
from ldlage.training.step import Batch, Objective, step_of
from ldlage.training.tuned import first_that_agrees


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton exists only for Linux")
@pytest.mark.parametrize(("check", "interpret"), [("same_function", "1"), ("compiles_for_h100", "0")])
def test_the_geinet_rewrite(check, interpret):
    """Triton chooses its interpreter at import, so each check has a process."""
    command = [sys.executable, Path(__file__).with_name("rewrite_checks.py"), check]
    result = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": interpret}, capture_output=True, text=True)
    assert (result.returncode, result.stdout.strip()) == (0, "passed"), result.stderr


@pytest.mark.parametrize(("name", "loss"), [("compact", "ldl"), ("geinet", "coral")])
def test_only_a_step_that_agrees_with_the_plain_network_is_used(name, loss):
    torch.manual_seed(0)
    network, told = estimator.build(name, loss, (32, 32, 1), 101), []
    body = estimator.body_of(network)
    objective = Objective(body, Head(101) if body is network else network.head, torch.ones(5), "photo")
    batch = Batch(torch.randint(256, (16, 32, 32, 1), dtype=torch.uint8), 90 * torch.rand(16), torch.rand(16, DRAWS))
    before = {key: value.clone() for key, value in network.state_dict().items()}
    wrong = dataclasses.replace(objective, forward=lambda x: body(x.flip(2)), bf16=True)
    right = torch.compile(dataclasses.replace(objective, bf16=True).loss, backend="aot_eager", fullgraph=True)

    def broken():
        raise RuntimeError("no compiler\nand pages more")

    candidates = {"A": broken, "B": lambda: step_of(network, wrong.loss), "C": lambda: step_of(network, right)}
    first_that_agrees(candidates, network, objective, batch, told.append)
    assert told[0] == "Not using A: RuntimeError: no compiler"
    assert told[1].startswith("Not using B: on the first batch")
    assert told[2].startswith("Using C")
    assert all(torch.equal(value, before[key]) for key, value in network.state_dict().items())

    plain = first_that_agrees({"A": broken}, network, objective, batch, told.append)
    assert (told[-1], plain(batch)) == ("Using the plain fp32 step.", objective.loss(*batch))


@pytest.mark.parametrize("kind", ["muon", "adam"])
def test_a_recording_of_one_update_serves_every_later_step(kind):
    """As a CUDA graph does, the trace keeps each tensor's address and each Python number's value."""
    outcomes = []
    for recorded in (False, True):
        torch.manual_seed(0)
        network = networks.build("compact", (32, 32, 1), 101)
        optimizer = Optimizer(network, TrainConfig(optimizer=kind), steps=20)
        update = optimizer.update
        for weight in network.parameters():
            weight.grad = torch.empty_like(weight)
        for step in range(6):
            for weight in network.parameters():
                weight.grad.normal_()
            optimizer.set_rate(step)
            if recorded and step == 1:
                update = torch.no_grad()(make_fx(partial(Optimizer.update, optimizer))())  # runs it too
            else:
                update()
        outcomes.append([*network.parameters()])
    assert all(map(torch.equal, *outcomes))
