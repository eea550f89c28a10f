"""Commands that make and check data."""

import re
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
    Pattern,
    SideColumn,
    SkipBad,
    SubjectColumn,
    Words,
    overrides,
)
from ldlage.errors import printable

SETTING = re.compile(r"[\w.]+=")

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
    frames: Annotated[str, Argument(help="A video; or silhouettes, as a folder, a GIF or an .npy stack.")],
    out: Annotated[str, Argument(help="The PNG file to write.")],
    walker: Annotated[int | None, Option(metavar="N", help="Which of a video's people. Default: the main one.")] = None,
    sheet: Annotated[str | None, Option(metavar="FILE.png", help="Also draw frames with their outlines.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Make a gait energy image from one walk."""
    gait = ldlage.gei(frames, out, walker=walker, sheet=sheet, overwrite=overwrite)
    note = f"; {printable(gait.note)}" if gait.note else ""
    print(f"{out}: the mean of {gait.frames} frames, with a gait period of {gait.period:.1f} frames{note}")


@app.command()
def prepare(
    source: Annotated[str, Argument(help="A folder, or a zip or tar archive, of images, silhouettes or videos.")],
    dataset: Annotated[str, Argument(help="A new folder.")],
    settings: Words = None,
    labels: Annotated[str | None, Option(metavar="TABLE", help="Default: the table in SOURCE.")] = None,
    test_list: Annotated[str | None, Option(metavar="FILE", help="The test subjects or images, as a list.")] = None,
    pattern: Pattern = None,
    subject_column: SubjectColumn = None,
    file_column: FileColumn = None,
    age_column: AgeColumn = None,
    birth_column: BirthColumn = None,
    date_column: DateColumn = None,
    side_column: SideColumn = None,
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
        pattern=pattern,
        subject_column=subject_column,
        file_column=file_column,
        age_column=age_column,
        birth_column=birth_column,
        date_column=date_column,
        side_column=side_column,
        image_is_subject=image_is_subject,
        skip_bad=skip_bad,
        config=config,
        overrides=overrides(settings),
        address=address,
    )


@app.command()
def split(
    source: Annotated[
        str, Argument(metavar="TABLE_OR_DATASET", help="What `prepare` wrote, or one or more label tables or lists.")
    ],
    out: Annotated[str, Argument(help="A new folder.")],
    settings: Words = None,
    pattern: Pattern = None,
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
    """Divide whole subjects into S1, S2 and R, with matching ages."""
    from ldlage.cli import output

    # A command line can have only one argument of any length, so further tables arrive among the settings.
    paths = [source, out] + [word for word in settings or [] if not SETTING.match(word)]
    sources, out = paths[:-1], paths[-1]
    settings = [word for word in settings or [] if SETTING.match(word)]
    summary = ldlage.split(
        sources,
        out,
        pattern=pattern,
        subject_column=subject_column,
        file_column=file_column,
        age_column=age_column,
        birth_column=birth_column,
        date_column=date_column,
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
    pattern: Pattern = None,
    side_column: SideColumn = None,
    subject_column: SubjectColumn = None,
    file_column: FileColumn = None,
    image_is_subject: ImageIsSubject = False,
    all: Annotated[bool, Option("--all", help="List every finding, not the first few.")] = False,
) -> None:
    """Find leakage and label conflicts in a split. Exits with 1 on leakage."""
    from ldlage.cli import output

    found = ldlage.audit(
        *splits,
        images=images,
        pattern=pattern,
        side_column=side_column,
        subject_column=subject_column,
        file_column=file_column,
        image_is_subject=image_is_subject,
        all=all,
    )
    output.print_audit(found, most=found.listed)
    raise typer.Exit(found.leaks)
