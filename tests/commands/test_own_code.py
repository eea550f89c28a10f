"""The user's own network and loss, from `--code`; and embeddings."""

import shlex
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from command_lines import parse
from support import a_gei, write

import ldlage
from ldlage import UserError
from ldlage.commands.submit import Job
from ldlage.config import Settings
from ldlage.data.dataset import Dataset
from ldlage.models import user_code
from ldlage.splits.folds import plan_folds
from ldlage.training.checkpoints import CheckpointStore
from ldlage.training.finetune import ParentModel
from ldlage.training.plan import ModelPlan
from ldlage.training.run_folder import Run
from ldlage.training.samples import read_samples
from ldlage.training.trainer import Trainer

MINE = """from torch import nn

class Tiny(nn.Module):
    def __init__(self, shape, outputs):
        super().__init__()
        self.conv, self.last = nn.Conv2d(shape[0], 2, 16, 16), nn.LazyLinear(outputs)

    def forward(self, x):
        return self.last(nn.functional.dropout(self.conv(x).view(x.size(0), -1), 0.1, self.training))

def loss(logits, ages):
    return nn.functional.cross_entropy(logits, ages.round().long())

def narrow(shape, outputs): return Tiny(shape, 7)
def unflattened(shape, outputs): return nn.Linear(3, outputs)
def broken(shape, outputs): return 1 / 0
def forgetful(shape, outputs): Tiny(shape, outputs)
def each(logits, ages): return logits[:, 0] - ages
def flat(logits, ages): return (logits.argmax(1) - ages).mean()
"""
OWN = {"model.name": "mine:Tiny", "loss.name": "mine:loss", "train.epochs": 2}


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    return write(tmp_path_factory.mktemp("code"), {"mine.py": MINE}) / "mine.py"


def fit(spec, plan):
    trainer = Trainer(spec, 0, torch.device("cpu"), lambda event: None)
    trainer.fit(*(read_samples(plan.data, plan.rows[role]) for role in ("train", "validation")))
    return spec.final_checkpoint()


@pytest.fixture(scope="module")
def stopped(dataset, mine):
    """The plan of a run that has its checkpoints, made without Ray."""
    data, folder, settings = Dataset.open(dataset), str(mine.parent / "run"), Settings.from_flat(OWN)
    with user_code.using(mine):
        plan = ModelPlan.of(data, plan_folds(data, None, 1, False, None)[0], settings, folder)
        Run.of("train", settings, plan.fingerprint).write(folder)
    fit(plan.spec, plan)
    return plan


@pytest.fixture(scope="module")
def own_model(stopped, dataset, mine):
    ldlage.calibrate(stopped.folder, dataset, mine.parent / "out", code=mine)
    return mine.parent / "out/model"


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("model.name=mine:narrow", r"outputs=101\. For \(3, 1, 128, 88\) it gives a tensor of shape \(3, 7\)"),
        ("model.name=mine:unflattened", r"On images of shape \(3, 1, 128, 88\), mine:unflattened failed"),
        ("model.name=mine:broken", r"at line 16 of mine\.py: ZeroDivisionError"),
        ("model.name=mine:forgetful", "must return an nn.Module"),
        ("model.name=mine:tiny", "no function tiny. It defines Tiny, loss"),
        ("model.name=yours:Tiny", r"--code yours\.py, not mine\.py"),
        ("loss.name=mine:each", r"must return a scalar .* shape \(4,\)"),
        ("loss.name=mine:flat", "No gradient"),
        ("loss.name=ldl", r"No setting names anything in mine\.py"),
    ],
)
def test_a_mistake_is_explained_before_ray_starts(dataset, mine, tmp_path, monkeypatch, word, cause):
    monkeypatch.delattr("ldlage.runtime.cluster.session")
    with pytest.raises(UserError, match=cause):
        ldlage.train(dataset, tmp_path, code=mine, overrides=dict([word.split("=")]))


