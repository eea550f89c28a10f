"""Commands that test a model."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

import ldlage
from ldlage.cli.options import (
    DatasetPath,
    Level,
    ModelPath,
    OtherPeople,
    Words,
    overrides,
)

app = typer.Typer()


@app.command()
def evaluate(
    model: ModelPath,
    dataset: DatasetPath,
    out: Annotated[str, Argument(help="A new folder.")],
    settings: Words = None,
    level: Level = 0.9,
    all: Annotated[bool, Option("--all", help="Use the training side too.")] = False,
    other_people: OtherPeople = False,
) -> None:
    """Test a model on subjects that it has not seen."""
    from ldlage.cli import output

    options: dict[str, Any] = {"level": level, "all": all, "other_people": other_people}
    output.print_metrics(ldlage.evaluate(model, dataset, out, overrides=overrides(settings), **options))
    output.print_places(out, Report="report.html")
