"""What must not change: files that earlier releases wrote, their answers, and seeded loss curves.

Each archive in released/ is named for the commit that wrote it, from 120 synthetic walkers. So that they compress,
the network started with all but eight channels of each layer at zero. curves.json is from 380eed4.
"""

import hashlib
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import ldlage
from ldlage.config import HoldoutConfig
from ldlage.data.dataset import Dataset
from ldlage.images.pixels import Preprocessing
from ldlage.io.recipes import load_settings
from ldlage.splits import folds, holdout
from ldlage.training.checkpoints import CheckpointStore
from ldlage.training.dataloader import BatchPlan
from ldlage.training.samples import Samples
from ldlage.training.trainer import Trainer, TrainSpec

RELEASED = Path(__file__).with_name("released")


@pytest.fixture(params=["8c92691", "380eed4"])
def old(request, tmp_path):
    shutil.unpack_archive(RELEASED / f"{request.param}.tar.xz", tmp_path, filter="data")
    return tmp_path


def assert_same_answers(model, old):
    """Checks all but the bounds against the archive, and those against `expected_bounds`.

    The archives' bounds come from merging small age groups, by which a higher level could give a narrower interval.
    """
    data = Dataset.open(old / "dataset")
    stored = json.loads((old / "answers.json").read_text())["predictions"]
    calibration = json.loads((old / "run/model/model.json").read_text())["calibration"]
    for answer, then in zip(model.predict([*data.stack(data.index())[:12]], level=0.8), stored, strict=True):
        then = {name: value for name, value in then.items() if value is not None and name not in ("lower", "upper")}
        assert {name: getattr(answer, name) for name in then} == pytest.approx(then, abs=0.01)
        assert (answer.lower, answer.upper) == expected_bounds(answer, calibration)


def expected_bounds(answer, calibration):
    """Works out the 80% interval bin by bin, as docs/intervals.md describes it."""
    if answer.unfamiliar:
        return None, None
    p, flagged = answer.distribution, calibration.get("flagged", [0] * 5)
    if (weight := calibration.get("spread_weight")) is None:
        scores = [abs(sum(p[:k]) + p[k] / 2 - 0.5) for k in range(101)]
    else:
        distances = [abs(math.log((k + 5) / (answer.age + 5))) for k in range(101)]
        scores = [distance / (1 + weight * np.dot(p, distances)) for distance in distances]
    everyone = sorted(score for group in calibration["scores"] for score in group)
    overall = everyone[: math.ceil((len(everyone) + sum(flagged) + 1) * 4 / 5)][-1]
    kept = [round(answer.age)]
    for own, misses, bins in zip(calibration["scores"], flagged, np.split(range(101), [13, 20, 40, 60]), strict=True):
        rank = math.ceil((len(own) + misses + 1) * 4 / 5)
        threshold = own[rank - 1] if rank <= len(own) else max([overall, *own])
        kept += [k for k in bins if scores[k] <= threshold]
    return max(0, min(kept) - 0.5), max(kept) + 0.5


def test_a_data_set_and_a_split_open_whole(old):
    data = Dataset.open(old / "dataset")
    pixels = data.stack(data.index()).tobytes()
    assert hashlib.sha256(pixels).hexdigest() == json.loads((old / "answers.json").read_text())["pixels_sha256"]
    rows = pd.read_csv(old / "split/assignment.csv", dtype=str)
    for fold in folds.plan_folds(data, old / "split", 1, False, None):
        trained = fold.index["source"][fold.index["side"] == "train"]
        assert set(trained) == set(rows["file"][rows["subset"] == fold.trains_on])
    assert not ldlage.audit(old / "split").leaks


def test_a_model_keeps_its_id_its_answers_and_whom_it_has_seen(old):
    model, index = ldlage.load(old / "run"), Dataset.open(old / "dataset").index()
    assert model.card.id == json.loads((old / "answers.json").read_text())["model"]
    assert_same_answers(model, old)
    with pytest.raises(ldlage.UserError, match="`ldlage calibrate"):
        model.predict(b"", at_least=18, risk=0.5)
    assert model.seen().knows_subjects(index["subject"]) == (index["side"] == "train").tolist()
    ages = holdout.by_role(index, HoldoutConfig())["train"]["age"]
    assert (len(ages), ages.min(), ages.max()) == (model.card.subjects["train"], *model.card.age_range)


@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_same_model(ray_session, old, capfd):
    shutil.rmtree(old / "run/model")
    max((old / "run/checkpoints").iterdir()).unlink()
    mae = json.loads((old / "run/metrics.json").read_text())["mae"]
    metrics = ldlage.train(old / "dataset", old / "run", config=old / "run/config.yaml")
    assert "Resuming after step 59 of 60" in capfd.readouterr().err
    assert metrics["mae"] == pytest.approx(mae, abs=0.01)
    assert_same_answers(ldlage.load(old / "run"), old)


@pytest.fixture
def float64():
    """In float32, Adam turns one processor's rounding into a loss that is 10% off another's within a dozen steps."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_seeded_run_follows_its_stored_curve(float64, recipe, tmp_path):
    def samples(count, seed):
        rng = np.random.default_rng(seed)
        pixels = rng.integers(256, size=(count, 40, 32, 1), dtype=np.uint8)
        return Samples(torch.from_numpy(pixels), torch.from_numpy(rng.uniform(0, 90, count)))

    overrides = {"train.epochs": 4, "train.batch_size": 16}
    settings = load_settings(None if recipe == "default" else recipe, overrides, ["train"])
    spec = TrainSpec(
        settings, Preprocessing.of("gei", (40, 32)), BatchPlan.of(64, 16, 1), CheckpointStore(str(tmp_path))
    )
    Trainer(spec, 0, torch.device("cpu"), lambda event: None).fit(samples(64, 0), samples(8, 1))
    history = spec.checkpoints.latest(print).progress.history
    for name, stored in json.loads((RELEASED / "curves.json").read_text())[recipe].items():
        assert [getattr(epoch, name) for epoch in history] == pytest.approx(stored, rel=1e-4)
