"""Several methods' answers on the same test rows, and the gait paper's claim about their spread."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ldlage.data.dataset import Dataset
from ldlage.evaluation import metrics, published
from ldlage.inference.calibration import DEFAULT_LEVEL
from ldlage.inference.estimates import Estimates

TITLES = {
    **{f"gpr-{k}": f"GPR (k = {k})" for k in (10, 100, 1000)},
    "svr-linear": "SVR (linear)",
    "svr-gaussian": "SVR (Gaussian)",
    "regression": "Network with one output",
    "ldl": "Label distribution (sigma 1, KL + MAE)",
    **{f"sigma-{sigma}": f"With sigma {sigma}" for sigma in (2, 3, 5, 10)},
    "kl-only": "With KL alone",
    "mae-only": "With MAE alone",
}
GPR = "gpr-1000"
GROWTH = 1.5  # a spread grows with age if that of adults is this many times that of children
MIN_PER_GROUP = 5


@dataclass(frozen=True)
class Comparison:
    data: Dataset
    rows: pd.DataFrame
    answers: dict[str, dict[str, np.ndarray]]  # by method: `age`, and perhaps `std` and `log_p`; empty if it diverged

    @cached_property
    def ages(self) -> np.ndarray:
        return self.rows["age"].to_numpy()

    def summary(self, notes: dict[str, dict[str, Any]]) -> dict[str, Any]:
        """Returns what goes in metrics.json."""
        manifest = self.data.manifest
        return {
            "data_fingerprint": manifest.fingerprint,
            "synthetic": manifest.synthetic is not None,
            "best_possible_mae": manifest.synthetic and manifest.synthetic.best_possible_mae,
            "n": len(self.rows),
            "methods": {name: {"title": title, **notes[name], **self._scores(name)} for name, title in TITLES.items()},
            "spread": self._spread(),
            "published": published.FIGURES if published.apply_to(manifest) else None,
        }

    def _scores(self, name: str) -> dict[str, Any]:
        if not (given := self.answers[name]):
            return {}
        if "log_p" in given:
            log_p = given["log_p"].astype(float)
            found = Estimates(given["age"], log_p, np.exp(log_p), given["std"])
            scores = metrics.row_scores(found, self.ages, None, DEFAULT_LEVEL)
        else:
            scores = pd.DataFrame(metrics.error_scores(given["age"] - self.ages), dtype=float)
        return metrics.breakdown(scores, self.rows, attributes=())

    def _spread(self) -> dict[str, Any] | None:
        groups = {"children": self.ages < 13, "adults": self.ages >= 20}
        if not self.answers["ldl"] or min(group.sum() for group in groups.values()) < MIN_PER_GROUP:
            return None
        medians = {
            name: {title: float(np.median(self.answers[name]["std"][group])) for title, group in groups.items()}
            for name in ("ldl", GPR)
        }
        ours, theirs = (each["adults"] / each["children"] for each in medians.values())
        holds = ours >= GROWTH > theirs
        verdict = (
            f"The paper's claim {'holds' if holds else 'fails'} here: for adults the distribution is {ours:.1f} times "
            f"as wide as for children, and GPR's is {theirs:.1f} times as wide."
        )
        return {"median_std": medians, "holds": holds, "verdict": verdict}
