"""A contact sheet: frames from a whole walk with the outlines that were found, beside the GEI."""

from collections.abc import Collection, Sequence

import cv2
import numpy as np

from ldlage.images.bodies import HEIGHT, WIDTH, Body

COLUMNS, ROWS, TILE = 4, 4, 360
USED, UNUSED = (0, 230, 60), (255, 120, 0)
LEGEND = "Green outlines are in the GEI. Orange ones were left out."


class ContactSheet:
    """Keeps a few frames that show somebody, evenly spread, however many it is given."""

    def __init__(self) -> None:
        self._kept: list[tuple[np.ndarray, float, Sequence[Body]]] = []
        self._seen, self._stride = 0, 1

    def add(self, frame: np.ndarray, bodies: Sequence[Body]) -> None:
        if self._kept and all(body.cut_at_side for body in bodies):
            return
        if self._seen % self._stride == 0:
            scale = TILE / max(frame.shape[:2])
            size = [max(1, round(side * scale)) for side in frame.shape[1::-1]]
            tile = cv2.resize(frame, size, interpolation=cv2.INTER_AREA)
            if tile.ndim == 2:  # a mask may be of 0 and 1
                tile = cv2.cvtColor(cv2.convertScaleAbs(tile, alpha=160 / max(1, int(tile.max()))), cv2.COLOR_GRAY2RGB)
            self._kept.append((tile, scale, bodies))
        self._seen += 1
        if len(self._kept) == 4 * COLUMNS * ROWS:
            self._kept, self._stride = self._kept[::2], 2 * self._stride

    def draw(self, gei: np.ndarray | None, used: Collection[tuple[float, float]]) -> np.ndarray | None:
        """Returns (H, W, 3) uint8, or None if it was given no frame. A walk that was refused has no `gei`."""
        if not self._kept:
            return None
        picks = np.unique(np.linspace(0, len(self._kept) - 1, COLUMNS * ROWS).round().astype(int))
        height, width = (max(tile.shape[axis] for tile, _, _ in self._kept) + 4 for axis in (0, 1))
        rows = max(3 * HEIGHT, -(-len(picks) // COLUMNS) * height)
        sheet = np.full((rows + 32, COLUMNS * width + 3 * WIDTH, 3), 255, np.uint8)
        for place, pick in enumerate(picks):
            tile, scale, bodies = self._kept[pick]
            top, left = place // COLUMNS * height, place % COLUMNS * width
            sheet[top : top + len(tile), left : left + tile.shape[1]] = _outlined(tile, scale, bodies, used)
        if gei is not None:
            sheet[: 3 * HEIGHT, -3 * WIDTH :] = cv2.resize(gei, None, fx=3, fy=3)[..., None]
        return cv2.putText(sheet, LEGEND, (4, rows + 22), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (0, 0, 0), 1, cv2.LINE_AA)


def _outlined(
    tile: np.ndarray, scale: float, bodies: Sequence[Body], used: Collection[tuple[float, float]]
) -> np.ndarray:
    tile = tile.copy()
    for body in bodies:
        outlines, _ = cv2.findContours((body.image > 127).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        in_frame = ((each - (WIDTH / 2, 0)) * body.height / HEIGHT + (body.centre, body.top) for each in outlines)
        points = [np.rint(16 * scale * each).astype(np.int32) for each in in_frame]
        cv2.polylines(tile, points, True, USED if body.key in used else UNUSED, 1, cv2.LINE_AA, shift=4)
    return tile
