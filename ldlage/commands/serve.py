"""`ldlage serve`: puts a model behind an HTTP endpoint."""

import socket
from contextlib import nullcontext
from dataclasses import dataclass

from ldlage import console
from ldlage.config import Overrides
from ldlage.errors import UserError
from ldlage.inference.card import SYNTHETIC_WARNING
from ldlage.io import storage
from ldlage.io.recipes import Recipes, load_settings
from ldlage.runtime import cluster, ingress, resources
from ldlage.runtime.deploy import HOST, PORT, deploy, until_stopped
from ldlage.runtime.serve import working_model
from ldlage.serving import access


@dataclass(frozen=True)
class Endpoint:
    url: str
    model: str  # its ID


def serve(
    model: storage.PathLike,
    *,
    host: str | None = None,
    port: int | None = None,
    code: storage.PathLike | None = None,
    config: Recipes = None,
    overrides: Overrides | None = None,
    address: str | None = None,
) -> Endpoint:
    """Serves a model until Ctrl-C. On a cluster, or a connected Ray, it deploys or updates, and returns.

    A model that does not work is refused, and the one before it goes on serving.
    """
    settings, key_digest = load_settings(config, overrides, ["serve"]).serve, access.key_digest()
    loaded = working_model(storage.to_url(model), "cpu", code)
    if private := cluster.is_private(address):
        access.require_key_on(host or HOST, key_digest)
        _require_free(host or HOST, port or PORT)

    demand = resources.Demand(settings.device, settings.min_replicas, settings.wait_seconds, "serve.min_replicas")
    with (
        ingress.local_haproxy(host or HOST) if private else nullcontext(),
        cluster.session(address, reads=[loaded.url], serves=True) as paths,
        until_stopped() if private else nullcontext(),
    ):
        capacity = resources.request(demand, paths)
        url = deploy(loaded, settings, capacity, host, port, key_digest)
        if loaded.card.synthetic:
            console.info(SYNTHETIC_WARNING)
        console.info(f"Serving model {loaded.card.id} on {capacity.unit}s at {url}, with the API at {url}/docs")
    return Endpoint(url, loaded.card.id)


def _require_free(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on {host}, port {port}: {error}. Choose another --port or --host.") from error
