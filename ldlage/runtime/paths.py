"""Refuses a local path that a node does not see, whether the node runs now or comes later."""

import os
import socket
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import ray

from ldlage.errors import UserError
from ldlage.io import storage
from ldlage.io.filesystems import file_of
from ldlage.models import user_code
from ldlage.runtime import compat

NO_SHARED_DISK = "LDLAGE_NO_SHARED_DISK"  # set in a job, which is then refused before any node is started for it
NODE_ID = "ray.io/node-id"


@dataclass(frozen=True)
class SharedPaths:
    witnesses: dict[str, str]  # for each local path of a command, a file that a node sees if it shares that path

    def check(self) -> None:
        """Checks the node that this runs on."""
        for url, file in self.witnesses.items():
            if not os.path.exists(file):
                raise UserError(
                    f"The node {socket.gethostname()} cannot reach {url}. "
                    "Use a bucket, or a file system that every node mounts at that path."
                )

    def guarded[**Arguments, Returned](self, function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
        """Makes a function check its node first, which would otherwise write to a disk of its own.

        The function also takes along the command's `--code`.
        """

        def checked(*args: Any, **options: Any) -> Any:  # Ray cannot pickle the type parameters
            self.check()
            return function(*args, **options)

        return user_code.carrying(checked)

    def check_running_nodes(self) -> None:
        check = ray.remote(num_cpus=0)(lambda: self.check())
        if self.witnesses:
            ray.get([check.options(label_selector={NODE_ID: node}).remote() for node in _other_nodes()])


@contextmanager
def shared_paths(reads: Sequence[str], writes: Sequence[str]) -> Iterator[SharedPaths]:
    """Gives each local path a file that nodes can look for: an input itself, or a marker near an output."""
    inputs = {url: file for url in reads if storage.is_local(file := file_of(url)) and os.path.exists(file)}
    markers = {url: _marker_near(url) for url in writes if storage.is_local(url)}
    if not _other_nodes() and not compat.has_autoscaler():
        inputs = markers = {}
    if (markers or inputs) and os.environ.get(NO_SHARED_DISK):
        raise UserError(
            f"{next(iter(markers | inputs))} is a local path, and the cluster has or may get several nodes. "
            "Use a bucket, or pass --shared-disk if they all mount it."
        )
    with ExitStack() as stack:
        for marker in markers.values():
            stack.callback(storage.remove, marker)
            storage.write(marker, b"")
        yield SharedPaths(inputs | markers)


def this_node() -> dict[str, str]:
    """Returns a label selector for the node that this runs on."""
    return {NODE_ID: ray.get_runtime_context().get_node_id()}


def _other_nodes() -> list[str]:
    return [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["NodeID"] != this_node()[NODE_ID]]


def _marker_near(path: str) -> str:
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    return os.path.join(path, f".ldlage-{uuid.uuid4().hex}")
