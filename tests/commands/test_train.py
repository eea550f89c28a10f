"""`train` through real Ray Train."""

import json
import shutil
import struct

import numpy as np
import pandas as pd
import pytest
import torch
from support import photos, write
from tensorboardX.proto.event_pb2 import Event

import ldlage
from ldlage import UserError
from ldlage.config import HoldoutConfig, Settings
from ldlage.data import sharding
from ldlage.data.dataset import Dataset
from ldlage.runtime.data import map_on_this_node
from ldlage.splits.holdout import roles
from ldlage.training.checkpoints import CheckpointStore, serialise
from ldlage.training.dataloader import BatchPlan
from ldlage.training.samples import Samples, read_samples
from ldlage.training.trainer import Trainer, TrainSpec

AS_RUN = {"train.epochs": 12, "train.batch_size": 32}


def test_a_run_learns_and_leaves_what_it_promises(run, model):
    assert {path.name for path in run.iterdir()} == {
        "model", "checkpoints", "tensorboard", "config.yaml", "run.json",
        "metrics.json", "predictions.csv", "report.html",
    }  # fmt: skip
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["mae"] < 6.5  # always answering the median gives 12.7
    assert metrics["coverage"] > 0.8
    assert metrics["by_age"]["0-12"]["width"] < metrics["by_age"]["40-59"]["width"] / 2
    assert model.card.subjects == {"train": 220, "validation": 20, "calibration": 60}


def test_tensorboard_gets_every_epoch(run, model):
    losses = {}
    for file in (run / "tensorboard").iterdir():
        data = file.read_bytes()
        while data:
            (size,) = struct.unpack("<Q", data[:8])
            event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
            losses.update((event.step, value.simple_value) for value in event.summary.value if value.tag == "loss")
    assert losses == pytest.approx({epoch.epoch: epoch.loss for epoch in model.card.history})


def test_a_worker_feeds_the_loop_exactly_the_training_rows(dataset, run, tmp_path):
    data = Dataset.open(dataset)
    index = data.index()
    train, validation = (
        Samples(torch.from_numpy(np.concatenate(list(data.pixels(rows)))), torch.tensor(rows["age"].tolist()))
        for rows in (index[roles(index, HoldoutConfig()) == role] for role in ("train", "validation"))
    )
    settings = Settings(train={"epochs": 12, "batch_size": 32})
    spec = TrainSpec(settings, data.manifest.preprocessing, BatchPlan.of(220, 32, 1), CheckpointStore(str(tmp_path)))

    def stop_after_an_epoch(event):
        if trainer.state.progress.history:
            raise KeyboardInterrupt

    trainer = Trainer(spec, 0, torch.device("cpu"), stop_after_an_epoch)
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(train, validation)
    assert trainer.state.progress.history[0].loss == pytest.approx(ldlage.load(run).card.history[0].loss, rel=1e-3)


def test_the_same_command_changes_nothing_and_any_other_is_refused(dataset, run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    metrics = json.loads((run / "metrics.json").read_text())
    assert ldlage.train(dataset, copy, overrides=AS_RUN) == metrics
    assert ldlage.train(dataset, copy, config=copy / "config.yaml", overrides={"train.device": "cpu"}) == metrics
    with pytest.raises(UserError, match=r"loss\.sigma=2\.0 \(now 3\.0\)"):
        ldlage.train(dataset, copy, overrides=AS_RUN | {"loss.sigma": 3})
    with pytest.raises(UserError, match="already holds"):
        ldlage.train(dataset, write(tmp_path / "mine", {"notes.txt": "keep"}))


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"train.device": "gpu"}, "GPUs, and 0"),
        ({"model.bins": 50}, "model.bins="),
        ({"train.workers": 3}, "BatchNorm"),
        ({"holdout.calibration": 0.01}, "90% interval needs 9"),
        ({"holdout.validation": 0}, "temperature"),
    ],
)
def test_a_run_that_cannot_work_is_refused_before_it_starts(dataset, tmp_path, overrides, cause):
    with pytest.raises(UserError, match=cause):
        ldlage.train(dataset, tmp_path / "run", overrides=overrides)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_two_workers_resume_exactly(dataset, tmp_path, capfd):
    overrides = {"train.epochs": 2, "train.workers": 2, "train.checkpoint_seconds": 0}
    ldlage.train(dataset, tmp_path, overrides=overrides)
    checkpoints = CheckpointStore(str(tmp_path / "checkpoints"))
    whole, model_id = serialise(checkpoints.latest(print).weights), ldlage.load(tmp_path).card.id
    shutil.rmtree(tmp_path / "model")
    max((tmp_path / "checkpoints").iterdir()).unlink()
    ldlage.train(dataset, tmp_path, overrides=overrides)
    assert "Resuming after step 5 of 6" in capfd.readouterr().err
    assert (serialise(checkpoints.latest(print).weights), ldlage.load(tmp_path).card.id) == (whole, model_id)


