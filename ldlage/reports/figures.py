"""The figures of an evaluation report."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ldlage.data.dataset import Dataset
from ldlage.data.subjects import shuffle_key
from ldlage.errors import printable
from ldlage.evaluation.metrics import cumulative_score
from ldlage.evaluation.results import Results
from ldlage.inference.estimates import Prediction
from ldlage.reports import plots
from ldlage.reports.plots import BLUE, GREY, INK, ORANGE

HALF, WHOLE = (4.7, 3.7), (9.6, 4.7)  # inches
LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.99)


def examples(results: Results, show_images: bool) -> Figure:
    """Plots the distributions of six test images, as the gait paper's Fig. 5 does."""
    figure = Figure(WHOLE)
    lower, upper = results.interval(results.level)
    for at, axes in example_panels(figure, results.data, results.rows, show_images):
        answer = Prediction("", results.found.age[at], distribution=results.found.p[at], unfamiliar=True)
        if not np.isnan(lower[at]):
            answer = replace(answer, lower=lower[at], upper=upper[at], unfamiliar=False)
        plots.distribution(axes, answer, _interval_name(results), results.ages[at])
        axes.set_title(f"True age {results.ages[at]:.3g}\nEstimate {plots.in_words(answer)}", fontsize=8.5)
    plots.legend_above(figure, axes)
    return figure


def example_panels(figure: Figure, data: Dataset, rows: pd.DataFrame, show_images: bool) -> Iterator[tuple[int, Axes]]:
    """Picks two children, two adults and two old people at random, and yields each one's position and empty axes."""
    chosen = _examples(rows)
    columns = -(-len(chosen) // 2)
    widths = [1, 3] * columns if show_images else [1] * columns
    grid = figure.add_gridspec(2, len(widths), width_ratios=widths)
    for place, at in enumerate(chosen):
        column, row = divmod(place, 2)
        if show_images:
            picture = figure.add_subplot(grid[row, 2 * column])
            picture.imshow(data.stack(rows.iloc[[at]])[0], cmap="gray", vmin=0, vmax=255)
            picture.set_title(printable(rows["subject"].iloc[at][-12:]), fontsize=7, loc="center")
            picture.set_axis_off()
        yield at, figure.add_subplot(grid[row, 2 * column + 1 if show_images else column])


def scatter(ages: np.ndarray, estimates: np.ndarray) -> Figure:
    """Plots estimates against true ages, as the gait paper's Fig. 6 does."""
    figure, top = Figure(HALF), 1.04 * max(ages.max(), estimates.max())
    axes = figure.subplots()
    axes.plot([0, top], [0, top], color=INK, lw=0.8)
    axes.scatter(ages, estimates, **_dots(len(ages)))
    axes.set(xlim=(0, top), ylim=(0, top), xlabel="True age (years)", ylabel="Estimated age (years)")
    return figure


def bias(ages: np.ndarray, estimates: np.ndarray) -> Figure:
    """Plots the estimate minus the truth against true age."""
    figure = Figure((WHOLE[0], 3))
    axes = figure.subplots()
    axes.axhline(0, color=INK, lw=0.8)
    _against_age(axes, ages, estimates - ages, "mean")
    axes.set(ylabel="Estimate minus true age (years)")
    axes.legend(loc="lower left")
    return figure


def age_checks(results: Results) -> Figure:
    """Plots the share who pass each age check against true age."""
    figure = Figure(HALF)
    axes = figure.subplots()
    for check, colour in zip(results.metrics["age_checks"], (GREY, BLUE, ORANGE), strict=False):
        passed = pd.Series(check["passed_by_age"]).rename(int)
        axes.plot(passed, ".-", color=colour, label=f"At least {check['at_least']}, risk {check['risk']:.0%}")
        axes.axvline(check["at_least"], color=colour, lw=0.8, ls=":")
    axes.set(xlim=(0, 60), ylim=(-0.02, 1.02), xlabel="True age (years)", ylabel="Subjects who pass")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower right")
    return figure


def cs_curve(ages: np.ndarray, estimates: np.ndarray) -> Figure:
    """Plots the cumulative score: the share of images whose error is within each tolerance."""
    figure, years, errors = Figure(HALF), np.linspace(0, 20, 201), estimates - ages
    axes = figure.subplots()
    axes.plot(years, [cumulative_score(errors, tolerance) for tolerance in years], color=BLUE)
    for tolerance in (1, 5, 10):
        share = cumulative_score(errors, tolerance)
        axes.plot(tolerance, share, "o", color=BLUE, ms=4)
        axes.annotate(f"{share:.1%}", (tolerance, share), (5, -11), textcoords="offset points")
    axes.set(
        xlim=(0, 20), ylim=(0, 1.02), xlabel="Tolerance (years)", ylabel="Images within it", xticks=range(0, 21, 5)
    )
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def coverage(results: Results) -> Figure:
    """Plots actual against promised coverage."""
    figure = Figure(HALF)
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color=INK, lw=0.8)
    axes.plot(LEVELS, [results.coverage(at, raw=True) for at in LEVELS], "o--", ms=3, color=GREY, label="Raw range")
    if calibration := results.card.calibration:
        levels = list(filter(calibration.supports, LEVELS))
        axes.plot(levels, [results.coverage(at, raw=False) for at in levels], "o-", ms=4, color=BLUE, label="Interval")
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02), xlabel="Promised coverage", ylabel="Actual coverage")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower right")
    return figure


