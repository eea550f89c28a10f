"""The Ray Serve application. `ldlage serve` deploys it, and a RayService imports `ldlage.runtime.serve:build`."""

import os
import pickle
import time
import uuid
from collections.abc import Iterator

import numpy as np
import torch
from fastapi import FastAPI
from pydantic import BaseModel, ConfigDict
from ray import serve

from ldlage.errors import UserError
from ldlage.inference import store
from ldlage.inference.predictor import Model, load
from ldlage.models.user_code import Source, UserCode
from ldlage.runtime import compat, ingress
from ldlage.serving import access, admission, api
from ldlage.serving.metrics import Metrics

NAME = "ldlage"
REQUESTS_PER_REPLICA, QUEUED_REQUESTS = admission.MAX_ARRIVING + admission.MAX_WAITING + 128, 256
CHECK_SECONDS = 5
NO_ACCESS_LOG = {"enable_access_log": False}
METRICS = b"ldlage-metrics/"  # in Ray's key-value store, where each replica leaves its own at each health check


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str  # a URL or path that every node can read
    model_id: str | None = None  # that every replica must serve; by default, that of the model there now
    code: str | UserCode | None = None  # for a model with the user's own code: such a path, or the file's text
    gpu: bool = False
    min_replicas: int = 1
    max_replicas: int = 1
    key_digest: str | None = None  # else that of the key in the replica's environment


def reservation(gpu: bool) -> dict[str, float]:
    """Reserves half of what a replica uses, so that an update has room to start the new ones beside the old."""
    return {"GPU": 0.5} if gpu else {"CPU": 1}


def build(arguments: Arguments) -> serve.Application:
    if arguments.model_id is None:
        arguments = arguments.model_copy(update={"model_id": store.read_card(store.find(arguments.model)).id})
    reserved = reservation(arguments.gpu)
    deployment = serve.deployment(
        Replica,
        name="predictor",
        ray_actor_options={"num_cpus": reserved.get("CPU", 0), "num_gpus": reserved.get("GPU", 0)},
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


def working_model(url: str, device: str, code: Source = None, model_id: str | None = None) -> Model:
    model = load(store.find_pinned(url, model_id) if model_id else url, device, code=code)
    if model_id not in (None, model.card.id):
        raise UserError(f"{model.url} now holds model {model.card.id}, not {model_id}. Deploy again to serve it.")
    trial = model.outputs(
        [np.random.default_rng(0).integers(256, size=(1, *model.card.preprocessing.shape), dtype="u1")]
    )
    if not np.isfinite(trial.logits).all():
        raise UserError(f"The model in {model.url} answers NaN.")
    return model


def reachable_host() -> str:
    """The address on which others can reach a replica."""
    address, exposed = compat.serve_address(), compat.serve_uses_haproxy() and ingress.ON_LOOPBACK not in os.environ
    return address[0] if address and not exposed else "0.0.0.0"


@serve.ingress()
class Replica:
    def __init__(self, arguments: Arguments) -> None:
        self._key_digest = arguments.key_digest or access.key_digest()
        access.require_key_on(reachable_host(), self._key_digest)
        torch.set_num_threads(1)  # threads that run a batch each do more than threads that share one
        device = "cuda" if arguments.gpu else "cpu"
        self._model = working_model(arguments.model, device, arguments.code, arguments.model_id)
        self._name = uuid.uuid4().hex[:8]
        self._metrics = Metrics(self._model.card.id, self._name)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return api.create(self._model, self._metrics, self._key_digest, self._others_metrics)

    async def check_health(self) -> None:
        compat.kv_put(METRICS + self._name.encode(), pickle.dumps((time.time(), self._metrics.text())))

    def _others_metrics(self) -> Iterator[bytes]:
        for key in compat.kv_list(METRICS):
            if key != METRICS + self._name.encode() and (stored := compat.kv_get(key)):
                written, text = pickle.loads(stored)
                if time.time() - written < 24 * CHECK_SECONDS:
                    yield text
                else:  # that replica is gone
                    compat.kv_delete(key)
