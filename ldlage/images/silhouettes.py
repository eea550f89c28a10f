"""From a side view of one walk to its gait energy image (GEI): the mean silhouette over whole gait periods."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from ldlage.errors import BadInput, cancellation
from ldlage.images.bodies import HEIGHT, WIDTH, Body, in_silhouette
from ldlage.images.pixels import GEI_SIZE
from ldlage.images.sheet import ContactSheet

MIN_FRAMES, MAX_FRAMES = 8, 3000
MAX_PERIOD = 600  # frames: a slow walk at 240 frames/s
MIN_CORRELATION = 0.3  # between frames one step apart
MIN_PHASES = 0.75  # share of a period that usable frames must show
MIN_SWING = 0.085  # statures by which the feet part and close; the shortest steps, seen from the side, have 0.14
CUT_OFF = "the walker is cut off by the edge of the frame; film them from head to feet"
FRONTAL = "the walker goes toward the camera or away from it; film them from the side"


@dataclass(frozen=True)
class Gait:
    """A walk's GEI, and what it was made from."""

    image: np.ndarray  # (128, 88) uint8, facing left
    period: float  # frames in two steps
    frames: int  # how many were averaged
    note: str | None = None  # what was left out: unreadable frames, or other people
    used: frozenset[tuple[float, float]] = field(default=frozenset(), repr=False)  # the averaged bodies' keys


def gait_energy(
    frames: Iterable[tuple[float, np.ndarray]], sheet: ContactSheet | None = None, any_view: bool = False
) -> Gait:
    """Makes a GEI from (time, (H, W) frame) pairs, in order. Time has any unit; a gap stands for missing frames."""
    times, found = [], []
    for time, frame in frames:
        cancellation.get().check()
        times.append(time)
        found.append(body := in_silhouette(time, frame))
        if sheet:
            sheet.add(frame, [body] if body else [])
        if len(found) > MAX_FRAMES:
            raise BadInput(f"the walk is past the limit of {MAX_FRAMES:,} frames")
    return average(found, times, any_view=any_view)


def average(
    found: Sequence[Body | None], times: Sequence[float], travels: bool = False, any_view: bool = False
) -> Gait:
    """Makes a GEI of the bodies that were found at these times. With `travels`, the camera is known to be fixed."""
    usable = _whole_bodies(found)
    if len(usable) < MIN_FRAMES:
        if sum(body.cut_at_side for body in found if body) > max(MIN_FRAMES, 2 * len(usable)):
            raise BadInput(CUT_OFF)
        raise BadInput(f"only {len(usable)} of {len(found)} frames show a whole walker; a GEI needs a full gait period")
    gaps = np.diff(times)
    ticks = np.rint(np.append(0, (gaps / np.median(gaps)).clip(max=2 * MAX_PERIOD).cumsum())).astype(int)[list(usable)]
    bodies = list(usable.values())
    images = np.stack([body.image for body in bodies])

    rightward = _travels_right(bodies, travels)
    if rightward is not None:
        images[rightward] = images[rightward, :, ::-1]
    if not any_view:
        _check_view(images, bodies, travels=rightward is not None)
    period = _period(images, ticks)
    if rightward is None and _feet_push_left(images, ticks, period):
        images = images[:, :, ::-1]

    weights = _whole_periods(ticks, period)
    mean = weights.astype(np.float32) @ images.reshape(len(images), -1).astype(np.float32)
    used = frozenset(body.key for body, weight in zip(bodies, weights, strict=True) if weight)
    return Gait(np.rint(mean).astype(np.uint8).reshape(GEI_SIZE), period, len(used), used=used)


def _whole_bodies(found: Sequence[Body | None]) -> dict[int, Body]:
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


