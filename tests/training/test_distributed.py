"""Two ranks, on one Ray Train run that every test here shares."""

import re

import numpy as np
import pytest
import torch
from ray.train import RunConfig, ScalingConfig, get_context
from ray.train.torch import TorchTrainer

from ldlage import UserError
from ldlage.config import Settings
from ldlage.images.pixels import Preprocessing
from ldlage.runtime import compat
from ldlage.training import distributed
from ldlage.training.augment import DRAWS
from ldlage.training.checkpoints import CheckpointStore, serialise
from ldlage.training.dataloader import BatchPlan
from ldlage.training.plan import member_seed
from ldlage.training.samples import Samples
from ldlage.training.step import Batch, gradients
from ldlage.training.trainer import Trainer, TrainSpec


@pytest.fixture(scope="module")
def outcomes(ray_session, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torch.manual_seed(0)
    whole = Batch(torch.randint(256, (65, 32, 32, 1), dtype=torch.uint8), 90 * torch.rand(65), torch.rand(65, DRAWS))

    def trainer_for(rank, workers, checkpoints="none", **train):
        settings = Settings(model={"name": "geinet"}, train=train)
        plan = BatchPlan.of(65, 65, workers)  # two workers get 32 and 33
        spec = TrainSpec(settings, Preprocessing.of("gei", (32, 32)), plan, CheckpointStore(str(folder / checkpoints)))
        return Trainer(spec, rank, torch.device("cpu"), print)

    def gradient(rank, workers):
        trainer = trainer_for(rank, workers)
        network, plan = trainer.state.network.eval(), trainer.spec.batch_plan  # BatchNorm aside
        batch = Batch(*(part[plan.first_image(rank) : plan.first_image(rank + 1)] for part in whole[:3]))
        loss = trainer.build_step(batch)(batch)
        loss = distributed.all_reduce_gradients(network, loss) if workers > 1 else loss
        return [tensor.numpy() for tensor in (loss, *gradients(network))]

    def start(trainer):
        state = trainer.state.snapshot()
        return state.progress.step, hash(tuple(serialise(state.weights))), hash(tuple(serialise(state.optimizer)))

    def failure(rank, change):
        trainer = trainer_for(rank, 2, f"failure-{change.__name__}", epochs=1)
        if rank == 1:
            with torch.no_grad():
                change(trainer.state)
        try:
            if change is skip_a_step:
                distributed.require_in_step(trainer.state)
            else:
                trainer.fit(Samples(*whole[:2]), None)
        except UserError as error:
            return str(error)

    def shift_a_layer(state):
        state.network.fc4.weight.mul_(1.1)

    def skip_a_step(state):
        state.progress.step += 1

    def round_differently(state):
        state.network.fc4.weight.mul_(1 + 1e-6)

    def on_each_rank():
        rank = get_context().get_world_rank()
        mine = {
            "gradient": gradient(rank, 2),
            "fresh": start(trainer_for(rank, 2, seed=rank)),
            "resumed": start(trainer_for(rank, 2, "saved" if rank == 0 else "none", epochs=3)),
            **{change.__name__: failure(rank, change) for change in (shift_a_layer, skip_a_step, round_differently)},
        }
        torch.distributed.all_gather_object(both := [None, None], mine)
        return both

    trainer_for(0, 1, "saved", epochs=2).fit(Samples(*whole[:2]), None)
    scaling, run = ScalingConfig(num_workers=2), RunConfig(storage_path=str(folder))
    compat.drop_idle_actors(ranks := TorchTrainer(on_each_rank, scaling_config=scaling, run_config=run))
    return gradient(0, 1), ranks.fit().return_value


def test_two_ranks_give_the_gradient_of_one(outcomes):
    alone, ranks = outcomes
    for two, one in zip(ranks[1]["gradient"], alone, strict=True):
        assert np.linalg.norm(two - one) < 1e-4 * np.linalg.norm(one)


def test_ranks_start_from_the_first_ones_state_whatever_they_built_or_found(outcomes):
    first, second = outcomes[1]
    assert first["fresh"] == second["fresh"]
    assert first["resumed"] == second["resumed"] and second["resumed"][0] == 2


def test_ranks_that_come_apart_all_fail_but_not_over_rounding(outcomes):
    for rank in outcomes[1]:
        assert re.search(r"weights differ by up to (9|10)\.\d%", rank["shift_a_layer"])
        assert "at steps 0 to 1" in rank["skip_a_step"]
        assert rank["round_differently"] is None


def test_no_two_ensembles_share_a_members_seed():
    seeds = [member_seed(seed, member) for seed in range(20) for member in range(32)]
    assert len(set(seeds)) == len(seeds) and member_seed(7, 0) == 7
