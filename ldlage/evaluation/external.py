"""Predictions that were made elsewhere: a table of `source` and `age`, matched to a data set's rows and scored."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ldlage import console
from ldlage.errors import UserError
from ldlage.evaluation.metrics import covers, error_scores
from ldlage.ingest import ages, columns
from ldlage.ingest.matching import FileFinder
from ldlage.io import storage, suffixes, tables
from ldlage.io.filesystems import split_archive

# As `columns.plain` spells them. Beside a column of predictions by name, one called `age` holds the labels.
ESTIMATES = (
    "predictedage predage agepred agepredicted estimatedage ageestimate prediction predicted pred ypred estimate"
)
NAMES = {
    "source": ["source", *columns.NAMES["file"]],
    "age": [*ESTIMATES.split(), "age", "ageyears", "ageinyears"],
    "lower": ["lower", "lowerbound"],
    "upper": ["upper", "upperbound"],
    "true_age": ["trueage"],
}
MAX_YEARS = 500  # either side of 0: a poor regressor stays within it, and a code such as -999 does not
MAX_SHOWN = 8  # of each kind of fault


def is_table(url: str) -> bool:
    """Tells a file of predictions from a model's folder."""
    return storage.suffix(url) in suffixes.TABLES and not storage.is_folder(url)


def read_predictions(url: str, rows: pd.DataFrame, index: pd.DataFrame | None = None) -> pd.DataFrame:
    """Returns the file's `age` for each of `rows`, with their index, and `lower` and `upper` if it has intervals.

    Given the data set's whole `index`, predictions for its other rows are passed over, and not refused as unknown.
    """
    cells = _read_cells(url)
    finder = FileFinder((rows if index is None else index)["source"].tolist())
    matches = pd.Series([_find(finder, path) for path in cells["source"]], cells.index, dtype=object)
    counts, wanted = matches.map(len), dict(zip(rows["source"].tolist(), rows["age"].tolist(), strict=True))
    sources = pd.Series({row: found[0] for row, found in matches[counts == 1].items() if found[0] in wanted}, dtype=str)
    used = cells.loc[sources.index].drop(columns="source")
    numbers = pd.DataFrame({name: ages.in_years(used[name]) for name in used})

    doubled = sources[sources.duplicated(keep=False)]
    faults = {
        "Missing images": sorted(wanted.keys() - set(sources)),
        "Doubled images": [
            f"{source}, in rows {', '.join(map(str, same[:MAX_SHOWN]))}"
            for source, same in doubled.groupby(doubled).groups.items()
        ],
        "Unknown rows": [f"row {row}: {path!r}" for row, path in cells["source"][counts == 0].items()],
        "Ambiguous rows": [
            f"row {row}: {cells['source'][row]!r} may be {' or '.join(found)}; give more of its path"
            for row, found in matches[counts > 1].items()
        ],
        "Bad rows": _bad_numbers(used, numbers, sources.map(wanted)),
    }
    if any(faults.values()):
        raise UserError(_listing(url, len(rows), faults))
    if others := len(cells) - len(rows):
        console.info(f"Passed over in {url}: {console.plural(others, 'row')} for the data set's other images.")
    has_intervals = "lower" in numbers and numbers["lower"].notna().any()
    kept = numbers[["age", "lower", "upper"] if has_intervals else ["age"]]
    return kept.set_axis(sources).loc[rows["source"]].set_axis(rows.index)


def prediction_scores(predictions: pd.DataFrame, true_ages: np.ndarray) -> pd.DataFrame:
    """Scores each row of `read_predictions`. As for a model, a row without an interval is a miss, and has no width."""
    scores = error_scores(predictions["age"].to_numpy() - true_ages)
    if "lower" in predictions:
        lower, upper = predictions["lower"].to_numpy(), predictions["upper"].to_numpy()
        # "20 to 30" holds 30. Only the edges of bins, which ldlage writes, belong to the bin above.
        closed = not (predictions["upper"].dropna() % 1 == 0.5).all()
        scores["coverage"] = covers((lower, upper), true_ages) | (closed & (true_ages == upper))
        scores["width"] = upper - lower
    return pd.DataFrame(scores, dtype=float)


