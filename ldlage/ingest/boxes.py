"""Box columns: the part of each photo that shows the face."""

import numpy as np
import pandas as pd

from ldlage.errors import UserError
from ldlage.images.pixels import Box
from ldlage.ingest.columns import is_unknown, plain

CORNERS = ("xmin ymin xmax ymax", "x1 y1 x2 y2", "x0 y0 x1 y1", "left top right bottom")
SIZES = tuple(
    f"{corner} {size}" for corner in ("x y", "left top", "x1 y1", "xmin ymin") for size in ("width height", "w h")
)
PREFIXES = ("facebox", "bbox", "box", "face", "crop", "")


def box_columns(header: list[str]) -> tuple[list[str], bool]:
    """Returns the four columns of a box, or none, and whether the last two are its size rather than a corner."""
    names = {plain(name): name for name in header}
    for prefix in PREFIXES:
        for spelling in CORNERS + SIZES:  # corners first: beside them, `width` and `height` are the whole image's
            if all(prefix + name in names for name in spelling.split()):
                return [names[prefix + name] for name in spelling.split()], spelling in SIZES
    return [], False


def read_boxes(cells: pd.DataFrame, table: str) -> tuple[pd.Series, pd.Series]:
    """Returns the box of each row that has one, and what is wrong with each row whose box cannot be read."""
    names, sized = box_columns(list(cells))
    if not names:
        return pd.Series(dtype=object), pd.Series(dtype=str)
    text = cells.loc[:, ~cells.columns.duplicated()][names]
    text = text[~text.apply(is_unknown).all(axis=1)]
    spelled = (text[name].str.normalize("NFKC").str.replace(",", ".") for name in names)
    numbers = np.array([pd.to_numeric(column, errors="coerce") for column in spelled], float).T
    if numbers.size and np.nan_to_num(numbers).max() <= 2 < np.isfinite(numbers).sum():
        raise UserError(
            f"In {table}, {', '.join(names)} hold fractions, which may be a corner or a centre. Give them in pixels."
        )
    if sized:
        numbers[:, 2:] += numbers[:, :2]
    good = np.isfinite(numbers).all(axis=1) & (numbers[:, 2:] > numbers[:, :2]).all(axis=1)
    boxes = pd.Series([Box(*row) for row in numbers[good].tolist()], text.index[good], dtype=object)
    reason = f"its box ({', '.join(names)}) is not four numbers that enclose anything"
    return boxes, pd.Series(reason, text.index[~good], dtype=str)
