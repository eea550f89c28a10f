"""A cluster's nodes: which it has or may get, and whether they all see a path."""

import os
import time
import uuid
from collections.abc import Callable, Sequence
from typing import TypeVar

import ray
from ray._private.state import state
from ray.autoscaler.sdk import request_resources

from ldlage import console
from ldlage.errors import UserError
from ldlage.io import storage

Result = TypeVar("Result")
NO_SHARED_DISK = "LDLAGE_NO_SHARED_DISK"  # set in a job, whose nodes may not have started yet and cannot be asked
UNLIMITED = 1000  # nodes in a group whose size has no limit


def resources() -> list[dict[str, float]]:
    """Of each node: those that run, or the most that an autoscaler may start, if that is more."""
    running = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    possible = []
    for group in config.node_group_configs if (config := state.get_cluster_config()) else []:
        # A group may leave its memory unstated, and then a running node like it tells.
        alike = [node for node in running if all(node.get(key, 0) == n for key, n in group.resources.items())]
        possible += [(alike[0] if alike else dict(group.resources))] * (
            group.max_count if group.max_count >= 0 else UNLIMITED
        )
    return max(running, possible, key=len)


def await_gpus(count: int, seconds: float) -> None:
    """Asks the autoscaler for them, if they are not there."""
    if ray.cluster_resources().get("GPU", 0) >= count:
        return
    console.info(
        f"Waiting up to {console.duration(seconds)} for the autoscaler to bring up {console.plural(count, 'GPU')}"
    )
    deadline = time.monotonic() + seconds
    request_resources(bundles=[{"GPU": 1}] * count)
    try:
        while (found := ray.cluster_resources().get("GPU", 0)) < count:
            if time.monotonic() > deadline:
                raise UserError(
                    f"The cluster has {found:g} of {console.plural(count, 'GPU')} after {console.duration(seconds)}. "
                    "See `ray status` for the cause, or raise train.wait_seconds."
                )
            time.sleep(1)
    finally:
        request_resources(bundles=[])  # or the nodes would never be released


def this_one() -> dict[str, str]:
    """As a label selector."""
    return {"ray.io/node-id": ray.get_runtime_context().get_node_id()}


def run_where(unit: str, cpus: int, job: Callable[[], Result]) -> Result:
    """Here, if this node has any of the unit, GPU or CPU. A head often has none, and then another node runs the job."""
    if any(node["Resources"].get(unit) for node in ray.nodes() if node["NodeID"] in this_one().values()):
        return job()
    elsewhere = ray.remote(num_cpus=cpus, num_gpus=int(unit == "GPU"), max_calls=1)(lambda: console.overheard(job))
    result, said = ray.get(elsewhere.remote())
    if said:
        console.info(said.rstrip())
    return result


def require_shared(reads: Sequence[str], writes: Sequence[str]) -> None:
    """Refuses a local path that another running node does not see. Each output's parent is tried with a marker."""
    others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] not in this_one().values()]
    paths = {url: file for url in reads if storage.is_local(file := url.rpartition("::")[2])}
    markers = {url: _marker_near(url) for url in writes if storage.is_local(url)}
    if (paths | markers) and os.environ.get(NO_SHARED_DISK) and len(resources()) > 1:
        raise UserError(
            f"{next(iter(markers | paths))} is a local path, and the cluster has several nodes. "
            "Use a bucket, or pass --shared-disk if they all mount it."
        )
    if not others or not paths | markers:
        return
    files = [*(paths | markers).values()]
    sees = ray.remote(num_cpus=0)(lambda: [os.path.exists(file) for file in files])
    try:
        for marker in markers.values():
            storage.write(marker, b"")
        for node in others:
            asking = sees.options(label_selector={"ray.io/node-id": node["NodeID"]})
            for url, seen in zip(paths | markers, ray.get(asking.remote()), strict=True):
                if not seen:
                    raise UserError(
                        f"The node {node['NodeManagerHostname']} cannot reach {url}. "
                        "Use a bucket, or a file system that every node mounts at that path."
                    )
    finally:
        for marker in markers.values():
            storage.remove(marker)


def _marker_near(path: str) -> str:
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    return os.path.join(path, f".ldlage-{uuid.uuid4().hex}")
