"""Finds the table of labels among a source's files."""

import re
from collections.abc import Sequence

from ldlage.errors import UserError
from ldlage.ingest.ages import TOLERANCE
from ldlage.ingest.hints import Hints
from ldlage.ingest.ids import id_keys
from ldlage.ingest.labels import Labels, NoLabels, combine, read_labels, with_ages
from ldlage.ingest.layouts import Layout
from ldlage.io import storage, suffixes

MAX_TRIED = 20  # files
OUR_OUTPUT = re.compile(r"(^|/)(shards/\d+\.parquet|candidates/\d+\.csv|skipped\.csv)$")


def named(files: Sequence[str], name: str) -> str | None:
    """Returns the file of that lower-case name that lies nearest the top."""
    return min((file for file in files if f"/{file.lower()}".endswith(f"/{name}")), key=len, default=None)


def find_labels(
    root: str, files: Sequence[str], layout: Layout, hints: Hints, date_format: str | None, needed: bool
) -> Labels | None:
    """Returns the table that the user or the layout names, or else the one with ages that lies nearest the top.

    Raises NoLabels if there is none and it is `needed`, since the paths give no ages.
    """
    usual = next((found for table in layout.tables if (found := named(files, table))), None)
    if url := hints.labels or (usual and storage.join(root, usual)):
        return combine(with_ages(read_labels(url, hints, date_format)))

    def rank(name: str) -> tuple[bool, int]:
        return name.lower().endswith(suffixes.JSON), name.count("/")

    names = [name for name in files if name.lower().endswith(suffixes.TABLES) and not OUR_OUTPUT.search(name)]
    chosen, chosen_rank, misses = None, (False, 0), []
    for name in sorted(names, key=rank)[:MAX_TRIED]:
        is_json, is_peer = rank(name)[0], chosen is None or rank(name) == chosen_rank
        if is_json and not (needed and is_peer):
            break  # beside other labels, JSON holds landmarks or settings, and may be vast
        try:
            labels = combine(read_labels(storage.join(root, name), hints, date_format, "search"))
        except NoLabels as miss:
            misses += [] if is_json or name.lower().endswith(".txt") else [miss]
        except UserError:
            if is_peer:
                raise
        else:
            if chosen:
                _compare(chosen, labels, is_peer)
            else:
                chosen, chosen_rank = labels, rank(name)
    if chosen is None and needed:
        raise misses[0] if misses else NoLabels(f"Found no ages for the images in {root}. Give a table with --labels.")
    return chosen


def _compare(chosen: Labels, other: Labels, is_peer: bool) -> None:
    """Refuses another table that gives someone another age or, if it lies beside the first, is not a copy of it."""
    key = next((role for role in ("file", "subject") if role in chosen.rows and role in other.rows), None)
    detail = ""
    if key:
        ours, theirs = (
            each.rows["age"].groupby(id_keys(each.rows[key])).agg(["min", "max"]) for each in (chosen, other)
        )
        gaps = (ours - theirs).abs().max(axis=1)
        if (differing := gaps > (0 if is_peer else TOLERANCE)).any():
            name = chosen.rows[key][id_keys(chosen.rows[key]) == differing.idxmax()].iloc[0]
            detail = f", and they disagree about {name}"
        elif ours.index.equals(theirs.index) and set(chosen.rows) == set(other.rows):
            same = [role for role in ("subject", "side") if role in chosen.rows]
            is_peer = is_peer and any(id_keys(chosen.rows[r]).tolist() != id_keys(other.rows[r]).tolist() for r in same)
    if detail or is_peer:
        raise UserError(f"Several tables give ages: {chosen.table}, {other.table}{detail}. Choose one with --labels.")
