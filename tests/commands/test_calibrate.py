"""`calibrate` on a run that stopped before it had a model."""

import shutil

import pytest
import torch

import ldlage
from ldlage import UserError
from ldlage.config import Settings
from ldlage.data.dataset import Dataset
from ldlage.splits.folds import plan_folds
from ldlage.training.checkpoints import serialise
from ldlage.training.plan import ModelPlan
from ldlage.training.run_folder import Run, RunOptions
from ldlage.training.samples import read_samples
from ldlage.training.trainer import Trainer


@pytest.fixture(scope="module")
def small(walkers, tmp_path_factory):
    ldlage.prepare(walkers, folder := tmp_path_factory.mktemp("small"), overrides={"data.size": [48, 33]})
    return Dataset.open(folder)


def stopped_run(data, folder, steps, folds=None, **changes):
    """Begins a run as `train` does, and stops its first network after so many steps."""
    settings = Settings.from_flat({"train.checkpoint_seconds": 0, "train.batch_size": 64} | changes)
    plan = ModelPlan.of(data, plan_folds(data, None, 1, False, folds)[0], settings, str(folder))
    Run.of("train", settings, plan.fingerprint, RunOptions(folds=folds)).write(str(folder))
    trainer = Trainer(plan.members()[0], 0, torch.device("cpu"), lambda event: None)
    validation = read_samples(data, plan.rows["validation"]) if len(plan.rows["validation"]) else None
    running = trainer.iterate(read_samples(data, plan.rows["train"]), validation)
    for _ in range(steps):
        next(running)
    running.close()
    return plan, trainer.state


def test_a_finished_run_without_its_model_gives_that_very_model(run, dataset, model, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("model"))
    with pytest.raises(UserError, match="`ldlage calibrate` makes a model"):
        ldlage.load(copy)
    metrics = ldlage.calibrate(copy, dataset, tmp_path / "out")
    assert (ldlage.load(tmp_path / "out").card.weights_sha256, metrics["n"]) == (model.card.weights_sha256, 300)
    assert not (copy / "model").exists()


def test_a_stopped_fold_of_an_ensemble_gives_its_best_epoch_and_keeps_its_roles(small, tmp_path):
    plan, state = stopped_run(small, tmp_path / "run", steps=13, folds=3, **{"model.members": 2})
    metrics = ldlage.calibrate(tmp_path / "run", small.url, tmp_path / "out")
    model = ldlage.load(tmp_path / "out")
    assert (tmp_path / "out/model/weights.safetensors").read_bytes() == serialise(state.best_weights)
    assert (model.card.epoch, len(model.card.history)) == (state.progress.best.epoch, 3)
    assert model.card.calibration.subjects == len(plan.rows["calibration"])
    assert (metrics["n"], metrics["left_out_as_seen"]) == (200, 0)


def test_a_run_that_held_nobody_out_and_ended_no_epoch_calibrates_on_half_of_the_test_side(small, tmp_path):
    stopped_run(small, tmp_path / "run", steps=2, **{"holdout.validation": 0, "holdout.calibration": 0})
    metrics = ldlage.calibrate(tmp_path / "run", small.url, tmp_path / "out")
    assert (metrics["n"], ldlage.load(tmp_path / "out").card.epoch) == (150, 0) and metrics["coverage"] > 0.8


def test_a_run_with_no_checkpoint_or_with_other_data_is_refused(small, dataset, tmp_path):
    stopped_run(small, tmp_path / "run", steps=0)
    with pytest.raises(UserError, match="before its first checkpoint"):
        ldlage.calibrate(tmp_path / "run", small.url, tmp_path / "out")
    with pytest.raises(UserError, match="the data set that it trained on"):
        ldlage.calibrate(tmp_path / "run", dataset, tmp_path / "out")
    assert not (tmp_path / "out").exists()
