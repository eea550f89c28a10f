"""One Ray, one synthetic data set and one trained run serve every test that can share them."""

import os
import shutil

import pytest
from seaweed import Seaweed

import ldlage
from ldlage.runtime import cluster

os.environ.pop("RAY_ADDRESS", None)


def pytest_configure(config):
    if config.getoption("markexpr") != "gpu":  # the other tests expect a CPU's exact results
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session")
def ray_session():
    with cluster.session():
        yield


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's `weed` is not on PATH; conda-forge has it as seaweedfs")
    with Seaweed(tmp_path_factory.mktemp("seaweed")) as server:
        server.start()
        yield server


@pytest.fixture(scope="session")
def walkers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("synthetic") / "walkers"
    ldlage.synth(folder, 600)
    return folder


@pytest.fixture(scope="session")
def dataset(ray_session, walkers):
    ldlage.prepare(walkers, walkers.parent / "dataset")
    return walkers.parent / "dataset"


@pytest.fixture(scope="session")
def run(dataset):
    ldlage.train(dataset, dataset.parent / "run", overrides={"train.epochs": 12, "train.batch_size": 32})
    return dataset.parent / "run"


@pytest.fixture(scope="session")
def model(run):
    return ldlage.load(run)
