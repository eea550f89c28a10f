"""A sweep's trials, as it stores them and as trials.csv shows them."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd
from pydantic import BaseModel

from ldlage.errors import UserError
from ldlage.io import records, storage
from ldlage.tuning.tasks import State

FORMAT_VERSION = 1


class Trial(BaseModel):
    """One combination of values, trained with one seed."""

    format_version: int = FORMAT_VERSION
    number: int  # of the combination, from 1
    seed: int
    values: dict[str, Any]
    state: State = "running"
    curve: list[float] = []  # validation MAE after each epoch
    validation_mae: float | None = None  # of the epoch that a finished trial keeps
    seconds: float = 0
    error: str | None = None

    @property
    def name(self) -> str:
        return f"{self.number:04d}-{self.seed}"

    def folder(self, run: str) -> str:
        return storage.join(run, "trials", self.name)

    def save(self, run: str) -> None:
        records.write(storage.join(self.folder(run), "trial.json"), self.model_dump())


def read_trials(run: str) -> list[Trial]:
    names = [name for name in storage.files(storage.join(run, "trials")) if name.endswith("/trial.json")]
    return [records.read(storage.join(run, "trials", name), Trial, FORMAT_VERSION) for name in names]


def scores(trials: Iterable[Trial], seeds: int) -> dict[int, float]:
    """The mean validation MAE of each combination that finished with every seed, best first."""
    maes: dict[int, list[float]] = {}
    for trial in trials:
        if trial.validation_mae is not None:
            maes.setdefault(trial.number, []).append(trial.validation_mae)
    means = {number: statistics.fmean(values) for number, values in maes.items() if len(values) == seeds}
    return dict(sorted(means.items(), key=lambda item: item[::-1]))


def best_so_far(run: str) -> Trial:
    """Picks a stopped sweep's best trial: by the mean over the seeds that finished, among those with checkpoints."""
    trials = [trial for trial in read_trials(run) if trial.validation_mae is not None]
    kept = [trial for trial in trials if storage.files(storage.join(trial.folder(run), "checkpoints"))]
    if not kept:
        raise UserError(f"{run} stopped before any trial had finished. The command that began it resumes it.")
    return min(kept, key=lambda one: statistics.fmean(t.validation_mae or 0 for t in trials if t.number == one.number))


def as_words(values: Mapping[str, Any]) -> str:
    """Spells settings as the command line takes them."""
    return " ".join(f"{key}={short(value)}" for key, value in values.items())


def short(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value).lower()


def trials_table(trials: Sequence[Trial], seeds: int) -> pd.DataFrame:
    """Lists the trials, best first; then those that did not finish, by how far they came."""
    means = scores(trials, seeds)
    ranks = {number: rank for rank, number in enumerate(means, start=1)}
    rows = pd.DataFrame(
        {
            "trial": trial.number,
            "rank": ranks.get(trial.number),
            **trial.values,
            "train.seed": trial.seed,
            "state": trial.state,
            "epochs": len(trial.curve),
            "validation_mae": trial.curve[-1] if trial.state == "stopped" else trial.validation_mae,
            "mean_validation_mae": means.get(trial.number),
            "seconds": round(trial.seconds, 1),
            "error": trial.error,
        }
        for trial in trials
    ).astype({"rank": "Int64", "validation_mae": float, "mean_validation_mae": float})
    ranked = rows["rank"].notna()
    rest = rows[~ranked].sort_values(["epochs", "validation_mae"], ascending=[False, True])
    return pd.concat([rows[ranked].sort_values(["rank", "train.seed"]), rest], ignore_index=True)
