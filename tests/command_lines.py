"""Parses or runs a command line, as the docs and cluster files spell them."""

import re
import shlex

import typer
from ray.scripts.scripts import cli as ray_cli

from ldlage.cli.main import app


def parse(line):
    """Returns its parameters, without running it."""
    program, name, *words = (word for word in shlex.split(line) if not re.fullmatch(r"RAY_\w+=.*", word))
    command = (ray_cli if program == "ray" else typer.main.get_command(app)).commands[name]
    return command.make_context(name, words).params


def run(line):
    """Runs one of ldlage in this process, where it shares the tests' Ray."""
    assert not app(shlex.split(line)[1:], standalone_mode=False)
