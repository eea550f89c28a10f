"""The figures in one frame: what differs from the background, less shadows."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from ldlage.images import shadows
from ldlage.images.background import MAX_CHANGED, Background, difference
from ldlage.images.bodies import Body
from ldlage.images.shadows import SPECK

MIN_HEIGHT = 40  # pixels
MAX_FIGURES = 24
SEAM = np.ones((9, 5), np.uint8)


@dataclass(frozen=True)
class Figure:
    """One person, or several who overlap."""

    body: Body
    left: int
    right: int
    colours: np.ndarray  # (2, 3): of the trunk and of the legs, by which a person is known again


def find_figures(time: float, frame: np.ndarray, background: Background) -> list[Figure]:
    """Takes a frame that is aligned with the background."""
    scene = background.behind(frame)
    distance = difference(frame, scene)
    changed = cv2.morphologyEx((distance > background.contrast).view(np.uint8), cv2.MORPH_OPEN, SPECK)
    if cv2.countNonZero(changed) > MAX_CHANGED * changed.size:
        return []
    figures = []
    for at, region in _regions(changed):
        for part, mask in _regions(shadows.without_shadows(region, frame[at], scene[at], distance[at])):
            mask = _trimmed(_without_holes(mask), distance[at][part])
            left, top = at[1].start + part[1].start, at[0].start + part[0].start
            if body := Body.of(time, mask, left, top, frame.shape[:2], margin=2):
                figures.append(Figure(body, left, left + mask.shape[1], _colours(frame[at][part], mask)))
    return figures[:MAX_FIGURES]


def _regions(mask: np.ndarray) -> Iterator[tuple[tuple[slice, slice], np.ndarray]]:
    """Yields the box and the mask of each tall blob, the largest first. Blobs that nearly touch are one."""
    outlines, _ = cv2.findContours(
        cv2.morphologyEx(mask, cv2.MORPH_CLOSE, SEAM), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    tall = [outline for outline in outlines if cv2.boundingRect(outline)[3] >= MIN_HEIGHT]
    for outline in sorted(tall, key=cv2.contourArea, reverse=True)[:MAX_FIGURES]:
        left, top, width, height = cv2.boundingRect(outline)
        at = np.s_[top : top + height, left : left + width]
        inside = cv2.drawContours(np.zeros((height, width), np.uint8), [outline], 0, (1,), -1, offset=(-left, -top))
        yield at, inside & mask[at]


def _without_holes(mask: np.ndarray) -> np.ndarray:
    """Fills holes where clothes match the scene. Below the hips, a hole is the gap between two legs."""
    hips = round(0.55 * len(mask))
    upper = cv2.morphologyEx(np.pad(mask[:hips], 4), cv2.MORPH_CLOSE, SPECK)
    outlines, _ = cv2.findContours(upper, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return np.vstack([cv2.drawContours(upper, outlines, -1, (1,), -1)[4:-4, 4:-4], mask[hips:]])


def _trimmed(mask: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """Moves the outline to where a blurred edge has half its contrast. Otherwise dark clothes would look wider."""
    inner = cv2.erode(mask, SPECK, iterations=2, borderValue=(0,)) > 0
    return mask & (inner | (distance >= cv2.dilate(distance, SPECK) // 2))


def _colours(frame: np.ndarray, mask: np.ndarray) -> np.ndarray:
    height = len(mask)
    bands = np.s_[height // 5 : height // 2], np.s_[3 * height // 5 : 9 * height // 10]
    return np.array([cv2.mean(frame[band], mask[band])[:3] for band in bands])
