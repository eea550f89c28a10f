"""The report of `compare`."""

from typing import Any

from matplotlib.figure import Figure

from ldlage.errors import printable
from ldlage.evaluation.comparison import Comparison
from ldlage.evaluation.paired import Difference
from ldlage.reports import plots, table
from ldlage.reports.figures import WHOLE
from ldlage.reports.pages import fill
from ldlage.reports.plots import BLUE, GREY, INK, ORANGE
from ldlage.tuning.trial import as_words

MAX_DRAWN_PAIRS = 28  # those of eight methods; of more, only the pairs with the lowest MAE's method are drawn


def render(comparison: Comparison, summary: dict[str, Any]) -> str:
    pairs = [pair for pair in comparison.differences if pair.lower is not None]
    if len(pairs) > MAX_DRAWN_PAIRS:
        best = comparison.table.set_index("method")["mae"].idxmin()
        pairs = [pair for pair in pairs if best in (pair.first, pair.second)]
    with plots.style():
        drawn = {"seeds": _seeds(comparison)} | ({"pairs": _pairs(pairs)} if pairs else {})
        return fill(
            "compare.html",
            drawn,
            m=summary,
            layout=comparison.data.manifest.layout,
            shown=table.columns_for(summary),
            cell=table.cell,
            remarks=table.remarks(summary),
            as_words=as_words,
        )


def _seeds(comparison: Comparison) -> Figure:
    means, runs = comparison.table, comparison.run_table
    figure = Figure((WHOLE[0], 1 + 0.3 * len(means)))
    axes, places = figure.subplots(), {name: at for at, name in enumerate(means["method"])}
    axes.plot(runs["mae"], runs["method"].map(places), "o", color=BLUE, alpha=0.6, ms=6, mew=0, label="One run")
    axes.plot(means["mae"], means.index, "|", color=INK, ms=15, mew=1.6, label="Mean")
    axes.set_yticks(means.index, [_label(name) for name in places])
    axes.set(ylim=(len(means) - 0.5, -0.5), xlabel="Test MAE (years)")
    axes.grid(axis="y", color=GREY, alpha=0.2)
    plots.legend_above(figure, axes)
    return figure


def _pairs(pairs: list[Difference]) -> Figure:
    figure = Figure((WHOLE[0], 0.7 + 0.26 * len(pairs)))
    axes = figure.subplots()
    axes.axvline(0, color=INK, lw=0.8)
    for at, pair in enumerate(pairs):
        color = ORANGE if pair.better else GREY
        axes.errorbar(pair.difference, at, xerr=(pair.upper or 0) - pair.difference, fmt="o", ms=4, color=color)
    axes.set_yticks(range(len(pairs)), [f"{_label(pair.first)} \N{MINUS SIGN} {_label(pair.second)}" for pair in pairs])
    axes.set(ylim=(len(pairs) - 0.5, -0.5), xlabel="Difference in MAE (years)")
    return figure


def _label(name: str) -> str:
    return printable(name if len(name) <= 28 else f"{name[:12]}...{name[-13:]}")
