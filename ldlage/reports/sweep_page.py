"""The report of a sweep: the winner, what mattered, and every trial."""

import math
from dataclasses import dataclass
from typing import Any

import optuna
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullFormatter
from optuna.distributions import BaseDistribution, CategoricalDistribution

from ldlage.data.dataset import Manifest
from ldlage.reports import plots
from ldlage.reports.pages import fill
from ldlage.reports.plots import BLUE, GREY, ORANGE
from ldlage.tuning.trial import as_words, short

MIN_FOR_IMPORTANCE = 3  # combinations for each setting


@dataclass(frozen=True)
class Sweep:
    """What a sweep's report is made from."""

    table: pd.DataFrame  # as trials.csv
    dimensions: dict[str, BaseDistribution]
    curves: dict[tuple[int, int], list[float]]  # by trial and seed
    validation_subjects: int
    manifest: Manifest


def render(sweep: Sweep, metrics: dict[str, Any]) -> str:
    table, importance = sweep.table, _importance(sweep)
    ranked = table.dropna(subset="rank").groupby("trial", sort=False)["validation_mae"]
    error = metrics["winner"]["validation_mae"] / math.sqrt(sweep.validation_subjects)
    facts = {
        "winner": as_words(metrics["winner"]["values"]),
        "states": table["state"].value_counts().to_dict(),
        "error": error,
        "close": int((ranked.mean() <= ranked.mean().min() + error).sum()) - 1,
        "seed_spread": math.sqrt(ranked.var().mean()) if ranked.size().max() > 1 else None,
        "keys": [*sweep.dimensions, "train.seed"],
        "rows": table.astype(object).where(table.notna(), None).to_dict("records"),
    }
    with plots.style():
        drawn = {"settings": _settings(sweep, importance), "curves": _curves(sweep)}
        return fill("sweep.html", drawn, m=metrics, sweep=sweep, short=short, importance=importance, **facts)


def _importance(sweep: Sweep) -> dict[str, float]:
    """Weighs the settings by fANOVA on each combination's place in the table, which stopped trials have too."""
    tried = sweep.table[sweep.table["state"] != "failed"].drop_duplicates("trial")
    if len(sweep.dimensions) < 2 or len(tried) < MIN_FOR_IMPORTANCE * len(sweep.dimensions):
        return {}
    study = optuna.create_study()
    for place, values in enumerate(tried[[*sweep.dimensions]].to_dict("records")):
        values = {key: None if pd.isna(value) else value for key, value in values.items()}
        study.add_trial(optuna.trial.create_trial(params=values, distributions=sweep.dimensions, value=place))
    return optuna.importance.get_param_importances(study, evaluator=optuna.importance.FanovaImportanceEvaluator(seed=0))


def _settings(sweep: Sweep, importance: dict[str, float]) -> Figure:
    keys = [*importance] or [*sweep.dimensions]
    columns = min(3, len(keys))
    rows = math.ceil(len(keys) / columns)
    figure = Figure((9.6, 0.6 + 2.6 * rows))
    for at, key in enumerate(keys, start=1):
        axes = figure.add_subplot(rows, columns, at)
        _panel(axes, sweep.table, key, sweep.dimensions[key])
        axes.set_title(key + (f": {importance[key]:.0%}" if importance else ""))
        axes.set_ylabel("Validation MAE (years)" if (at - 1) % columns == 0 else "")
    plots.legend_above(figure, axes)
    return figure


def _panel(axes: Axes, table: pd.DataFrame, key: str, dimension: Any) -> None:
    x = table[key]
    if isinstance(dimension, CategoricalDistribution):
        x = x.map(lambda value: dimension.choices.index(None if pd.isna(value) else value))
        axes.set_xticks(range(len(dimension.choices)), map(short, dimension.choices))
        axes.set_xlim(-0.5, len(dimension.choices) - 0.5)
    elif dimension.log:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set(major_formatter=FormatStrFormatter("%g"), minor_formatter=NullFormatter())
    if (unfinished := table["state"].isin(["stopped", "diverged"])).any():
        top: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False}
        axes.plot(x[unfinished], [1] * unfinished.sum(), "x", ms=4, color=GREY, label="Stopped or diverged", **top)
    for label, chosen, color in (
        ("Finished", table["state"] == "finished", BLUE),
        ("Winner", table["rank"] == 1, ORANGE),
    ):
        axes.plot(x[chosen], table["validation_mae"][chosen], "o", ms=5, color=color, label=label)
    axes.margins(y=0.15)


def _curves(sweep: Sweep) -> Figure:
    figure = Figure((9.6, 3.2))
    axes = figure.subplots()
    for trial in sweep.table[::-1].fillna({"rank": 0}).to_dict("records"):
        color = ORANGE if trial["rank"] == 1 else BLUE if trial["state"] == "finished" else GREY
        curve = sweep.curves[trial["trial"], trial["train.seed"]]
        axes.plot(range(1, len(curve) + 1), curve, ".-", ms=3, color=color, lw=1.8 if color == ORANGE else 0.7)
    best = sweep.table["validation_mae"].min()
    axes.set(xlabel="Epoch", ylabel="Validation MAE (years)", ylim=(0.9 * best, min(axes.get_ylim()[1], 4 * best)))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure
