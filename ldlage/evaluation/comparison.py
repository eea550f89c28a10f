"""Several methods' answers on the same test rows, as the tables of a comparison."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ldlage.data.dataset import Dataset
from ldlage.evaluation import metrics, paired
from ldlage.evaluation.external import prediction_scores
from ldlage.inference.calibration import DEFAULT_LEVEL
from ldlage.inference.estimates import Estimates

FORMAT_VERSION = 1
SCORES = ("mae", "bias", "cs1", "cs5", "cs10", "nll", "crps", "coverage", "width", "raw_coverage", "raw_width")
COSTS = ("seconds", "parameters")

Answers = dict[str, np.ndarray]  # for each image: `age`, and perhaps `std` with `log_p`, and `lower` with `upper`


@dataclass(frozen=True)
class MethodRun:
    method: str
    seed: int | None  # None where nothing is left to chance, and for predictions made elsewhere
    answers: Answers  # empty if it diverged
    facts: dict[str, Any] = field(default_factory=dict)  # such as its COSTS, or its `error`


def score_answers(answers: Answers, rows: pd.DataFrame) -> pd.DataFrame:
    """Scores each image. An image without an interval, where others have one, is a miss."""
    ages = rows["age"].to_numpy()
    scores = prediction_scores(pd.DataFrame({k: answers[k] for k in ("age", "lower", "upper") if k in answers}), ages)
    if "log_p" not in answers:
        return scores
    log_p = answers["log_p"].astype(float)
    found = Estimates(answers["age"], log_p, np.exp(log_p), answers["std"])
    return metrics.row_scores(found, ages, None, DEFAULT_LEVEL).assign(**scores)


def mean_scores(scores: pd.DataFrame, rows: pd.DataFrame) -> dict[str, float]:
    """Averages the scores as `metrics.summarise` does, without its bootstrap."""
    by_subject = scores.groupby(rows["subject"].to_numpy()).mean().mean()
    return by_subject.where(scores.columns.isin(metrics.BY_SUBJECT), scores.mean()).dropna().to_dict()


@dataclass(frozen=True)
class Comparison:
    data: Dataset
    rows: pd.DataFrame
    runs: list[MethodRun]  # in the table's order

    @cached_property
    def ages(self) -> np.ndarray:
        return self.rows["age"].to_numpy()

    @cached_property
    def answers(self) -> dict[str, Answers]:
        """Each method's answers with its first seed."""
        return {run.method: run.answers for run in reversed(self.runs)}

    @cached_property
    def _scores(self) -> dict[int, pd.DataFrame]:
        return {at: score_answers(run.answers, self.rows) for at, run in enumerate(self.runs) if run.answers}

    @cached_property
    def run_table(self) -> pd.DataFrame:
        """runs.csv: a row for each run."""
        means = {at: mean_scores(scores, self.rows) for at, scores in self._scores.items()}
        lines = [
            {"method": run.method, "seed": run.seed, "state": "finished" if run.answers else "diverged"}
            | means.get(at, {})
            | run.facts
            for at, run in enumerate(self.runs)
        ]
        table = pd.DataFrame(lines, dtype=object).reindex(columns=["method", "seed", "state", *SCORES, *COSTS])
        return table.astype(dict.fromkeys((*SCORES, "seconds"), float) | {"seed": "Int64", "parameters": "Int64"})

    @cached_property
    def table(self) -> pd.DataFrame:
        """table.csv: for each method, the mean and the standard deviation over the runs that finished."""
        by_method = self.run_table.groupby("method", sort=False)
        finished = by_method["mae"].count()
        columns = {"runs": finished, "diverged": by_method.size() - finished}
        for name in (*SCORES, "seconds"):
            columns |= {name: by_method[name].mean(), f"{name}_sd": by_method[name].std()}
        return pd.DataFrame(columns | {"parameters": by_method["parameters"].max()}).reset_index()

    @cached_property
    def differences(self) -> list[paired.Difference]:
        subjects, errors = pd.factorize(self.rows["subject"])[0], {}
        for method in self.table["method"]:
            if finished := self._finished(method):
                absolute = np.stack([self._scores[at]["mae"] for at in finished])
                errors[method] = paired.MeanError.of(absolute, subjects, self.runs[finished[0]].seed is not None)
        return paired.differences(errors)

    def summary(self) -> dict[str, Any]:
        """Returns what goes in metrics.json."""
        manifest = self.data.manifest
        return {
            "format_version": FORMAT_VERSION,
            "data_fingerprint": manifest.fingerprint,
            "synthetic": manifest.synthetic is not None,
            "best_possible_mae": manifest.synthetic and manifest.synthetic.best_possible_mae,
            "n": len(self.rows),
            "subjects": self.rows["subject"].nunique(),
            "level": DEFAULT_LEVEL,
            "confidence": paired.CONFIDENCE,
            "methods": {line.pop("method"): line for line in map(self._method, self.table.to_dict("records"))},
            "pairs": [asdict(each) for each in self.differences],
        }

    def _finished(self, method: str) -> list[int]:
        return [at for at in self._scores if self.runs[at].method == method]

    def _method(self, line: dict[str, Any]) -> dict[str, Any]:
        """Adds to a row of the table its runs' facts, its scores by age, and their intervals over subjects."""
        found = {key: value for run in self.runs if run.method == line["method"] for key, value in run.facts.items()}
        if finished := self._finished(line["method"]):
            scores = pd.concat([self._scores[at] for at in finished]).groupby(level=0).mean()
            found |= metrics.breakdown(scores, self.rows, attributes=())
        return found | {key: value for key, value in line.items() if pd.notna(value)}
