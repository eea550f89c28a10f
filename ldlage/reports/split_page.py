"""The report of a split: the subsetting paper's Tables 2 to 5 and Fig. 3 to 5."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ldlage.reports import plots
from ldlage.reports.pages import fill
from ldlage.reports.plots import BLUE, GREY, ORANGE
from ldlage.splits.population import Population
from ldlage.splits.summary import counts

COLOURS = {"S1": BLUE, "S2": ORANGE, "W": GREY}
MAX_PANELS = 12


def render(population: Population, rows: pd.DataFrame, summary: dict[str, Any]) -> str:
    drawn_on = list(population.ratios or sorted(set(rows["stratum"])))
    others = rows[~rows["stratum"].isin(drawn_on)]
    genders = rows["gender"].replace("", "?") if "gender" in population.strata and len(population.strata) > 1 else None
    pooled = rows["stratum"].mask(~rows["stratum"].isin(drawn_on), "d" if genders is None else "d" + genders)

    def table(some: pd.DataFrame, by: pd.Series, order: list[str], subjects: bool) -> pd.DataFrame:
        parts = [counts(some, by, subjects)[order], counts(some, pd.Series("Overall", some.index), subjects)]
        return pd.concat(parts if genders is None else [*parts, counts(some, genders[some.index], subjects)], axis=1)

    order = drawn_on + sorted(set(pooled[others.index]))
    tables = {"images": table(rows, pooled, order, False), "subjects": table(rows, pooled, order, True), "others": None}
    if len(others):
        names = sorted(set(others["stratum"]), key=lambda name: name[::-1])
        lines = {
            f"{what} in R": table(others, others["stratum"], names, what == "Subjects").loc["R"]
            for what in ("Subjects", "Images")
        }
        tables["others"] = pd.DataFrame(lines).T
    youngest, oldest = math.floor(rows["age"].min()), math.floor(rows["age"].max()) + 1
    step = math.ceil((oldest - youngest) / 35)
    edges = np.arange(youngest, oldest + step, step)
    with plots.style():
        figures = {subset: _by_stratum(rows, subset, drawn_on[:MAX_PANELS], edges) for subset in ("S1", "S2")}
        return fill("split.html", figures | {"overall": _overall(rows, edges)}, s=summary, tables=tables)


def _histogram(axes: Axes, ages: pd.Series, edges: np.ndarray, subset: str, title: str) -> None:
    axes.stairs(np.histogram(ages, edges)[0], edges, fill=True, color=COLOURS[subset], alpha=0.8)
    axes.set(title=f"{title}: {len(ages):,} images", xlabel="Age (years)")


def _by_stratum(rows: pd.DataFrame, subset: str, strata: list[str], edges: np.ndarray) -> Figure:
    columns = min(4, len(strata))
    lines = math.ceil(len(strata) / columns)
    figure = Figure((9.6, 2.3 * lines))
    for at, stratum in enumerate(strata, start=1):
        ages = rows["age"][(rows["subset"] == subset) & (rows["stratum"] == stratum)]
        _histogram(figure.add_subplot(lines, columns, at), ages, edges, subset, stratum[:20])
    return figure


def _overall(rows: pd.DataFrame, edges: np.ndarray) -> Figure:
    figure = Figure((9.6, 2.3))
    *panels, last = figure.subplots(1, 4)
    for axes, subset in zip(panels, COLOURS, strict=True):
        ages = rows["age"] if subset == "W" else rows["age"][rows["subset"] == subset]
        _histogram(axes, ages, edges, subset, subset)
        if subset != "W":
            last.ecdf(ages, compress=True, color=COLOURS[subset], ls="-" if subset == "S1" else "--", label=subset)
    last.set(title="Cumulative share", xlabel="Age (years)")
    last.legend(loc="lower right")
    return figure
