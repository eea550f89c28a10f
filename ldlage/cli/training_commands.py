"""Commands that make models."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

import ldlage
from ldlage.cli.options import (
    Address,
    Candidates,
    Code,
    Config,
    DatasetPath,
    ModelPath,
    OtherPeople,
    Words,
    overrides,
)

app = typer.Typer()


@app.command()
def demo(out: Annotated[str, Argument(help="Where to work.")] = "ldlage-demo", address: Address = None) -> None:
    """Run the whole flow on synthetic walkers."""
    from ldlage.cli import output

    result = ldlage.demo(out, address=address)
    output.print_metrics(result.metrics)
    output.print_examples(result.examples)
    print(f"\nReport: {result.report}")


@app.command()
def train(
    dataset: DatasetPath,
    run: Annotated[str, Argument(help="A new folder, or an unfinished run to resume.")],
    settings: Words = None,
    split: Annotated[str | None, Option(metavar="DIR", help="Train on its S1, and then on its S2.")] = None,
    candidates: Candidates = 1,
    allow_leakage: Annotated[bool, Option("--allow-leakage", help="Train on a split that leaks.")] = False,
    folds: Annotated[int | None, Option(metavar="K", help="Cross-validate over all subjects, in K folds.")] = None,
    start_from: Annotated[str | None, Option("--from", metavar="MODEL", help="Fine-tune this model.")] = None,
    other_people: OtherPeople = False,
    code: Code = None,
    config: Config = None,
    address: Address = None,
) -> None:
    """Train, calibrate and test a model."""
    from ldlage.cli import output

    protocol: dict[str, Any] = {"split": split, "candidates": candidates, "allow_leakage": allow_leakage}
    protocol |= {"folds": folds, "start_from": start_from, "other_people": other_people, "code": code}
    if metrics := ldlage.train(dataset, run, **protocol, config=config, overrides=overrides(settings), address=address):
        output.print_metrics(metrics)
        output.print_places(run, Model="model", Report="report.html")


@app.command()
def tune(
    dataset: DatasetPath,
    run: Annotated[str, Argument(help="A new folder, or a sweep to resume or extend.")],
    settings: Words = None,
    split: Annotated[str | None, Option(metavar="DIR", help="Choose inside its S1.")] = None,
    candidates: Candidates = 1,
    code: Code = None,
    config: Config = None,
    address: Address = None,
) -> None:
    """Search settings, and save the best model. A list such as 'loss.sigma=[1,2,4]' is searched."""
    from ldlage.cli import output

    options: dict[str, Any] = {"split": split, "candidates": candidates, "config": config, "address": address}
    output.print_sweep(ldlage.tune(dataset, run, code=code, overrides=overrides(settings), **options))
    output.print_places(run, Model="model", Trials="trials.csv", Report="report.html")


@app.command()
def calibrate(
    model: ModelPath,
    dataset: DatasetPath,
    out: Annotated[str, Argument(help="A new folder.")],
    settings: Words = None,
    other_people: OtherPeople = False,
    code: Code = None,
) -> None:
    """Make a model's intervals hold on your own people, or make a model of a stopped run."""
    from ldlage.cli import output

    metrics = ldlage.calibrate(model, dataset, out, other_people=other_people, code=code, overrides=overrides(settings))
    if metrics:
        output.print_metrics(metrics)
        output.print_places(out, Model="model", Report="report.html")
