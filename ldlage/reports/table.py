"""A comparison's table as text, which the terminal, LaTeX and the page all show."""

from typing import Any, NamedTuple


class TableColumn(NamedTuple):
    key: str
    title: str
    decimals: int
    scale: float = 1
    spread: bool = True


COLUMNS = (
    TableColumn("mae", "MAE", 2),
    TableColumn("cs5", "CS(5) %", 1, 100),
    TableColumn("coverage", "Coverage %", 1, 100),
    TableColumn("width", "Width", 1),
    TableColumn("seconds", "Time (s)", 0, spread=False),
    TableColumn("parameters", "Params (M)", 2, 1e-6, spread=False),
)


def columns_for(summary: dict[str, Any]) -> list[TableColumn]:
    """Leaves out the columns in which no method has a figure."""
    methods = summary["methods"].values()
    return [COLUMNS[0], *(each for each in COLUMNS[1:] if any(m.get(each.key) is not None for m in methods))]


def cell(method: dict[str, Any], column: TableColumn) -> str:
    """Spells a mean, with its standard deviation over seeds if there were several."""
    if (mean := method.get(column.key)) is None:
        return "diverged" if column.key == "mae" else "-"
    numbers = [mean, *([method[sd]] if column.spread and (sd := f"{column.key}_sd") in method else [])]
    if 0 < mean * column.scale < 10**-column.decimals:  # such as a tiny network's size
        return f"{mean * column.scale:.1g}"
    return " ± ".join(f"{number * column.scale:,.{column.decimals}f}" for number in numbers)


def remarks(summary: dict[str, Any]) -> list[str]:
    """Lists what a reader of the table must know."""
    found = []
    for name, method in summary["methods"].items():
        if method["diverged"] and method["runs"]:
            total = method["diverged"] + method["runs"]
            found.append(f"{name} diverged with {method['diverged']} of {total} seeds, which its figures leave out.")
        if method.get("external"):
            found.append(f"{name} is a file of predictions: differences from it leave out the luck of its training.")
    return found
