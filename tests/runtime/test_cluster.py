import ipaddress
import os
import sys
from pathlib import Path

import psutil
import pytest
import ray
from ray._private import ray_constants
from ray._raylet import AuthenticationMode, get_authentication_mode
from ray.util import placement_group, remove_placement_group
from support import cli, wait_for

import ldlage
from ldlage import UserError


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
    here = cli("prepare", walkers, tmp_path / "here/data").stderr
    result = cli("prepare", walkers, tmp_path / "data", "--address", ray.get_runtime_context().gcs_address)
    assert len(ray._private.state.jobs()) == jobs + 1
    lines = [line for line in result.stderr.splitlines() if not line.startswith("Decoding")]
    assert (result.stdout, lines) == ("", [line.replace("/here", "") for line in here.splitlines()])


def test_a_demand_for_what_others_hold_waits_with_a_time_limit(dataset, tmp_path, capfd):
    held = placement_group([{"CPU": ray.cluster_resources()["CPU"]}])
    try:
        ray.get(held.ready())
        wait_for(lambda: "CPU" not in ray.available_resources())
        with pytest.raises(UserError, match=r"Gave up waiting for \d+ CPUs?.* 0 free.*train\.wait_seconds"):
            ldlage.train(dataset, tmp_path, overrides={"train.wait_seconds": 1})
    finally:
        remove_placement_group(held)
    assert "Waiting up to 00:01" in capfd.readouterr().err
    wait_for(lambda: {group["state"] for group in ray.util.placement_group_table().values()} == {"REMOVED"})


@pytest.mark.slow
def test_a_read_only_home_and_a_long_temporary_folder(walkers, tmp_path):
    (long := tmp_path / ("t" * 120)).mkdir()
    env = {"HOME": "/proc/nobody", "TMPDIR": str(long), "RAY_TMPDIR": str(long)}
    assert "Prepared" in cli("prepare", walkers, tmp_path / "data", "--address", "local", env=env).stderr


def test_rays_notices_stay_out_of_a_commands_results(ray_session, capfd):
    client = ray._private.worker.global_worker.gcs_client
    ray._private.utils.publish_error_to_driver("test", "A worker died", gcs_client=client)
    log = Path(ray._private.worker.global_worker.node.get_logs_dir_path())
    wait_for(lambda: any("A worker died" in path.read_text() for path in log.rglob("ldlage-driver.log")), seconds=30)
    assert capfd.readouterr().out == ""
