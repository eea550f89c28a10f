"""What only a GPU can check. `make test-gpu` runs these; they fail without one, and if a tuned path falls back."""

import json
import re

import httpx
import numpy as np
import pandas as pd
import psutil
import pytest
import ray.serve
import torch
import torch.distributed as dist
from ranks import run_rank
from support import a_gei, encoded, free_ports, start, wait_for

import ldlage
from ldlage.config import HoldoutConfig, Settings
from ldlage.data.dataset import Dataset
from ldlage.inference import forward
from ldlage.models.loss import point_estimate
from ldlage.models.networks import as_input
from ldlage.splits import holdout
from ldlage.training.plan import train_spec
from ldlage.training.samples import read_samples
from ldlage.training.trainer import Trainer

pytestmark = pytest.mark.gpu
DEVICE = "cuda"
FALLBACK = re.compile(r"Not using|Using the plain|Using plain")


@pytest.fixture(scope="session", autouse=True)
def a_gpu():
    assert torch.cuda.is_available(), "torch sees no GPU"


def assert_tuned(messages):
    assert "Using the tuned step" in messages and not FALLBACK.search(messages), messages


def train_here(dataset, folder, name, tuned, epochs=12, loss="ldl"):
    data, events = Dataset.open(dataset), []
    rows = holdout.by_role(data.index(), HoldoutConfig())
    train = {"epochs": epochs, "batch_size": 32, "tuned": tuned}
    settings = Settings(model={"name": name, "pretrained": False}, loss={"name": loss}, train=train)
    spec = train_spec(data, rows, settings, str(folder))
    trainer = Trainer(spec, 0, torch.device(DEVICE), events.append)
    trainer.fit(read_samples(data, rows["train"]), read_samples(data, rows["test"]))
    return trainer.state, "\n".join(event for event in events if isinstance(event, str))


@pytest.fixture(scope="module")
def geinet(dataset, tmp_path_factory):
    return train_here(dataset, tmp_path_factory.mktemp("geinet"), "geinet", tuned=True)


@pytest.mark.parametrize("name", ["compact", "geinet"])
def test_the_tuned_step_trains_as_the_plain_one(dataset, name, request, tmp_path):
    plain, said = train_here(dataset, tmp_path / "plain", name, tuned=False)
    assert said == ""
    tuned, said = request.getfixturevalue(name) if name == "geinet" else train_here(dataset, tmp_path, name, tuned=True)
    assert_tuned(said)
    assert ("GEINet rewrite" in said) == (name == "geinet")
    for epoch in (0, -1):
        assert tuned.progress.history[epoch].loss == pytest.approx(plain.progress.history[epoch].loss, rel=0.2)
    assert tuned.progress.curve[-1] < 1.25 * plain.progress.curve[-1] < 10  # always answering the median gives 12.7


@pytest.mark.parametrize(("name", "loss"), [("geinet", "coral"), ("multi-task", "corn")])
def test_the_tuned_step_takes_other_heads(dataset, name, loss, tmp_path):
    state, said = train_here(dataset, tmp_path, name, tuned=True, loss=loss)
    assert_tuned(said)
    assert state.progress.curve[-1] < 10


def test_fp16_inference_gives_the_ages_of_fp32_and_is_off_unless_asked_for(dataset, geinet, capfd):
    data, network = Dataset.open(dataset), geinet[0].network
    pixels = torch.from_numpy(data.stack(data.index()))
    exact, fast = (forward.logits(network, [pixels], fp16) for fp16 in (False, True))
    assert not FALLBACK.search(capfd.readouterr().err) and not torch.equal(exact[:512], fast[:512])
    assert (point_estimate(exact) - point_estimate(fast)).abs().max() < 0.1
    with torch.inference_mode():
        assert torch.allclose(exact, network(as_input(pixels.to(DEVICE))).cpu(), atol=1e-2)


def test_a_timm_network_takes_the_tuned_step(dataset, tmp_path):
    state, said = train_here(dataset, tmp_path, "timm/resnet10t", tuned=True, epochs=3)
    assert_tuned(said)
    assert state.progress.history[-1].loss < state.progress.history[0].loss


