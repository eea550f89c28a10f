"""Every use of a name that Ray 2.61 does not publish, each with its reason.

tests/runtime/test_compat.py fails if Ray changes one of them. Train, Tune and Serve are imported only where they are
used, since that takes seconds.
"""

import functools
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import ray
from ray._private import node, parameter, ray_constants, worker
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
from ray.data._internal.execution import streaming_executor_state
from ray.data._internal.logging import SessionFileHandler
from ray.experimental import internal_kv


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def private_startup() -> Iterator[None]:
    """Makes `ray.init` start a Ray that listens on loopback, contacts nobody, and takes no fixed port."""
    lean: dict[str, Any] = {"dashboard_agent_listen_port": 0, "no_monitor": True, "include_log_monitor": False}
    with (
        # Ray reads the variable behind this when it is imported, which the caller may have done already.
        _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and usage reports off, that process asks cloud metadata servers where it runs.
        _replaced(node.Node, "start_api_server", lambda *args, **options: None),
        # With the agent on its fixed port, a cluster that starts on this machine meanwhile could run no job.
        # The two monitors serve an autoscaler and a driver that shows workers' logs, and take a second to stop.
        _replaced(parameter, "RayParams", functools.partial(parameter.RayParams, **lean)),
    ):
        yield


def session_log(name: str) -> logging.Handler:
    """Opens a log among those of Ray's session. That folder has no name before Ray starts, and no public one after."""
    return SessionFileHandler(name)


@contextmanager
def notices_to(log: Callable[[Any], None]) -> Iterator[None]:
    """Diverts notices such as that a worker has died, which Ray prints on standard output whatever its options."""
    with _replaced(worker, "print_to_stdstream", lambda data, **options: log(data["lines"])):
        yield


@contextmanager
def without_native_stderr() -> Iterator[None]:
    """Hides a warning about how Ray Data itself starts any actor (ray-project/ray#53727), which C++ code prints."""
    with open(os.dup(2), "wb") as saved, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved.fileno(), 2)


@contextmanager
def prompt_scheduling() -> Iterator[None]:
    """Makes Ray Data look for ended tasks more often than ten times a second, which idles a CPU for a fifth of ours."""
    with _replaced(streaming_executor_state, "WAIT_FOR_TASK_COMPLETION_TIMEOUT_S", 0.02):
        yield


# The cluster's key-value store outlives a driver. The public way, a detached actor, would cost a process.
kv_get, kv_put = internal_kv._internal_kv_get, internal_kv._internal_kv_put
kv_list, kv_delete = internal_kv._internal_kv_list, internal_kv._internal_kv_del


def has_dashboard() -> bool:
    """Whether the cluster has a dashboard. Only the driver that started Ray is told so in public."""
    key, namespace = ray_constants.DASHBOARD_ADDRESS, ray_constants.KV_NAMESPACE_DASHBOARD
    return internal_kv._internal_kv_exists(key, namespace=namespace)


def has_autoscaler() -> bool:
    """Whether version 2 of the autoscaler runs. Version 1 does not say which demands it can meet."""
    return is_autoscaler_v2(fetch_from_server=True)


@dataclass(frozen=True)
class AutoscalerStatus:
    version: int  # of the cluster's state
    version_seen: int  # the newest that the autoscaler has acted on
    pending: dict[str, list[dict[str, float]]]  # each waiting placement group's bundles, by its ID
    infeasible: set[str]  # those for which there is no room, even on the nodes that may still be added


def autoscaler_status() -> AutoscalerStatus:
    """Reads the autoscaler's answer to each placement group. In public, one that can never start merely waits."""
    reply = GetClusterStatusReply.FromString(internal_kv.internal_kv_get_gcs_client().get_cluster_status(timeout_s=30))
    cluster, autoscaler = reply.cluster_resource_state, reply.autoscaling_state
    pending = {
        group.details.partition(":")[0]: [dict(bundle.resources_bundle) for bundle in group.requests]
        for group in cluster.pending_gang_resource_requests
    }
    infeasible = {group.details.partition(":")[0] for group in autoscaler.infeasible_gang_resource_requests}
    seen = autoscaler.last_seen_cluster_resource_state_version
    return AutoscalerStatus(cluster.cluster_resource_state_version, seen, pending, infeasible)


def drop_idle_actors(trainer: Any) -> None:
    """Removes Train's manager of data sets, which gets none, and its cleaner of placement groups if that cannot work.

    Each is a process that takes over a second to start. Without a dashboard, the cleaner only takes 12 s to stop.
    """
    from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
    from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback

    idle = (DatasetsCallback,) if has_dashboard() else (DatasetsCallback, PlacementGroupCleanerCallback)
    kept = [each for each in trainer._create_default_callbacks() if not isinstance(each, idle)]
    trainer._create_default_callbacks = lambda: kept


def cancel_last_request(trainer: Any, folder: str) -> None:
    """Frees what a killed run in this folder reserved. Train would hold it for three minutes, while this run waits."""
    from ray.train.v2._internal.execution.scaling_policy.autoscaling_coordinator_client import (
        TrainAutoscalingCoordinatorClient,
    )

    key = f"ldlage-train/{folder}".encode(errors="replace")
    if last := kv_get(key):
        TrainAutoscalingCoordinatorClient(f"train-{last.decode()}").cancel_resource_request()
    kv_put(key, trainer.train_run_context.run_id.encode())


def recount_nodes() -> ray.ObjectRef:
    """Shows Train the nodes that run now. It looks every 20 s, and would start an elastic run short of a new one.

    This also starts the actor that does the counting, which Train would start only once its controller is up.
    """
    from ray.data._internal.cluster_autoscaler.default_autoscaling_coordinator import (
        get_or_create_autoscaling_coordinator,
    )

    return get_or_create_autoscaling_coordinator().get_reserved_resources.remote("ldlage", recompute=True)


@contextmanager
def tune_without_credentials() -> Iterator[None]:
    """Keeps Tune from copying the driver's AWS keys into each trial's runtime environment, which the cluster stores."""
    from ray.tune.execution import class_cache

    others = {name for name in class_cache.ENV_VARS_TO_PROPAGATE if not name.startswith("AWS_")}
    with _replaced(class_cache, "ENV_VARS_TO_PROPAGATE", others):
        yield


def serve_address() -> tuple[str, int] | None:
    """Returns the host and port of the Serve that runs on this cluster, if any. `serve.status` leaves them out."""
    from ray.serve.context import _get_global_client

    client = _get_global_client(raise_if_no_controller_running=False)
    return (client.http_config.host or "0.0.0.0", client.http_config.port) if client else None


def keep_serve_on_loopback() -> None:
    """A hook for each worker. Whatever Serve's host, a replica's gRPC and HAProxy's metrics take every interface."""
    from ray._common import tls_utils
    from ray._private.authentication import http_token_authentication as http

    add_port = tls_utils.add_port_to_grpc_server
    tls_utils.add_port_to_grpc_server = lambda server, address: add_port(server, address.replace("[::]", "127.0.0.1"))
    http.start_metrics_wsgi_server = functools.partial(http.start_metrics_wsgi_server, addr="127.0.0.1")


def serve_uses_haproxy() -> bool:
    """Whether replicas have ports of their own, which on a cluster are open to other nodes."""
    from ray.serve._private import constants

    return constants.RAY_SERVE_ENABLE_HA_PROXY
