"""Commands that compare methods."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

import ldlage
from ldlage.cli.options import (
    Address,
    Code,
    Config,
    DatasetPath,
    Words,
    overrides,
)

app = typer.Typer()


@app.command()
def compare(
    dataset: DatasetPath,
    run: Annotated[str, Argument(help="A new folder, or a comparison to resume or extend.")],
    settings: Words = None,
    method: Annotated[
        list[str] | None,
        Option(
            metavar="NAME_OR_FILE",
            help="A loss, network, recipe or classical method, mine:tiny, or a CSV of predictions. May be repeated.",
        ),
    ] = None,
    seeds: Annotated[int, Option(help="How many times to train each network.")] = 3,
    code: Code = None,
    config: Config = None,
    address: Address = None,
) -> None:
    """Compare methods on the same subjects, over several seeds. Settings hold for all of them."""
    from ldlage.cli import output

    options: dict[str, Any] = {"method": method or (), "seeds": seeds, "code": code, "config": config}
    output.print_comparison(ldlage.compare(dataset, run, overrides=overrides(settings), address=address, **options))
    output.print_places(run, Runs="runs.csv", Table="table.csv", LaTeX="table.tex", Report="report.html")


@app.command()
def reproduce(
    dataset: DatasetPath,
    run: Annotated[str, Argument(help="A new folder, or an unfinished run to resume.")],
    settings: Words = None,
    code: Code = None,
    config: Config = None,
    address: Address = None,
) -> None:
    """Run the gait paper's experiments on your data. Settings change the paper's recipe."""
    from ldlage.cli import output

    options: dict[str, Any] = {"code": code, "config": config, "address": address}
    output.print_methods(ldlage.reproduce(dataset, run, overrides=overrides(settings), **options))
    output.print_places(run, LaTeX="table.tex", Report="report.html")
