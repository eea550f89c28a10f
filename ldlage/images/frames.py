"""A walk's frames, in order of time: from numbered files, an animation or a stack. Also which files make a walk."""

import contextlib
import itertools
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageSequence

from ldlage.errors import BadInput
from ldlage.images import arrays, bodies, formats, video
from ldlage.images.silhouettes import MAX_FRAMES, MIN_FRAMES
from ldlage.io import storage

DIGITS = re.compile(r"(\d+)")
MAY_BE_WHOLE = (".gif", ".npy", ".tif", ".tiff", ".webp")  # one frame, or a whole walk
MAX_PIXELS = 8_000_000_000  # over an animation's frames

Frames = Iterator[tuple[float, np.ndarray]]  # each with its time
Read = Callable[[str], bytes]


class WholeWalk(BadInput):
    """A file that was taken for a frame is a walk of its own."""


def read_file(url: str) -> bytes:
    return storage.read(url, formats.MAX_FILE_BYTES)


def walks_among(names: Sequence[str], read: Read = read_file) -> tuple[dict[str, list[str]], list[str]]:
    """Finds the walks among one folder's files. Returns their frames by a name such as `a_*`, and the stray images.

    Files make walks if most are numbered silhouettes. A video or an animation is neither a frame nor a stray.
    """
    loose = [name for name in names if not video.has_suffix(storage.basename(name))]
    if len(loose) < 2 or not are_masks(loose, lambda name: as_grey(read(name))):
        return {}, []
    loose = [name for name in loose if storage.suffix(name) not in MAY_BE_WHOLE or not is_whole(name, read)]
    walks = sequences(loose)
    framed = {name for frames in walks.values() for name in frames}
    if len(framed) < 2 or 2 * len(framed) <= len(loose):
        return {}, []
    return walks, [name for name in loose if name not in framed]


def is_whole(name: str, read: Read) -> bool:
    """Tells whether a file is a walk by itself."""
    try:
        _open_frame(read(name))
    except BadInput as error:
        return isinstance(error, WholeWalk)
    return False


def sequences(names: Sequence[str]) -> dict[str, list[str]]:
    """Sorts names into runs that differ only in a frame's number. Returns the long ones or, if none is, the longest."""
    families: dict[tuple[str, ...], list[tuple[list[int], str]]] = {}
    for name in names:
        parts = _parts(name)
        families.setdefault((*parts[::2],), []).append(([*map(int, parts[1::2])], name))
    runs: dict[str, list[str]] = {}
    for family in families.values():
        fixed = _walk_numbers([numbers for numbers, _ in family])
        for _, name in sorted(family):
            label = "".join(part if at % 2 == 0 or at // 2 in fixed else "*" for at, part in enumerate(_parts(name)))
            runs.setdefault(label, []).append(name)
    long = {label: run for label, run in runs.items() if len(run) >= MIN_FRAMES}
    return long or dict(sorted(runs.items(), key=lambda each: len(each[1]))[-1:])


def _parts(name: str) -> list[str]:
    """Splits a file's stem into text and numbers, in turns."""
    return DIGITS.split(posixpath.splitext(storage.basename(name))[0])


def _walk_numbers(numbers: Sequence[Sequence[int]]) -> set[int]:
    """Returns which of the names' numbers stay the same throughout a walk, as the 2 of walk2_017 does."""
    distinct = [sorted(set(column)) for column in zip(*numbers, strict=True)]
    counter: list[int] = max(reversed(distinct), key=lambda values: min(len(values), MIN_FRAMES), default=[])
    counts = len(counter) > 1 and np.median(np.diff(np.array(counter, float))) <= 5  # unlike a clock's milliseconds
    most = len(numbers) // MIN_FRAMES if counts else 1
    return {at for at, values in enumerate(distinct) if values is not counter and len(values) <= max(1, most)}


def _open_frame(data: bytes) -> Image.Image | np.ndarray:
    if video.is_video(data):
        raise WholeWalk("it is a video, not a frame")
    frame = arrays.load(data) if data.startswith(arrays.NPY_MAGIC) else formats.open_image(data)
    if arrays.is_stack(frame) if isinstance(frame, np.ndarray) else formats.is_animation(frame):
        raise WholeWalk("it is a whole walk, not a frame")
    return frame


def as_grey(given: bytes | np.ndarray) -> np.ndarray:
    """Returns a frame, given as a file's bytes or an array, as (H, W) uint8."""
    frame = _open_frame(given) if isinstance(given, bytes) else given
    if isinstance(frame, Image.Image):
        return np.asarray(formats.flatten(frame))
    if frame.dtype == np.uint8 and frame.ndim == 2 and 0 < frame.size <= formats.MAX_PIXELS:
        return frame
    return np.asarray(formats.flatten(arrays.to_image(frame)))


def are_masks(frames: Sequence[str] | np.ndarray, grey: Callable[[Any], np.ndarray] = as_grey) -> bool:
    """Tells by a few frames whether they are silhouettes. Blank and unreadable ones say nothing either way."""
    votes = []
    for frame in frames[:: max(1, len(frames) // 5)]:
        with contextlib.suppress(BadInput):
            if (seen := grey(frame)).any():
                votes.append(bodies.is_mask(seen))
    return 2 * sum(votes) >= len(votes)


def only_masks(frames: Frames) -> Frames:
    """Passes frames on, and refuses photos or a stack of GEIs: thresholding those gives a GEI of nothing."""
    shaded = total = 0
    for total, (time, frame) in enumerate(frames, start=1):
        shaded += total % 8 == 1 and not bodies.is_mask(frame)
        yield time, frame
    if 16 * shaded > total:
        raise BadInput("its frames are not two-valued silhouettes")


def of_files(names: Sequence[str], read: Read, skipped: list[str]) -> Frames:
    """Yields numbered files as frames. A missing number is a gap in time, as is a bad file, which joins `skipped`."""
    runs = sequences(names)
    if len(runs) > 1:
        raise BadInput(
            f"it holds the frames of {len(runs)} walks, such as {' and '.join([*runs][:2])}; give each a folder"
        )
    (frames,) = runs.values()
    times = [int(parts[-2]) if len(parts := _parts(name)) > 1 else 0 for name in frames]
    times = [time - times[0] for time in times]
    if times[-1] > 2**53 or any(later <= earlier for earlier, later in itertools.pairwise(times)):
        times = list(range(len(frames)))
    for time, name in zip(times, frames, strict=True):
        try:
            yield time, as_grey(read(name))
        except BadInput as error:
            skipped.append(f"{storage.basename(name)} ({str(error).rstrip('.')})")


def of_animation(image: Image.Image) -> Frames:
    time, canvas = 0, image.size
    if formats.stated_pixels(image, MAX_FRAMES) > MAX_PIXELS:
        raise BadInput(f"the animation is past the limit of {MAX_PIXELS // 10**9} billion pixels")
    with formats.decoding():
        for frame in ImageSequence.Iterator(image):
            if image.format == "GIF" and frame.size != canvas:  # Pillow grows the canvas, for every later frame too
                raise BadInput("the GIF is damaged: a frame lies outside its canvas")
            yield time, np.asarray(formats.flatten(frame))
            time += frame.info.get("duration") or 1  # encoders merge equal frames into one that lasts longer
