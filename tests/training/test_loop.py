"""The training loop by itself, without Ray."""

import contextlib
import itertools
import threading

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import seeded

from ldlage import UserError
from ldlage.config import Settings
from ldlage.images.pixels import Preprocessing
from ldlage.inference.card import Epoch
from ldlage.io.recipes import load_settings
from ldlage.training.augment import DRAWS, augment
from ldlage.training.checkpoints import Checkpoint, CheckpointStore, Progress, serialise
from ldlage.training.dataloader import BatchPlan, batches
from ldlage.training.optimizers import Optimizer
from ldlage.training.samples import Samples
from ldlage.training.stream import ShardStream
from ldlage.training.trainer import Diverged, Status, Trainer, TrainSpec

CPU = torch.device("cpu")


def samples(count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    pixels = torch.randint(256, (count, 40, 32, 3), dtype=torch.uint8, generator=generator)
    return Samples(pixels, 90 * torch.rand(count, generator=generator))


def train(folder, notify=lambda event: None, config=None, **changes):
    changes = {"epochs": 3, "batch_size": 8, "checkpoint_seconds": 0} | changes
    settings = load_settings(config, {"train": changes}, Settings.model_fields)
    spec = TrainSpec(
        settings, Preprocessing.of("photo", (40, 32)), BatchPlan.of(35, 8, 1), CheckpointStore(str(folder))
    )
    Trainer(spec, 0, CPU, notify).fit(samples(35), samples(6, seed=1))
    return spec.checkpoints.latest(notify)


def interrupt_at(step):
    def notify(event):
        if isinstance(event, Status) and round(12 * event.done) == step:
            raise KeyboardInterrupt

    return notify


def contents(checkpoint):
    history = [(epoch.loss, epoch.validation_mae) for epoch in checkpoint.progress.history]
    return history, *map(serialise, (checkpoint.weights, checkpoint.optimizer, checkpoint.best_weights))


@pytest.mark.parametrize("config", [None, "paper"])
def test_resumed_equals_uninterrupted(tmp_path, config):
    events = []
    for step in (3, 5, 11):  # the last checkpoint is then within an epoch, at the end of one, and within the last
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path / "resumed", interrupt_at(step), config)
    resumed = train(tmp_path / "resumed", events.append, config)
    assert contents(resumed) == contents(train(tmp_path / "whole", config=config))
    assert [round(12 * event.done) for event in events if isinstance(event, Status)] == [11, 12]  # and not from 1
    assert len(list((tmp_path / "resumed").iterdir())) == 2


def test_the_seed_matters(tmp_path):
    assert contents(train(tmp_path / "a", seed=1)) != contents(train(tmp_path / "b", seed=2))


def test_a_damaged_checkpoint_is_passed_over(tmp_path):
    whole, events = contents(train(tmp_path)), []
    newest = max(tmp_path.iterdir())
    newest.write_bytes(newest.read_bytes()[:-100])
    assert contents(train(tmp_path, events.append)) == whole
    assert events[:2] == [f"Passing over {newest}, which is damaged.", "Resuming after step 11 of 12"]


def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    with pytest.raises(Diverged, match=r"became (NaN|infinite) .* train\.learning_rate.* last good checkpoint"):
        train(tmp_path, learning_rate=1e9)
    kept = CheckpointStore(str(tmp_path)).latest(print)
    assert all(tensor.isfinite().all() for tensor in kept.weights.values())


def test_an_earlier_epoch_is_kept_only_if_clearly_better():
    best, last = (Epoch(epoch=n, loss=1, validation_mae=mae, images_per_second=1) for n, mae in ((1, 5.0), (2, 5.3)))
    checkpoint = Checkpoint(Progress(history=[best, last], best=best), "last", {}, "best")
    assert checkpoint.chosen(epochs=2, validation_subjects=50) == (2, "last")
    assert checkpoint.chosen(epochs=2, validation_subjects=1000) == (1, "best")
    assert checkpoint.chosen(epochs=3, validation_subjects=50) == (1, "best")  # a stopped run's last are untested


