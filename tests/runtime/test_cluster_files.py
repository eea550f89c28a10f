"""The files in cluster/ fit Ray's and EC2's schemas, and give KubeRay and Ray's launcher what they rely on."""

import json
import re
import shlex
import tomllib
from fnmatch import fnmatch
from pathlib import Path

import botocore.session
import pytest
import ray
import yaml
from botocore.validate import ParamValidator
from command_lines import parse
from packaging.requirements import Requirement
from ray.autoscaler._private.docker import docker_start_cmds
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.autoscaler.tags import TAG_RAY_CLUSTER_NAME
from ray.serve.schema import HTTPOptionsSchema, ServeApplicationSchema, ServeDeploySchema
from ray.train.constants import RAY_TRAIN_ENABLE_STATE_TRACKING

import ldlage
from ldlage.config import Settings
from ldlage.io.recipes import load_settings, parse_overrides
from ldlage.runtime import serve as serving

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
MANUAL = (ROOT / "docs/cluster.md").read_text()
DOCKERFILE = (ROOT / "cluster/Dockerfile").read_text()
IMAGE = f"REGISTRY/ldlage:{ldlage.__version__}"
IMAGE_ENV = dict(pair.split("=") for line in re.findall("^ENV (.*)", DOCKERFILE, re.MULTILINE) for pair in line.split())
PROVIDER_KEYS = {"aws": {"type", "region", "cache_stopped_nodes"}, "local": {"type", "head_ip", "worker_ips"}}

launcher_files = pytest.mark.parametrize("name", ["aws.yaml", "own-machines.yaml"])
kuberay_files = pytest.mark.parametrize("name", ["raycluster.yaml", "rayjob.yaml", "rayservice.yaml"])


def read(name):
    text = (ROOT / "cluster" / name).read_text()
    return json.loads(text) if name.endswith(".json") else yaml.safe_load(text)


def ray_cluster(name):
    spec = read(name)["spec"]
    return spec.get("rayClusterSpec") or spec.get("rayClusterConfig") or spec


def groups(name):
    return [ray_cluster(name)["headGroupSpec"], *ray_cluster(name)["workerGroupSpecs"]]


def statement(name, action):
    """Returns the last statement of a policy that allows the action."""
    return [each for each in read(name)["Statement"] if action in each["Action"]][-1]


@launcher_files
def test_the_launcher_takes_the_file_and_its_commands(name):
    config = prepare_config(read(name))
    validate_config(config)
    assert config["provider"].keys() <= PROVIDER_KEYS[config["provider"]["type"]]
    assert (config["docker"]["image"], config["auth_mode"]) == (IMAGE, "token")
    assert config["head_setup_commands"] == config["worker_setup_commands"] == []
    for role in ("head", "worker"):
        *_, started = map(parse, config[f"{role}_start_ray_commands"])
        assert started["dashboard_host"] in ("127.0.0.1", "localhost")


@launcher_files
def test_the_launchers_containers_see_the_gpus_and_the_token(name):
    options = read(name)["docker"]["run_options"]
    words = shlex.split(docker_start_cmds("user", IMAGE, {}, "ldlage", options, "ldlage", "/root", "docker"))
    assert "--env=NVIDIA_VISIBLE_DEVICES=all" in words
    assert "--user=root" in words and "HOME" not in IMAGE_ENV  # the launcher then takes /root for the home
    assert "--net=host" in words  # so the instance's role is one hop away


def test_the_head_of_own_machines_can_start_every_worker():
    config = prepare_config(read("own-machines.yaml"))
    (node_type,) = config["available_node_types"].values()
    assert node_type["min_workers"] == len(config["provider"]["worker_ips"])
    assert config["auth"]["ssh_private_key"] in MANUAL
    assert config["head_start_ray_commands"][-1].startswith("RAY_enable_autoscaler_v2=0 ")


def test_ec2_takes_each_node_type_with_an_ami_that_has_a_current_driver():
    launch = botocore.session.get_session().get_service_model("ec2").operation_model("RunInstances").input_shape
    may_read = statement("aws-node-policy.json", "ssm:GetParameters")["Resource"]
    may_pass = statement("aws-node-policy.json", "iam:PassRole")["Resource"]
    for node in read("aws.yaml")["available_node_types"].values():
        request = node["node_config"]
        faults = ParamValidator().validate(request | {"MinCount": 1, "MaxCount": 1}, launch)
        assert not faults.has_errors(), faults.generate_report()
        parameter = re.fullmatch("resolve:ssm:(/.*nvidia-driver.*/latest/ami-id)", request["ImageId"])[1]
        assert fnmatch(f"arn:aws:ssm:us-east-1::parameter{parameter}", may_read)
        assert may_pass.endswith(f"role/{request['IamInstanceProfile']['Name']}")


def test_aws_nodes_log_in_to_the_registry_and_may_end_only_their_own_cluster():
    config = read("aws.yaml")
    (login,) = config["initialization_commands"]
    assert f"--region {config['provider']['region']} | docker login" in login and login.endswith(" REGISTRY")
    assert config["head_start_ray_commands"][-1].startswith("RAY_enable_autoscaler_v2=1 ")
    assert statement("aws-node-policy.json", "ec2:TerminateInstances")["Condition"] == {
        "StringEquals": {f"ec2:ResourceTag/{TAG_RAY_CLUSTER_NAME}": config["cluster_name"]}
    }


