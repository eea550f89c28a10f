"""The command line and Python are one interface."""

import inspect
from importlib import metadata

import pytest
import typer
from support import cli

import ldlage
from ldlage.cli.main import app

COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_keeps_its_name_in_python(name):
    in_python = inspect.signature(getattr(ldlage, name)).parameters
    for parameter in COMMANDS[name].params:
        if parameter.param_type_name == "option":
            keyword = parameter.opts[0].removeprefix("--").replace("-", "_")
            assert {"from": "start_from"}.get(keyword, keyword) in in_python
        else:
            assert {"settings": "overrides"}.get(parameter.name, parameter.name) in in_python


def test_the_package_lists_its_functions():
    assert {*COMMANDS, "load", "UserError"} <= set(dir(ldlage))
    assert all(callable(getattr(ldlage, name)) for name in ldlage.__all__)


def test_the_version():
    assert cli("--version").stdout == f"ldlage {ldlage.__version__}\n"
    assert ldlage.__version__ == metadata.version("ldlage")