@seeded
@given(st.integers(1, 8), st.integers(0, 100), st.integers(0, 2000))
def test_a_global_batch_is_the_same_size_for_any_number_of_workers(workers, more, images):
    size = 32 * workers + more
    plan, used = BatchPlan.of(size + images, size, workers), []
    for rank in range(workers):
        rows = torch.arange(plan.first_image(rank), plan.first_image(rank + 1))
        used.append(
            [batch.ages for batch in itertools.islice(batches(Samples(rows, rows), plan, rank, 0, 0, CPU), plan.steps)]
        )
    steps = [torch.cat(parts) for parts in zip(*used, strict=True)]
    assert [len(step) for step in steps] == [size] * ((size + images) // size)
    assert len(torch.cat(steps).unique()) == size * len(steps)


def test_too_few_images_a_worker_are_refused():
    with pytest.raises(UserError, match=r"BatchNorm.*train\.batch_size=96"):
        BatchPlan.of(1000, 64, 3)


def test_a_gei_is_shifted_but_never_flipped_or_stretched():
    image = torch.zeros(50, 1, 128, 88)
    image[..., 20:100, 10:30] = 1
    varied = augment(image, 2 * torch.rand(50, DRAWS) - 1, "gei")
    assert torch.allclose(varied.sum((1, 2, 3)), torch.tensor(1600.0), rtol=1e-3)
    assert varied[..., 33:].sum() == 0
    assert not torch.allclose(varied, image)


def test_a_photo_is_unchanged_by_zero_draws_and_mirrored_by_the_flip():
    image, draws = torch.rand(2, 3, 40, 32), torch.zeros(2, DRAWS)
    draws[1, 4] = -1
    assert torch.allclose(augment(image, draws, "photo"), torch.stack([image[0], image[1].flip(2)]), atol=1e-4)


def test_a_loop_that_takes_over_a_step_trains_as_a_fresh_one(tmp_path):
    def run(folder, after, **changes):
        settings = load_settings(None, {"train.epochs": 2} | changes, Settings.model_fields)
        spec = TrainSpec(
            settings,
            Preprocessing.of("photo", (40, 32)),
            BatchPlan.of(35, 8, 1),
            CheckpointStore(str(tmp_path / folder)),
        )
        trainer = Trainer(spec, 0, CPU, lambda event: None, after)
        with contextlib.suppress(Diverged):
            trainer.fit(samples(35), samples(6, seed=1))
        return trainer

    ruined = run("ruined", None, **{"train.learning_rate": 1e12, "train.seed": 5})
    other = {"loss.sigma": 5, "loss.kl_weight": 0.3, "loss.mae_weight": 2}
    second, fresh = run("second", ruined, **other), run("fresh", None, **other)
    assert second.state.network is ruined.state.network
    assert contents(second.spec.final_checkpoint()) == contents(fresh.spec.final_checkpoint())
    assert run("plain", second, **{"train.augment": False}).state.network is not second.state.network


@seeded
@given(st.lists(st.integers(1, 30), min_size=1, max_size=12), st.integers(1, 5), st.integers(1, 20), st.integers(0, 40))
def test_a_stream_uses_each_image_once_an_epoch_and_resumes_exactly(sizes, at_once, batch_size, start):
    pieces, plan = torch.arange(sum(sizes)).split(sizes), BatchPlan.of(sum(sizes), batch_size, 1)

    def load(numbers):
        assert len(numbers) <= at_once
        return Samples(*[torch.cat([pieces[number] for number in numbers])] * 2)

    def steps(first, count):
        feed = batches(ShardStream(sizes, at_once, load), plan, 0, 3, first, CPU)
        return [(batch.ages.tolist(), batch.draws.tolist()) for batch in itertools.islice(feed, count)]

    whole = steps(0, max(2 * plan.steps, start + 5))
    for epoch in (whole[: plan.steps], whole[plan.steps : 2 * plan.steps]):
        assert len({row for rows, _ in epoch for row in rows}) == plan.steps * plan.batch_size
    assert steps(start, 5) == whole[start : start + 5]


def test_training_goes_on_while_a_checkpoint_uploads(tmp_path, monkeypatch):
    later_step, save = threading.Event(), CheckpointStore.save

    def slow_save(self, checkpoint):
        assert later_step.wait(60)
        save(self, checkpoint)

    def notify(event):
        if isinstance(event, Status) and round(12 * event.done) == 2:
            later_step.set()
            raise KeyboardInterrupt

    monkeypatch.setattr(CheckpointStore, "save", slow_save)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "slow", notify)
    assert contents(train(tmp_path / "slow")) == contents(train(tmp_path / "whole"))  # so step 1 was saved as it was


def test_a_frozen_convolution_stays_as_it_is():
    network = torch.nn.Sequential(*(torch.nn.Conv2d(2, 2, 1) for _ in range(3)))
    network[1].requires_grad_(False)
    before, optimizer = [layer.weight.clone() for layer in network], Optimizer(network, Settings().train, 10)
    network(torch.rand(4, 2, 3, 3)).square().sum().backward()
    optimizer.set_rate(0)
    optimizer.update()
    assert [torch.equal(layer.weight, old) for layer, old in zip(network, before, strict=True)] == [False, True, False]
