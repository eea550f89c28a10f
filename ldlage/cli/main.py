"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import sys
from typing import Annotated, Any

import typer
from typer import Argument, Option

import ldlage
from ldlage.cli.options import (
    Address,
    AgeColumn,
    BirthColumn,
    Candidates,
    Config,
    DatasetPath,
    DateColumn,
    FileColumn,
    ImageIsSubject,
    Level,
    ModelPath,
    OtherPeople,
    Overwrite,
    SkipBad,
    SubjectColumn,
    Words,
    columns,
    overrides,
)

app = typer.Typer(
    help="Estimate age from gait energy images or photos, as a distribution with intervals that hold. "
    "Every path may be a URL, such as s3://bucket/folder.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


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
    subject_column: SubjectColumn = None,
    file_column: FileColumn = None,
    age_column: AgeColumn = None,
    birth_column: BirthColumn = None,
    date_column: DateColumn = None,
    image_is_subject: ImageIsSubject = False,
    skip_bad: SkipBad = False,
    config: Config = None,
    address: Address = None,
) -> None:
    """Turn images and their labels into a data set."""
    ldlage.prepare(
        source,
        dataset,
        labels=labels,
        test_list=test_list,
        columns=columns(subject=subject_column, file=file_column, age=age_column, birth=birth_column, date=date_column),
        image_is_subject=image_is_subject,
        skip_bad=skip_bad,
        config=config,
        overrides=overrides(settings),
        address=address,
    )


@app.command()
def split(
    source: Annotated[str, Argument(metavar="TABLE_OR_DATASET", help="A label table, or what `prepare` wrote.")],
    out: Annotated[str, Argument(help="A new folder.")],
    settings: Words = None,
    subject_column: SubjectColumn = None,
    age_column: AgeColumn = None,
    birth_column: BirthColumn = None,
    date_column: DateColumn = None,
    image_is_subject: ImageIsSubject = False,
    skip_bad: SkipBad = False,
    config: Config = None,
    address: Address = None,
) -> None:
    """Divide whole subjects into S1, S2 and R, with matching ages."""
    from ldlage.cli import output

    summary = ldlage.split(
        source,
        out,
        columns=columns(subject=subject_column, age=age_column, birth=birth_column, date=date_column),
        image_is_subject=image_is_subject,
        skip_bad=skip_bad,
        config=config,
        overrides=overrides(settings),
        address=address,
    )
    output.print_split(summary)
    output.print_places(out, Rows="assignment.csv", Report="report.html")


@app.command()
def audit(
    splits: Annotated[list[str], Argument(metavar="TABLE_OR_DATASET...", help="One with its sides, or one for each.")],
    images: Annotated[str | None, Option(metavar="FOLDER", help="The images or data set, to compare pixels.")] = None,
    side_column: Annotated[str | None, Option(metavar="NAME", help="The table's column of sides.")] = None,
    subject_column: SubjectColumn = None,
    file_column: FileColumn = None,
    image_is_subject: ImageIsSubject = False,
    everything: Annotated[bool, Option("--all", help="List every finding, not the first few.")] = False,
) -> None:
    """Find leakage and label conflicts in a split. Exits with 1 on leakage."""
    from ldlage.cli import output

    named = columns(side=side_column, subject=subject_column, file=file_column)
    found = ldlage.audit(*splits, images=images, columns=named, image_is_subject=image_is_subject)
    output.print_audit(found, most=None if everything else 10)
    raise typer.Exit(found.leaks)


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
    config: Config = None,
    address: Address = None,
) -> None:
    """Train, calibrate and test a model."""
    from ldlage.cli import output

    protocol: dict[str, Any] = {"split": split, "candidates": candidates, "allow_leakage": allow_leakage}
    protocol |= {"folds": folds, "start_from": start_from, "other_people": other_people}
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
    config: Config = None,
    address: Address = None,
) -> None:
    """Search settings, and save the best model. A list such as 'loss.sigma=[1,2,4]' is searched."""
    from ldlage.cli import output

    options: dict[str, Any] = {"split": split, "candidates": candidates, "config": config, "address": address}
    output.print_sweep(ldlage.tune(dataset, run, overrides=overrides(settings), **options))
    output.print_places(run, Model="model", Trials="trials.csv", Report="report.html")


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


