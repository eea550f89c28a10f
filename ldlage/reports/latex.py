"""A comparison's table, as LaTeX for booktabs."""

import unicodedata
from typing import Any

from ldlage.errors import printable
from ldlage.reports.table import cell, columns_for, remarks

ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # after a row's end, they would be its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
}


def escape(text: str) -> str:
    one_line = " ".join(printable(unicodedata.normalize("NFC", text)).split())
    return one_line.translate(str.maketrans(ESCAPES)).replace("--", "-{}-")


def render(summary: dict[str, Any]) -> str:
    """Returns a `tabular` to put in a paper's own `table`. The lowest mean MAE is bold."""
    methods, columns = summary["methods"], columns_for(summary)
    lowest = min((method["mae"] for method in methods.values() if "mae" in method), default=None)
    rows = [["Method", *(escape(column.title) for column in columns)]]
    for name, method in methods.items():
        mae, *others = (escape(cell(method, column)) for column in columns)
        mae = f"\\textbf{{{mae}}}" if "mae" in method and method["mae"] == lowest else mae
        rows.append([escape(method.get("title", name)), mae, *others])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    head, *body = (" & ".join(map(str.ljust, row, widths)) + r" \\" for row in rows)
    images = f"{summary['n']:,} {'synthetic test' if summary['synthetic'] else 'test'} images"
    comments = [r"Needs \usepackage{booktabs}.", f"Mean and standard deviation over seeds, on {images}."]
    return "\n".join(
        [
            *(f"% {comment}" for comment in (*comments, *map(escape, remarks(summary)))),
            f"\\begin{{tabular}}{{l{'r' * len(columns)}}}",
            *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
            "\\end{tabular}\n",
        ]
    )
