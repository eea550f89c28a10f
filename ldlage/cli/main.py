"""The `ldlage` program. Each command imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc
import os
import sys
from typing import Annotated

import typer

import ldlage
from ldlage.cli import (
    comparison_commands,
    data_commands,
    evaluation_commands,
    serving_commands,
    stdout,
    training_commands,
)
from ldlage.runtime import environment

app = typer.Typer(
    help="Estimate age from gait energy images or photos, as a distribution with intervals that hold. "
    "Every path may be a URL, such as s3://bucket/folder.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for commands in (data_commands, training_commands, evaluation_commands, comparison_commands, serving_commands):
    app.add_typer(commands.app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"ldlage {ldlage.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    os.environ.update(environment.for_torch())
    # torch and Ray make a million objects that live to the end. Searching them for garbage would cost a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        with stdout.guarded():
            app()
    except ldlage.UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)  # 1 is for a finding: leakage, or an input without an age
