"""Starts a private Ray, or joins a cluster, and keeps it quiet."""

import functools
import io
import logging
import os
import secrets
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any
from unittest import mock

import pyarrow as pa
import pyarrow.fs
import ray
import ray.data
from ray._private import node, parameter, ray_constants, worker
from ray.data._internal.logging import SessionFileHandler
from ray.exceptions import AuthenticationError, RayTaskError
from ray.experimental import internal_kv

from ldlage.errors import UserError
from ldlage.io import filesystems, storage
from ldlage.runtime import environment, nodes

EMBEDDED = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, this puts Ray's listeners on 127.0.0.1
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",  # Train moves from one state to the next only this often
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # a process for each run, which waits for a cloud to take a node back
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


@contextmanager
def session(address: str | None = None, reads: Sequence[str] = (), writes: Sequence[str] = ()) -> Iterator[None]:
    """Ray for the length of a command whose workers use these URLs. A caller's own connection is used and left open."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            log = stack.enter_context(_chatter_to_log())
            _connect(address or os.environ.get("RAY_ADDRESS") or "local", stack)
            logging.getLogger("ray").addHandler(log)  # again: connecting takes it off
        nodes.require_shared(reads, writes)
        with _own_errors():
            yield


@contextmanager
def _own_errors() -> Iterator[None]:
    """A task's UserError as itself."""
    try:
        yield
    except RayTaskError as error:
        if isinstance(error.cause, UserError):
            raise error.cause from None
        raise


def _connect(address: str, stack: ExitStack) -> None:
    if address == "local":
        _ensure_token()
        stack.enter_context(mock.patch.dict(os.environ, EMBEDDED | environment.for_torch()))
        stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))  # read at import
        # Even with the dashboard and usage reports off, this process asks cloud metadata servers where it runs.
        stack.enter_context(mock.patch.object(node.Node, "start_api_server"))
        # Its agent would take a fixed port, and a cluster started on this machine meanwhile could then run no job.
        any_port = functools.partial(parameter.RayParams, dashboard_agent_listen_port=0)
        stack.enter_context(mock.patch.object(parameter, "RayParams", any_port))
    try:
        ray.init(address, log_to_driver=False, configure_logging=False)
    except (ConnectionError, AuthenticationError, ValueError) as error:
        raise UserError(f"Cannot join Ray at {address}: {error}") from error
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False


def has_dashboard() -> bool:
    key, namespace = ray_constants.DASHBOARD_ADDRESS, ray_constants.KV_NAMESPACE_DASHBOARD
    return internal_kv._internal_kv_exists(key, namespace=namespace)


def _ensure_token() -> None:
    """Where Ray would make it, but without the line that its C++ side then prints."""
    path = Path.home() / ".ray" / "auth_token"
    with suppress(OSError):  # there is one already, or Ray will say what is wrong
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(secrets.token_hex(32))


@contextmanager
def _chatter_to_log() -> Iterator[logging.Handler]:
    """Sends what Ray would print to ldlage-driver.log, among the other logs of its session."""
    log = SessionFileHandler("ldlage-driver.log")
    log.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    with ExitStack() as stack:
        stack.callback(log.close)
        for name in ("ray", "ray.data", "ray.train", "ray.tune", "ray.serve"):
            stack.enter_context(mock.patch.object(logging.getLogger(name), "handlers", [log]))
        # Such as that a worker has died. Ray prints these to standard output, where a command's results go.
        notice = logging.getLogger("ray").warning
        stack.enter_context(mock.patch.object(worker, "print_to_stdstream", lambda data, **_: notice(data["lines"])))
        yield log


@contextmanager
def scratch(folder: str) -> Iterator[dict[str, Any]]:
    """Arguments for a RunConfig of Train or Tune. They want storage that every node reaches, and we keep none of it."""
    url = storage.join(folder, ".ray")
    fs, path = filesystems.filesystem(url)
    remote = None if storage.is_local(url) else pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(fs))
    try:
        yield {"name": uuid.uuid4().hex, "storage_path": path, "storage_filesystem": remote}
    finally:
        storage.remove(url)


@contextmanager
def quiet_tune() -> Iterator[None]:
    """Tune prints even at verbose=0, writes logs that we have no use for, and would make Ctrl-C a success."""
    quiet = {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_DISABLE_SIGINT_HANDLER": "1"}
    misses_them = logging.getLogger("ray.tune.analysis.experiment_analysis")
    with (
        mock.patch.dict(os.environ, quiet),
        mock.patch.object(misses_them, "disabled", True),
        redirect_stdout(io.StringIO()),
    ):
        yield


def map_tables(
    function: Callable[[pa.Table], pa.Table], tables: Sequence[pa.Table], beside_me: int = 0
) -> ray.data.Dataset:
    """Ray Data's lazy `function(table)` for each table, one task each, in order.

    With `beside_me`, so many tasks at once run on this node and reserve no CPU: the caller may hold them all.
    """
    where: dict[str, Any] = {}
    if beside_me:
        where = {
            "num_cpus": 0,
            "label_selector": nodes.this_one(),
            "compute": ray.data.TaskPoolStrategy(size=beside_me),
        }
    # Ray Data would take a callable object for an actor class.
    return _blocks(tables).map_batches(lambda table: function(table), batch_size=None, batch_format="pyarrow", **where)


def map_on_actors(
    build: Callable[[], Callable[[pa.Table], pa.Table]],
    tables: Sequence[pa.Table],
    most: int,
    resources: dict[str, Any],
) -> Iterator[pa.Table]:
    """The results of `map_tables`, with a function that each actor of a pool builds once."""

    class Actor:
        def __init__(self) -> None:
            self._function = functools.cache(build)  # not yet: Ray Data would restart an actor that fails here for ever

        def __call__(self, table: pa.Table) -> pa.Table:
            return self._function()(table)

    size = min(most, len(tables))
    pool = ray.data.ActorPoolStrategy(min_size=1, max_size=size, initial_size=size)
    found = results(
        _blocks(tables).map_batches(Actor, batch_size=None, batch_format="pyarrow", compute=pool, **resources)
    )
    with _without_stderr():  # Ray's C++ side warns of how Ray Data itself starts any actor (ray-project/ray#53727)
        first = next(found)
    yield first
    yield from found


@contextmanager
def _without_stderr() -> Iterator[None]:
    with open(os.dup(2), "wb") as saved, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved.fileno(), 2)


def _blocks(tables: Sequence[pa.Table]) -> ray.data.Dataset:
    dataset = ray.data.from_blocks(list(tables))
    dataset.context.execution_options.preserve_order = True
    dataset.context.raise_original_map_exception = True
    return dataset


def results(dataset: ray.data.Dataset) -> Iterator[pa.Table]:
    with _own_errors():
        yield from dataset.iter_batches(batch_size=None, batch_format="pyarrow")
