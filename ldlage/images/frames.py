"""A walk's frames, in order of time: from numbered files, an animation or a stack."""

import itertools
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from PIL import Image, ImageSequence

from ldlage.errors import BadInput
from ldlage.images import arrays, formats, silhouettes
from ldlage.io import storage

DIGITS = re.compile(r"\d+")

Frames = Iterator[tuple[float, np.ndarray]]  # each with its time


def is_walk(urls: Sequence[str]) -> bool:
    """Tells whether a folder's files are numbered frames that show silhouettes."""
    frames = [url for _, url in numbered(urls)]
    return len(frames) > 1 and 2 * len(frames) > len(urls) and are_masks(frames)


def as_grey(frame: str | bytes | np.ndarray) -> np.ndarray:
    """Returns a frame, given as a URL, a file's bytes or an array, as (H, W) uint8."""
    if isinstance(frame, str):
        frame = storage.read(frame, formats.MAX_FILE_BYTES)
    if isinstance(frame, bytes):
        return np.asarray(formats.flatten(formats.open_image(frame)))
    if frame.dtype == np.uint8 and frame.ndim == 2 and 0 < frame.size <= formats.MAX_PIXELS:
        return frame
    return np.asarray(formats.flatten(arrays.to_image(frame)))


def are_masks(frames: Sequence[str] | np.ndarray) -> bool:
    """Tells by a few frames whether they are silhouettes. Blank and unreadable ones say nothing either way."""
    votes = []
    for frame in frames[:: max(1, len(frames) // 5)]:
        try:
            grey = as_grey(frame)
        except BadInput:
            continue
        if grey.any():
            votes.append(silhouettes.is_mask(grey))
    return 2 * sum(votes) >= len(votes)


def only_masks(frames: Frames) -> Frames:
    """Passes frames on, and refuses video or a stack of GEIs: thresholding those gives a GEI of nothing."""
    shaded = total = 0
    for total, (time, frame) in enumerate(frames, start=1):
        shaded += total % 8 == 1 and not silhouettes.is_mask(frame)
        yield time, frame
    if 16 * shaded > total:
        raise BadInput("its frames are not two-valued silhouettes")


def numbered(urls: Sequence[str]) -> list[tuple[list[int], str]]:
    """Returns the largest family of names that differ only in their digits, in order, each with its numbers."""
    families: dict[str, list[tuple[list[int], str]]] = {}
    for url in urls:
        stem = posixpath.splitext(storage.basename(url))[0]
        families.setdefault(DIGITS.sub("0", stem), []).append(([int(n) for n in DIGITS.findall(stem)], url))
    largest = max(families.values(), key=len)
    return sorted(largest)


def of_folder(urls: Sequence[str], grey: Callable[[str], np.ndarray]) -> Frames:
    """Yields numbered files as frames, read by `grey`. A missing number is a gap in time."""
    frames = numbered(urls)
    times = [numbers[-1] if numbers else 0 for numbers, _ in frames]
    times = [time - times[0] for time in times]
    if times[-1] > 2**53 or any(later <= earlier for earlier, later in itertools.pairwise(times)):
        times = list(range(len(frames)))
    for time, (_, url) in zip(times, frames, strict=True):
        try:
            yield time, grey(url)
        except BadInput as error:
            raise BadInput(f"frame {url}: {error}") from error


def of_animation(image: Image.Image) -> Frames:
    time = 0
    with formats.decoding():
        for frame in ImageSequence.Iterator(image):
            yield time, np.asarray(formats.flatten(frame))
            time += frame.info.get("duration") or 1  # encoders merge equal frames into one that lasts longer
