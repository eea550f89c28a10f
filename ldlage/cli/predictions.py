"""`ldlage predict`: predictions as a table, and as a plot."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ldlage import console
from ldlage.commands import predict
from ldlage.errors import UserError
from ldlage.inference import tables
from ldlage.inference.card import SYNTHETIC_WARNING
from ldlage.inference.estimates import Prediction
from ldlage.inference.options import Options
from ldlage.inference.predictor import load
from ldlage.io import destination, storage

PLOT_FORMATS = (".png", ".svg", ".pdf")
MAX_PLOTS = 24


def write_predictions(
    model_path: str,
    inputs: list[str],
    options: Options,
    out: str | None,
    plot: str | None,
    overwrite: bool,
    address: str | None,
) -> None:
    if plot and storage.suffix(plot) not in PLOT_FORMATS:
        raise UserError(f"End the name after --plot in one of {', '.join(PLOT_FORMATS)}.")
    out, plot = (storage.to_url(path) if path else None for path in (out, plot))
    model, tally = load(model_path), _Tally()
    options.check(model.card)
    if caveat := model.card.caveat(options.level, options.together):
        console.info(caveat)
    if model.card.synthetic:
        console.info(SYNTHETIC_WARNING)

    def before_a_long_job() -> None:
        if out and not overwrite and storage.exists(out):
            raise destination.taken(out)

    answers: Iterable[Prediction]
    if options.together:
        answers = [model.predict_together(inputs, options.level)]
    else:
        answers = predict.stream(model, inputs, options.level, address, before_a_long_job)
    encode = tables.as_parquet if out and storage.suffix(out) == ".parquet" else tables.as_csv
    table = encode(tally.count(options.ordered(answers)), options, model.card.architecture.bins)
    if out:
        destination.write_new(out, table, overwrite)
    else:
        sys.stdout.buffer.write(table)
        sys.stdout.flush()
    if plot:
        _plot(tally, options.level, plot, overwrite)
    if tally.unfamiliar:
        console.info(f"Unlike the model's data, so without an interval: {console.plural(tally.unfamiliar, 'input')}.")
    if failed := tally.first_failure:
        more = f" The error column gives the cause for all {tally.failed:,} such inputs." * (tally.failed > 1)
        sys.exit(f"No age for {failed.source}: {str(failed.error).rstrip('.')}.{more}")


@dataclass
class _Tally:
    answered: int = 0
    unfamiliar: int = 0
    failed: int = 0
    first_answers: list[Prediction] = field(default_factory=list)
    first_failure: Prediction | None = None

    def count(self, answers: Iterable[Prediction]) -> Iterator[Prediction]:
        for answer in answers:
            if answer.error:
                self.failed, self.first_failure = self.failed + 1, self.first_failure or answer
            else:
                self.answered, self.unfamiliar = self.answered + 1, self.unfamiliar + bool(answer.unfamiliar)
                self.first_answers += [answer][: self.answered <= MAX_PLOTS]
            yield answer


def _plot(tally: _Tally, level: float, url: str, overwrite: bool) -> None:
    from ldlage.reports import plots  # matplotlib takes longer to import than a prediction does

    if tally.answered > MAX_PLOTS:
        console.info(f"The plot shows the first {MAX_PLOTS} of {tally.answered:,} predictions.")
    if tally.answered:
        destination.write_new(url, plots.predictions(tally.first_answers, level, storage.suffix(url)[1:]), overwrite)
