"""The parts of a report that can show people: the worst errors, and the saliency maps."""

import base64
from typing import Any

import numpy as np
import pandas as pd

from ldlage.data.dataset import Dataset
from ldlage.errors import printable
from ldlage.images import pixels

WORST = 12


def worst_errors(data: Dataset, rows: pd.DataFrame, answers: pd.DataFrame, show_images: bool) -> list[dict[str, Any]]:
    """Lists the largest errors, one for each subject. `answers` has each row's `age`, and may have its interval."""
    table = answers.reindex(columns=["age", "lower", "upper"]).astype(float).assign(true_age=rows["age"])
    table["error"] = table["age"] - table["true_age"]
    ranked = rows.loc[table["error"].abs().sort_values(ascending=False, kind="stable").index]
    worst = ranked.drop_duplicates("subject")[:WORST]
    if show_images:
        stored = worst.sort_values(["shard", "place"])
        table["image"] = pd.Series([_as_png(image) for image in data.stack(stored)], stored.index)
        table["source"] = worst["source"].map(printable)
    return [{str(key): value for key, value in row.dropna().items()} for _, row in table.loc[worst.index].iterrows()]


def _as_png(image: np.ndarray) -> str:
    return base64.b64encode(pixels.png(image)).decode()
