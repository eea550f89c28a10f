"""Ray's real autoscaler, version 2, whose nodes are processes on this machine. It starts as a head with no CPUs."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import psutil
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FakeMultiNodeProvider
from support import free_ports, wait_for

IDLE_SECONDS = 12
STORE = 200 << 20


class AutoscalingCluster(contextlib.ExitStack):
    """`node_types` gives each type's resources and its most nodes. A GPU is only a number: CUDA does not work there."""

    def __init__(self, node_types, env):
        super().__init__()
        self.node_types, self._env = node_types, env

    def start(self):
        home = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)))
        port, dashboard, client = free_ports(3)
        self.dashboard, self._token = f"http://127.0.0.1:{dashboard}", secrets.token_hex(32)
        self.env = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": self._token, "RAY_ADDRESS": f"127.0.0.1:{port}"}
        self.env |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_TMPDIR": str(home)}
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # with it, Ray does not ask for cloud metadata
        (home / "autoscaler.yaml").write_text(json.dumps(self._config(port)))
        env = os.environ | self._env | self.env | {
            "HOME": str(home),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",  # a job runs `python`
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "CUDA_VISIBLE_DEVICES": "0",  # Ray starts no node with more GPUs than this lists
            "RAY_FAKE_CLUSTER": "1",
            "RAY_enable_autoscaler_v2": "1",
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
            "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID,
        }  # fmt: skip
        options = [
            f"--port={port}",
            f"--dashboard-port={dashboard}",
            f"--ray-client-server-port={client}",
            "--num-cpus=0",
            "--num-gpus=0",
        ]
        options += [f"--object-store-memory={STORE}", f"--autoscaling-config={home / 'autoscaler.yaml'}"]
        log = self.enter_context((home / "log").open("wb"))
        words = [
            Path(sys.executable).with_name("ray"),
            "start",
            "--head",
            "--include-dashboard=true",
            "--block",
            *options,
        ]
        self._head = self.enter_context(subprocess.Popen(words, env=env, stdout=log, stderr=log))
        self.callback(self._kill_all)

        def ready():
            assert self._head.poll() is None, (home / "log").read_text()
            return "Ray runtime started" in (home / "log").read_text()

        wait_for(ready)
        return self

    def _config(self, port):
        workers = {
            name: {"resources": resources | {"object_store_memory": STORE}, "node_config": {}, "max_workers": most}
            for name, (resources, most) in self.node_types.items()
        }
        provider = {
            "type": "external",
            "module": f"{FakeMultiNodeProvider.__module__}.{FakeMultiNodeProvider.__name__}",
            "gcs_address": f"127.0.0.1:{port}",
            "head_node_id": FAKE_HEAD_NODE_ID,
            **dict.fromkeys(["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"], True),
        }
        steps = "initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"
        return {
            "cluster_name": "test",
            "provider": provider,
            "max_workers": 8,
            "cluster_synced_files": [],
            "idle_timeout_minutes": IDLE_SECONDS / 60,
            "head_node_type": "ray.head.default",
            "available_node_types": {
                "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
                **workers,
            },
            **{name: {} for name in ("auth", "docker", "file_mounts")},
            **{f"{step}_commands": [] for step in steps},
        }

    def get(self, path):
        """Asks the dashboard."""
        return httpx.get(self.dashboard + path, headers={"Authorization": f"Bearer {self._token}"}, timeout=60).json()

    def workers(self, state="ALIVE"):
        nodes = self.get("/api/v0/nodes")["data"]["result"]["result"]
        return [node for node in nodes if node["state"] == state and not node["is_head_node"]]

    def processes(self):
        return psutil.Process(self._head.pid).children(recursive=True)

    @contextlib.contextmanager
    def paused(self):
        """Suspends the autoscaler."""
        (monitor,) = (each for each in self.processes() if "autoscaler/v2/monitor.py" in " ".join(_words(each)))
        monitor.suspend()
        try:
            yield
        finally:
            monitor.resume()

    def kill_node(self, node):
        for process in self.processes():
            if f"--node_id={node['node_id']}" in _words(process):
                process.kill()

    def _kill_all(self):
        for process in [*self.processes(), self._head]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def _words(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.cmdline()
    return []
