"""Commands that test a model, or predictions that were made elsewhere."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

import ldlage
from ldlage.cli.options import (
    Code,
    Config,
    DatasetPath,
    Level,
    OtherPeople,
    Words,
    overrides,
)

app = typer.Typer()


@app.command()
def evaluate(
    model: Annotated[str, Argument(help="A model folder, a run, or a table of predictions: source and age.")],
    dataset: DatasetPath,
    out: Annotated[str, Argument(help="A new folder.")],
    settings: Words = None,
    level: Level = 0.9,
    all: Annotated[bool, Option("--all", help="Use the training side too.")] = False,
    other_people: OtherPeople = False,
    code: Code = None,
) -> None:
    """Test a model on subjects that it has not seen, or score a file of predictions."""
    from ldlage.cli import evaluation_output, output

    options: dict[str, Any] = {"level": level, "all": all, "other_people": other_people, "code": code}
    metrics = ldlage.evaluate(model, dataset, out, overrides=overrides(settings), **options)
    (evaluation_output.print_external if "predictions" in metrics else output.print_metrics)(metrics)
    output.print_places(out, Report="report.html")


@app.command()
def roles(
    dataset: DatasetPath,
    out: Annotated[str, Argument(help="A new folder.")],
    settings: Words = None,
    config: Config = None,
) -> None:
    """List the images that `train` trains, validates, calibrates and tests on, as CSV."""
    from ldlage.cli import evaluation_output

    evaluation_output.print_roles(ldlage.roles(dataset, out, config=config, overrides=overrides(settings)), out)
