"""Commands that make and check data."""

from typing import Annotated

import typer
from typer import Argument, Option

import ldlage
from ldlage.cli.options import (
    Address,
    AgeColumn,
    BirthColumn,
    Config,
    DateColumn,
    FileColumn,
    ImageIsSubject,
    Overwrite,
    SkipBad,
    SubjectColumn,
    Words,
    columns,
    overrides,
)

app = typer.Typer()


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
