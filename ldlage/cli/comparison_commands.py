"""Commands that compare methods."""

from typing import Annotated

import typer
from typer import Argument

import ldlage
from ldlage.cli.options import (
    Address,
    Config,
    DatasetPath,
    Words,
    overrides,
)

app = typer.Typer()


@app.command()
def reproduce(
    dataset: DatasetPath,
    run: Annotated[str, Argument(help="A new folder, or an unfinished run to resume.")],
    settings: Words = None,
    config: Config = None,
    address: Address = None,
) -> None:
    """Run the gait paper's experiments on your data. Settings change the paper's recipe."""
    from ldlage.cli import output

    output.print_methods(ldlage.reproduce(dataset, run, config=config, overrides=overrides(settings), address=address))
    output.print_places(run, Report="report.html")
