"""Bad rows and files, which are gathered so that the user sees all of them at once."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

MAX_SHOWN = 200


class Problem(NamedTuple):
    where: str
    what: str


def in_order(problems: Iterable[Problem]) -> list[Problem]:
    """Sorts the problems, with row 9 before row 10."""
    return sorted(problems, key=lambda problem: re.sub(r"\d+", lambda digits: digits[0].zfill(12), problem.where))


def listing(problems: Sequence[Problem], whole_list: str | None = None) -> str:
    lines = [f"  {where}: {what}" for where, what in in_order(problems)[:MAX_SHOWN]]
    if len(problems) > len(lines):
        lines.append(
            f"  ... and {len(problems) - len(lines):,} more" + (f", listed in {whole_list}" if whole_list else "")
        )
    return "\n".join([f"Bad rows or files: {len(problems):,}.", *lines])