def width(results: Results) -> Figure:
    """Plots the intervals' width against true age."""
    figure = Figure(HALF)
    axes = figure.subplots()
    lower, upper = results.interval(results.level)
    _against_age(axes, results.ages, upper - lower, "median")
    axes.set(ylim=0, ylabel=f"Width of the {_interval_name(results)} (years)")
    axes.legend(loc="lower right")
    return figure


def training(results: Results) -> Figure:
    """Plots the loss and the validation MAE of each epoch."""
    history = pd.DataFrame([epoch.model_dump() for epoch in results.card.history]).dropna(axis=1)
    curves = {"loss": "Training loss", "validation_mae": "Validation MAE (years)"}
    curves = {name: title for name, title in curves.items() if name in history}
    figure = Figure((WHOLE[0], 2.8))
    for at, (name, title) in enumerate(curves.items(), start=1):
        axes = figure.add_subplot(1, len(curves), at)
        axes.plot(history["epoch"], history[name], ".-", color=BLUE)
        axes.axvline(results.card.epoch, color=ORANGE, lw=1, ls="--", label="Epoch kept")
        axes.set(xlabel="Epoch", ylabel=title)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if curves:  # a run that stopped within its first epoch has none
        axes.legend(loc="upper center")
    return figure


def _examples(rows: pd.DataFrame) -> list[int]:
    order = np.argsort([shuffle_key("example", 0, digest) for digest in rows["digest"]])
    ages = rows["age"].to_numpy()[order]
    firsts = [order[(ages >= start) & (ages < stop)][:2] for start, stop in ((0, 13), (20, 50), (60, np.inf))]
    chosen = list(dict.fromkeys([*np.concatenate(firsts), *order[:6]]))[:6]  # any others stand in for a missing group
    return sorted(chosen, key=lambda at: rows["age"].iloc[at])


def _against_age(axes: Axes, ages: np.ndarray, values: np.ndarray, average: str) -> None:
    points = pd.DataFrame({"age": ages, "value": values}).dropna()
    line = points.groupby(points["age"] // 5).agg(average)
    axes.scatter(points["age"], points["value"], **_dots(len(ages)))
    axes.plot(line["age"], line["value"], "o-", ms=3, color=ORANGE, label=f"{average.title()} in each five years")
    axes.set(xlim=0, xlabel="True age (years)")


def _interval_name(results: Results) -> str:
    return f"{results.level * 100:g}% interval" if results.card.calibration else f"raw {results.level * 100:g}% range"


def _dots(count: int) -> dict:
    alpha = float(np.clip(15 / np.sqrt(count), 0.06, 0.8))
    return {"s": 9, "color": BLUE, "alpha": alpha, "linewidths": 0, "rasterized": True}
