"""Training as a competent user would write it with stock PyTorch, Ray Data, Ray Train and Ray Tune."""

import math
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import ray.data
import ray.train.torch
import torch
from ray import tune
from ray.tune.integration.ray_train import TuneReportCallback
from torch import Tensor, nn

from ldlage.runtime import cluster


@contextmanager
def session() -> Iterator[None]:
    """Ray with its dashboard, without which each trainer waits 12 s. It still contacts nobody."""
    made = cluster.token_variables()
    with (
        tempfile.TemporaryDirectory() as home,
        mock.patch.object(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # with it, the dashboard asks for no cloud metadata
        token = os.environ.get("RAY_AUTH_TOKEN_PATH", str(Path.home() / ".ray" / "auth_token"))
        private = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
        with (
            mock.patch.dict(os.environ, private | made, HOME=home, RAY_AUTH_TOKEN_PATH=token),
            ray.init("local", log_to_driver=False),
        ):
            yield


def geinet(height: int = 128, width: int = 88) -> nn.Module:
    features = 45 * math.prod(((side - 5) // 2 - 6) // 2 for side in (height, width))
    return nn.Sequential(
        *(nn.Conv2d(1, 81, 5), nn.ReLU(), nn.MaxPool2d(3, 2), nn.BatchNorm2d(81)),
        *(nn.Conv2d(81, 45, 7), nn.ReLU(), nn.MaxPool2d(2, 2), nn.BatchNorm2d(45)),
        *(nn.Flatten(), nn.Linear(features, 1024), nn.ReLU(), nn.BatchNorm1d(1024), nn.Linear(1024, 101)),
    )


def paper_loss(logits: Tensor, ages: Tensor, sigma: float = 1.0) -> Tensor:
    bins, log_p = torch.arange(101.0, device=ages.device), logits.float().log_softmax(1)
    label = (-((bins - ages[:, None]) ** 2) / (2 * sigma**2)).softmax(1)
    return nn.functional.kl_div(log_p, label, reduction="batchmean") + (log_p.exp() @ bins - ages).abs().mean()


def as_dataset(pixels: np.ndarray, ages: np.ndarray) -> ray.data.Dataset:
    """From (N, H, W, C) uint8."""
    images = ray.data.from_numpy(np.ascontiguousarray(pixels.transpose(0, 3, 1, 2)))
    return images.zip(ray.data.from_numpy(ages.astype(np.float32))).materialize()


def trainer(
    build: Callable[[], nn.Module],
    data: dict[str, ray.data.Dataset],
    folder: str,
    callbacks: tuple = (),
    **config: float,
) -> ray.train.torch.TorchTrainer:
    """Adam on the paper's loss. It validates each epoch, if it has the data, and saves one checkpoint at the end."""

    def work() -> None:
        network = ray.train.torch.prepare_model(build())
        adam = torch.optim.Adam(network.parameters())
        for _ in range(int(config["epochs"])):
            network.train()
            for batch in ray.train.get_dataset_shard("train").iter_torch_batches(
                batch_size=config["batch_size"], drop_last=True, local_shuffle_buffer_size=1000
            ):
                adam.zero_grad()
                paper_loss(network(batch["data"] / 255), batch["data_1"], config["sigma"]).backward()
                adam.step()
            network.eval()
            errors = [torch.zeros(0)]
            if "validation" in data:
                for batch in ray.train.get_dataset_shard("validation").iter_torch_batches(batch_size=256):
                    with torch.no_grad():
                        p = network(batch["data"] / 255).softmax(1).cpu()
                    errors.append((p @ torch.arange(101.0) - batch["data_1"].cpu()).abs())
        with tempfile.TemporaryDirectory() as saved:
            torch.save(network.state_dict(), Path(saved, "weights.pt"))
            ray.train.report({"mae": torch.cat(errors).mean().item()}, ray.train.Checkpoint.from_directory(saved))

    return ray.train.torch.TorchTrainer(
        work,
        datasets=data,
        scaling_config=ray.train.ScalingConfig(num_workers=1, use_gpu=torch.cuda.is_available()),
        run_config=ray.train.RunConfig(name=f"sigma-{config['sigma']}", storage_path=folder, callbacks=[*callbacks]),
    )


def nested_sweep(
    build: Callable[[], nn.Module], data: dict[str, ray.data.Dataset], folder: str, sigmas: list[float], **config: float
) -> None:
    """A trainer in each trial, as many at once as there are GPUs or else CPUs."""

    def trial(values: dict[str, float], data: dict[str, ray.data.Dataset]) -> None:
        trainer(build, data, folder, (TuneReportCallback(),), **config, **values).fit()

    at_once = int(ray.cluster_resources().get("GPU") or ray.cluster_resources()["CPU"])
    results = tune.Tuner(
        tune.with_resources(
            tune.with_parameters(trial, data=data), {"memory": 2**20}
        ),  # leaves the CPUs to the workers
        param_space={"sigma": tune.grid_search(sigmas)},
        tune_config=tune.TuneConfig(max_concurrent_trials=at_once),
        run_config=tune.RunConfig(storage_path=folder, verbose=0),
    ).fit()
    assert not results.errors, results.errors[0]