def test_two_ranks_stay_in_step_on_the_tuned_path(dataset, tmp_path):
    """NCCL refuses two ranks on one GPU, so with only one they talk through Gloo."""
    backend = dist.Backend.NCCL if torch.cuda.device_count() > 1 else dist.Backend.GLOO
    torch.multiprocessing.spawn(run_rank, (backend, DEVICE, str(dataset), str(tmp_path)), nprocs=2)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert_tuned(first["messages"])
    assert first["losses"] == second["losses"] and first["losses"][-1] < 0.7 * first["losses"][0]


def test_a_killed_run_resumes_on_the_tuned_path(dataset, tmp_path):
    words = "train", dataset, tmp_path, "train.device=gpu", "train.epochs=150", "train.batch_size=32"
    with start(*words, "train.checkpoint_seconds=0") as command:
        wait_for(lambda: [*tmp_path.glob("checkpoints/step-*")] or command.poll() is not None, seconds=240)
        processes = psutil.Process(command.pid).children(recursive=True)
        command.kill()
    psutil.wait_procs(processes, timeout=60)
    with start(*words) as command:
        said = command.communicate(timeout=300)[1]
    assert command.returncode == 0 and "Resuming after step" in said, said
    assert_tuned(said)
    assert json.loads((tmp_path / "metrics.json").read_text())["mae"] < 6.5


@pytest.fixture(scope="module")
def sweep(dataset, tmp_path_factory):
    settings = "train.device=gpu", "train.epochs=12", "train.batch_size=32", "loss.sigma=[1,2,3,4]", "tune.parallel=2"
    with start("tune", dataset, folder := tmp_path_factory.mktemp("sweep"), *settings, env=one_gpu()) as command:
        said = command.communicate(timeout=400)[1]
    assert command.returncode == 0, said
    return folder, said


def one_gpu():
    return {"CUDA_VISIBLE_DEVICES": "0"} if torch.cuda.device_count() > 1 else {}


def test_trials_share_a_gpu_and_take_over_each_others_step(sweep):
    folder, said = sweep
    assert "2 at once, each with 0.25 of a GPU" in said
    assert_tuned(said)
    trials = pd.read_csv(folder / "trials.csv")
    assert (trials["state"] == "finished").sum() == 4 and trials["validation_mae"].max() < 9


def test_trials_on_streams_train_as_well_as_in_processes(sweep, dataset, tmp_path):
    settings = "train.device=gpu", "train.epochs=12", "train.batch_size=32", "loss.sigma=[1,2,3,4]", "tune.streams=3"
    with start("tune", dataset, tmp_path, *settings, env=one_gpu()) as command:
        said = command.communicate(timeout=400)[1]
    assert command.returncode == 0 and "3 at once, up to 3 in the one process of each GPU" in said, said
    assert_tuned(said)
    apart, together = (pd.read_csv(folder / "trials.csv")["validation_mae"] for folder in (sweep[0], tmp_path))
    assert together.notna().sum() == 4 and together.mean() == pytest.approx(apart.mean(), rel=0.15)


def test_batch_prediction_and_serving_give_the_ages_of_a_cpu(ray_session, sweep, dataset):
    folder, gei = sweep[0], a_gei()
    on_cpu = np.array([answer.age for answer in ldlage.predict(folder, [dataset, gei], device="cpu")])
    for address in (None, "auto"):
        on_gpu = [answer.age for answer in ldlage.predict(folder, [dataset, gei], device="gpu", address=address)]
        assert np.abs(on_gpu - on_cpu).max() < 0.1
    try:
        endpoint = ldlage.serve(folder, port=free_ports(1)[0], overrides={"serve.device": "gpu"})
        (answer,) = httpx.post(f"{endpoint.url}/v1/predict", content=encoded(gei), timeout=60).json()["predictions"]
        assert answer["age"] == pytest.approx(on_cpu[-1], abs=0.1)
    finally:
        ray.serve.shutdown()
