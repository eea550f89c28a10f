"""A run's folds: the data set's own sides, K folds by subject, or the subsetting paper's S1 and S2."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from ldlage import console
from ldlage.config import HoldoutConfig
from ldlage.data.dataset import Dataset, digest
from ldlage.data.subjects import shuffled
from ldlage.errors import UserError
from ldlage.io import storage
from ldlage.splits import assignment, audit
from ldlage.splits.holdout import by_role, split_keys
from ldlage.splits.population import stratify

AVERAGED = (
    *("n", "mae", "bias", "cs1", "cs5", "cs10", "nll", "crps", "adjusted_mae", "adjusted_bias"),
    *("coverage", "width", "flagged", "raw_coverage", "raw_width"),
)


@dataclass(frozen=True)
class Fold:
    name: str  # empty for the data set's own sides
    index: pd.DataFrame  # the data set's, with this fold's `side` and perhaps each row's `stratum`
    fingerprint: str  # of the data and those sides
    candidate: int = 1
    trains_on: str = ""
    leakage: str | None = None
    _dealt: dict[HoldoutConfig, dict[str, pd.DataFrame]] = field(default_factory=dict)

    def rows(self, holdout: HoldoutConfig) -> dict[str, pd.DataFrame]:
        """Returns the fold's rows by role."""
        if holdout not in self._dealt:
            self._dealt[holdout] = by_role(self.index, holdout)
        return self._dealt[holdout]


def plan_folds(
    data: Dataset, split: storage.PathLike | None, candidates: int, allow_leakage: bool, folds: int | None
) -> list[Fold]:
    if split is None and (candidates != 1 or allow_leakage):
        raise UserError("--candidates and --allow-leakage go with --split.")
    if split is not None and folds is not None:
        raise UserError("Give --split or --folds, not both.")
    if split is not None:
        return _subsets(data, data.index(), storage.to_url(split), candidates, allow_leakage)
    return [Fold("", data.index(), data.manifest.fingerprint)] if folds is None else _k_folds(data, data.index(), folds)


def _k_folds(data: Dataset, index: pd.DataFrame, count: int) -> list[Fold]:
    """Makes K folds that test every subject once. Subjects are dealt in order of age, so that the folds are alike."""
    keys = split_keys(index)
    ages = index["age"].groupby(keys).mean()
    if not 2 <= count <= len(ages):
        raise UserError(f"--folds must be from 2 to the number of subjects, {len(ages):,}.")
    dealt = ages[shuffled(ages.index, "folds", 0)].sort_values(kind="stable").index
    fold = keys.map({subject: place % count + 1 for place, subject in enumerate(dealt)})
    return [
        Fold(str(n), *_with_sides(data, index, fold != n), trains_on=f"all but part {n}") for n in range(1, count + 1)
    ]


def _with_sides(data: Dataset, rows: pd.DataFrame, trains: pd.Series) -> tuple[pd.DataFrame, str]:
    sides = trains.map({True: "train", False: "test"})
    return rows.assign(side=sides), digest([data.manifest.fingerprint, sides.to_dict()])


def _subsets(data: Dataset, index: pd.DataFrame, split: str, candidates: int, allow_leakage: bool) -> list[Fold]:
    """Makes folds of S1 and S2, from a folder of `ldlage split` or a table with those in its column of sides."""
    if storage.is_folder(split):
        summary = assignment.read_summary(split)
        tables = [storage.join(split, assignment.candidate_file(n + 1)) for n in range(len(summary["candidates"]))]
        strata = summary["strata"]
    else:
        tables, strata = [split], ["race", "gender"]
    if not 1 <= candidates <= len(tables):
        raise UserError(f"--candidates must be from 1 to {len(tables)}, the number that {split} has.")

    found = []
    for candidate, table in enumerate(tables[:candidates], start=1):
        given = assignment.read_assignment(table, {}, image_is_subject=not data.manifest.has_subject_ids)
        said = assignment.rows_in_dataset(given, index).dropna(subset="side")
        if not {"S1", "S2"} <= set(said["side"]):
            raise UserError(f"{table} must put subjects of {data.url} in both S1 and S2. Is it a split of other data?")
        if candidate == 1 and len(said) < len(index):
            console.info(
                f"Left out, because the split does not name them: {console.plural(len(index) - len(said), 'image')}"
            )
        rows = index.loc[said.index].assign(side=said["side"])
        leakage = _leakage(rows, table, allow_leakage)
        labels = said.drop(columns="subject", errors="ignore").combine_first(rows)
        stratify(labels, [name for name in strata if name in labels])
        for subset in ("S1", "S2"):
            sided = _with_sides(data, rows.assign(stratum=labels["stratum"]), rows["side"] == subset)
            found.append(Fold(f"{candidate}-{subset}", *sided, candidate, subset, leakage))
    return found


def _leakage(rows: pd.DataFrame, table: str, allowed: bool) -> str | None:
    found = audit.examine(rows.rename(columns={"source": "file"}))
    if not found.leaks:
        return None
    subjects, images = len(found.subjects_on_two_sides), len(found.images_on_two_sides + found.near_copies_on_two_sides)
    copies = console.plural(images, "copied image")
    leakage = f"{subjects:,} of {found.subjects:,} subjects, and {copies}, are on two sides"
    if not allowed:
        raise UserError(
            f"{table} leaks: {leakage}. `ldlage audit` lists them, and `ldlage split` on the data set avoids them. "
            "To measure how much such a split flatters, pass --allow-leakage."
        )
    return f"This split leaks: {leakage}. The figures flatter the model."


def combine_metrics(done: Sequence[tuple[Fold, dict[str, Any]]]) -> dict[str, Any]:
    """Combines the folds' metrics: their mean, each fold, and how far the candidates' means spread."""
    means: list[Any] = [
        {"candidate": candidate, **_mean([metrics for fold, metrics in done if fold.candidate == candidate])}
        for candidate in sorted({fold.candidate for fold, _ in done})
    ]
    spread = {
        key: {"sd": statistics.stdev(values), "min": min(values), "max": max(values)}
        for key in AVERAGED[1:]
        if len(means) > 1 and None not in (values := [mean.get(key) for mean in means])
    }
    first = done[0][1]
    return {
        **{key: first[key] for key in ("model", "data_fingerprint", "synthetic", "best_possible_mae", "level")},
        "leakage": next((fold.leakage for fold, _ in done if fold.leakage), None),
        **_mean([metrics for _, metrics in done]),
        "folds": [
            {"name": fold.name, "candidate": fold.candidate, "trains_on": fold.trains_on, **metrics}
            for fold, metrics in done
        ],
        "candidates": means,
        "spread": spread or None,
    }


def _mean(folds: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Averages each metric over the folds that have it: one whose images are all flagged has no width."""
    mean: dict[str, Any] = {}
    for key in AVERAGED:
        if all(key in fold for fold in folds):  # a fold that an earlier release finished lacks the newer ones
            values = [fold[key] for fold in folds if fold[key] is not None]
            mean[key] = statistics.fmean(values) if values else None
    mean["n"] = round(mean["n"])
    for grouping in ("by_age", "by_stratum"):
        if grouping in folds[0]:
            names = dict.fromkeys(name for fold in folds for name in fold[grouping])
            mean[grouping] = {name: _mean([f[grouping][name] for f in folds if name in f[grouping]]) for name in names}
    return mean
