import ipaddress
import os
import sys

import psutil
import pytest
import ray
from ray._raylet import AuthenticationMode, get_authentication_mode
from support import cli


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, only root may list sockets")
def test_an_embedded_ray_is_private(ray_session):
    processes = psutil.Process().children(recursive=True)
    hosts = {
        link.laddr.ip for process in processes for link in process.net_connections("tcp") if link.status == "LISTEN"
    }
    addresses = [ipaddress.ip_address(host.removeprefix("::ffff:")) for host in hosts]
    assert addresses and all(address.is_loopback for address in addresses)
    assert not any("dashboard.py" in " ".join(process.cmdline()) for process in processes)  # it asks for cloud metadata
    assert get_authentication_mode() == AuthenticationMode.TOKEN
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"


def test_a_command_joins_a_cluster_and_says_only_its_own_lines(ray_session, walkers, tmp_path):
    jobs = len(ray._private.state.jobs())
    result = cli("prepare", walkers, tmp_path, "--address", ray.get_runtime_context().gcs_address)
    assert len(ray._private.state.jobs()) == jobs + 1
    lines = [line for line in result.stderr.splitlines() if not line.startswith("Decoding")]
    assert (result.stdout, [line.split()[0] for line in lines]) == ("", ["Reading", "600", "Columns:", "Prepared"])
