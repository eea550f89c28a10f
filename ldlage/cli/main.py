"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import sys
from typing import Annotated, Any

import typer
from typer import Argument, Option

import ldlage

app = typer.Typer(
    help="Estimate age from gait energy images or photos, as a distribution with intervals that hold. "
    "Every path may be a URL, such as s3://bucket/folder.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Words = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings, such as train.epochs=10.")]
Config = Annotated[str | None, Option(metavar="NAME_OR_FILE", help="A recipe, such as paper, or a YAML file.")]
Address = Annotated[str | None, Option(help="A Ray cluster to join. Default: RAY_ADDRESS, or a private Ray.")]
ModelPath = Annotated[str, Argument(help="A model folder, or a run that holds one.")]
DatasetPath = Annotated[str, Argument(help="A folder that `prepare` wrote.")]
Level = Annotated[float, Option(help="How often the interval must hold.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an output file that exists.")]


def _column(holds: str) -> Any:
    return Option(metavar="NAME", help=f"The table's column of {holds}.")


def _overrides(words: list[str] | None) -> dict[str, Any]:
    from ldlage.config import parse_overrides

    return parse_overrides(words or [])


@app.command()
def demo(out: Annotated[str, Argument(help="Where to work.")] = "ldlage-demo", address: Address = None) -> None:
    """Run the whole flow on synthetic walkers."""
    from ldlage.cli import output

    result = ldlage.demo(out, address=address)
    output.print_metrics(result.metrics)
    output.print_examples(result.examples)
    print(f"\nReport: {result.report}")


@app.command()
def synth(
    out: Annotated[str, Argument(help="A new folder.")],
    subjects: Annotated[int, Option(help="How many to draw.")] = 1000,
    seed: Annotated[int, Option(help="Another seed gives other subjects.")] = 0,
    silhouettes: Annotated[bool, Option("--silhouettes", help="Keep each walk's frames too.")] = False,
    address: Address = None,
) -> None:
    """Draw synthetic walkers, in OULP-Age's layout."""
    ldlage.synth(out, subjects, seed=seed, silhouettes=silhouettes, address=address)


@app.command()
def gei(
    frames: Annotated[str, Argument(help="A folder of silhouettes, an animated GIF, or an .npy stack.")],
    out: Annotated[str, Argument(help="The PNG file to write.")],
    overwrite: Overwrite = False,
) -> None:
    """Make a gait energy image from one walk."""
    gait = ldlage.gei(frames, out, overwrite=overwrite)
    print(f"{out}: the mean of {gait.frames} frames, with a gait period of {gait.period:.1f} frames")


@app.command()
def prepare(
    source: Annotated[str, Argument(help="A folder, or a zip or tar archive, of images or silhouettes.")],
    dataset: Annotated[str, Argument(help="A new folder.")],
    settings: Words = None,
    labels: Annotated[str | None, Option(metavar="TABLE", help="Default: the table in SOURCE.")] = None,
    test_list: Annotated[str | None, Option(metavar="FILE", help="The test subjects, one ID a line.")] = None,
    subject_column: Annotated[str | None, _column("subject IDs")] = None,
    file_column: Annotated[str | None, _column("file names")] = None,
    age_column: Annotated[str | None, _column("ages")] = None,
    birth_column: Annotated[str | None, _column("dates of birth")] = None,
    date_column: Annotated[str | None, _column("the images' dates")] = None,
    image_is_subject: Annotated[bool, Option("--image-is-subject", help="No person is in two images.")] = False,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Record bad rows and files, and go on.")] = False,
    config: Config = None,
    address: Address = None,
) -> None:
    """Turn images and their labels into a data set."""
    named = {
        "subject": subject_column,
        "file": file_column,
        "age": age_column,
        "birth": birth_column,
        "date": date_column,
    }
    ldlage.prepare(
        source,
        dataset,
        labels=labels,
        test_list=test_list,
        columns={role: name for role, name in named.items() if name},
        image_is_subject=image_is_subject,
        skip_bad=skip_bad,
        config=config,
        overrides=_overrides(settings),
        address=address,
    )


@app.command()
def train(
    dataset: DatasetPath,
    run: Annotated[str, Argument(help="A new folder, or an unfinished run to resume.")],
    settings: Words = None,
    config: Config = None,
    address: Address = None,
) -> None:
    """Train, calibrate and test a model."""
    from ldlage.cli import output

    if metrics := ldlage.train(dataset, run, config=config, overrides=_overrides(settings), address=address):
        output.print_metrics(metrics)
        output.print_places(run, Model="model", Report="report.html")


@app.command()
def evaluate(
    model: ModelPath,
    dataset: DatasetPath,
    out: Annotated[str, Argument(help="A new folder.")],
    settings: Words = None,
    level: Level = 0.9,
    all_sides: Annotated[bool, Option("--all", help="Use the training side too.")] = False,
    other_people: Annotated[bool, Option("--other-people", help="IDs that the model knows are others here.")] = False,
) -> None:
    """Test a model on subjects that it has not seen."""
    from ldlage.cli import output

    options: dict[str, Any] = {"level": level, "all_sides": all_sides, "other_people": other_people}
    output.print_metrics(ldlage.evaluate(model, dataset, out, overrides=_overrides(settings), **options))
    output.print_places(out, Report="report.html")


@app.command()
def predict(
    model: ModelPath,
    inputs: Annotated[list[str], Argument(help="Images, folders of them, or walks.")],
    out: Annotated[str | None, Option(metavar="FILE", help="The CSV to write. Default: standard output.")] = None,
    level: Level = 0.9,
    between: Annotated[
        tuple[float, float] | None, Option(metavar="AGE AGE", help="Add the probability of this range.")
    ] = None,
    distribution: Annotated[bool, Option("--distribution", help="Add the probability of each age.")] = False,
    plot: Annotated[str | None, Option(metavar="FILE", help="Draw the distributions: .png, .svg or .pdf.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Estimate ages. Exits with 1 if any input gets an error."""
    from ldlage.cli.predictions import write_predictions

    write_predictions(model, inputs, out, level, between, distribution, plot, overwrite)


def main() -> None:
    try:
        app()
    except ldlage.UserError as error:
        sys.exit(f"Error: {error}")
