"""How requests reach the replicas of a private Ray: through HAProxy, since Serve's own proxy takes 3 ms for each."""

import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from ldlage.runtime import environment

ON_LOOPBACK = "LDLAGE_HAPROXY_ON_LOOPBACK"  # tells a replica that no other machine can reach it
DRAIN_SECONDS = 2  # for HAProxy to drop a replica that is stopping; Serve's 30 are for a cloud's load balancer
FILES = ("CONFIG_FILE_LOC", "SOCKET_PATH", "SERVER_STATE_FILE", "EXPORTER_SOCKET_PATH", "LOG_TARGET")


@contextmanager
def local_haproxy(host: str) -> Iterator[None]:
    """Sets up a Ray that starts within the block, if its HAProxy can be kept to 127.0.0.1.

    Ray brings HAProxy only on Linux, and without its token it opens pages of statistics on every interface.
    """
    own_choice = os.environ.keys() & {"RAY_SERVE_ENABLE_HA_PROXY", "RAY_AUTH_SKIP_METRICS"}
    if sys.platform != "linux" or host != "127.0.0.1" or own_choice or os.getenv("RAY_AUTH_MODE", "token") != "token":
        yield
        return
    # Serve's own folder is shared by all users, and its ports by all servers. This path is short enough for a socket.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        with socket.create_server((host, 0)) as probe:
            free_port = probe.getsockname()[1]
        variables = {
            ON_LOOPBACK: 1,
            "RAY_SERVE_ENABLE_HA_PROXY": 1,
            "RAY_SERVE_THROUGHPUT_OPTIMIZED": 1,
            "RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S": DRAIN_SECONDS,
            "RAY_SERVE_FALLBACK_PROXY_HTTP_PORT": free_port,
            "RAY_SERVE_HAPROXY_METRICS_ENABLED": 0,
            "RAY_SERVE_HAPROXY_METRICS_PORT": 0,
            "RAY_SERVE_HAPROXY_SERVER_STATE_BASE": folder,
            **{f"RAY_SERVE_HAPROXY_{name}": f"{folder}/{name.lower()}" for name in FILES},
        }
        with environment.variables({name: str(value) for name, value in variables.items()}):
            yield
