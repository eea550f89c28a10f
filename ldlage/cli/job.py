"""A job file: one command, with its arguments and options by name. It is checked here, before it goes anywhere."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import typer
from pydantic import TypeAdapter, ValidationError

from ldlage.cli.main import app
from ldlage.config import Overrides, Settings, flatten
from ldlage.errors import UserError
from ldlage.io import storage
from ldlage.io.recipes import load_settings, read_named, shipped

COMMANDS = ("synth", "prepare", "split", "train", "tune", "reproduce", "calibrate", "evaluate", "predict")
PATHS = {"source", "dataset", "run", "out", "model", "inputs", "labels", "test_list", "split", "start_from", "plot"}


@dataclass(frozen=True)
class Job:
    words: list[str]  # after `ldlage`
    recipes: dict[str, Any]  # the user's own, by the file names that `words` gives them

    @classmethod
    def read(cls, name: storage.PathLike, overrides: Overrides) -> Self:
        """An override with a dot in its key is a setting."""
        given = dict(read_named("jobs", name))
        if (title := given.pop("command", None)) not in COMMANDS:
            raise UserError(f"{name} needs a `command`: one of {', '.join(COMMANDS)}.")
        given |= {key: value for key, value in overrides.items() if "." not in key}
        given = {key.replace("-", "_"): value for key, value in given.items()}
        settings = flatten(given.pop("settings", None) or {}) | {k: v for k, v in overrides.items() if "." in k}
        if missing := [key for key, value in given.items() if value in ("", None)]:
            raise UserError(f"The job {name} needs {' '.join(f'{key}=...' for key in missing)}")
        fixed = {key: value for key, value in settings.items() if title != "tune" or not isinstance(value, list | dict)}
        configs = _as_list(given.pop("config", []))
        load_settings([each for each in configs if each != "best"], fixed, Settings.model_fields)
        own = {each: f"recipe-{n}.yaml" for n, each in enumerate(configs) if each not in (*shipped("configs"), "best")}
        given |= {"config": [own.get(each, each) for each in configs]} if configs else {}
        given |= {"settings": [f"{key}={_text(value)}" for key, value in settings.items()]} if settings else {}
        recipes = {file: read_named("configs", each) for each, file in own.items()}
        return cls([title, *_words(title, given)], recipes)


def _words(title: str, given: Mapping[str, Any]) -> list[str]:
    command = typer.main.get_command(app).commands[title]  # type: ignore[attr-defined]
    parameters = {each.name: each for each in command.params if each.name != "address"}
    if unknown := given.keys() - parameters.keys():
        raise UserError(f"`{title}` takes no {unknown.pop()}. It takes {', '.join(parameters)}.")
    options, arguments = [], []
    for name, parameter in parameters.items():
        values = [_path(name, value) if name in PATHS else _text(value) for value in _as_list(given.get(name, []))]
        if parameter.param_type_name == "argument":
            arguments += values
        elif parameter.is_flag:
            options += parameter.opts[:1] * _flag(name, given.get(name, False))
        elif parameter.multiple:
            options += [word for value in values for word in (parameter.opts[0], value)]
        elif values:
            options += [parameter.opts[0], *values]
    try:
        command.make_context(title, [*options, "--", *arguments])
    except Exception as error:  # Typer does not publish the class of its usage errors
        raise UserError(f"In the job: {getattr(error, 'format_message', error.__str__)()}") from error
    return [*options, "--", *arguments]


def _flag(name: str, value: Any) -> bool:
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError as error:
        raise UserError(f"{name} is true or false, not {value}.") from error


def _path(name: str, value: storage.PathLike) -> str:
    storage.to_url(value)  # refuses credentials
    if storage.is_local(file := os.fspath(value).rpartition("::")[2]) and not os.path.isabs(file):
        raise UserError(
            f"{name}={value} is a path on this machine, and a job takes no data along. Name a bucket's URL, or an "
            "absolute path on the cluster."
        )
    return os.fspath(value)


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
