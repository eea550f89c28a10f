"""Predictions as a CSV or Parquet file, a row each."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ldlage.inference.estimates import Prediction
from ldlage.inference.options import PredictOptions
from ldlage.inference.predictor import Model
from ldlage.io.csv_output import to_csv

ROWS_PER_GROUP, CELLS_PER_GROUP = 65_536, 2**23


def as_csv(answers: Iterable[Prediction], options: PredictOptions, model: Model, own: Sequence[str] = ()) -> bytes:
    """`own` are the columns of the user's spreadsheet, which come first."""
    return to_csv(_beside(own, _header(options, model)), _rows(answers, options, model))


def as_parquet(answers: Iterable[Prediction], options: PredictOptions, model: Model, own: Sequence[str] = ()) -> bytes:
    import pyarrow as pa  # a prediction for CSV is done before this is imported
    import pyarrow.parquet as pq

    others = dict.fromkeys(("source", "error", "note"), pa.string())
    others |= dict.fromkeys(("at_least", "unfamiliar"), pa.bool_())
    header = _header(options, model)
    types = [pa.string()] * len(own) + [others.get(name, pa.float64()) for name in header]
    schema = pa.schema(zip(_beside(own, header), types, strict=True))
    rows, out = _rows(answers, options, model), pa.BufferOutputStream()
    with pq.ParquetWriter(out, schema) as writer:
        while group := list(itertools.islice(rows, min(ROWS_PER_GROUP, CELLS_PER_GROUP // len(schema)))):
            writer.write(pa.table([[*map(_storable, column)] for column in zip(*group, strict=True)], schema=schema))
    return out.getvalue().to_pybytes()


def _beside(own: Sequence[str], ours: Sequence[str]) -> list[str]:
    """Keeps the names of the user's columns, and marks each of ours that would clash, as `ldlage_age`."""
    names, taken = [*own], {name.casefold() for name in own}
    for name in ours:
        while name in taken:
            name = f"ldlage_{name}"
        names.append(name)
    return names


def _header(options: PredictOptions, model: Model) -> list[str]:
    bins, features = _widths(options, model)
    *first, last = (name for name in options.fields(Prediction("")) if name != "distribution")
    return [*first, *(f"p{age}" for age in range(bins)), last, *(f"e{n}" for n in range(features))]


def _rows(answers: Iterable[Prediction], options: PredictOptions, model: Model) -> Iterator[list[Any]]:
    bins, features = _widths(options, model)
    for answer in answers:
        fields = options.fields(answer)
        each_age = fields.pop("distribution", None) or [None] * bins
        embedding = [None] * features if answer.embedding is None else answer.embedding.astype(float).round(6).tolist()
        *first, last = fields.values()
        yield [*(answer.columns or {}).values(), *first, *each_age, last, *embedding]


def _widths(options: PredictOptions, model: Model) -> tuple[int, int]:
    """Counts the columns of the distribution, and those of the embedding."""
    bins = model.card.architecture.bins if options.distribution else 0
    return bins, model.embedding_size if options.embeddings else 0


def _storable(cell: Any) -> Any:
    """Encodes text, with escapes where a file's name is not valid UTF-8."""
    return cell.encode(errors="backslashreplace") if isinstance(cell, str) else cell
