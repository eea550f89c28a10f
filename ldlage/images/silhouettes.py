"""From a side view of one walk to its gait energy image (GEI): the mean silhouette over whole gait periods."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from ldlage.errors import BadInput
from ldlage.images.pixels import GEI_SIZE

HEIGHT, WIDTH = GEI_SIZE
MIN_FRAMES, MAX_FRAMES = 8, 3000
MIN_BODY_HEIGHT = 16  # pixels
MAX_PERIOD = 600  # frames: a slow walk at 240 frames/s
MIN_CORRELATION = 0.3  # between frames one step apart
MIN_PHASES = 0.75  # share of a period that usable frames must show


@dataclass(frozen=True)
class Gait:
    """A walk's GEI, and what it was made from."""

    image: np.ndarray  # (128, 88) uint8, facing left
    period: float  # frames in two steps
    frames: int  # how many were averaged


@dataclass(frozen=True)
class Body:
    """The walker in one frame."""

    image: np.ndarray  # (128, 88) uint8, scaled and centred
    height: int  # in the frame's pixels, as is `centre`
    centre: float
    cut_at_side: bool
    meets_top: bool
    meets_bottom: bool


def gait_energy(frames: Iterable[tuple[float, np.ndarray]]) -> Gait:
    """Makes a GEI from (time, (H, W) frame) pairs, in order. Time has any unit; a gap stands for missing frames."""
    times, found = [], []
    for time, frame in frames:
        times.append(time)
        found.append(_find_body(frame))
        if len(found) > MAX_FRAMES:
            raise BadInput(f"the walk is past the limit of {MAX_FRAMES:,} frames")
    usable = _whole_bodies(found)
    if len(usable) < MIN_FRAMES:
        raise BadInput(f"only {len(usable)} of {len(found)} frames show a whole walker; a GEI needs a full gait period")
    gaps = np.diff(times)
    ticks = np.append(0, np.rint(gaps / np.median(gaps)).clip(1, 2 * MAX_PERIOD).cumsum()).astype(int)[list(usable)]
    bodies = list(usable.values())
    images = np.stack([body.image for body in bodies])

    rightward = _travels_right(bodies)
    if rightward is not None:
        images[rightward] = images[rightward, :, ::-1]
    period = _period(images, ticks)
    if rightward is None and _feet_push_left(images, ticks, period):
        images = images[:, :, ::-1]

    weights = _whole_periods(ticks, period)
    mean = weights.astype(np.float32) @ images.reshape(len(images), -1).astype(np.float32)
    return Gait(np.rint(mean).astype(np.uint8).reshape(GEI_SIZE), period, int(np.count_nonzero(weights)))


def is_mask(frame: np.ndarray) -> bool:
    """Tells a silhouette from a GEI or a photo, by its share of mid-grey.

    Soft edges make up to a fifth of a small silhouette mid-grey; moving limbs, two fifths or more of a GEI.
    """
    lit = frame[frame > 0.2 * frame.max()]
    return not lit.size or bool(np.mean(lit < 0.8 * frame.max()) < 0.3)


def _find_body(frame: np.ndarray) -> Body | None:
    mask = (frame > frame.max() // 2).view(np.uint8)  # by the frame's own maximum, so 0/1 masks count
    if np.count_nonzero(mask[:, 0]) + np.count_nonzero(mask[:, -1]) > 1.5 * len(mask):
        mask = 1 - mask  # black on white
    left, top, width, height = cv2.boundingRect(mask)
    if height < MIN_BODY_HEIGHT:
        return None
    mask = _without_specks(mask[top : top + height, left : left + width])
    x, y, width, height = cv2.boundingRect(mask)
    if height < MIN_BODY_HEIGHT or width > 2 * height:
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

    roomy = frame.shape[1] >= 0.9 * height  # in a narrower frame, cropped to the walker, a stride meets the sides
    cut = roomy and (left == 0 or left + width == frame.shape[1])
    return Body(image, height, left + median * height / HEIGHT, cut, top == 0, top + height == len(frame))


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


def _whole_bodies(found: list[Body | None]) -> dict[int, Body]:
    """Returns, by frame number, the bodies that are in full view and of a size with their neighbours."""
    bodies = {number: body for number, body in enumerate(found) if body and not body.cut_at_side}
    if not bodies:
        return {}
    height = np.array([body.height for body in bodies.values()])
    area = np.array([cv2.sumElems(body.image)[0] for body in bodies.values()])
    meets = np.array([(body.meets_top, body.meets_bottom) for body in bodies.values()])
    whole = ~(meets & (meets.mean(axis=0) < 0.5)).any(axis=1)  # an edge that most frames meet is how they were cropped
    whole &= np.abs(np.log(height / _running_median(height, 7))) < 0.1
    whole &= np.abs(np.log(area / np.median(area))) < 0.4
    return {number: body for (number, body), keep in zip(bodies.items(), whole, strict=True) if keep}


def _running_median(values: np.ndarray, reach: int) -> np.ndarray:
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(values, reach, mode="reflect"), 2 * reach + 1)
    return np.median(windows, axis=1)


