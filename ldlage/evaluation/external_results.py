"""A file's predictions for one set of test rows, as the tables, plots and messages need them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ldlage.data.dataset import Dataset
from ldlage.evaluation import metrics
from ldlage.evaluation.external import prediction_scores
from ldlage.evaluation.results import about_data, with_labels


@dataclass(frozen=True)
class ExternalResults:
    name: str  # the file's
    data: Dataset
    rows: pd.DataFrame
    found: pd.DataFrame  # of `read_predictions`

    @cached_property
    def ages(self) -> np.ndarray:
        return self.rows["age"].to_numpy()

    @cached_property
    def metrics(self) -> dict[str, Any]:
        figures = metrics.breakdown(prediction_scores(self.found, self.ages), self.rows, self.data.manifest.attributes)
        return {"predictions": self.name, **about_data(self.data), **figures}

    def table(self) -> pd.DataFrame:
        """Returns predictions.csv, with the data set's own name for each image."""
        return with_labels(self.data, self.rows, dict(self.found)).sort_values("source")

    def notes(self) -> list[str]:
        """Lists what a reader of the figures must know."""
        notes = []
        if (self.found["age"] == self.ages).all():
            notes.append("Every prediction equals the true age. Does the file hold the labels in their place?")
        if trained := int((self.rows["side"] != "test").sum()):
            notes.append(f"Not on the test side, so the method may have seen them: {trained:,} of the images.")
        if "lower" in self.found and (without := int(self.found["lower"].isna().sum())):
            notes.append(f"Without an interval: {without:,} of the images. Coverage counts them as misses.")
        return notes
