"""`ldlage serve`: deploys a model on Ray Serve, or rolls it out over the one that is there."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import ray
from ray import serve as ray_serve
from ray.experimental import internal_kv

from ldlage import console
from ldlage.config import Overrides, ServeConfig, TrainConfig
from ldlage.errors import UserError
from ldlage.inference.card import SYNTHETIC_WARNING
from ldlage.io import storage
from ldlage.io.recipes import Recipes, load_settings
from ldlage.runtime import cluster
from ldlage.runtime import serve as app
from ldlage.runtime.capacity import Capacity
from ldlage.serving import access

DEPLOYED = b"ldlage-deployed"  # in Ray's key-value store: the arguments of the last deployment that worked
HOST, PORT = "127.0.0.1", 8000


@dataclass(frozen=True)
class Endpoint:
    url: str
    model: str  # its ID


def serve(
    model: storage.PathLike,
    *,
    host: str | None = None,
    port: int | None = None,
    config: Recipes = None,
    overrides: Overrides | None = None,
    address: str | None = None,
) -> Endpoint:
    """On a cluster, or a Ray that is already connected, it deploys or updates and returns. Else it serves until Ctrl-C.

    A model that does not work is refused, and the one before it goes on serving.
    """
    settings, digest = load_settings(config, overrides, ["serve"]).serve, access.key_digest()
    loaded = app.working_model(storage.to_url(model), "cpu")
    private = not ray.is_initialized() and (address or os.environ.get("RAY_ADDRESS") or "local") == "local"
    if private:
        access.require_key_on(host or HOST, digest)
        _require_free(host or HOST, port or PORT)
    with cluster.session(address, reads=[loaded.url]), _until_stopped() if private else nullcontext():
        arguments = _arguments(loaded.url, settings, digest)
        url = _start(host, port, digest)
        _roll_out(arguments)
        if loaded.card.synthetic:
            console.info(SYNTHETIC_WARNING)
        console.info(f"Serving model {loaded.card.id} at {url}, with the API at {url}/docs")
        if private:
            console.info(f"  To replace it: ldlage serve MODEL --address {ray.get_runtime_context().gcs_address}")
    return Endpoint(url, loaded.card.id)


def _require_free(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on {host}, port {port}: {error}. Choose another --port or --host.") from error


def _arguments(url: str, settings: ServeConfig, digest: str | None) -> app.Arguments:
    capacity = Capacity.of(TrainConfig(device=settings.device)).await_workers()
    room = capacity.units if capacity.on_gpu else max(1, capacity.units // 2)
    if settings.min_replicas > room:
        raise UserError(f"serve.min_replicas={settings.min_replicas} is more than the {room} that fit here.")
    replicas = {"min_replicas": settings.min_replicas, "max_replicas": min(room, settings.max_replicas or room)}
    return app.Arguments(model=url, gpu=capacity.on_gpu, key_digest=digest, **replicas)


def _start(host: str | None, port: int | None, digest: str | None) -> str:
    """Serve listens where it was first started, for every application."""
    if (running := app.http_options()) is None:
        access.require_key_on(host or HOST, digest)
        ray_serve.start(http_options={"host": host or HOST, "port": port or PORT}, logging_config=app.NO_ACCESS_LOG)
        running = app.http_options()
    assert running
    if (host or running.host, port or running.port) != (running.host, running.port):
        raise UserError(f"Serve listens on {running.host}, port {running.port}, here. Leave out --host and --port.")
    access.require_key_on(app.reachable_host(), digest)
    return f"http://{f'[{running.host}]' if ':' in str(running.host) else running.host}:{running.port}"


def _roll_out(arguments: app.Arguments) -> None:
    before = internal_kv._internal_kv_get(DEPLOYED) if app.NAME in ray_serve.status().applications else None
    if before and app.Arguments.model_validate_json(before).key_digest and not arguments.key_digest:
        raise UserError(f"The endpoint has a key. Put it, or a new one, in {access.KEY_VARIABLE}.")
    trial = ray.remote(num_cpus=0, max_calls=1)(lambda: app.working_model(arguments.model, "cpu").card.id)
    if before:  # the cluster may lack a credential or a package that this process has
        ray.get(trial.remote())
    try:
        ray_serve.run(app.build(arguments), name=app.NAME)
    except RuntimeError as error:
        status = ray_serve.status().applications.get(app.NAME)
        said = [each.message for each in status.deployments.values() if each.message] if status else []
        cause = (said or [str(error)])[0].strip().splitlines()[-1].removeprefix("ldlage.errors.UserError: ")
        if before:  # or Serve would replace a lost replica with one that fails
            ray_serve.run(app.build(app.Arguments.model_validate_json(before)), name=app.NAME)
        else:
            ray_serve.delete(app.NAME)
        raise UserError(f"The replicas did not start: {cause}{' The old model is serving.' * bool(before)}") from error
    internal_kv._internal_kv_put(DEPLOYED, arguments.model_dump_json().encode())


@contextmanager
def _until_stopped() -> Iterator[None]:
    """Serves on after its block. SIGTERM is caught from the start, since /healthz answers before a roll-out ends."""
    stopped = threading.Event()
    before = signal.signal(signal.SIGTERM, lambda *_: stopped.set())
    try:
        yield
        stopped.wait()
    finally:
        signal.signal(signal.SIGTERM, before)
        ray_serve.shutdown()  # lets requests that have begun finish