@pytest.mark.slow
def test_the_paper_recipe_on_less_than_a_batch_gives_an_uncalibrated_model(ray_session, tmp_path):
    table = "ID,Age,Gender\n" + "".join(f"secret{n},{20 + n}.5,<b>x\n" for n in range(12))
    source = write(tmp_path / "source", photos(f"secret{n}.png" for n in range(12)) | {"ages.csv": table})
    ldlage.prepare(source, tmp_path / "dataset", overrides={"data.size": [32, 32]})
    overrides = {"train.epochs": 3, "report.mlflow": str(tmp_path / "store")}
    metrics = ldlage.train(tmp_path / "dataset", tmp_path / "run", config="paper", overrides=overrides)
    assert next(tmp_path.glob("store/*/*/params/model.name")).read_text() == "geinet"
    assert (metrics["n"], metrics["coverage"], metrics["width"]) == (3, None, None)
    assert 0 <= metrics["raw_coverage"] <= 1
    model = ldlage.load(tmp_path / "run")
    assert (model.card.subjects["train"], model.card.epoch) == (9, 3)
    assert model.card.history[-1].loss < model.card.history[0].loss
    (answer,) = model.predict(source / "secret0.png")
    assert answer.age > 0 and answer.lower is answer.upper is None
    report = (tmp_path / "run/report.html").read_text()
    assert "uncalibrated" in report and "raw 90% range" in report and "&lt;b&gt;x" in report


@pytest.mark.slow
def test_divergence_reaches_the_user_without_a_retry(dataset, tmp_path):
    with pytest.raises(UserError, match=r"^Training diverged"):
        ldlage.train(dataset, tmp_path, overrides={"train.learning_rate": 1e12, "train.epochs": 2})
    assert not (tmp_path / "model").exists()


@pytest.mark.slow
def test_images_that_do_not_fit_are_streamed_and_train_as_well(walkers, run, tmp_path, monkeypatch, capfd):
    by_age = pd.read_csv(walkers / "Age_gender_info.csv", dtype={"ID": str}).sort_values("Age")
    source = write(
        tmp_path / "source",
        {f"{n:03d}.png": (walkers / f"GEI/{name}.png").read_bytes() for n, name in enumerate(by_age["ID"])},
    )
    by_age.assign(ID=[f"{n:03d}" for n in range(600)]).to_csv(source / "ages.csv", index=False)
    monkeypatch.setattr(sharding, "SHARD_BYTES", 60 * 128 * 88)
    ldlage.prepare(source, tmp_path / "data", overrides={"data.test_share": 0.5})
    assert Dataset.open(tmp_path / "data").index().groupby("shard")["age"].mean().between(18, 34).all()
    metrics = ldlage.train(tmp_path / "data", tmp_path / "run", overrides=AS_RUN | {"train.memory_gb": 0.0024})
    assert "Streaming the images" in capfd.readouterr().err
    assert metrics["mae"] < 1.2 * json.loads((run / "metrics.json").read_text())["mae"]


def test_a_worker_reads_its_rows_of_several_shards_or_of_one(walkers, ray_session, tmp_path, monkeypatch):
    monkeypatch.setattr(sharding, "SHARD_BYTES", 200 * 128 * 88)
    ldlage.prepare(walkers, tmp_path)
    data = Dataset.open(tmp_path)
    for rows in (data.index()[::7], data.index()[210:390:7]):
        pixels, ages, _ = read_samples(data, rows, map_on_this_node)
        assert np.array_equal(pixels, data.stack(rows)) and ages.tolist() == rows["age"].tolist()


def test_a_run_from_before_a_setting_existed_resumes(dataset, run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    begun = json.loads((copy / "run.json").read_text())
    del begun["command"], begun["settings"]["loss.sigma_growth"], begun["settings"]["model.members"]
    (copy / "run.json").write_text(json.dumps(begun))
    with pytest.raises(UserError, match=r"loss\.sigma_growth=0"):
        ldlage.train(dataset, copy, overrides=AS_RUN | {"loss.sigma_growth": 1})
    assert ldlage.train(dataset, copy, overrides=AS_RUN) == json.loads((run / "metrics.json").read_text())
