"""A cluster whose nodes share only a bucket: the whole flow, and then each fault."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pandas as pd
import pytest
from support import LDLAGE, a_gei, cli, encoded, free_ports, processes_named, start, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.long]
TRAIN = ["train.epochs=24", "train.workers=2", "train.checkpoint_seconds=0"]  # 3 steps an epoch, each saved


class Lab:
    def __init__(self, seaweed, process, dashboard):
        self.seaweed, self.bucket, self.process, self.dashboard = seaweed, seaweed.client, process, dashboard
        self.address = self._await()
        self.env = seaweed.env | {"RAY_ADDRESS": self.address}

    def _await(self):
        return next(line for line in self.process.stdout if line.startswith("ready")).split()[1]

    def order(self, what):
        print(what, file=self.process.stdin, flush=True)
        self._await()

    def submit(self, *words, **options):
        return cli("submit", *words, "--address", self.dashboard, **options)  # with no credentials for the bucket

    def start_training(self, run):
        """Once it has saved a few steps."""
        command = start("train", "s3://lab/data", f"s3://lab/{run}", *TRAIN, env=self.env)
        wait_for(lambda: self.saved(run) >= 3, seconds=240)
        return command

    def saved(self, run):
        return max((int(name[-21:-12]) for name in self.bucket.glob(f"lab/{run}/checkpoints/step-*")), default=0)

    def metrics(self, run):
        return json.loads(self.bucket.cat_file(f"lab/{run}/metrics.json"))

    def weights(self, run):
        return json.loads(self.bucket.cat_file(f"lab/{run}/model/model.json"))["weights_sha256"]

    def trainers(self):
        return processes_named("RayTrainW", self.process)


@pytest.fixture(scope="module")
def lab(seaweed, walkers):
    (port,) = free_ports(1)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"  # a job runs `python`
    env = os.environ | seaweed.env | {"PATH": path, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    script = [sys.executable, Path(__file__).with_name("three_nodes.py"), str(port)]
    with subprocess.Popen(script, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env) as process:
        lab = Lab(seaweed, process, f"http://127.0.0.1:{port}")
        lab.bucket.put(f"{walkers}/", "lab/images", recursive=True)
        assert "Prepared" in lab.submit("prepare", "source=s3://lab/images", "dataset=s3://lab/data").stderr
        yield lab


@pytest.fixture(scope="module")
def undisturbed(lab):
    assert "2 workers" in lab.submit("train", "dataset=s3://lab/data", "run=s3://lab/undisturbed", *TRAIN).stderr
    assert lab.metrics("undisturbed")["mae"] < 6.5
    return lab.weights("undisturbed")


def finish(command):
    said = command.communicate(timeout=600)[1]
    assert command.returncode == 0 and "Traceback" not in said, said
    return said


def resumed_after(said):
    return int(re.findall(r"Resuming after step (\d+)", said)[-1])


def test_a_submitted_sweep_is_served_and_used_in_batch(lab):
    lab.submit("sweep", "dataset=s3://lab/data", "run=s3://lab/sweep", "config=sweep-loss", "train.epochs=2")
    lab.submit("predict", "model=s3://lab/sweep", "inputs=s3://lab/images/GEI", "out=s3://lab/ages.parquet")
    assert pd.read_parquet("lab/ages.parquet", filesystem=lab.bucket)["age"].notna().sum() == 600
    (port,) = free_ports(1)
    try:
        cli("serve", "s3://lab/sweep", "--port", port, env=lab.env)
        answer = httpx.post(f"http://127.0.0.1:{port}/v1/predict", content=encoded(a_gei()), timeout=60).json()
        assert answer["model"] == lab.metrics("sweep")["model"] and answer["predictions"][0]["age"] > 0
    finally:
        stop = "import ray, ray.serve; ray.init(); ray.serve.shutdown()"
        subprocess.run([sys.executable, "-c", stop], env=os.environ | lab.env, check=True, capture_output=True)


def test_a_detached_job_goes_on_by_itself(lab):
    result = lab.submit("split", "source=s3://lab/data", "out=s3://lab/split", "split.seeds=20", "--detach")
    assert re.fullmatch(r"ldlage-split-\w+\n", result.stdout)
    wait_for(lambda: lab.bucket.exists("lab/split/summary.json"), seconds=240)


def test_what_cannot_work_is_refused_before_any_work(lab, dataset, tmp_path):
    job = "train", "dataset=s3://lab/data"
    assert "--shared-disk" in lab.submit(*job, f"run={tmp_path}/run", status=2).stderr
    assert "GPUs, and 0" in lab.submit(*job, "run=s3://lab/gpu", "train.device=gpu", status=2).stderr
    assert "RAY_AUTH_TOKEN" in lab.submit(*job, "run=s3://lab/x", env={"RAY_AUTH_TOKEN": "wrong"}, status=2).stderr
    words = [*LDLAGE, "train", "s3://lab/data", "/proc/self/cwd/run"]  # another folder in each process
    direct = subprocess.run(words, cwd=tmp_path, env=os.environ | lab.env, capture_output=True, text=True)
    assert direct.returncode == 2 and "cannot reach /proc/self/cwd/run" in direct.stderr
    assert not [*tmp_path.iterdir(), *lab.bucket.glob("lab/gpu/**")]


def test_a_worker_is_killed(lab, undisturbed):
    command = lab.start_training("worker")
    saved = lab.saved("worker")
    lab.trainers()[0].kill()
    assert resumed_after(finish(command)) >= saved
    assert lab.weights("worker") == undisturbed


def test_the_driver_is_killed_amid_checkpoints_and_the_newest_is_cut_short(lab, undisturbed):
    with lab.start_training("driver") as command:
        command.kill()
    wait_for(lambda: not lab.trainers())
    saved = lab.saved("driver")
    newest = f"lab/driver/checkpoints/step-{saved:09d}.safetensors"
    lab.bucket.pipe_file(newest, lab.bucket.cat_file(newest)[:-1000])
    said = cli("train", "s3://lab/data", "s3://lab/driver", *TRAIN, env=lab.env).stderr
    assert "which is damaged" in said and resumed_after(said) == saved - 1
    assert lab.weights("driver") == undisturbed


def test_the_bucket_is_away_for_20_seconds(lab, undisturbed):
    command = lab.start_training("outage")
    lab.seaweed.gateway.kill()
    time.sleep(20)
    lab.seaweed.open_gateway()
    finish(command)
    assert lab.weights("outage") == undisturbed


def test_two_runs_start_on_one_folder(lab, undisturbed):
    commands = [start("train", "s3://lab/data", "s3://lab/twice", *TRAIN, env=lab.env) for _ in range(2)]
    (first, _), (second, said) = sorted((each.wait(600), each.stderr.read()) for each in commands)
    assert (first, second) == (0, 2) and "Another command" in said
    assert lab.weights("twice") == undisturbed


def test_a_node_is_removed_and_the_run_goes_on_with_one_worker(lab, undisturbed):
    command = lab.start_training("node")
    saved = lab.saved("node")
    lab.order("remove")
    try:
        said = finish(command)
    finally:
        lab.order("add")
    assert "on 1 of 2 workers" in said and resumed_after(said) >= saved
    assert lab.metrics("node")["mae"] == pytest.approx(lab.metrics("undisturbed")["mae"], rel=0.2)
