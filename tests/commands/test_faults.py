"""Commands that are killed or interrupted."""

import os
import signal

import pandas as pd
import psutil
import pytest
from support import cli, processes_named, start, wait_for

import ldlage
from ldlage import UserError
from ldlage.data.dataset import Dataset
from ldlage.io.recipes import load_settings
from ldlage.training import run_folder as runs

pytestmark = pytest.mark.slow
SETTINGS = ["train.epochs=12", "train.batch_size=32", "train.checkpoint_seconds=0.5"]  # as the `run` fixture


def checkpoints(run):
    return sorted(path.name for path in run.glob("checkpoints/step-*"))


@pytest.mark.long
def test_a_killed_prepare_leaves_nothing_complete_and_can_run_again(walkers, tmp_path):
    words = "prepare", walkers, tmp_path, "data.size=[1024,704]", "--address", "local"
    with start(*words) as command:
        wait_for(lambda: list(tmp_path.glob("shards/*.parquet")))
        ray = psutil.Process(command.pid).children(recursive=True)
        command.kill()
    assert psutil.wait_procs(ray, timeout=180)[1] == []
    with pytest.raises(UserError, match="not a prepared data set"):
        Dataset.open(tmp_path)
    cli(*words)
    assert len(Dataset.open(tmp_path).index()) == 600


@pytest.mark.long
def test_a_run_that_is_interrupted_killed_and_loses_a_worker_ends_in_the_same_model(dataset, model, tmp_path):
    for stop, status in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        before = checkpoints(tmp_path)
        with start("train", dataset, tmp_path, *SETTINGS) as command:
            wait_for(lambda before=before: checkpoints(tmp_path) != before)
            ray = psutil.Process(command.pid).children(recursive=True)
            command.send_signal(stop)
            said = command.communicate(timeout=180)[1]
        assert (command.returncode, "Traceback" in said) == (status, False), said
        assert psutil.wait_procs(ray, timeout=180)[1] == []
        assert not (tmp_path / "model").exists()
        assert "stopped after" in cli("calibrate", tmp_path, dataset, tmp_path.with_name(f"rescued{status}")).stderr

    before = checkpoints(tmp_path)
    with start("train", dataset, tmp_path, *SETTINGS) as command:
        wait_for(lambda: checkpoints(tmp_path) != before)
        (worker,) = processes_named("RayTrainW", command)
        os.kill(worker.pid, signal.SIGKILL)
        said = command.communicate(timeout=240)[1]
    assert (command.returncode, said.count("Resuming after step")) == (0, 2), said
    assert ldlage.load(tmp_path).card.id == model.card.id


def test_an_error_on_one_worker_stops_them_all(dataset, tmp_path):
    overrides = {"train.workers": 2, "train.checkpoint_seconds": 0}
    settings = load_settings(None, overrides, runs.SECTIONS)
    runs.Run.of("train", settings, Dataset.open(dataset).manifest.fingerprint).write(str(tmp_path))
    (tmp_path / "checkpoints").symlink_to(tmp_path / "unmounted")  # only the first worker writes there
    with pytest.raises(UserError, match=r"^Cannot write .*checkpoints"):
        ldlage.train(dataset, tmp_path, overrides=overrides)


def test_a_killed_sweep_resumes_with_no_trial_lost_or_repeated(dataset, tmp_path):
    words = "tune", dataset, tmp_path, "train.epochs=4", "tune.trials=8"
    with start(*words) as command:
        wait_for((tmp_path / "trials.csv").exists)
        ray = psutil.Process(command.pid).children(recursive=True)
        command.kill()
    assert psutil.wait_procs(ray, timeout=180)[1] == []
    before = pd.read_csv(tmp_path / "trials.csv").set_index("trial")
    assert "resuming" in cli(*words).stderr
    after = pd.read_csv(tmp_path / "trials.csv").set_index("trial")
    assert sorted(after.index) == list(range(1, 9)) and after["loss.sigma"].is_unique
    assert after["loss.sigma"][before.index].equals(before["loss.sigma"]) and set(after["state"]) <= {
        "finished",
        "stopped",
    }
    ended = before.index[before["state"] != "running"]
    assert after["seconds"][ended].equals(before["seconds"][ended])
