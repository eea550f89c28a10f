"""Tables 2 and 3 of Sakata et al.: their rows, their figures on OULP-Age's test list, and the paper's claim."""

from typing import Any

import numpy as np

from ldlage.data.dataset import Manifest
from ldlage.evaluation.comparison import Comparison

TABLE_2 = {
    "mlg": "MLG",
    **{f"gpr-{k}": f"GPR (k = {k})" for k in (10, 100, 1000)},
    "svr-linear": "SVR (linear)",
    "svr-gaussian": "SVR (Gaussian)",
    "oplda": "OPLDA",
    "opmfa": "OPMFA",
    "agdmlr": "AGDMLR",
    "densenet": "DenseNet",
    "multi-task": "Multi-task",
    "multi-stage": "Multi-stage",
    "regression": "Network with one output",
    "ldl": "Label distribution (sigma 1, KL + MAE)",
}
TABLE_3 = {  # each row's title, and its change to the paper's recipe
    **{f"sigma-{sigma}": (f"With sigma {sigma}", {"loss.sigma": sigma}) for sigma in (2, 3, 5, 10)},
    "kl-only": ("With KL alone", {"loss.mae_weight": 0}),
    "mae-only": ("With MAE alone", {"loss.kl_weight": 0}),
}
TITLES = TABLE_2 | {name: title for name, (title, _) in TABLE_3.items()}
GPR = "gpr-1000"
GROWTH = 1.5  # a spread grows with age if that of adults is this many times that of children
MIN_PER_GROUP = 5


def _row(mae: float, *percent_within: float) -> dict[str, float]:
    return {"mae": mae} | {f"cs{years}": cs / 100 for years, cs in zip((1, 5, 10), percent_within, strict=False)}


FIGURES = {  # by the names that `reproduce` gives the methods
    "mlg": _row(10.98, 16.7, 43.4, 60.8),
    "gpr-10": _row(8.83, 9.1, 38.5, 64.7),
    "gpr-100": _row(7.94, 10.5, 43.3, 70.2),
    "gpr-1000": _row(7.30, 10.7, 46.3, 74.2),
    "svr-linear": _row(8.73, 7.9, 38.2, 67.6),
    "svr-gaussian": _row(7.66, 9.4, 44.2, 73.4),
    "oplda": _row(8.45, 7.7, 37.9, 67.6),
    "opmfa": _row(9.08, 7.0, 34.9, 64.1),
    "agdmlr": _row(6.78, 18.4, 54.0, 76.2),
    "densenet": _row(5.79, 22.5, 55.9, 80.4),
    "multi-task": _row(5.47),
    "multi-stage": _row(5.48, 25.3, 62.6, 82.0),
    "regression": _row(6.22, 17.2, 55.9, 79.2),
    "ldl": _row(5.43, 24.8, 62.3, 82.4),
    "sigma-2": _row(5.47),
    "sigma-3": _row(5.51),
    "sigma-5": _row(5.58),
    "sigma-10": _row(5.64),
    "kl-only": _row(5.79),
    "mae-only": _row(5.80),
}


def apply_to(manifest: Manifest) -> bool:
    return manifest.layout == "OULP-Age" and manifest.official_sides and not manifest.synthetic


def spread(comparison: Comparison) -> dict[str, Any] | None:
    """Tests the claim that the label distribution's spread grows with age, and GPR's does not."""
    groups, answers = {"children": comparison.ages < 13, "adults": comparison.ages >= 20}, comparison.answers
    if not answers["ldl"] or min(group.sum() for group in groups.values()) < MIN_PER_GROUP:
        return None
    medians = {
        name: {title: float(np.median(answers[name]["std"][group])) for title, group in groups.items()}
        for name in ("ldl", GPR)
    }
    ours, theirs = (each["adults"] / each["children"] for each in medians.values())
    holds = ours >= GROWTH > theirs
    verdict = (
        f"The paper's claim {'holds' if holds else 'fails'} here: for adults the distribution is {ours:.1f} times "
        f"as wide as for children, and GPR's is {theirs:.1f} times as wide."
    )
    return {"median_std": medians, "holds": holds, "verdict": verdict}
