"""The empty scene before a fixed camera, and how to match it to a frame's light and shake."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from ldlage.errors import BadInput

MAX_SHAKE = 0.06  # of the frame's long side: a hand that holds a phone still stays within this
MAX_CHANGED = 0.3  # of the view: more is no walker's doing
MIN_CONTRAST, MAX_CONTRAST = 14, 48  # grey levels by which a pixel must differ; more where the scene flickers
LIGHT_GRID = 24
MOVING = "the camera moves; put it on something steady, and let the walker cross its view"

_x, _y = (axis.ravel() for axis in np.meshgrid(*[np.linspace(-1, 1, LIGHT_GRID)] * 2))
QUADRATIC = np.stack([np.ones_like(_x), _x, _y, _x * _x, _x * _y, _y * _y], axis=1)


class View:
    """A picture of the scene, to which frames are aligned and whose light they are compared with."""

    def __init__(self, picture: np.ndarray) -> None:
        self.picture, self._grey, self._blocks = picture, _small_grey(picture), _blocks(picture)
        spacing = max(self._grey.shape) / 24  # or a patterned shirt would hold most of the corners
        self._corners = cv2.goodFeaturesToTrack(self._grey, 120, 0.005, spacing, blockSize=5)

    def align(self, frame: np.ndarray) -> np.ndarray | None:
        """Takes a small shake out of a frame. None if the camera points elsewhere."""
        if self._corners is None or len(self._corners) < 6:
            return frame
        grey = _small_grey(frame)
        grey = cv2.convertScaleAbs(grey, alpha=(self._grey.mean() + 1) / (grey.mean() + 1))
        moved, found, _ = cv2.calcOpticalFlowPyrLK(self._grey, grey, self._corners, None, winSize=(15, 15), maxLevel=3)
        before, after = 2 * self._corners[found == 1], 2 * moved[found == 1]
        if len(before) < 6:
            return frame
        motion, agree = cv2.estimateAffinePartial2D(before, after, ransacReprojThreshold=1)
        if motion is None:
            return frame
        steady = before[agree.ravel() == 1]
        # Corners that agree, but stand close together, are on a walker.
        if len(steady) < 6 or np.ptp(steady[:, 0]) < 0.4 * frame.shape[1]:
            return frame
        # Taken from the fit, which is free of each corner's own noise.
        shift = np.abs(steady @ motion[:, :2].T + motion[:, 2] - steady).mean(axis=0).max()
        if shift > MAX_SHAKE * max(frame.shape):
            return None
        if shift < 0.25:
            return frame
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(frame, motion, frame.shape[1::-1], self.picture.copy(), flags, cv2.BORDER_TRANSPARENT)

    def gain(self, frame: np.ndarray) -> np.ndarray:
        """Returns how much brighter each channel is in a frame, (24, 24, 3): a surface too smooth to hide a walker."""
        ratios = np.log(_blocks(frame) / self._blocks)
        surface = np.median(ratios, axis=0)
        for _ in range(3):
            misfit = np.abs(ratios - surface).max(axis=1)
            clear = misfit <= 2 * np.median(misfit) + 0.005
            surface = QUADRATIC @ np.linalg.lstsq(QUADRATIC[clear], ratios[clear], rcond=1e-3)[0]
        return np.exp(surface.clip(-2, 2)).reshape(LIGHT_GRID, LIGHT_GRID, 3)


@dataclass(frozen=True)
class Background:
    view: View
    contrast: np.ndarray  # (H, W) uint8: the least difference that counts

    @classmethod
    def of(cls, samples: Sequence[np.ndarray]) -> Self:
        """Takes each pixel's median over frames from the whole clip, in which a walker hides no place for long."""
        middle = View(samples[len(samples) // 2])
        aligned = (middle.align(sample) for sample in samples if sample.shape == middle.picture.shape)
        steady = [_lit(frame, 1 / middle.gain(frame)) for frame in aligned if frame is not None]
        picture = _median(steady)
        differences = [difference(frame, picture) for frame in steady]
        changed = np.median([np.mean(each[::4, ::4] > 2 * MIN_CONTRAST) for each in differences])
        if len(steady) < 0.6 * len(samples) or changed > MAX_CHANGED / 2:
            raise BadInput(MOVING)
        noise = cv2.blur(_median(differences).astype(np.float32), (3, 3))
        return cls(View(picture), (3.5 * noise).clip(MIN_CONTRAST, MAX_CONTRAST).astype(np.uint8))

    def behind(self, frame: np.ndarray) -> np.ndarray:
        """Returns the scene in the light of an aligned frame."""
        return _lit(self.view.picture, self.view.gain(frame))


def difference(frame: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Returns each pixel's largest difference in any channel, (H, W) uint8."""
    red, green, blue = cv2.split(cv2.absdiff(frame, other))
    return cv2.max(red, cv2.max(green, blue))


def _lit(picture: np.ndarray, gain: np.ndarray) -> np.ndarray:
    unit = 255 / gain.max()  # bytes are several times quicker to enlarge than floats
    return cv2.multiply(
        picture, cv2.resize(np.rint(gain * unit).astype(np.uint8), picture.shape[1::-1]), scale=1 / unit
    )


def _small_grey(picture: np.ndarray) -> np.ndarray:
    return cv2.pyrDown(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY))


def _blocks(picture: np.ndarray) -> np.ndarray:
    """Returns the mean colours of a grid's blocks, lifted a little so that black has a ratio, (24 * 24, 3)."""
    coarse = cv2.resize(picture, (8 * LIGHT_GRID,) * 2).astype(np.float32)
    return cv2.resize(coarse, (LIGHT_GRID,) * 2, interpolation=cv2.INTER_AREA).reshape(-1, 3) + 1


def _median(images: Sequence[np.ndarray]) -> np.ndarray:
    """Finds each byte's median a bit at a time, which takes a tenth of the time of `np.median` and copies nothing."""
    median = np.zeros_like(images[0])
    for bit in range(7, -1, -1):
        trial, below = median | 1 << bit, np.zeros_like(median)
        for image in images:
            below += (image < trial).view(np.uint8)
        median |= (below <= len(images) // 2).view(np.uint8) * np.uint8(1 << bit)
    return median
