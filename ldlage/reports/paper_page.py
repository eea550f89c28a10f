"""The report of `reproduce`: the gait paper's tables, and its Fig. 2, 5 and 6."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

from ldlage.baselines import gpr
from ldlage.evaluation.comparison import Comparison
from ldlage.evaluation.published import GPR, GROWTH, TABLE_2, TITLES
from ldlage.reports import figures, plots
from ldlage.reports.figures import HALF, WHOLE
from ldlage.reports.pages import fill
from ldlage.reports.plots import BLUE, INK, ORANGE

CURVES = (("ldl", "Label distribution", BLUE), (GPR, TITLES[GPR], ORANGE))


def render(comparison: Comparison, metrics: dict[str, Any], show_images: bool) -> str:
    with plots.style():
        drawn = {"simulation": _simulation()}
        if comparison.answers["ldl"]:
            drawn |= {"spread": _spread(comparison), "examples": _examples(comparison, show_images)}
        for name in ("regression", "ldl"):
            if answers := comparison.answers[name]:
                drawn[name] = figures.scatter(comparison.ages, answers["age"])
        facts = {"layout": comparison.data.manifest.layout, "table_2": TABLE_2, "growth": GROWTH}
        return fill("paper.html", drawn, m=metrics, **facts)


def _simulation() -> Figure:
    """Redraws Fig. 2. The paper does not list its ten points; these have its gap at 5 and its two outputs at 9."""
    x = torch.tensor([0.5, 1, 1.7, 2.3, 3, 7, 7.6, 8.3, 9, 9])
    y = torch.tensor([0.8, 1.2, 1.5, 1.2, 0.7, 1.0, 1.5, 1.9, 1, 3])
    at = torch.linspace(0, 10, 201)
    mean, std = gpr.predict(x[:, None], y, at[:, None], k=len(x), r=1.0, noise=0.1)
    figure = Figure(HALF)
    axes = figure.subplots()
    axes.fill_between(at, mean - std, mean + std, color=ORANGE, alpha=0.2, lw=0, label="Mean ± standard deviation")
    axes.plot(at, mean, color=ORANGE)
    axes.plot(x, y, "o", color=INK, ms=4, label="Training points")
    axes.set(xlim=(0, 10), xlabel="Input", ylabel="Output")
    axes.legend(loc="upper left")
    return figure


def _spread(comparison: Comparison) -> Figure:
    figure = Figure(HALF)
    axes = figure.subplots()
    for name, title, color in CURVES:
        found = comparison.answers[name]
        points = pd.DataFrame({"age": comparison.ages, "std": found["std"], "error": found["age"] - comparison.ages})
        points = points[points.groupby(points["age"] // 5)["age"].transform("size") >= min(5, len(points) // 20)]
        by_age = points.groupby(points["age"] // 5)
        ages, errors = by_age["age"].median(), by_age["error"].agg(lambda error: np.sqrt(np.mean(error**2)))
        axes.plot(ages, by_age["std"].median(), "o-", ms=3, color=color, label=title)
        axes.plot(ages, errors, ":", lw=1, color=color, label="Its error")
    axes.set(xlim=0, ylim=0, xlabel="True age (years)", ylabel="Standard deviation (years)")
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def _examples(comparison: Comparison, show_images: bool) -> Figure:
    figure = Figure(WHOLE)
    for at, axes in figures.example_panels(figure, comparison.data, comparison.rows, show_images):
        for name, title, color in CURVES:
            p = np.exp(comparison.answers[name]["log_p"][at])
            axes.stairs(p, np.arange(len(p) + 1) - 0.5, fill=True, color=color, alpha=0.6, label=title)
        axes.axvline(comparison.ages[at], color=INK, lw=1, ls="--", label="True age")
        axes.set(xlim=(0, len(p)), xlabel="Age (years)", title=f"True age {comparison.ages[at]:.3g}")
    plots.legend_above(figure, axes)
    return figure
