"""The scores of a file of predictions, and the sizes of the roles, on standard output."""

from typing import Any

import pandas as pd

from ldlage.io import storage

COLUMNS = [  # key, title, format
    ("n", "Images", ","),
    ("mae", "MAE", ".2f"),
    ("bias", "Bias", "+.2f"),
    ("cs5", "CS(5)", ".1%"),
    ("coverage", "Coverage", ".1%"),
    ("width", "Width", ".1f"),
]


def print_external(metrics: dict[str, Any]) -> None:
    columns = [column for column in COLUMNS if metrics[column[0]] is not None]
    print(f"\nOn {metrics['n']:,} {'synthetic ' * metrics['synthetic']}images:")
    print(f"  {'Age':<6}" + "".join(f"{title:>10}" for _, title, _ in columns))
    for name, group in (metrics["by_age"] | {"All": metrics}).items():
        cells = ("-" if group[key] is None else format(group[key], spec) for key, _, spec in columns)
        print(f"  {name:<6}" + "".join(f"{cell:>10}" for cell in cells))


def print_roles(tables: dict[str, pd.DataFrame], folder: str) -> None:
    print(f"{'Role':<12}{'Images':>9}{'Subjects':>10}  List")
    for role, table in tables.items():
        print(f"{role:<12}{len(table):>9,}{table['subject'].nunique():>10,}  {storage.join(folder, f'{role}.csv')}")
