"""Commands on a cluster that starts with no workers, under Ray's real autoscaler."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx
import pandas as pd
import pytest
from autoscaler import AutoscalingCluster
from support import LDLAGE, a_gei, cli, encoded, free_ports, start, wait_for

pytestmark = pytest.mark.slow
LAB = "s3://lab/ages"
HOLD_A_GPU = """
import ray
ray.init()
ray.get(ray.util.placement_group([{"GPU": 1}]).ready())
print(flush=True)
input()
"""


@pytest.fixture(scope="class")
def cluster(request, seaweed):
    """Its nodes may use only the prefix lab/ages of the bucket."""
    with AutoscalingCluster(request.cls.NODE_TYPES, seaweed.limited_env) as started:
        yield started.start()


def submit(cluster, *words, status=0):
    return cli("submit", *words, "--address", cluster.dashboard, env=cluster.env, status=status).stderr


def read_until(command, text):
    """Returns what a command has said up to that text. It is killed if that takes five minutes."""
    (watchdog := threading.Timer(300, command.kill)).start()
    said = ""
    while text not in said and (line := command.stderr.readline()):
        said += line
    watchdog.cancel()
    assert text in said, said
    return said


def wait_until_released(cluster):
    wait_for(lambda: time.sleep(1) or not cluster.workers(), seconds=90)


@pytest.fixture(scope="class")
def data(cluster, seaweed, walkers):
    assert not cluster.workers()
    seaweed.client.put(f"{walkers}/", "lab/ages/images", recursive=True)
    size = "data.size=[256,176]"  # two shards, which a worker reads through Ray Data
    assert "Prepared" in submit(cluster, "prepare", f"source={LAB}/images", f"dataset={LAB}/data", size)
    assert cluster.workers()
    return f"dataset={LAB}/data"


class TestWithoutGPUs:
    NODE_TYPES = {"cpu": ({"CPU": 1}, 2)}  # noqa: RUF012

    def test_what_can_never_be_met_is_refused_within_a_minute(self, cluster, data, seaweed, tmp_path):
        began = time.monotonic()
        said = submit(cluster, "train", data, f"run={LAB}/no", "train.device=gpu", status=2)
        assert "needs as many GPUs, and the autoscaler cannot" in said and time.monotonic() - began < 60
        said = submit(cluster, "sweep", data, f"run={LAB}/no", "train.workers=3", "train.batch_size=96", status=2)
        assert "train.workers=3 needs as many CPUs" in said
        assert "--shared-disk" in submit(cluster, "train", data, f"run={tmp_path}/run", status=2)
        assert not seaweed.client.exists("lab/ages/no")

    def test_a_sweep_spreads_over_nodes_that_come_later_and_its_winner_is_served(
        self, cluster, data, seaweed, tmp_path
    ):
        (tmp_path / "mine.yaml").write_text("train: {epochs: 3}")
        wait_until_released(cluster)
        before = len(cluster.workers("DEAD"))
        said = submit(cluster, "sweep", data, f"run={LAB}/sweep", f"config=[sweep-loss, {tmp_path}/mine.yaml]")
        assert "Using CPUs: the cluster has no GPU" in said and "1 at once, and more as nodes come" in said
        assert len(cluster.workers() + cluster.workers("DEAD")) >= before + 2
        assert "WARNING" not in said and "Warning" not in said and "\tINFO" not in said

        submit(cluster, "evaluate", f"model={LAB}/sweep", data, f"out={LAB}/evaluation")
        winner = json.loads(seaweed.client.cat_file("lab/ages/evaluation/metrics.json"))["model"]
        wait_until_released(cluster)
        (port,), env = free_ports(1), cluster.env | seaweed.limited_env
        try:
            assert "on CPUs" in cli("serve", f"{LAB}/sweep", "--port", port, env=env).stderr
            answer = httpx.post(f"http://127.0.0.1:{port}/v1/predict", content=encoded(a_gei()), timeout=60).json()
            assert answer["model"] == winner and answer["predictions"][0]["age"] > 0
            deployment = cluster.get("/api/serve/applications/")["applications"]["ldlage"]["deployments"]["predictor"]
            assert deployment["deployment_config"]["autoscaling_config"]["max_replicas"] > 2
        finally:
            stop = "import ray, ray.serve; ray.init(); ray.serve.shutdown()"
            subprocess.run([sys.executable, "-c", stop], env=os.environ | env, check=True, capture_output=True)

    @pytest.mark.long
    def test_a_run_on_two_nodes_shrinks_grows_back_and_releases_them(self, cluster, data, seaweed):
        def saved():
            return len(seaweed.client.glob("lab/ages/run/checkpoints/step-*"))

        wait_until_released(cluster)
        settings = "train.epochs=500", "train.workers=2", "train.checkpoint_seconds=1"
        with start("train", f"{LAB}/data", f"{LAB}/run", *settings, env=cluster.env | seaweed.limited_env) as command:
            try:
                wait_for(lambda: time.sleep(1) or len(cluster.workers()) == 2)
                # Paused, it lets no node idle out while Train starts, and the next one seems to take minutes to boot.
                with cluster.paused():
                    wait_for(saved, seconds=300)
                    (run,) = cluster.get("/api/train/v2/runs/v1")["train_runs"]
                    ranks = run["attempts"][0]["workers"]
                    assert run["name"] == "run" and len({rank["node_id"] for rank in ranks}) == 2
                    cluster.kill_node(cluster.workers()[0])
                    read_until(command, "on 1 of 2 workers")
                read_until(command, "Resuming after step")
                sizes = [
                    len(each["workers"]) for each in cluster.get("/api/train/v2/runs/v1")["train_runs"][0]["attempts"]
                ]
                assert 1 in sizes and sizes.count(2) == 2
            finally:
                command.kill()
        assert "stopped after" in submit(cluster, "calibrate", f"model={LAB}/run", data, f"out={LAB}/rescued")
        seaweed.client.rm("lab/ages/run", recursive=True)
        submit(cluster, "train", data, f"run={LAB}/run", "train.epochs=1", "train.workers=2")
        assert seaweed.client.exists("lab/ages/run/report.html")
        wait_until_released(cluster)

    def test_predict_and_split_start_from_no_workers(self, cluster, data, seaweed, tmp_path):
        shutil.unpack_archive(Path(__file__).parents[1] / "released/380eed4.tar.xz", tmp_path, filter="data")
        seaweed.client.put(f"{tmp_path}/run/model/", "lab/ages/model", recursive=True)
        submit(cluster, "predict", f"model={LAB}/model", f"inputs={LAB}/images/GEI", f"out={LAB}/ages.parquet")
        assert pd.read_parquet("lab/ages/ages.parquet", filesystem=seaweed.client)["age"].notna().sum() == 600
        submit(cluster, "split", f"source={LAB}/data", f"out={LAB}/split", "split.seeds=20")
        assert seaweed.client.exists("lab/ages/split/summary.json")

    def test_a_node_that_comes_later_must_see_local_paths(self, cluster, data, seaweed, tmp_path):
        wait_until_released(cluster)
        words = [
            *LDLAGE,
            "train",
            f"{LAB}/data",
            "/proc/self/cwd/run",
            "train.device=cpu",
        ]  # another folder in each process
        env = os.environ | cluster.env | seaweed.limited_env
        refused = subprocess.run(words, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert refused.returncode == 2 and "cannot reach /proc/self/cwd/run" in refused.stderr
        assert not [*tmp_path.iterdir()]


class TestWithAGPU:
    NODE_TYPES = {"cpu": ({"CPU": 1}, 2), "gpu": ({"CPU": 1, "GPU": 1}, 1)}  # noqa: RUF012

    def test_auto_brings_up_a_gpu_node(self, cluster, dataset, tmp_path):
        with start("train", dataset, tmp_path / "run", env=cluster.env) as command:
            try:
                said = read_until(command, "1 worker")
            finally:
                command.kill()
        assert said.startswith("Using GPUs") and "1 worker, with a GPU" in said
        assert [node["resources_total"].get("GPU") for node in cluster.workers()] == [1]

    def test_a_gpu_that_another_job_holds_is_awaited_and_a_second_one_is_refused(self, cluster, dataset, tmp_path):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([sys.executable, "-c", HOLD_A_GPU], env=os.environ | cluster.env, **pipes) as holder:
            while holder.stdout.readline().strip():
                pass
            said = cli("train", dataset, tmp_path / "a", "train.wait_seconds=3", env=cluster.env, status=2).stderr
            assert "Using GPUs" in said and "Gave up waiting for 1 GPU" in said
            said = cli("train", dataset, tmp_path / "b", "train.workers=2", env=cluster.env, status=2).stderr
            assert "train.workers=2 needs as many GPUs" in said