def test_the_bucket_policy_is_the_manuals_and_covers_every_url():
    actions = {action for each in read("bucket-policy.json")["Statement"] for action in each["Action"]}
    assert actions == set(re.findall(r"`(s3:\w+)`", MANUAL))
    objects = statement("bucket-policy.json", "s3:PutObject")["Resource"]
    text = MANUAL + "".join(path.read_text() for path in (ROOT / "cluster").glob("*.yaml"))
    paths = re.findall(r"s3://(\w+/\S*)", text)
    assert paths and all(fnmatch(f"arn:aws:s3:::{path}", objects) for path in paths)


@kuberay_files
def test_kuberay_clusters_are_private_and_autoscale(name):
    cluster = ray_cluster(name)
    assert (cluster["rayVersion"], cluster["authOptions"]) == (ray.__version__, {"mode": "token"})
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert cluster["enableInTreeAutoscaling"] and cluster["autoscalerOptions"]["version"] == "v2"
    for group in groups(name):
        parse("ray start " + " ".join(f"--{key}={value}" for key, value in group["rayStartParams"].items()))


@kuberay_files
def test_every_pod_can_pull_the_image_and_the_manual_makes_its_secrets(name):
    file = read(name)
    templates = [group["template"] for group in groups(name)]
    if file["kind"] == "RayJob":
        templates.append(file["spec"]["submitterPodTemplate"])
    for template in templates:
        (container,) = template["spec"]["containers"]
        assert container["image"] == IMAGE and template["spec"]["imagePullSecrets"]
        assert all(each["name"].startswith("RAY_SERVE_") for each in container.get("env", []) if "value" in each)
    secrets = re.findall(r'"(?:secretRef|secretKeyRef|imagePullSecrets)": \[?\{"name": "(.*?)"', json.dumps(file))
    assert secrets and set(secrets) <= set(re.findall(r"kubectl create secret \S+ (\S+)", MANUAL))


def test_the_rayjobs_command_parses():
    settings = parse(read("rayjob.yaml")["spec"]["entrypoint"])["settings"]
    assert load_settings(None, parse_overrides(settings), Settings.model_fields).train.device == "gpu"


def test_the_rayservice_names_the_ports_that_the_operator_looks_for():
    config = yaml.safe_load(read("rayservice.yaml")["spec"]["serveConfigV2"])
    serve = {"serve": config["http_options"]["port"]}
    head, *workers = (
        {port["name"]: port["containerPort"] for port in group["template"]["spec"]["containers"][0]["ports"]}
        for group in groups("rayservice.yaml")
    )
    assert head == {"gcs-server": 6379, "dashboard": 8265} | serve
    assert all(worker == serve for worker in workers)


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
    assert isinstance(serving.build(serving.Arguments(**application.args, model_id="0")), ray.serve.Application)


def test_the_image_agrees_with_the_project():
    assert f" ray=={ray.__version__} boto3" in DOCKERFILE and IMAGE in DOCKERFILE
    assert any(f"=={ray.__version__.rpartition('.')[0]}.*" in each for each in PROJECT["dependencies"])
    assert set(re.search(r"/src\[(.*?)\]", DOCKERFILE)[1].split(",")) <= PROJECT["optional-dependencies"].keys()
    copied = [name for line in re.findall("^COPY (.*) ", DOCKERFILE, re.MULTILINE) for name in line.split()]
    admitted = (ROOT / "cluster/Dockerfile.dockerignore").read_text().split()
    assert all((ROOT / name).exists() and f"!{name}" in admitted for name in copied)


def test_the_image_pins_the_tested_torch_and_the_manual_states_its_driver():
    tested = re.search("^torch==.*", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[0]
    assert f" {tested} torchvision==" in DOCKERFILE
    assert re.search(r"driver \d+ or later", DOCKERFILE)[0] in MANUAL


def test_the_image_tracks_runs_and_shows_a_pod_only_its_own_gpus():
    assert IMAGE_ENV[RAY_TRAIN_ENABLE_STATE_TRACKING] == "1"
    assert "NVIDIA_VISIBLE_DEVICES" not in IMAGE_ENV


@pytest.mark.parametrize(
    ("package", "version"),
    [
        ("typer", "0.15.4"),  # --help crashes
        ("typer", "0.17.5"),  # does not notice a missing argument
        ("opencv-python-headless", "4.10.0.82"),  # does not import beside NumPy 2
        ("s3fs", "0.4.2"),  # pip would go back to it to keep the newest boto3
        ("onnxscript", "0.5.7"),  # torch 2.11 cannot export with it
    ],
)
def test_releases_that_do_not_work_are_ruled_out(package, version):
    extras = PROJECT["optional-dependencies"]
    lines = [*PROJECT["dependencies"], *extras["s3"], *extras["onnx"]]
    (requirement,) = (each for each in map(Requirement, lines) if each.name == package)
    assert version not in requirement.specifier
