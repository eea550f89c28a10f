"""jobs/ and cluster/: Ray's schemas take them, their commands parse, and they keep to the rules."""

import re
import shlex
import tomllib
from pathlib import Path

import botocore.session
import pytest
import ray
import typer
import yaml
from botocore.validate import ParamValidator
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.scripts.scripts import cli as ray_cli
from ray.serve.schema import HTTPOptionsSchema, ServeApplicationSchema, ServeDeploySchema
from support import write

from ldlage import UserError
from ldlage.cli.job import Job
from ldlage.cli.main import app
from ldlage.cli.submit import _stage
from ldlage.config import Settings, parse_overrides, resolve, shipped
from ldlage.serving import app as serving

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
IMAGE = f"ldlage:{PROJECT['version']}"
PROVIDER_KEYS = {"aws": {"type", "region", "cache_stopped_nodes"}, "local": {"type", "head_ip", "worker_ips"}}


def read(name):
    return yaml.safe_load((ROOT / "cluster" / name).read_text())


def parse(line):
    """Without running it."""
    program, name, *words = (word for word in shlex.split(line) if not re.fullmatch(r"RAY_\w+=.*", word))
    command = (ray_cli if program == "ray" else typer.main.get_command(app)).commands[name]
    return command.make_context(name, words).params


def example(job):
    return parse_overrides(parse(Path(shipped("jobs")[job]).read_text().splitlines()[0][2:])["settings"])


@pytest.mark.parametrize("job", shipped("jobs"))
def test_each_job_makes_a_command_from_the_example_in_it(job):
    given = example(job)
    made = parse(shlex.join(["ldlage", *Job.read(job, given).words]))
    assert all(value in (made[key], *made[key]) for key, value in given.items() if "." not in key)


def test_a_jobs_values_stay_text_and_its_options_keep_their_types():
    odd = "s3://lab/$(touch x); 'a b'"
    given = {
        "model": odd,
        "inputs": ["/a", "/b"],
        "out": "/c",
        "between": ["5", "10"],
        "rank": "Yes",
        "overwrite": False,
    }
    made = parse(shlex.join(["ldlage", *Job.read("predict", given).words]))
    assert [made[key] for key in given] == [odd, ["/a", "/b"], "/c", (5, 10), True, False]


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"run": ""}, r"needs run=\.\.\."),
        ({"run": "runs/mine"}, "a path on this machine"),
        ({"run": "s3://key:secret@lab/run"}, "holds credentials"),
        ({"splitt": "s3://lab/split"}, "takes no splitt"),
        ({"folds": "many"}, "valid integer"),
        ({"train.epoch": "3"}, "Did you mean"),
        ({"config": "papre"}, "No recipe"),
    ],
)
def test_a_job_that_cannot_work_is_refused_before_it_leaves(overrides, cause):
    with pytest.raises(UserError, match=cause):
        Job.read("train", example("train") | overrides)


def test_only_the_package_and_the_named_settings_are_shipped(tmp_path):
    write(tmp_path, {"mine.yaml": "# password: hunter2\ntrain: {epochs: 3}", "data.csv": "x"})
    job = Job.read("train", example("train") | {"config": ["paper", str(tmp_path / "mine.yaml")]})
    _stage(job, staged := tmp_path / "staged")
    assert job.words[1:5] == ["--config", "paper", "--config", "recipe-1.yaml"]
    assert {path.name for path in staged.iterdir()} == {"ldlage", "recipe-1.yaml"}
    assert (staged / "recipe-1.yaml").read_text() == "train:\n  epochs: '3'\n"
    assert (staged / "ldlage/configs/paper.yaml").exists() and (staged / "ldlage/reports/templates/page.html").exists()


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
        resolve(None, parse_overrides(parse(spec["entrypoint"])["settings"]), Settings.model_fields)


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


def test_every_command_in_the_manual_parses():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    lines = [
        line
        for page in pages
        for line in re.findall(
            r"^((?:ldlage|ray) [a-z][^#\n]*)", "".join(page.read_text().split("```")[1::2]), re.MULTILINE
        )
    ]
    examples = [line for line in lines if not re.search(r"\[(--|KEY)", line)]  # the others are synopses
    assert len(examples) > 20
    for line in examples:
        made = parse(line.partition(" > ")[0].rstrip("& "))
        assert {
            word.partition("=")[0] for word in made.get("settings") or () if re.match(r"\w+\.", word)
        } <= Settings().flat(Settings.model_fields).keys()
