"""`tune` through real Ray Tune."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import psutil
import pytest
import ray
from support import cli, processes_named, wait_for

import ldlage
from ldlage import UserError
from ldlage.data.dataset import Dataset
from ldlage.io.recipes import load_settings
from ldlage.runtime import resources, tune
from ldlage.runtime.paths import SharedPaths
from ldlage.splits import holdout
from ldlage.training.plan import train_spec
from ldlage.tuning.tasks import TrainTask

SWEEP = {"train.epochs": 2, "train.batch_size": 32, "train.learning_rate": [3e-3, 1e-6, 1e12], "train.seed": [0, 1]}


@pytest.mark.slow
def test_a_sweep_picks_on_validation_survives_divergence_and_extends(dataset, tmp_path):
    first = ldlage.tune(dataset, tmp_path, overrides=SWEEP | {"tune.trials": 2, "tune.seed": 4})
    before = pd.read_csv(tmp_path / "trials.csv")
    metrics = ldlage.tune(dataset, tmp_path, config=tmp_path / "config.yaml", overrides={"tune.trials": 3})
    table = pd.read_csv(tmp_path / "trials.csv")
    assert set(before["seconds"]) <= set(table["seconds"]) and first["model"] != metrics["model"]
    assert table["train.learning_rate"].tolist() == [3e-3, 3e-3, 1e-6, 1e-6, 1e12, 1e12]
    assert table["state"].tolist() == ["finished"] * 4 + ["diverged"] * 2
    assert metrics["winner"]["validation_mae"] == pytest.approx(table["validation_mae"][:2].mean())
    assert metrics == json.loads((tmp_path / "metrics.json").read_text())

    card = ldlage.load(tmp_path).card
    assert (card.id, card.settings["train.learning_rate"], card.settings["train.seed"]) == (metrics["model"], 3e-3, 0)
    assert card.history[card.epoch - 1].validation_mae == pytest.approx(table["validation_mae"][0])
    assert metrics["n"] == 300 and metrics["coverage"] > 0.8
    assert [path.parent.name for path in tmp_path.glob("trials/*/checkpoints")] == [f"{table['trial'][0]:04d}-0"]
    assert "train.learning_rate=0.003" in (tmp_path / "report.html").read_text()

    shutil.rmtree(tmp_path / "model")  # as if it had been stopped before its end
    assert ldlage.calibrate(tmp_path, dataset, tmp_path / "rescued")["model"] == metrics["model"]

    with pytest.raises(UserError, match=r"other settings: train\.epochs=2"):
        ldlage.tune(dataset, tmp_path, config=tmp_path / "config.yaml", overrides={"train.epochs": 3})
    with pytest.raises(UserError, match="a run of `ldlage tune`"):
        ldlage.train(dataset, tmp_path)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"train.workers": 3, "train.batch_size": 96}, "needs as many CPUs"),
        ({"train.device": "gpu"}, "GPUs, and 0"),
        ({"model.bins": [101, 50]}, "model.bins="),
    ],
)
def test_a_sweep_that_can_never_run_is_refused_at_once(dataset, tmp_path, overrides, cause):
    if ray.cluster_resources()["CPU"] > 2 and "train.workers" in overrides:
        pytest.skip("this machine has room for three workers")
    with pytest.raises(UserError, match=cause):
        ldlage.tune(dataset, tmp_path / "run", overrides=overrides)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_trials_in_one_process_train_as_they_do_apart_even_if_it_is_killed(dataset, tmp_path):
    def kill_once():
        wait_for(lambda: [*tmp_path.glob("lanes/trials/*/checkpoints/step-*")])
        (host,) = processes_named("^ray::Lanes", psutil.Process())
        host.kill()

    sweep = {"train.learning_rate": [1e-3, 3e-3, 1e12], "train.seed": [0, 1], "train.epochs": 3}
    apart = ldlage.tune(dataset, tmp_path / "apart", overrides=sweep)
    with ThreadPoolExecutor(1) as beside:
        killed = beside.submit(kill_once)
        lanes = {"tune.streams": 3, "tune.parallel": 3, "train.checkpoint_seconds": 0}
        together = ldlage.tune(dataset, tmp_path / "lanes", overrides=sweep | lanes)
        killed.result()
    first, second = (pd.read_csv(tmp_path / name / "trials.csv") for name in ("apart", "lanes"))
    assert first["state"].tolist() == second["state"].tolist() == ["finished"] * 4 + ["diverged"] * 2
    assert second["validation_mae"][:4].tolist() == pytest.approx(first["validation_mae"][:4].tolist(), rel=1e-3)
    assert together["winner"]["values"] == apart["winner"]["values"]
    wait_for(lambda: not processes_named("^ray::Lanes", psutil.Process()), seconds=30)


def test_trials_of_several_workers_cannot_share_a_process(dataset, tmp_path):
    with pytest.raises(UserError, match=r"Use tune\.per_gpu"):
        ldlage.tune(dataset, tmp_path, overrides={"tune.streams": 2, "train.workers": 2, "loss.sigma": [1, 2]})


@pytest.mark.slow
def test_with_a_split_the_choice_stays_inside_the_first_s1(dataset, tmp_path):
    ldlage.split(dataset, tmp_path / "split", overrides={"split.seeds": 20, "split.keep": 1})
    words = "tune", dataset, tmp_path / "run", "--config", "sweep-loss", "--split", tmp_path / "split", "train.epochs=1"
    assert "overlap the choice" in cli(*words).stdout
    rows = pd.read_csv(tmp_path / "split/assignment.csv", dtype=str)
    known = ldlage.load(tmp_path / "run").seen().knows_subjects(rows["subject"])
    assert known == (rows["subset"] == "S1").tolist()
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert metrics["n"] == (rows["subset"] != "S1").sum()
    assert [(fold["trains_on"], fold["overlaps_choice"]) for fold in metrics["other_folds"]] == [("S2", True)]


@pytest.mark.slow
def test_stopping_a_trial_of_several_workers_frees_them_for_the_next(dataset, tmp_path):
    data = Dataset.open(dataset)
    endless, short = (load_settings(None, {"train.workers": 2, "train.epochs": n}, ["train"]) for n in (10**6, 1))
    rows, heard = holdout.by_role(data.index(), short.holdout), {}

    tasks = {
        name: TrainTask(train_spec(data, rows, settings, str(tmp_path / name)), str(tmp_path / name))
        for name, settings in (("endless", endless), ("short", short))
    }

    class Queue:
        waiting = iter(tasks)

        def suggest(self):
            return next(({"name": name} for name in self.waiting), None)

        def on_result(self, name, result):
            heard[name] = result
            return result.state == "running" and not (name == "endless" and result.curve)

    each = tune.TrialResources.of(resources.request(resources.Demand("cpu", 2), SharedPaths({})), [short], 1, 0)
    tune.run_trials(Queue(), lambda config: tasks[config["name"]], each, data, [rows], str(tmp_path))
    assert (heard["endless"].state, heard["short"].state) == ("running", "finished")
    assert heard["short"].validation_mae == heard["short"].curve[0]
    wait_for(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"])
    wait_for(lambda: {group["state"] for group in ray.util.placement_group_table().values()} == {"REMOVED"})