def _read_cells(url: str) -> pd.DataFrame:
    """Returns the columns of NAMES that the file has, as text, by row number."""
    found = tables.read_tables(url, lambda header: len(_named(header)))
    suitable = [(table, named) for table in found if {"source", "age"} <= (named := _columns(table)).keys()]
    if len(suitable) > 1:
        sheets = ", ".join(table.sheet for table, _ in suitable)
        raise UserError(f"{url} has predictions in several sheets: {sheets}. Save each as a file of its own.")
    if not suitable:
        has = f"Its columns are: {', '.join(found[0].cells.columns)}." if found else "It is empty."
        raise UserError(f"{url} needs a column `source`, of images, and a column `age`, of predicted ages. {has}")
    table, named = suitable[0]
    if ("lower" in named) != ("upper" in named):
        raise UserError(f"{table} has only one of the columns `lower` and `upper`. An interval needs both.")
    return pd.DataFrame({role: table.cells[name] for role, name in named.items()})


def _named(header: Sequence[str]) -> dict[str, list[str]]:
    """Returns the columns whose names suit each role, the most telling first."""
    spelled = [(columns.plain(name), name) for name in header]
    found = {
        role: [name for alias in aliases for plain, name in spelled if plain == alias]
        for role, aliases in NAMES.items()
    }
    return {role: names for role, names in found.items() if names}


def _columns(table: tables.Table) -> dict[str, str]:
    header = list(table.cells.columns)
    if not table.has_header and len(header) == 2 and columns.holds_files(table.cells[header[0]]):
        return {"source": header[0], "age": header[1]}
    named = _named(header)
    for role, (first, *others) in named.items():
        rivals = (columns.plain(first), *ESTIMATES.split())
        if rival := next((name for name in others if columns.plain(name) in rivals), None):
            raise UserError(f"{table} has two columns for the {role}: {first!r} and {rival!r}. Remove or rename one.")
    # `source` may name a collection, and pandas leaves its index of file names without a name.
    paths = [name for name in (*named.get("source", ()), *header) if header.count(name) == 1]
    if files := next((name for name in paths if columns.holds_files(table.cells[name])), None):
        named["source"] = [files]
    return {role: names[0] for role, names in named.items()}


def _find(finder: FileFinder, path: str) -> list[str]:
    """Finds a path as it stands, or else with a Windows path's slashes turned, and without its archive's name."""
    return finder.find(path) or finder.find(split_archive(path)[0].replace("\\", "/")) if path else []


def _bad_numbers(cells: pd.DataFrame, numbers: pd.DataFrame, true_ages: pd.Series) -> list[str]:
    reasons = []
    for name in cells.columns.intersection(["age", "lower", "upper"]):
        empty = columns.is_unknown(cells[name])
        unread = cells[name][~empty & ~(numbers[name].abs() <= MAX_YEARS)]
        reasons.append(f"`{name}` is '" + unread + "', which is not an age in years")
        if name == "age":
            reasons.append(pd.Series("it has no age", cells.index[empty]))
    if "lower" in cells:
        half = columns.is_unknown(cells["lower"]) != columns.is_unknown(cells["upper"])
        reasons.append(pd.Series("it has only one of `lower` and `upper`", cells.index[half]))
        reasons.append(pd.Series("`lower` is above `upper`", cells.index[numbers["lower"] > numbers["upper"]]))
    if "true_age" in cells:  # rows that have slipped, or another data set's
        reasons.append("in `true_age` " + ages.disagreements(numbers["true_age"], true_ages, "the data set"))
    return [f"row {row}: {reason}" for row, reason in pd.concat(reasons).sort_index(kind="stable").items()]


def _listing(url: str, images: int, faults: dict[str, list[str]]) -> str:
    lines = [f"{url} must hold one prediction for each of {console.plural(images, 'image')}."]
    for kind, found in faults.items():
        if found:
            lines += [f"{kind}: {len(found):,}", *(f"  {fault}" for fault in found[:MAX_SHOWN])]
            lines += [f"  ... and {len(found) - MAX_SHOWN:,} more"] * (len(found) > MAX_SHOWN)
    return "\n".join([*lines, "`ldlage roles DATASET OUT` lists the test images in OUT/test.csv."])
