"""`compare` through real Ray Tune."""

import json
import os
import subprocess
import sys

import pandas as pd
import pytest
from support import free_ports

import ldlage
from ldlage import UserError
from ldlage.cli import output
from ldlage.config import Settings
from ldlage.data.dataset import Dataset
from ldlage.models import user_code
from ldlage.reports import latex
from ldlage.runtime import tracking
from ldlage.tuning.methods import read_methods

QUICK = {"train.epochs": 2, "train.batch_size": 64, "tune.parallel": 1}


def written(run):
    return {path: path.stat().st_mtime_ns for path in run.glob("methods/**/result.json")}


def test_a_comparison_gives_the_answers_of_predict_and_extends_without_retraining(small_dataset, tmp_path, capsys):
    run, store = tmp_path / "run", f"sqlite:///{tmp_path}/mlflow.db"
    ldlage.compare(small_dataset, run, method="ldl", seeds=1, overrides=QUICK)
    before = written(run)
    alone = ldlage.evaluate(run / "methods/ldl/seed-0", small_dataset, tmp_path / "alone")
    theirs = (tmp_path / "alone/predictions.csv").rename(tmp_path / "=R&D_<b>.csv")
    (wild := tmp_path / "wild.yaml").write_text("train: {learning_rate: 1e12}\nholdout: {seed: 5}")

    methods = [theirs, "ldl", "corn", "svr-linear", wild]
    metrics = ldlage.compare(small_dataset, run, method=methods, seeds=2, overrides=QUICK | {"report.mlflow": store})
    assert before.items() <= written(run).items() and not [*run.glob("methods/*/seed-*/checkpoints")]
    runs, table = pd.read_csv(run / "runs.csv"), pd.read_csv(run / "table.csv", index_col="method")
    assert table["runs"].to_dict() == {"'=R&D_<b>": 1, "ldl": 2, "corn": 2, "svr-linear": 1, "wild": 0}
    for name in ("mae", "coverage", "width"):
        assert runs[name][:2].tolist() == pytest.approx([alone[name]] * 2, abs=0.005)
    assert table.loc["ldl", ["mae", "mae_sd"]].tolist() == pytest.approx(runs["mae"][1:3].agg(["mean", "std"]), 1e-3)
    assert runs["mae"][1:6].nunique() == 5 and (runs["seconds"][1:6] > 0).all() and runs["parameters"][1] > 1e5
    assert len(metrics["pairs"]) == 6 and all(p["lower"] < p["difference"] < p["upper"] for p in metrics["pairs"])
    assert metrics == json.loads((run / "metrics.json").read_text())
    assert r"=R\&D\_\textless{}b\textgreater{} " in (run / "table.tex").read_text()
    assert "=R&amp;D_&lt;b&gt;" in (page := (run / "report.html").read_text()) and "D_<b>" not in page
    output.print_comparison(metrics)
    assert "diverged" in capsys.readouterr().out

    with tracking.callbacks(store, "run"):
        from mlflow import MlflowClient

        client = MlflowClient(store)
        logged = {r.info.run_name: r for r in client.search_runs(client.get_experiment_by_name("run").experiment_id)}
        corn = logged["corn, seed 1"]
        assert [point.step for point in client.get_metric_history(corn.info.run_id, "validation_mae")] == [1, 2]
    assert corn.data.metrics["test/mae"] == pytest.approx(runs["mae"][4], abs=1e-4) and len(logged) == 6
    assert corn.data.params["loss.name"] == "corn" and corn.info.status == "FINISHED"
    assert logged["wild, seed 0"].info.status == "FAILED"

    wild.write_text("train: {learning_rate: 0.01}")
    with pytest.raises(UserError, match=r"holds wild with other settings: train.learning_rate=.* \(now 0.01\)"):
        ldlage.compare(small_dataset, run, method=methods, overrides=QUICK)
    with pytest.raises(UserError, match=r"tune.trials=null \(now 2\)"):
        ldlage.compare(small_dataset, run, method="ldl", overrides=QUICK | {"tune.trials": 2})


