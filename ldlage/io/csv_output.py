"""The one way that CSV is written."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

FORMULA = re.compile(r"(?![-+]?[\d.,]*$)\s*[=+\-@]|[\t\r]")  # a signed number, or a lone dash, is none
GUARD = re.compile(f"'(?:{FORMULA.pattern})")


def to_csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    """Returns CSV in which users' text stays text: a spreadsheet would run a cell that starts like a formula."""

    def guarded(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell

    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows(map(guarded, row) for part in ([header], rows) for row in part)
    return out.getvalue().encode(errors="backslashreplace")


def frame_to_csv(table: "pd.DataFrame") -> bytes:
    return to_csv(list(table), table.astype(object).where(table.notna(), None).itertuples(index=False))
