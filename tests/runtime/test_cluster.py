import ipaddress
import os
import sys
import time
from pathlib import Path

import psutil
import pytest
import ray
from ray._private import ray_constants
from ray._raylet import AuthenticationMode, get_authentication_mode
from ray.core.generated.autoscaler_pb2 import ClusterConfig
from support import cli, wait_for

import ldlage
from ldlage import UserError
from ldlage.io import lease
from ldlage.runtime import nodes


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, only root may list sockets")
def test_an_embedded_ray_is_private(ray_session):
    processes = psutil.Process().children(recursive=True)
    bound = [link.laddr for process in processes for link in process.net_connections("tcp") if link.status == "LISTEN"]
    addresses = [ipaddress.ip_address(each.ip.removeprefix("::ffff:")) for each in bound]
    assert addresses and all(address.is_loopback for address in addresses)
    assert not any("dashboard.py" in " ".join(process.cmdline()) for process in processes)  # it asks for cloud metadata
    assert get_authentication_mode() == AuthenticationMode.TOKEN
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
    taken_by_a_cluster = {6379, 8265, 10001, ray_constants.DEFAULT_DASHBOARD_AGENT_LISTEN_PORT}
    assert not taken_by_a_cluster & {each.port for each in bound}


def test_training_starts_no_cleaner_that_would_wait_for_a_dashboard(run):
    started = {actor["ActorClassName"] for actor in ray._private.state.actors().values()}
    assert "TrainController" in started and "PlacementGroupCleaner" not in started


def test_a_command_joins_a_cluster_and_says_only_its_own_lines(ray_session, walkers, tmp_path):
    jobs = len(ray._private.state.jobs())
    result = cli("prepare", walkers, tmp_path, "--address", ray.get_runtime_context().gcs_address)
    assert len(ray._private.state.jobs()) == jobs + 1
    lines = [line for line in result.stderr.splitlines() if not line.startswith("Decoding")]
    assert (result.stdout, [line.split()[0] for line in lines]) == ("", ["Reading", "600", "Columns:", "Prepared"])


def test_a_gpu_job_waits_for_the_autoscaler_and_never_falls_back(dataset, tmp_path, monkeypatch):
    groups = [{"name": "gpu", "resources": {"CPU": 8, "GPU": 1}, "max_count": 2}]
    monkeypatch.setattr(nodes.state, "get_cluster_config", lambda: ClusterConfig(node_group_configs=groups))
    asked = []
    monkeypatch.setattr(nodes, "request_resources", lambda bundles: asked.append(bundles))
    with pytest.raises(UserError, match="has 0 of 2 GPUs after 00:01"):
        ldlage.train(dataset, tmp_path / "run", overrides={"train.workers": 2, "train.wait_seconds": 1})
    assert asked == [[{"GPU": 1}] * 2, []]
    with pytest.raises(UserError, match="and 2 can be used"):
        ldlage.tune(dataset, tmp_path / "sweep", overrides={"train.workers": 3, "train.batch_size": 96})


def test_a_lease_keeps_a_second_command_out_until_its_holder_dies(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.05)
    with (
        lease.hold(str(tmp_path)),
        pytest.raises(UserError, match="Another command is working"),
        lease.hold(str(tmp_path)),
    ):
        pass
    assert not [*tmp_path.iterdir()]
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 0.3)
    (tmp_path / ".lease").write_text("of a killed command")
    stopped = True
    with pytest.raises(UserError, match="has taken over"), lease.hold(str(tmp_path)):
        for _ in range(6000):
            (tmp_path / ".lease").write_text("of a command that found this one silent")
            time.sleep(0.01)
        stopped = False
    assert stopped


def test_rays_notices_stay_out_of_a_commands_results(ray_session, capfd):
    client = ray._private.worker.global_worker.gcs_client
    ray._private.utils.publish_error_to_driver("test", "A worker died", gcs_client=client)
    log = Path(ray._private.worker.global_worker.node.get_logs_dir_path())
    wait_for(lambda: any("A worker died" in path.read_text() for path in log.rglob("ldlage-driver.log")), seconds=30)
    assert capfd.readouterr().out == ""
