"""Deploys the application on Ray Serve, or rolls it out over the one that is there."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import ray
from ray import serve

from ldlage import console
from ldlage.config import ServeConfig
from ldlage.errors import UserError
from ldlage.inference.predictor import Model
from ldlage.runtime import compat
from ldlage.runtime.resources import Capacity
from ldlage.runtime.serve import NAME, NO_ACCESS_LOG, Arguments, build, reachable_host, reservation, working_model
from ldlage.serving import access

DEPLOYED = b"ldlage-deployed"  # in Ray's key-value store: the arguments of the last deployment that worked
HOST, PORT = "127.0.0.1", 8000
MAX_REPLICAS = 64  # by default, where an autoscaler adds nodes for them


def deploy(
    model: Model, settings: ServeConfig, capacity: Capacity, host: str | None, port: int | None, key_digest: str | None
) -> str:
    """Returns the endpoint's URL once the model answers there."""
    room = capacity.units if capacity.on_gpu else max(1, capacity.units // 2)
    if capacity.autoscales:
        room = max(settings.min_replicas, settings.max_replicas or MAX_REPLICAS)
    elif settings.min_replicas > room:
        raise UserError(f"serve.min_replicas={settings.min_replicas} is more than the {room} that fit here.")
    replicas = {"min_replicas": settings.min_replicas, "max_replicas": min(room, settings.max_replicas or room)}
    url = _start(host, port, key_digest)
    which = {"model": model.url, "model_id": model.card.id, "code": model.code}
    _roll_out(Arguments(**which, gpu=capacity.on_gpu, key_digest=key_digest, **replicas), capacity)
    return url


def _start(host: str | None, port: int | None, key_digest: str | None) -> str:
    """Starts Serve unless it runs. It listens where it was first started, for every application."""
    if (running := compat.serve_address()) is None:
        running = host or HOST, port or PORT
        access.require_key_on(running[0], key_digest)
        serve.start(http_options={"host": running[0], "port": running[1]}, logging_config=NO_ACCESS_LOG)
    if (host or running[0], port or running[1]) != running:
        raise UserError(f"Serve listens on {running[0]}, port {running[1]}, here. Leave out --host and --port.")
    access.require_key_on(reachable_host(), key_digest)
    host, port = running
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _roll_out(arguments: Arguments, capacity: Capacity) -> None:
    stored = compat.kv_get(DEPLOYED) if NAME in serve.status().applications else None
    before = Arguments.model_validate_json(stored) if stored else None
    if before and before.key_digest and not arguments.key_digest:
        raise UserError(f"The endpoint has a key. Put it, or a new one, in {access.KEY_VARIABLE}.")
    if before:  # the cluster may lack a credential or a package that this process has
        trial = ray.remote(num_cpus=0, max_calls=1)(lambda: working_model(arguments.model, "cpu", arguments.code).url)
        ray.get(trial.remote())
    else:
        capacity.wait_until_free([reservation(arguments.gpu)] * arguments.min_replicas)
    try:
        serve.run(build(arguments), name=NAME)
    except RuntimeError as error:
        status = serve.status().applications.get(NAME)
        messages = [each.message for each in status.deployments.values() if each.message] if status else []
        cause = (messages or [str(error)])[0].strip().splitlines()[-1].removeprefix("ldlage.errors.UserError: ")
        if before:  # or Serve would replace a lost replica with one that fails
            serve.run(build(before), name=NAME)
            raise UserError(f"The replicas did not start: {cause} The old model is serving.") from error
        serve.delete(NAME)
        raise UserError(f"The replicas did not start: {cause}") from error
    compat.kv_put(DEPLOYED, arguments.model_dump_json().encode())


@contextmanager
def until_stopped() -> Iterator[None]:
    """Serves on after its block. SIGTERM is caught from the start, since /healthz answers before a roll-out ends."""
    stopped = threading.Event()
    before = signal.signal(signal.SIGTERM, lambda *_: stopped.set())
    try:
        yield
        console.info(f"  To replace it: ldlage serve MODEL --address {ray.get_runtime_context().gcs_address}")
        stopped.wait()
    finally:
        signal.signal(signal.SIGTERM, before)
        serve.shutdown()  # lets requests that have begun finish