def _check_view(images: np.ndarray, bodies: Sequence[Body], travels: bool) -> None:
    """Refuses (N, 128, 88) silhouettes unless they show a whole person who steps, from the side."""
    at_top, at_bottom = np.mean([(body.meets_top, body.meets_bottom) for body in bodies], axis=0) >= 0.5
    flat_head = np.median(images[:, 0].sum(axis=1)) / 255 > 0.11 * HEIGHT
    # A crop that follows the walker meets their crown and soles. A fixed frame, in which they bob, does not.
    if (at_top and flat_head) or (travels and at_top != at_bottom):
        raise BadInput(CUT_OFF)
    if np.ptp(np.percentile(_stride(images), [5, 95])) < MIN_SWING:
        feet = images[:, 7 * HEIGHT // 8 :]
        if feet.std(axis=0).sum() < 0.2 * feet.mean(axis=0).sum():
            raise BadInput("the person stands still; a GEI needs a full gait period")
        if len(images) >= 2 * MIN_FRAMES:  # fewer may be a moment of a walk, which has no period either
            raise BadInput(FRONTAL)


def _stride(images: np.ndarray) -> np.ndarray:
    """Measures in statures how far apart the feet are, from the back of one to the front of the other. -> (N,)."""
    shins = images[:, 3 * HEIGHT // 4 :].max(axis=1) > 127
    return (WIDTH - shins.argmax(axis=1) - shins[:, ::-1].argmax(axis=1)) / HEIGHT


def _running_median(values: np.ndarray, reach: int) -> np.ndarray:
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(values, reach, mode="reflect"), 2 * reach + 1)
    return np.median(windows, axis=1)


def _travels_right(bodies: list[Body], travels: bool) -> np.ndarray | None:
    """Tells for each frame whether the walker moves right, as one may turn back. None if the camera follows them."""
    centre = np.array([body.centre for body in bodies])
    if not travels and np.ptp(centre) < 0.6 * bodies[0].height:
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
    A limp or a poor outline can hide that first peak, or add one. The feet part once in a step regardless, so they
    decide where the two disagree.
    """
    coarse = cv2.resize(images.reshape(-1, WIDTH), None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    correlation = _autocorrelation(coarse.reshape(len(images), -1), ticks)
    step, by_feet = _first_peak(correlation), _first_peak(_autocorrelation(_stride(images)[:, None], ticks))
    if step and by_feet and not 0.75 < step / by_feet < 1.33:
        step = by_feet
    if step is None or step < 3:
        raise BadInput(f"too few steps: its {len(images)} usable frames show no full gait period, which is two steps")
    return _peak(correlation, round(1.75 * step), round(2.25 * step) + 1) or 2 * step


def _autocorrelation(series: np.ndarray, ticks: np.ndarray) -> np.ndarray:
    """Returns the correlation at each lag, in ticks, of an (N, D) series that may have gaps."""
    motion = series.astype(np.float32)
    motion -= motion.mean(axis=0)
    lags = np.abs(ticks[:, None] - ticks).clip(max=MAX_PERIOD).ravel()
    products = motion @ motion.T
    energy = np.diag(products)
    scale = np.bincount(lags, (energy[:, None] + energy).ravel() / 2)
    known = np.flatnonzero(np.bincount(lags)[:MAX_PERIOD] >= 4)  # lags that at least two pairs of frames span
    correlation = np.bincount(lags, products.ravel())[known] / (scale[known] + 1e-9)
    return np.interp(np.arange(known[-1] + 1), known, correlation)


def _first_peak(correlation: np.ndarray) -> float | None:
    dip = int(np.argmax(correlation < 0))
    rise = dip + int(np.argmax(correlation[dip:] > MIN_CORRELATION))
    return _peak(correlation, rise, 2 * rise) if 0 < dip < rise else None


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
        raise BadInput(f"too few steps: its {len(ticks)} usable frames do not cover a full gait period of {period:.0f}")
    weights = np.zeros(len(ticks))
    weights[first : ends[first]] = 1 / seen[phase]
    return weights / weights.sum()
