"""Each private name of Ray's that compat.py uses still does what it is used for.

test_cluster.py checks the effects of the private start-up, the log and the notices on a running Ray, and
test_autoscaler.py those of the autoscaler's status.
"""

import inspect
import os

import pytest
from ray._private import node, parameter, services, worker
from ray.data._internal.execution import streaming_executor_state
from ray.train import RunConfig
from ray.train.torch import TorchTrainer
from ray.train.v2._internal.execution.scaling_policy import scaling_policy
from ray.tune.execution.class_cache import _ActorClassCache
from ray.util import placement_group, remove_placement_group
from support import wait_for

from ldlage.runtime import compat

pytestmark = pytest.mark.usefixtures("ray_session")


def test_ray_still_looks_up_the_names_that_are_replaced():
    assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(services)
    assert "self.start_api_server(" in inspect.getsource(node.Node)
    assert "parameter.RayParams(" in inspect.getsource(worker.init)
    options = inspect.signature(parameter.RayParams).parameters
    assert {"dashboard_agent_listen_port", "no_monitor", "include_log_monitor"} <= options.keys()
    assert "timeout=WAIT_FOR_TASK_COMPLETION_TIMEOUT_S" in inspect.getsource(streaming_executor_state)
    assert "print_to_stdstream(" in inspect.getsource(worker.listen_error_messages)


def test_the_key_value_store():
    compat.kv_put(b"ldlage-test/a", b"1")
    assert (compat.kv_list(b"ldlage-test/"), compat.kv_get(b"ldlage-test/a")) == ([b"ldlage-test/a"], b"1")
    compat.kv_delete(b"ldlage-test/a")
    assert compat.kv_get(b"ldlage-test/a") is None


def test_a_private_ray_has_no_dashboard_and_no_autoscaler_but_lists_waiting_groups():
    assert not compat.has_dashboard() and not compat.has_autoscaler()
    group = placement_group([{"GPU": 1}] * 2)
    try:
        assert wait_for(lambda: compat.autoscaler_status().pending, 30) == {group.id.hex(): [{"GPU": 1}] * 2}
    finally:
        remove_placement_group(group)


def test_trains_idle_actors_and_its_request_for_resources(tmp_path):
    first, second = (TorchTrainer(print, run_config=RunConfig(storage_path=str(tmp_path))) for _ in range(2))
    usual = [type(each).__name__ for each in first._create_default_callbacks()]
    compat.drop_idle_actors(first)
    assert set(usual) - {type(each).__name__ for each in first._create_default_callbacks()} == {
        "DatasetsCallback",
        "PlacementGroupCleanerCallback",
    }
    assert "self._create_default_callbacks()" in inspect.getsource(TorchTrainer.fit)
    assert 'f"train-{' in inspect.getsource(scaling_policy)
    for trainer in (first, second):
        compat.cancel_last_request(trainer, str(tmp_path))
    assert compat.kv_get(f"ldlage-train/{tmp_path}".encode()) == second.train_run_context.run_id.encode()


def test_tune_hands_no_credential_to_its_actors(monkeypatch):
    def variables():
        return _ActorClassCache().get(type("Trainable", (), {}))._default_options["runtime_env"]["env_vars"]

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    with compat.tune_without_credentials():
        assert "AWS_SECRET_ACCESS_KEY" not in variables()
    assert "AWS_SECRET_ACCESS_KEY" in variables()


def test_serve_is_asked_without_being_started():
    assert compat.serve_address() is None and compat.serve_uses_haproxy() is False


def test_native_output_is_hidden_only_for_a_while(capfd):
    with compat.without_native_stderr():
        os.write(2, b"hidden")
    os.write(2, b"shown")
    assert capfd.readouterr().err == "shown"
