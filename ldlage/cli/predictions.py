"""`ldlage predict`: predictions as CSV, and as a plot."""

import sys

from ldlage import console, storage
from ldlage.data.csv_output import to_csv
from ldlage.errors import UserError
from ldlage.models.estimates import Prediction, check_range
from ldlage.models.model import Model, load

PLOT_FORMATS = (".png", ".svg", ".pdf")
MOST_PLOTS = 24


def write_predictions(
    model_path: str,
    inputs: list[str],
    out: str | None,
    level: float,
    between: tuple[float, float] | None,
    distribution: bool,
    plot: str | None,
    overwrite: bool,
) -> None:
    if between:
        check_range(*between)
    if plot and storage.suffix(plot) not in PLOT_FORMATS:
        raise UserError(f"End the name after --plot in one of {', '.join(PLOT_FORMATS)}.")
    out, plot = (storage.locate(path) if path else None for path in (out, plot))
    model = load(model_path)
    _say_limits(model, level)
    answers = model.predict(inputs, level)

    bins = range(model.card.architecture.bins if distribution else 0)
    header = ["source", "age", "std", "lower", "upper", *["probability"] * bool(between), "error"]

    def row(answer: Prediction) -> list[object]:
        years = [_round(value, 2) for value in (answer.age, answer.std, answer.lower, answer.upper)]
        chance = [_round(answer.probability(*between), 6)] if between else []
        each_age = [None if answer.distribution is None else _round(answer.distribution[age], 6) for age in bins]
        return [answer.source, *years, *chance, answer.error, *each_age]

    table = to_csv([*header, *(f"p{age}" for age in bins)], map(row, answers))
    if out:
        storage.write_new(out, table, overwrite)
    else:
        sys.stdout.buffer.write(table)
        sys.stdout.flush()
    if plot:
        _plot([answer for answer in answers if not answer.error], level, plot, overwrite)
    if failed := [answer for answer in answers if answer.error]:
        more = f" The error column gives the cause for all {len(failed):,} such inputs." if len(failed) > 1 else ""
        sys.exit(f"No age for {failed[0].source}: {str(failed[0].error).rstrip('.')}.{more}")


def _round(value: float | None, digits: int) -> float | None:
    return None if value is None else round(float(value), digits)


def _say_limits(model: Model, level: float) -> None:
    if caveat := model.card.caveat(level):
        console.say(caveat)
    if model.card.synthetic:
        console.say("The model was trained on synthetic walkers: its answers do not hold for real people.")


def _plot(answers: list[Prediction], level: float, url: str, overwrite: bool) -> None:
    from ldlage.reports import plots  # matplotlib takes longer to import than a prediction does

    if len(answers) > MOST_PLOTS:
        console.say(f"The plot shows the first {MOST_PLOTS} of {len(answers):,} predictions.")
    if answers:
        storage.write_new(url, plots.predictions(answers[:MOST_PLOTS], level, storage.suffix(url)[1:]), overwrite)
