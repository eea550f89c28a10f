"""The parts of a report that can show people: the worst errors, and the saliency maps."""

import base64
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from scipy.ndimage import gaussian_filter

from ldlage.data.dataset import Dataset
from ldlage.errors import printable
from ldlage.evaluation.saliency import GroupSaliency
from ldlage.images import pixels

WORST = 12
BLUR = 1 / 64  # of the longer side: a strided convolution prints its grid on a gradient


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


def saliency_maps(groups: list[GroupSaliency], show_images: bool) -> list[dict[str, Any]]:
    """Draws each group's map and, if images may be shown, its mean image."""
    drawn = []
    for group in groups:
        smooth = gaussian_filter(group.mean_map, BLUR * max(group.mean_map.shape))
        shown = [colormaps["inferno"](smooth / smooth.max(), bytes=True)[..., :3]]
        shown += [group.mean_image.round().astype(np.uint8)] * show_images
        drawn.append({"name": group.name, "subjects": group.subjects, "images": [*map(_as_png, shown)]})
    return drawn


def _as_png(image: np.ndarray) -> str:
    return base64.b64encode(pixels.png(image)).decode()
