"""The walker in one frame, scaled and centred as in a GEI."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from ldlage.images.pixels import GEI_SIZE

HEIGHT, WIDTH = GEI_SIZE
MIN_HEIGHT = 16  # pixels


@dataclass(frozen=True)
class Body:
    time: float
    image: np.ndarray  # (128, 88) uint8
    height: int  # in the frame's pixels, as are `top` and `centre`
    top: int
    centre: float
    cut_at_side: bool
    meets_top: bool
    meets_bottom: bool

    @classmethod
    def of(
        cls, time: float, mask: np.ndarray, left: int, top: int, frame: tuple[int, ...], margin: int = 0
    ) -> Self | None:
        """Takes a mask of 0 and 1 that lies at `left` and `top` in a frame. Within `margin` of an edge, it meets it."""
        x, y, width, height = cv2.boundingRect(mask)
        if height < MIN_HEIGHT or width > 2 * height:
            return None
        mask, left, top = mask[y : y + height, x : x + width] * np.uint8(255), left + x, top + y

        size = max(1, round(width * HEIGHT / height)), HEIGHT
        scaled = cv2.resize(mask, size, interpolation=cv2.INTER_AREA if height > HEIGHT else cv2.INTER_LINEAR)
        mass = np.append(0, scaled.sum(axis=0, dtype=np.int32).cumsum())
        median = float(np.interp(mass[-1] / 2, mass, np.arange(len(mass))))
        start = round(median) - WIDTH // 2
        image = np.zeros(GEI_SIZE, np.uint8)
        shown = scaled[:, max(0, start) : start + WIDTH]
        image[:, max(0, -start) : max(0, -start) + shown.shape[1]] = shown

        roomy = frame[1] >= 0.9 * height  # in a narrower frame, cropped to the walker, a stride meets the sides
        cut = roomy and (left <= margin or left + width >= frame[1] - margin)
        centre = left + median * height / HEIGHT
        return cls(time, image, height, top, centre, cut, top <= margin, top + height >= frame[0] - margin)

    @property
    def key(self) -> tuple[float, float]:
        """Tells it from every other body of its clip."""
        return self.time, self.centre


def in_silhouette(time: float, frame: np.ndarray) -> Body | None:
    mask = (frame > frame.max() // 2).view(np.uint8)  # by the frame's own maximum, so 0/1 masks count
    if np.count_nonzero(mask[:, 0]) + np.count_nonzero(mask[:, -1]) > 1.5 * len(mask):
        mask = 1 - mask  # black on white
    left, top, width, height = cv2.boundingRect(mask)
    if height < MIN_HEIGHT:
        return None
    return Body.of(time, _without_specks(mask[top : top + height, left : left + width]), left, top, frame.shape)


def is_mask(frame: np.ndarray) -> bool:
    """Tells a silhouette from a GEI or a photo, by its share of mid-grey.

    Soft edges make up to a fifth of a small silhouette mid-grey; moving limbs, two fifths or more of a GEI.
    """
    lit = frame[frame > 0.2 * frame.max()]
    return not lit.size or bool(np.mean(lit < 0.8 * frame.max()) < 0.3)


def _without_specks(mask: np.ndarray) -> np.ndarray:
    """Keeps the largest blob, and sizeable ones close by: segmentation often parts a head or foot from the trunk."""
    blobs, labels = cv2.connectedComponents(mask)
    if blobs == 2:
        return mask
    stats = cv2.connectedComponentsWithStats(mask)[2][1:]
    area, start, end = stats[:, 4], stats[:, :2], stats[:, :2] + stats[:, 2:4]
    trunk = area.argmax()
    gap = np.maximum(start - end[trunk], start[trunk] - end).max(axis=1)
    keep = (area >= 0.015 * area[trunk]) & (gap <= 0.08 * stats[trunk, 3])
    return np.append(False, keep).view(np.uint8)[np.asarray(labels, np.int32)]