@app.command()
def calibrate(
    model: ModelPath,
    dataset: DatasetPath,
    out: Annotated[str, Argument(help="A new folder.")],
    settings: Words = None,
    other_people: OtherPeople = False,
) -> None:
    """Make a model's intervals hold on your own people. Its ages stay the same."""
    from ldlage.cli import output

    if metrics := ldlage.calibrate(model, dataset, out, other_people=other_people, overrides=overrides(settings)):
        output.print_metrics(metrics)
        output.print_places(out, Model="model", Report="report.html")


@app.command()
def evaluate(
    model: ModelPath,
    dataset: DatasetPath,
    out: Annotated[str, Argument(help="A new folder.")],
    settings: Words = None,
    level: Level = 0.9,
    all_sides: Annotated[bool, Option("--all", help="Use the training side too.")] = False,
    other_people: OtherPeople = False,
) -> None:
    """Test a model on subjects that it has not seen."""
    from ldlage.cli import output

    options: dict[str, Any] = {"level": level, "all_sides": all_sides, "other_people": other_people}
    output.print_metrics(ldlage.evaluate(model, dataset, out, overrides=overrides(settings), **options))
    output.print_places(out, Report="report.html")


@app.command()
def predict(
    model: ModelPath,
    inputs: Annotated[list[str], Argument(help="Images, folders of them, walks, or data sets.")],
    out: Annotated[str | None, Option(metavar="FILE", help="A CSV or .parquet file. Default: standard output.")] = None,
    level: Level = 0.9,
    between: Annotated[
        tuple[float, float] | None, Option(metavar="AGE AGE", help="Add the probability of this range.")
    ] = None,
    rank: Annotated[bool, Option("--rank", help="Put the likeliest in that range first.")] = False,
    distribution: Annotated[bool, Option("--distribution", help="Add the probability of each age.")] = False,
    together: Annotated[bool, Option("--together", help="All inputs show one person: give one answer.")] = False,
    plot: Annotated[str | None, Option(metavar="FILE", help="Draw the distributions: .png, .svg or .pdf.")] = None,
    overwrite: Overwrite = False,
    address: Address = None,
) -> None:
    """Estimate ages. Exits with 1 if any input gets an error."""
    from ldlage.cli.predictions import write_predictions
    from ldlage.serving.answers import Options

    write_predictions(
        model, inputs, Options(level, between, rank, distribution, together), out, plot, overwrite, address
    )


@app.command()
def serve(
    model: ModelPath,
    settings: Words = None,
    host: Annotated[str | None, Option(help="Default: 127.0.0.1. Any other needs LDLAGE_API_KEY.")] = None,
    port: Annotated[int | None, Option(help="Default: 8000.")] = None,
    config: Config = None,
    address: Address = None,
) -> None:
    """Answer over HTTP, with a page at /. On a cluster: deploy or update, and return."""
    ldlage.serve(model, host=host, port=port, config=config, overrides=overrides(settings), address=address)


@app.command()
def export(
    model: ModelPath,
    out: Annotated[str, Argument(help="The .onnx file to write.")],
    level: Level = 0.9,
    overwrite: Overwrite = False,
) -> None:
    """Write the model, with its intervals, for other runtimes."""
    ldlage.export(model, out, level=level, overwrite=overwrite)
    print(f"{out}: gives the model's ages in ONNX Runtime, with {level * 100:g}% intervals")


@app.command()
def submit(
    job: Annotated[str, Argument(help="prepare, train, train-8-gpus, sweep, split, predict, or a YAML file.")],
    settings: Annotated[
        list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Arguments and settings, such as run=s3://lab/run.")
    ] = None,
    address: Annotated[
        str | None, Option(metavar="URL", help="Ray's dashboard. Default: http://127.0.0.1:8265.")
    ] = None,
    detach: Annotated[bool, Option("--detach", help="Print the job's ID, and do not wait.")] = False,
    shared_disk: Annotated[bool, Option("--shared-disk", help="Every node mounts the job's local paths.")] = False,
) -> None:
    """Run a job on a cluster, follow its log, and exit as it does."""
    done = ldlage.submit(job, address=address, overrides=overrides(settings), detach=detach, shared_disk=shared_disk)
    if detach:
        print(done.id)
    raise typer.Exit(done.exit_status or 0)


def main() -> None:
    try:
        app()
    except ldlage.UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)  # 1 is for a finding: leakage, or an input without an age
