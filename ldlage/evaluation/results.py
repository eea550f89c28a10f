"""One model's answers on one set of test rows, as the tables, plots and messages need them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ldlage.data.dataset import Dataset
from ldlage.evaluation.metrics import covers, given_interval
from ldlage.inference.calibration import raw_interval
from ldlage.inference.card import ModelCard
from ldlage.inference.estimates import Estimates, Outputs, many_are_flagged


@dataclass(frozen=True)
class Results:
    card: ModelCard
    data: Dataset
    rows: pd.DataFrame
    outputs: Outputs
    found: Estimates
    level: float
    metrics: dict[str, Any]

    @cached_property
    def ages(self) -> np.ndarray:
        return self.rows["age"].to_numpy()

    def interval(self, level: float, raw: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Returns the bounds that `predict` gives, NaN for none; if `raw` or uncalibrated, the raw range."""
        if raw or not self.card.calibration:
            return raw_interval(self.found.p, self.found.age, level)
        return given_interval(self.found, self.card.calibration, level, self.outputs.unfamiliar)

    def coverage(self, level: float, raw: bool) -> float:
        return float(np.average(covers(self.interval(level, raw), self.ages), weights=self._one_per_subject))

    @cached_property
    def _one_per_subject(self) -> np.ndarray:
        return 1 / self.rows.groupby("subject")["age"].transform("size").to_numpy()

    def table(self) -> pd.DataFrame:
        """Returns predictions.csv, which begins as the output of `predict` does."""
        lower, upper = self.interval(self.level) if self.card.calibration else (None, None)
        answers = {"age": self.found.age.round(2), "std": self.found.std.round(2), "lower": lower, "upper": upper}
        table = with_labels(self.data, self.rows, answers)
        return table.assign(unfamiliar=self.outputs.unfamiliar).sort_values("source")

    def notes(self) -> list[str]:
        """Lists what a reader of the figures must know."""
        youngest, oldest = self.card.calibration_ages or self.card.age_range
        notes = [self.metrics["leakage"], self.card.caveat(self.level)]
        if seen := self.metrics["left_out_as_seen"]:
            notes.append(f"Left out, because the model has seen their subject or image: {seen:,} of the images.")
        if self.card.calibration and (together := self.metrics["together"]) and together["caveat"]:
            notes.append(f"Several images of one subject: {together['caveat']}")
        if many_are_flagged(flagged := self.metrics["unfamiliar"] or 0, len(self.rows)):
            notes.append(
                f"Unlike the model's data, so without an interval: {flagged:,} of the test images "
                f"({flagged / len(self.rows):.1%}, where about 1% is usual). Coverage counts them as misses."
            )
        if outside := int(np.sum((self.ages < youngest - 1) | (self.ages > oldest + 1))):
            notes.append(
                f"Outside the ages that the model knows, {youngest:g} to {oldest:g}, where no interval is promised: "
                f"{outside:,} of the test images. They count in every figure."
            )
        return [note for note in notes if note]


def about_data(data: Dataset) -> dict[str, Any]:
    """Returns what metrics.json says of the data set."""
    synthetic = data.manifest.synthetic
    return {
        "data_fingerprint": data.manifest.fingerprint,
        "synthetic": synthetic is not None,
        "best_possible_mae": synthetic and synthetic.best_possible_mae,
    }


def with_labels(data: Dataset, rows: pd.DataFrame, answers: dict[str, Any]) -> pd.DataFrame:
    """Returns a table of each row's `source`, the `answers`, and then its `true_age`, `subject` and attributes."""
    return rows[["source"]].assign(**answers, true_age=rows["age"]).join(rows[["subject", *data.manifest.attributes]])
