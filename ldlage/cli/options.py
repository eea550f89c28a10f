"""Arguments and options that several commands take."""

from typing import Annotated, Any

from typer import Argument, Option

Words = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings, such as train.epochs=10.")]
Config = Annotated[
    list[str] | None, Option(metavar="NAME_OR_FILE", help="A recipe, such as paper, or a YAML file. May be repeated.")
]
Code = Annotated[str | None, Option(metavar="FILE.py", help="Your file with a network or a loss, such as mine:tiny.")]
Address = Annotated[str | None, Option(help="A Ray cluster to join. Default: RAY_ADDRESS, or a private Ray.")]
ModelPath = Annotated[str, Argument(help="A model folder, or a run that holds one.")]
DatasetPath = Annotated[str, Argument(help="A folder that `prepare` wrote.")]
Candidates = Annotated[int, Option(help="How many of the split's candidates, to measure the spread.")]
Level = Annotated[float, Option(help="How often the interval must hold.")]
OtherPeople = Annotated[bool, Option("--other-people", help="IDs that the model knows name others here.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an output file that exists.")]
ImageIsSubject = Annotated[bool, Option("--image-is-subject", help="No person is in two images.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="Leave out what is bad, and go on.")]
SubjectColumn = Annotated[str | None, Option(metavar="NAME", help="The table's column of subject IDs.")]
FileColumn = Annotated[str | None, Option(metavar="NAME", help="Its column of file names.")]
AgeColumn = Annotated[str | None, Option(metavar="NAME", help="Its column of ages.")]
BirthColumn = Annotated[str | None, Option(metavar="NAME", help="Its column of dates of birth.")]
DateColumn = Annotated[str | None, Option(metavar="NAME", help="Its column of the images' dates.")]
SideColumn = Annotated[str | None, Option(metavar="NAME", help="Its column of sides, such as train and test.")]
Pattern = Annotated[str | None, Option(metavar="TEXT", help="Labels in each path's end: '{age}/*/{subject}-*.png'.")]


def overrides(words: list[str] | None) -> dict[str, Any]:
    from ldlage.io.recipes import parse_overrides  # pydantic is too slow to import for --help

    return parse_overrides(words or [])
