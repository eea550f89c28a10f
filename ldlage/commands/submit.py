"""`ldlage submit`: checks a job file, and runs its command on a cluster."""

import inspect
import json
import os
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import yaml
from pydantic import TypeAdapter, ValidationError

import ldlage
from ldlage import console
from ldlage.config import Overrides, Settings, flatten
from ldlage.errors import UserError
from ldlage.io import storage, suffixes
from ldlage.io.filesystems import file_of
from ldlage.io.recipes import load_settings, read_named, shipped
from ldlage.models import user_code
from ldlage.models.user_code import UserCode
from ldlage.runtime.jobs import OWN_FOLDER, JobClient

DEFAULT_ADDRESS = "http://127.0.0.1:8265"  # where `kubectl port-forward` and `ray dashboard` bring it
COMMANDS = ("synth", "prepare", "split", "train", "tune", "compare", "reproduce", "calibrate", "evaluate", "predict")
PATHS = {"source", "dataset", "run", "out", "model", "inputs", "labels", "test_list", "split", "start_from", "plot"}
SEARCHING = ("tune", "compare")  # to them, a list or a range is a space to search
NOT_OPTIONS = {"address", "overrides"}  # of a command's Python parameters


@dataclass(frozen=True)
class Submission:
    id: str
    exit_status: int | None  # None if detached


def submit(
    job: storage.PathLike,
    *,
    code: storage.PathLike | None = None,
    address: str | None = None,
    overrides: Overrides | None = None,
    detach: bool = False,
    shared_disk: bool = False,
) -> Submission:
    """Runs a job on the cluster whose dashboard is at `address`, and follows its log unless detached.

    It ships this package, the job's recipes and its `code`, and nothing of the environment. `shared_disk` says that
    every node mounts the job's local paths.
    """
    planned = Job.read(job, {**(overrides or {}), **({"code": code} if code else {})})
    address = address or os.environ.get("RAY_API_SERVER_ADDRESS") or DEFAULT_ADDRESS
    if not address.startswith(("http://", "https://")):
        raise UserError(f"--address is the URL of Ray's dashboard, such as {DEFAULT_ADDRESS}, not {address}.")

    client = JobClient(address, name := f"ldlage-{planned.words[0]}-{uuid.uuid4().hex[:8]}")
    client.submit(planned.words, planned.recipes, planned.files, shared_disk)
    console.info(f"Submitted {name}. {client.how_to_follow if detach else 'It goes on if you stop this command.'}")
    return Submission(name, None if detach else client.follow())


@dataclass(frozen=True)
class Job:
    """One command line, from a file that gives its arguments and options by their Python names."""

    words: list[str]  # after `ldlage`
    recipes: dict[str, Any]  # the user's own, by the names that `words` gives them
    files: dict[str, str]  # the text of the user's code and of their methods' recipes, by file name

    @classmethod
    def read(cls, name: storage.PathLike, overrides: Overrides) -> Self:
        """Reads and checks a job. An override with a dot in its key is a setting."""
        given = dict(read_named("jobs", name))
        if (command := given.pop("command", None)) not in COMMANDS:
            raise UserError(f"{name} needs a `command`: one of {', '.join(COMMANDS)}.")
        given |= {key: value for key, value in overrides.items() if "." not in key}
        given = {key.replace("-", "_"): value for key, value in given.items()}
        settings = flatten(given.pop("settings", None) or {}) | {k: v for k, v in overrides.items() if "." in k}
        if missing := [key for key, value in given.items() if value in ("", None)]:
            raise UserError(f"The job {name} needs {' '.join(f'{key}=...' for key in missing)}")
        fixed = {
            key: value
            for key, value in settings.items()
            if command not in SEARCHING or not isinstance(value, list | dict)
        }
        configs = _as_list(given.pop("config", []))
        load_settings([each for each in configs if each != "best"], fixed, Settings.model_fields)
        own = {each: f"recipe-{n}" for n, each in enumerate(configs) if each not in (*shipped("configs"), "best")}
        given |= {"config": [own.get(each, each) for each in configs]} if configs else {}
        recipes = {title: read_named("configs", each) for each, title in own.items()}
        code, files = UserCode.read(given["code"]) if "code" in given else None, {}
        if code:
            given["code"], files[code.file] = f"{OWN_FOLDER}/{code.file}", code.source
        if "method" in given:
            given["method"] = [_method(os.fspath(each), files) for each in _as_list(given["method"])]
        with user_code.using(code):
            user_code.needed_by(*(fixed.get(key, "") for key in ("model.name", "loss.name")))
        return cls(_words(command, given, settings), recipes, files)


def _method(word: str, files: dict[str, str]) -> str:
    """Adds a method's recipe file to `files`, under the name that it has in the table. Predictions stay in place."""
    if storage.suffix(word) not in (".yaml", ".yml"):
        return _path("method", word) if storage.suffix(word) in suffixes.TABLES else word
    if (name := storage.basename(word)) in files:
        raise UserError(f"Two methods' files are called {name}. Rename one.")
    load_settings(word, None, ())
    files[name] = yaml.safe_dump(read_named("configs", word))
    return f"{OWN_FOLDER}/{name}"


def _words(command: str, given: Mapping[str, Any], settings: Mapping[str, Any]) -> list[str]:
    """Spells a call as a command line. A parameter without a default is an argument, and any other an option."""
    parameters = inspect.signature(getattr(ldlage, command)).parameters
    names = [name for name in parameters if name not in NOT_OPTIONS]
    if unknown := [key for key in given if key not in names] + ([] if "overrides" in parameters else [*settings]):
        raise UserError(f"`{command}` takes no {unknown[0]}. It takes {', '.join(names)}.")
    options, arguments = [], []
    for name in names:
        required = parameters[name].default is inspect.Parameter.empty
        if required and name not in given:
            raise UserError(f"The job needs {name}=...")
        if name not in given:
            continue
        value = given[name] if name in PATHS else _typed(name, given[name], parameters[name].annotation)
        values = [_path(name, each) if name in PATHS else _text(each) for each in _as_list(value)]
        option = "--from" if name == "start_from" else f"--{name.replace('_', '-')}"
        if required:
            arguments += values
        elif isinstance(value, bool):
            options += [option] if value else []
        else:
            options += [option, *values] if isinstance(value, tuple) else [f"{option}={each}" for each in values]
    if "address" in parameters:  # so that even a small job runs on the workers, and not on the head
        options.append("--address=auto")
    return [command, *options, "--", *arguments, *(f"{key}={_text(value)}" for key, value in settings.items())]


def _typed(name: str, value: Any, annotation: Any) -> Any:
    try:
        return value if name in ("config", "code", "method") else TypeAdapter(annotation).validate_python(value)
    except ValidationError as error:
        raise UserError(f"Bad option {name}={_text(value)}: {error.errors()[0]['msg']}.") from error


def _path(name: str, value: storage.PathLike) -> str:
    storage.to_url(value)  # refuses credentials
    if storage.is_local(file := file_of(os.fspath(value))) and not os.path.isabs(file):
        raise UserError(
            f"{name}={value} is a path on this machine, and a job takes no data along. Name a bucket's URL, or an "
            "absolute path on the cluster."
        )
    return os.fspath(value)


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
