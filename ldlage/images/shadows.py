"""Tells a walker from their shadow, even where their clothes are a darker shade of what lies behind them."""

import cv2
import numpy as np

DARKEST = 0.42  # a shadow's brightness, over the scene's
PALEST_CLOTHES = 0.85  # of those that have the scene's own hue
SAME_CLOTH = 14  # grey levels
MAX_PATCHES = 12
SPECK = np.ones((3, 3), np.uint8)


def without_shadows(changed: np.ndarray, frame: np.ndarray, scene: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """Takes a mask of 0 and 1, with the crops of the frame, the scene and their difference. Returns such a mask."""
    seen, behind, ones = frame.astype(np.float32), scene.astype(np.float32), np.ones((1, 3), np.float32)
    product, square, own = (cv2.transform(each, ones) for each in (seen * behind, behind * behind, seen * seen))
    ratio = product / (square + 1)
    tint = own - ratio * product  # the squared length of what no ratio explains
    shaded = (ratio > DARKEST) & (ratio < 1) & (tint < 64 + 0.06**2 * own)
    solid: np.ndarray = cv2.morphologyEx(changed * ~shaded, cv2.MORPH_OPEN, SPECK)
    if not solid.any():
        return solid

    height, dark = len(changed), solid | changed * (ratio < PALEST_CLOTHES)
    upright = cv2.morphologyEx(dark, cv2.MORPH_OPEN, np.ones((round(0.07 * height) | 1, 1), np.uint8))
    _, labels, stats, _ = cv2.connectedComponentsWithStats(upright * (solid == 0))
    outside = cv2.dilate(dark, SPECK) == 0
    texture = [_texture(each) for each in (own, square)]
    clothes = np.zeros_like(solid)
    for label in np.argsort(-stats[1:, cv2.CC_STAT_AREA])[:MAX_PATCHES] + 1:
        if stats[label, cv2.CC_STAT_AREA] < (0.02 * height) ** 2:
            break
        patch = (labels == label).view(np.uint8)
        if _is_in_line(patch, solid) and _is_sharp(patch, outside, distance) and not _shows_scene(patch, *texture):
            # Hands and feet are too flat to count as upright, but they are close by and, unlike a shadow, as dark.
            near = cv2.dilate(patch, np.ones((3, round(0.14 * height) | 1), np.uint8)) & dark
            colour = np.array(cv2.mean(frame, patch)[:3])
            clothes |= patch | near & cv2.inRange(frame, colour - SAME_CLOTH, colour + SAME_CLOTH)
    soles = np.flatnonzero(solid.any(axis=1))[-1]
    if soles > 0.85 * height:  # so what lies below is on the floor
        clothes[soles:] = 0
    return solid | clothes


def _is_in_line(patch: np.ndarray, solid: np.ndarray) -> bool:
    """Tells whether a patch continues the body. One that stands beside it is its shadow on a wall."""
    columns, rows = cv2.findNonZero(patch).reshape(-1, 2).T
    is_beside = np.median(solid.sum(axis=1)[rows]) > 0.08 * len(solid)
    offset = abs(np.median(columns) - np.median(cv2.findNonZero(solid)[..., 0])) / len(solid)
    return bool(offset < (0.09 if is_beside else 0.22))


def _is_sharp(patch: np.ndarray, outside: np.ndarray, distance: np.ndarray) -> bool:
    """Tells whether the difference ends at a patch's edge. Indoor shadows and reflections fade out."""
    around = distance[outside & (cv2.dilate(patch, SPECK, iterations=2) > 0)]
    return not around.size or bool(np.median(around) < 0.3 * np.median(distance[patch > 0]))


def _shows_scene(patch: np.ndarray, seen: np.ndarray, behind: np.ndarray) -> bool:
    """Tells whether the scene's texture goes on within a patch, as it does in a shadow."""
    inner = cv2.erode(patch, SPECK, iterations=3, borderValue=(0,)) > 0
    seen, behind = seen[inner], behind[inner]
    return len(seen) > 50 and seen @ behind > 0.5 * np.sqrt((seen @ seen) * (behind @ behind))


def _texture(squares: np.ndarray) -> np.ndarray:
    brightness = cv2.sqrt(squares)
    return brightness - cv2.blur(brightness, (5, 5))