@pytest.mark.slow
def test_each_method_is_tuned_on_validation_subjects_with_the_same_budget(small_dataset, tmp_path):
    options = {"method": ["ldl", "regression"], "seeds": 1}
    options["overrides"] = QUICK | {"train.learning_rate": [1e12, 1e-7, 3e-3]}
    metrics = ldlage.compare(small_dataset, tmp_path, **options)
    for name, method in metrics["methods"].items():
        trials = pd.read_csv(tmp_path / "methods" / name / "trials.csv")
        card = ldlage.load(tmp_path / "methods" / name / "seed-0").card
        best = trials.loc[trials["validation_mae"].idxmin(), "train.learning_rate"]
        assert (
            len(trials) == 3 and method["chosen"]["train.learning_rate"] == card.settings["train.learning_rate"] == best
        )
    assert metrics["pairs"][0]["lower"] is None
    assert ldlage.compare(small_dataset, tmp_path, **options) == metrics


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Name from 1 to 100 methods"),
        ({"method": "cron"}, "No method cron.*\n  Losses: ldl, regression"),
        ({"method": ["ldl", "ldl"]}, "Two methods are called ldl"),
        ({"method": "absent.yaml"}, "No recipe absent.yaml"),
        ({"method": ["ldl", "absent.csv"]}, "absent.csv"),
        ({"method": "ldl", "seeds": 0}, "--seeds"),
        ({"method": "ldl", "overrides": {"train.seed": [1, 2]}}, "cannot search train.seed"),
        ({"method": "ldl", "config": "paper", "overrides": {"tune.trials": 2}}, "needs validation subjects"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(small_dataset, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        ldlage.compare(small_dataset, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_a_function_of_the_users_is_known_as_a_network_or_a_loss(small_dataset, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from torch import nn\n"
        "def lossless(shape, outputs): return nn.Sequential(nn.Flatten(), nn.LazyLinear(outputs))\n"
        "def soft(logits, ages): return nn.functional.cross_entropy(logits, ages.long())\n"
        "def broken_loss(logits, ages): return logits @ ages\n"
    )
    with user_code.using(tmp_path / "mine.py"):
        found = read_methods(
            ["mine:soft", "mine:broken_loss", "mine:lossless"], Settings(), {}, Dataset.open(small_dataset)
        )
    assert [(each.settings.model.name, each.settings.loss.name) for each in found] == [
        ("compact", "mine:soft"),
        ("compact", "mine:broken_loss"),
        ("mine:lossless", "ldl"),
    ]
    with pytest.raises(UserError, match=r"No method uses anything in mine\.py"):
        ldlage.compare(small_dataset, tmp_path / "run", method="ldl", code=tmp_path / "mine.py")


@pytest.mark.slow
def test_an_error_that_the_dry_run_misses_ends_the_command_with_its_message(small_dataset, tmp_path):
    (code := tmp_path / "mine.py").write_text("def loss(logits, ages): return logits.mean() * {4: 1}[len(ages)]")
    with pytest.raises(UserError, match=r"In mine:loss, seed 0: .* KeyError: 64\nThe same command runs what is left"):
        ldlage.compare(small_dataset, tmp_path / "run", method="mine:loss", seeds=1, code=code, overrides=QUICK)


def test_no_text_becomes_a_command_of_latex():
    assert latex.escape("[\\input{x}]\n100% #1 ~$^--") == (
        r"{[}\textbackslash{}input\{x\}{]} 100\% \#1 \textasciitilde{}\$\textasciicircum{}-{}-"
    )


@pytest.mark.slow
def test_mlflow_is_loaded_only_when_asked_and_then_without_telemetry(tmp_path):
    """In a bare environment, since MLflow also turns its telemetry off when it sees pytest or CI."""
    script = f"""
import sys, pytest, ldlage
ldlage.compare, ldlage.tune, ldlage.train
assert "mlflow" not in sys.modules
from ldlage.runtime import tracking
from ldlage.tuning.tasks import TrialResult
tracking.log_training("{tmp_path}/store", "one", {{"loss.name": "ldl"}}, TrialResult("finished", curve=[9, 8]))
from mlflow.telemetry.client import get_telemetry_client
assert get_telemetry_client() is None
with pytest.raises(ldlage.UserError, match="Cannot log to MLflow"):
    tracking.log_training("http://127.0.0.1:{free_ports(1)[0]}", "one", {{}}, TrialResult())
"""
    env = {name: os.environ[name] for name in ("PYTHONPATH", "HOME") if name in os.environ}
    subprocess.run([sys.executable, "-c", script], env=env, check=True)
    assert len(next(tmp_path.glob("store/*/*/metrics/validation_mae")).read_text().splitlines()) == 2
