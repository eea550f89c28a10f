"""Predictions as a CSV or Parquet file, a row each."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from ldlage.inference.estimates import Prediction
from ldlage.inference.options import PredictOptions
from ldlage.io.csv_output import to_csv

ROWS_PER_GROUP = 65_536


def as_csv(answers: Iterable[Prediction], options: PredictOptions, bins: int) -> bytes:
    return to_csv(_header(options, bins), _rows(answers, options, bins))


def as_parquet(answers: Iterable[Prediction], options: PredictOptions, bins: int) -> bytes:
    import pyarrow as pa  # a prediction for CSV is done before this is imported
    import pyarrow.parquet as pq

    others = dict.fromkeys(("source", "error", "note"), pa.string())
    others |= dict.fromkeys(("at_least", "unfamiliar"), pa.bool_())
    schema = pa.schema([(name, others.get(name, pa.float64())) for name in _header(options, bins)])
    rows, out = _rows(answers, options, bins), pa.BufferOutputStream()
    with pq.ParquetWriter(out, schema) as writer:
        while group := list(itertools.islice(rows, ROWS_PER_GROUP)):
            writer.write(pa.table([[*map(_storable, column)] for column in zip(*group, strict=True)], schema=schema))
    return out.getvalue().to_pybytes()


def _header(options: PredictOptions, bins: int) -> list[str]:
    *first, last = (name for name in options.fields(Prediction("")) if name != "distribution")
    return [*first, *(f"p{age}" for age in range(bins) if options.distribution), last]


def _rows(answers: Iterable[Prediction], options: PredictOptions, bins: int) -> Iterator[list[Any]]:
    for fields in map(options.fields, answers):
        each_age = fields.pop("distribution") or [None] * bins if options.distribution else []
        *first, last = fields.values()
        yield [*first, *each_age, last]


def _storable(cell: Any) -> Any:
    """Encodes text, with escapes where a file's name is not valid UTF-8."""
    return cell.encode(errors="backslashreplace") if isinstance(cell, str) else cell
