"""Commands that put a model or a cluster to use."""

from typing import Annotated

import typer
from typer import Argument, Option

import ldlage
from ldlage.cli.options import (
    Address,
    Code,
    Config,
    FileColumn,
    Level,
    ModelPath,
    Overwrite,
    SubjectColumn,
    Words,
    overrides,
)

app = typer.Typer()


@app.command()
def predict(
    model: ModelPath,
    inputs: Annotated[list[str], Argument(help="Images, videos, folders, data sets, or a spreadsheet of files.")],
    out: Annotated[str | None, Option(metavar="FILE", help="A CSV or .parquet file. Default: standard output.")] = None,
    level: Level = 0.9,
    between: Annotated[
        tuple[float, float] | None, Option(metavar="AGE AGE", help="Add the probability of this range.")
    ] = None,
    rank: Annotated[bool, Option("--rank", help="Put the likeliest in that range first.")] = False,
    distribution: Annotated[bool, Option("--distribution", help="Add the probability of each age.")] = False,
    embeddings: Annotated[bool, Option("--embeddings", help="Add what the network's last layer reads.")] = False,
    together: Annotated[bool, Option("--together", help="Give one answer for each person's images.")] = False,
    at_least: Annotated[int | None, Option(metavar="AGE", help="Add a check that the age is at least this.")] = None,
    risk: Annotated[
        float | None, Option(help="The share of younger people who may pass that check. Default: 0.02.")
    ] = None,
    file_column: FileColumn = None,
    subject_column: SubjectColumn = None,
    plot: Annotated[str | None, Option(metavar="FILE", help="Draw the distributions: .png, .svg or .pdf.")] = None,
    code: Code = None,
    overwrite: Overwrite = False,
    device: Annotated[str, Option(metavar="auto|cpu|gpu", help="`auto` takes a GPU if there is one.")] = "auto",
    address: Address = None,
) -> None:
    """Estimate ages. Exits with 1 if any input gets an error."""
    from ldlage import console
    from ldlage.commands.predict import PredictJob
    from ldlage.inference.card import SYNTHETIC_WARNING
    from ldlage.inference.estimates import many_are_flagged
    from ldlage.inference.options import PredictOptions

    options = PredictOptions(level, between, rank, distribution, together, at_least, risk, embeddings)
    job = PredictJob(options, out, plot, overwrite, device, address, code, file_column, subject_column)
    loaded, predictions = job.open(model, inputs)
    if not together and (caveat := loaded.card.caveat(level)):
        console.info(caveat)
    if loaded.card.synthetic:
        console.info(SYNTHETIC_WARNING)
    tally = job.write(loaded, predictions, to_stdout=True)
    for note, source in tally.notes.items():
        console.info(f"{source}: {note}")
    if many_are_flagged(tally.unfamiliar, tally.answered) and not together:
        flagged = f"{tally.unfamiliar:,} of {console.plural(tally.answered, 'input')}"
        console.info(f"Unlike the model's data, so without an interval: {flagged}.")
    if failed := tally.first_failure:
        more = f" The error column gives the cause for all {tally.failed:,} such inputs." if tally.failed > 1 else ""
        console.info(f"No age for {failed.source}: {str(failed.error).rstrip('.')}.{more}")
        raise typer.Exit(1)


@app.command()
def serve(
    model: ModelPath,
    settings: Words = None,
    host: Annotated[str | None, Option(help="Default: 127.0.0.1. Any other needs LDLAGE_API_KEY.")] = None,
    port: Annotated[int | None, Option(help="Default: 8000.")] = None,
    code: Code = None,
    config: Config = None,
    address: Address = None,
) -> None:
    """Answer over HTTP, with a page at /. On a cluster: deploy or update, and return."""
    ldlage.serve(model, host=host, port=port, code=code, config=config, overrides=overrides(settings), address=address)


@app.command()
def export(
    model: ModelPath,
    out: Annotated[str, Argument(help="The .onnx file to write.")],
    level: Level = 0.9,
    code: Code = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the model, with its intervals, for other runtimes."""
    ldlage.export(model, out, level=level, code=code, overwrite=overwrite)
    print(f"{out}: gives the model's ages in ONNX Runtime, with {level * 100:g}% intervals")


@app.command()
def submit(
    job: Annotated[str, Argument(help="A job such as prepare, train, sweep, evaluate or predict, or a YAML file.")],
    settings: Annotated[
        list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Arguments and settings, such as run=s3://lab/run.")
    ] = None,
    code: Code = None,
    address: Annotated[
        str | None, Option(metavar="URL", help="Ray's dashboard. Default: http://127.0.0.1:8265.")
    ] = None,
    detach: Annotated[bool, Option("--detach", help="Print the job's ID, and do not wait.")] = False,
    shared_disk: Annotated[bool, Option("--shared-disk", help="Every node mounts the job's local paths.")] = False,
) -> None:
    """Run a job on a cluster, follow its log, and exit as it does."""
    done = ldlage.submit(
        job, code=code, address=address, overrides=overrides(settings), detach=detach, shared_disk=shared_disk
    )
    if detach:
        print(done.id)
    raise typer.Exit(done.exit_status or 0)
