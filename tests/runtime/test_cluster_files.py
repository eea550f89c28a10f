"""cluster/: Ray's schemas take them, their commands parse, and they keep to the rules."""

import re
import tomllib
from pathlib import Path

import botocore.session
import pytest
import ray
import yaml
from botocore.validate import ParamValidator
from command_lines import parse
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.serve.schema import HTTPOptionsSchema, ServeApplicationSchema, ServeDeploySchema

from ldlage.config import Settings
from ldlage.io.recipes import load_settings, parse_overrides
from ldlage.runtime import serve as serving

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
IMAGE = f"ldlage:{PROJECT['version']}"
PROVIDER_KEYS = {"aws": {"type", "region", "cache_stopped_nodes"}, "local": {"type", "head_ip", "worker_ips"}}


def read(name):
    return yaml.safe_load((ROOT / "cluster" / name).read_text())


@pytest.mark.parametrize("name", ["aws.yaml", "own-machines.yaml"])
def test_autoscaler_files(name):
    config = read(name)
    validate_config(prepare_config(read(name)))
    assert config["provider"].keys() <= PROVIDER_KEYS[config["provider"]["type"]] and config["docker"]["image"] == IMAGE
    launch = botocore.session.get_session().get_service_model("ec2").operation_model("RunInstances").input_shape
    for node in config.get("available_node_types", {}).values():
        faults = ParamValidator().validate(node["node_config"] | {"MinCount": 1, "MaxCount": 1}, launch)
        assert not faults.has_errors(), faults.generate_report()
    for role in ("head", "worker"):
        lines = config[f"{role}_start_ray_commands"]
        *_, started = map(parse, lines)
        assert lines[-1].startswith("RAY_AUTH_MODE=token") and started["dashboard_host"] in ("127.0.0.1", "localhost")


@pytest.mark.parametrize("name", ["raycluster.yaml", "rayjob.yaml", "rayservice.yaml"])
def test_kuberay_files(name):
    spec = read(name)["spec"]
    cluster = spec.get("rayClusterSpec") or spec.get("rayClusterConfig") or spec
    assert (cluster["rayVersion"], cluster["authOptions"]) == (ray.__version__, {"mode": "token"})
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        parse("ray start " + " ".join(f"--{key}={value}" for key, value in group["rayStartParams"].items()))
        (container,) = group["template"]["spec"]["containers"]
        assert container["image"] == IMAGE
        assert all(each["name"].startswith("RAY_SERVE_") for each in container.get("env", []) if "value" in each)
    if "entrypoint" in spec:
        load_settings(None, parse_overrides(parse(spec["entrypoint"])["settings"]), Settings.model_fields)


def test_the_rayservice_builds_the_application_of_serve():
    config = yaml.safe_load(read("rayservice.yaml")["spec"]["serveConfigV2"])
    (application,) = ServeDeploySchema.model_validate(config).applications
    parts = {
        ServeDeploySchema: config,
        HTTPOptionsSchema: config["http_options"],
        ServeApplicationSchema: config["applications"][0],
    }
    assert all(part.keys() <= schema.model_fields.keys() for schema, part in parts.items())
    assert (application.name, application.import_path) == (serving.NAME, f"{serving.__name__}:build")
    assert isinstance(serving.build(serving.Arguments(**application.args)), ray.serve.Application)


def test_the_image_agrees_with_the_project():
    dockerfile = (ROOT / "cluster/Dockerfile").read_text()
    assert f"'ray=={ray.__version__}'" in dockerfile and IMAGE in dockerfile
    assert any(f"=={ray.__version__.rpartition('.')[0]}.*" in each for each in PROJECT["dependencies"])
    assert set(re.search(r"/src\[(.*?)\]", dockerfile)[1].split(",")) <= PROJECT["optional-dependencies"].keys()
    assert all(
        (ROOT / name).exists() for line in re.findall("^COPY (.*) ", dockerfile, re.MULTILINE) for name in line.split()
    )
