"""The Ray Serve application. `ldlage serve` deploys it, and a RayService imports `ldlage.runtime.serve:build`."""

import pickle
import time
import uuid
from collections.abc import Iterator

import numpy as np
import torch
from fastapi import FastAPI
from pydantic import BaseModel, ConfigDict
from ray import serve
from ray.experimental import internal_kv
from ray.serve._private import constants
from ray.serve.config import HTTPOptions
from ray.serve.context import _get_global_client

from ldlage.errors import UserError
from ldlage.inference.predictor import Model, load
from ldlage.serving import access, api
from ldlage.serving.metrics import Metrics

NAME = "ldlage"
REQUESTS_PER_REPLICA, QUEUED_REQUESTS = 128, 256
CHECK_SECONDS = 5
NO_ACCESS_LOG = {"enable_access_log": False}
METRICS = b"ldlage-metrics/"  # in Ray's key-value store, where each replica leaves its own at each health check


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str  # a URL or path that every node can read
    gpu: bool = False
    min_replicas: int = 1
    max_replicas: int = 1
    key_digest: str | None = None  # else that of the key in the replica's environment


def build(arguments: Arguments) -> serve.Application:
    """A replica reserves half of what it uses, so that an update has room to start the new ones beside the old."""
    deployment = serve.deployment(
        Replica,
        name="predictor",
        ray_actor_options={"num_cpus": 0, "num_gpus": 0.5} if arguments.gpu else {"num_cpus": 1},
        autoscaling_config={
            "min_replicas": arguments.min_replicas,
            "max_replicas": max(arguments.min_replicas, arguments.max_replicas),
            "target_ongoing_requests": 8,
            "upscale_delay_s": 5,
            "downscale_delay_s": 120,
        },
        max_ongoing_requests=REQUESTS_PER_REPLICA,
        max_queued_requests=QUEUED_REQUESTS,
        backpressure_config={"retry_after_s": 1},
        max_surge_percent=100,
        max_constructor_retry_count=2,
        health_check_period_s=CHECK_SECONDS,
        logging_config=NO_ACCESS_LOG,
    )
    return deployment.bind(arguments)


def working_model(url: str, device: str) -> Model:
    model = load(url, device)
    trial = model.outputs(
        [np.random.default_rng(0).integers(256, size=(1, *model.card.preprocessing.shape), dtype="u1")]
    )
    if not np.isfinite(trial.logits).all():
        raise UserError(f"The model in {model.url} answers NaN.")
    return model


def http_options() -> HTTPOptions | None:
    """Of the Serve that runs on this cluster, if one does."""
    client = _get_global_client(raise_if_no_controller_running=False)
    return client.http_config if client else None


def reachable_host() -> str:
    """Behind HAProxy, replicas listen on every interface, whatever the options say."""
    options = http_options()
    return options.host if options and options.host and not constants.RAY_SERVE_ENABLE_HA_PROXY else "0.0.0.0"


@serve.ingress()
class Replica:
    def __init__(self, arguments: Arguments) -> None:
        self._key_digest = arguments.key_digest or access.key_digest()
        access.require_key_on(reachable_host(), self._key_digest)
        torch.set_num_threads(1)  # threads that run a batch each do more than threads that share one
        self._model = working_model(arguments.model, "cuda" if arguments.gpu else "cpu")
        self._name = uuid.uuid4().hex[:8]
        self._metrics = Metrics(self._model.card.id, self._name)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return api.create(self._model, self._metrics, self._key_digest, self._others_metrics)

    async def check_health(self) -> None:
        internal_kv._internal_kv_put(METRICS + self._name.encode(), pickle.dumps((time.time(), self._metrics.text())))

    def _others_metrics(self) -> Iterator[bytes]:
        for key in internal_kv._internal_kv_list(METRICS):
            if key != METRICS + self._name.encode() and (stored := internal_kv._internal_kv_get(key)):
                written, text = pickle.loads(stored)
                if time.time() - written < 24 * CHECK_SECONDS:
                    yield text
                else:  # that replica is gone
                    internal_kv._internal_kv_del(key)
