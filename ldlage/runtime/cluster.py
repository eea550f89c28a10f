"""Starts a private Ray, or joins a cluster, and keeps it quiet."""

import io
import logging
import os
import secrets
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import pyarrow.fs
import ray
import ray.data
from ray.exceptions import AuthenticationError, RayTaskError

from ldlage.errors import UserError
from ldlage.io import filesystems, storage
from ldlage.runtime import compat, environment
from ldlage.runtime.paths import SharedPaths, shared_paths

PRIVATE_VARIABLES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, this puts Ray's listeners on 127.0.0.1
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",  # Train moves from one state to the next only this often
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # a process for each run, which waits for a cloud to take a node back
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
MAX_TEMP_PATH = 32  # bytes: Ray puts its sockets some 70 below, and a socket's path may have 103


def is_private(address: str | None) -> bool:
    """Whether a session would start a Ray of its own, which ends with it."""
    return not ray.is_initialized() and (address or os.environ.get("RAY_ADDRESS") or "local") == "local"


@contextmanager
def session(
    address: str | None = None, reads: Sequence[str] = (), writes: Sequence[str] = (), serves: bool = False
) -> Iterator[SharedPaths]:
    """Provides Ray to a command whose workers use these URLs. A caller's own connection is used, and left open."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            log = stack.enter_context(_output_to_log())
            _connect(address, stack, serves)
            logging.getLogger("ray").addHandler(log)  # again: connecting takes it off
        stack.enter_context(unwrapping_errors())
        yield stack.enter_context(shared_paths(reads, writes))


@contextmanager
def unwrapping_errors() -> Iterator[None]:
    """Raises a task's UserError as itself."""
    try:
        yield
    except RayTaskError as error:
        if isinstance(error.cause, UserError):
            raise error.cause from None
        raise


def _connect(address: str | None, stack: ExitStack, serves: bool) -> None:
    runtime_env = None
    if is_private(address):
        runtime_env = {"worker_process_setup_hook": "ldlage.runtime.compat.keep_serve_on_loopback"} if serves else None
        address, variables = "local", PRIVATE_VARIABLES | environment.for_torch() | token_variables()
        if len(os.fsencode(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir())) > MAX_TEMP_PATH:
            variables["RAY_TMPDIR"] = "/tmp"
        stack.enter_context(environment.variables(variables))
        stack.enter_context(compat.private_startup())
    try:
        ray.init(address, log_to_driver=False, configure_logging=False, runtime_env=runtime_env)
    except (ConnectionError, AuthenticationError, ValueError) as error:
        raise UserError(f"Cannot join Ray at {address or os.environ.get('RAY_ADDRESS')}: {error}") from error
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False


def token_variables() -> dict[str, str]:
    """Saves a token where Ray would, without the line that Ray prints. In a read-only home, it goes in a variable."""
    path, token = os.path.expanduser("~/.ray/auth_token"), secrets.token_hex(32)
    with suppress(OSError):
        Path(path).parent.mkdir(mode=0o700, exist_ok=True)
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(token)
    given = os.path.exists(path) or os.environ.keys() & {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"}
    return {} if given else {"RAY_AUTH_TOKEN": token}


@contextmanager
def _output_to_log() -> Iterator[logging.Handler]:
    """Sends what Ray would print to ldlage-driver.log, among the other logs of its session."""
    log = compat.session_log("ldlage-driver.log")
    log.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    with ExitStack() as stack:
        stack.callback(log.close)
        for logger in map(logging.getLogger, ("ray", "ray.data", "ray.train", "ray.tune", "ray.serve")):
            stack.callback(setattr, logger, "handlers", logger.handlers)
            logger.handlers = [log]
        stack.enter_context(compat.notices_to(logging.getLogger("ray").warning))
        yield log


class _BucketHandler(pyarrow.fs.FSSpecHandler):
    def create_dir(self, path: str, recursive: bool) -> None:
        """Does nothing, since a bucket needs no folders. s3fs would try to create a bucket whose root is hidden."""


@contextmanager
def run_storage(folder: str) -> Iterator[dict[str, Any]]:
    """Gives the arguments of a RunConfig. Train and Tune want storage that every node reaches; we keep none of it."""
    url = storage.join(folder, ".ray")
    fs, path = filesystems.filesystem(url)
    bucket = None if storage.is_local(url) else pyarrow.fs.PyFileSystem(_BucketHandler(fs))
    storage.remove(url)  # or Train would resume a killed run's bookkeeping
    try:
        name = folder.rpartition("/")[2].encode(errors="replace").decode()  # which the dashboard shows
        yield {"name": name, "storage_path": path, "storage_filesystem": bucket}
    finally:
        storage.remove(url)


@contextmanager
def quiet_tune() -> Iterator[None]:
    """Keeps Tune from printing at verbose=0, from writing logs that we delete, and from making Ctrl-C a success."""
    variables = {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_DISABLE_SIGINT_HANDLER": "1"}
    misses_the_logs = logging.getLogger("ray.tune.analysis.experiment_analysis")
    misses_the_logs.disabled = True
    try:
        with environment.variables(variables), redirect_stdout(io.StringIO()), compat.tune_without_credentials():
            yield
    finally:
        misses_the_logs.disabled = False