def test_code_runs_only_if_it_is_named_and_unchanged(own_model, stopped, dataset, tmp_path):
    write(tmp_path, {"mine.py": MINE + f"open({str(tmp_path / 'ran')!r}, 'w')", "crlf.py": MINE.replace("\n", "\r\n")})
    with pytest.raises(UserError, match=r"Pass --code mine\.py"):
        ldlage.load(own_model)
    with pytest.raises(UserError, match=r"mine\.py has changed .* --code .*model/mine\.py"):
        ldlage.load(own_model, code=tmp_path / "mine.py")
    assert not (tmp_path / "ran").exists()
    with pytest.raises(UserError, match=r"mine\.py has changed .* --code .*run/mine\.py"):
        ldlage.train(dataset, stopped.folder, code=tmp_path / "mine.py", overrides=OWN)
    first, second = (ldlage.load(own_model, code=file) for file in (own_model / "mine.py", tmp_path / "crlf.py"))
    assert first.predict(a_gei())[0].age == second.predict(a_gei())[0].age
    assert user_code.current() is None


def test_fine_tuning_keeps_the_loss_unless_another_fits_the_outputs(own_model, stopped, mine):
    with user_code.using(mine):
        parent = ParentModel.open(own_model, stopped.data, other_people=False)
    assert parent.apply(Settings()).loss.name == "mine:loss"
    assert parent.apply(Settings.from_flat({"loss.name": "ldl"})).loss.name == "ldl"
    for changes, cause in (({"loss.name": "corn"}, "do not suit"), ({"loss.sigma": 3}, "has the loss mine:loss")):
        with pytest.raises(UserError, match=cause):
            parent.apply(Settings.from_flat(changes))


def test_dropout_follows_the_seed(stopped, tmp_path):
    again = fit(replace(stopped.spec, checkpoints=CheckpointStore(str(tmp_path))), stopped)
    torch.testing.assert_close(again.weights, stopped.spec.final_checkpoint().weights, rtol=0, atol=0)


@pytest.mark.parametrize(("suffix", "read"), [("csv", pd.read_csv), ("parquet", pd.read_parquet)])
def test_an_embedding_is_what_the_last_layer_reads(model, own_model, mine, tmp_path, suffix, read):
    own = ldlage.load(own_model, code=mine)
    for loaded, last in ((model, model.network.head), (own, own.network.own.last)):
        out = tmp_path / f"{loaded.card.id}.{suffix}"
        bad, good = ldlage.predict(loaded, [b"x", a_gei()], out=out, embeddings=True)
        table = read(out).loc[:, "e0":]
        assert bad.embedding is None and table.iloc[0].isna().all()
        assert table.iloc[1].tolist() == pytest.approx(good.embedding, abs=1e-6)
        age = last(torch.from_numpy(good.embedding)).softmax(0) @ torch.arange(101.0)
        assert age.item() == pytest.approx(good.age, abs=1e-3)
        assert np.allclose(loaded.predict(a_gei(), embeddings=True)[0].embedding, good.embedding)


def test_a_job_takes_its_code_along(mine):
    given = {"dataset": "s3://lab/data", "run": "s3://lab/run"} | OWN
    job = Job.read("train", given | {"code": mine})
    assert (parse(shlex.join(["ldlage", *job.words]))["code"], job.files) == ("user-code/mine.py", {"mine.py": MINE})
    with pytest.raises(UserError, match=r"Pass --code mine\.py"):
        Job.read("train", given)


@pytest.mark.slow
def test_the_code_reaches_trials_actors_and_onnx(ray_session, dataset, mine, tmp_path):
    run, sweep = tmp_path / "sweep", OWN | {"loss.name": ["coral", "mine:loss"], "tune.parallel": 1}
    ldlage.tune(dataset, run, code=mine, overrides=sweep)
    assert pd.read_csv(run / "trials.csv")["state"].tolist() == ["finished"] * 2
    (there,) = ldlage.predict(run, [a_gei()], code=mine, embeddings=True, address="auto")
    ldlage.export(run, tmp_path / "own.onnx", code=mine)
    (age,) = onnxruntime.InferenceSession(tmp_path / "own.onnx").run(["age"], {"pixels": a_gei()[None, ..., None]})
    assert (age.item(), there.embedding.shape) == (pytest.approx(there.age, abs=0.01), (80,))
