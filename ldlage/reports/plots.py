"""The house style, and the plot of one age distribution."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ldlage.errors import printable
from ldlage.inference.estimates import Prediction

BLUE, ORANGE, GREY, INK = "#2166ac", "#d95f02", "#8a8f98", "#1f2430"
STYLE = {
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "legend.frameon": False,
    "text.parse_math": False,  # a file name may hold dollar signs
    "figure.constrained_layout.use": True,
    "svg.hashsalt": "ldlage",
}


@contextmanager
def style() -> Iterator[None]:
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        yield


def encode(figure: Figure, file_format: str) -> bytes:
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}  # so that the same command writes the same file
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # a name in another script shows as boxes
        figure.savefig(out := io.BytesIO(), format=file_format, dpi=160, metadata=undated.get(file_format))
    return out.getvalue()


def distribution(axes: Axes, answer: Prediction, interval_name: str, true_age: float | None = None) -> None:
    """Draws one prediction's probability of each age, with its estimate and interval."""
    assert answer.distribution is not None and answer.age is not None
    edges = np.arange(len(answer.distribution) + 1) - 0.5
    if answer.lower is not None and answer.upper is not None:
        axes.axvspan(answer.lower, answer.upper, color=BLUE, alpha=0.12, lw=0, label=interval_name)
    axes.stairs(answer.distribution, edges, fill=True, color=BLUE, alpha=0.75, label="Probability of each age")
    axes.axvline(answer.age, color=INK, lw=1, label="Estimate")
    if true_age is not None:
        axes.axvline(true_age, color=ORANGE, lw=1.4, ls="--", label="True age")
    axes.set(xlim=(0, edges[-1]), xlabel="Age (years)")


def in_words(answer: Prediction) -> str:
    """Returns an estimate with its interval, such as "31.2 (27 to 36)"."""
    flag = " (unfamiliar input)" if answer.unfamiliar else ""
    interval = "" if answer.lower is None else f" ({answer.lower:g} to {answer.upper:g})"
    return f"{answer.age:.1f}{flag}{interval}"


def legend_above(figure: Figure, axes: Axes) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)


def predictions(answers: Sequence[Prediction], level: float, file_format: str) -> bytes:
    """Returns a file with a panel for each prediction."""
    columns = min(3, len(answers))
    rows = math.ceil(len(answers) / columns)
    with style():
        figure = Figure((max(6, 3.6 * columns), 0.4 + 2.2 * rows))
        for at, answer in enumerate(answers, start=1):
            axes = figure.add_subplot(rows, columns, at)
            distribution(axes, answer, f"{level * 100:g}% interval")
            source = printable(answer.source)
            name = source if len(source) <= 40 else "..." + source[-37:]
            axes.set_title(f"{name}\nAge {in_words(answer)}")
        legend_above(figure, axes)
        return encode(figure, file_format)