def _travels_right(bodies: list[Body]) -> np.ndarray | None:
    """Tells for each frame whether the walker moves right, as one may turn back. None if the camera follows them."""
    centre = np.array([body.centre for body in bodies])
    if np.ptp(centre) < 0.6 * bodies[0].height:
        return None
    return _running_median(np.gradient(centre), 4) > 0


def _feet_push_left(images: np.ndarray, ticks: np.ndarray, period: float) -> bool:
    """Tells whether the planted foot slides left. It slides backward, by about 0.8 statures in a period."""
    soles = images[:, -3:].mean(axis=1, dtype=np.float32)
    lag = max(1, round(period / 15))
    later = np.searchsorted(ticks, ticks + lag).clip(max=len(ticks) - 1)
    paired = ticks[later] == ticks + lag
    overlap = soles[paired].T @ soles[later[paired]]  # [i, j]: lit at column i, and then at column j
    slide = 0.8 * HEIGHT * lag / period
    return sum(overlap.trace(-shift) - overlap.trace(shift) for shift in range(1, round(1.5 * slide) + 1)) > 0


def _period(images: np.ndarray, ticks: np.ndarray) -> float:
    """Returns the gait period, in ticks, of (N, 128, 88) silhouettes.

    From the side, left and right steps look alike: autocorrelation peaks first at one step, then at the period.
    """
    coarse = cv2.resize(images.reshape(-1, WIDTH), None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    motion = coarse.reshape(len(images), -1).astype(np.float32)
    motion -= motion.mean(axis=0)
    lags = np.abs(ticks[:, None] - ticks).clip(max=MAX_PERIOD).ravel()
    products = motion @ motion.T
    energy = np.diag(products)
    scale = np.bincount(lags, (energy[:, None] + energy).ravel() / 2)
    known = np.flatnonzero(np.bincount(lags)[:MAX_PERIOD] >= 4)  # lags that at least two pairs of frames span
    correlation = np.bincount(lags, products.ravel())[known] / (scale[known] + 1e-9)
    correlation = np.interp(np.arange(known[-1] + 1), known, correlation)

    dip = int(np.argmax(correlation < 0))
    rise = dip + int(np.argmax(correlation[dip:] > MIN_CORRELATION))
    step = _peak(correlation, rise, 2 * rise) if 0 < dip < rise else None
    if step is None or step < 3:
        raise BadInput(f"its {len(images)} usable frames show no full gait period of a walk seen from the side")
    return _peak(correlation, round(1.75 * step), round(2.25 * step) + 1) or 2 * step


def _peak(values: np.ndarray, start: int, stop: int) -> float | None:
    """Finds the first local maximum in a range that comes near the range's highest value, placed by a parabola."""
    for at in range(start, min(stop, len(values) - 1)):
        before, top, after = values[at - 1 : at + 2]
        if before < top >= after and top >= 0.6 * values[start:stop].max():
            return float(at + (before - after) / (2 * (before - 2 * top + after)))
    return None


def _whole_periods(ticks: np.ndarray, period: float) -> np.ndarray:
    """Weights each frame, over the best-filled run of whole periods. Every phase counts the same."""
    periods = int((ticks[-1] - ticks[0] + 1.5) // period)
    ends = np.searchsorted(ticks, ticks + round(periods * period))
    first = int(np.argmax(ends - np.arange(len(ticks))))
    phases = int(period)
    phase = ((ticks[first : ends[first]] - ticks[first]) % period * phases / period).astype(int)
    seen = np.bincount(phase, minlength=phases)
    if np.count_nonzero(seen) < MIN_PHASES * phases:
        raise BadInput(f"its {len(ticks)} usable frames do not cover a full gait period of {period:.0f} frames")
    weights = np.zeros(len(ticks))
    weights[first : ends[first]] = 1 / seen[phase]
    return weights / weights.sum()
