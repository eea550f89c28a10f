"""What users hand over (files, folders, walks, arrays), as one picture each."""

import io
import itertools
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageSequence

from ldlage import storage
from ldlage.data import pixels, silhouettes
from ldlage.data.pixels import Preprocessing
from ldlage.errors import BadInput, UserError

SUFFIXES = pixels.SUFFIXES | {".npy"}
NPY_MAGIC = b"\x93NUMPY"
DIGITS = re.compile(r"\d+")


@dataclass(frozen=True)
class Item:
    """One image, or one walk. Its content is a URL, a walk's frames (URLs, or files by name), or the data."""

    source: str
    content: str | list[str] | dict[str, bytes] | bytes | np.ndarray | Image.Image

    @property
    def url(self) -> str | None:
        """Of its file, or of its first frame."""
        first = self.content[0] if isinstance(self.content, list) else self.content
        return first if isinstance(first, str) else None

    def stated_pixels(self) -> int:
        """Over all its frames, by their headers; 0 for one that will be refused unread. For content in memory."""
        if isinstance(self.content, dict):
            return sum(Item(name, data).stated_pixels() for name, data in self.content.items())
        if not isinstance(self.content, bytes):
            return 0  # an array is no larger than the bytes that it came from
        try:
            with pixels.decoding():
                image = pixels.open_image(self.content)
                area = image.width * image.height
                return area * min(getattr(image, "n_frames", 1), silhouettes.MAX_FRAMES) * (area <= pixels.MAX_PIXELS)
        except BadInput:
            return 0

    def pixels(self, to: Preprocessing) -> np.ndarray:
        picture = self._open()
        if isinstance(picture, Image.Image):
            return pixels.fit(picture, to)
        if to.kind != "gei":
            raise BadInput("it is a sequence of frames, where one photo is needed")
        return pixels.fit(Image.fromarray(silhouettes.gait_energy(picture).image), to)

    def gait(self) -> silhouettes.Gait:
        picture = self._open()
        if isinstance(picture, Image.Image):
            raise BadInput("it is one image; a GEI needs a folder of frames, an animated GIF or an .npy stack")
        return silhouettes.gait_energy(picture)

    def looks_like_gait(self) -> bool:
        picture = self._open()
        return not isinstance(picture, Image.Image) or pixels.looks_like_gei(picture)

    def _open(self) -> Image.Image | Iterator[tuple[float, np.ndarray]]:
        content = self.content
        if isinstance(content, list):
            return _folder_frames(content, _grey)
        if isinstance(content, dict):
            files = content
            return _masks(_folder_frames([*files], lambda name: _grey(files[name])))
        if isinstance(content, str):
            content = storage.read(content, pixels.MAX_FILE_BYTES)
        if isinstance(content, bytes):
            content = _load_array(content) if content.startswith(NPY_MAGIC) else pixels.open_image(content)
        if isinstance(content, np.ndarray):
            if not _is_stack(content):
                return pixels.from_array(content)
            return _masks((number, _grey(frame)) for number, frame in enumerate(content))
        with pixels.decoding():  # an MPO file is a phone's photo with previews
            animated = getattr(content, "is_animated", False) and content.format != "MPO"
        return _masks(_animation_frames(content)) if animated else content


Input = storage.PathLike | bytes | np.ndarray | Image.Image


def as_list(inputs: Input | Iterable[Input]) -> Iterable[Input]:
    return [inputs] if isinstance(inputs, str | os.PathLike | bytes | np.ndarray | Image.Image) else inputs


def expand(inputs: Input | Iterable[Input], walks: bool) -> Iterator[Item]:
    """A folder or a stack is its images, one by one; with `walks`, one that holds silhouettes is a single item."""
    storage.begin_job(object())
    for position, given in enumerate(as_list(inputs)):
        if isinstance(given, str | os.PathLike):
            yield from _expand_path(os.fspath(given), walks)
        elif isinstance(given, np.ndarray):
            yield from _expand_array("" if given is inputs else str(position), given, walks)
        elif isinstance(given, bytes):
            yield from expand_file(str(position), given, walks)
        elif isinstance(given, Image.Image):
            yield Item(str(position), given)
        else:
            raise UserError(f"Input {position} is a {type(given).__name__}. Give a path, bytes, array or PIL image.")


def expand_file(source: str, data: bytes, walks: bool) -> Iterator[Item]:
    try:
        array = _load_array(data) if data.startswith(NPY_MAGIC) else None
    except BadInput:
        array = None  # it fails again in its turn, as one item among the others
    return iter([Item(source, data)]) if array is None else _expand_array(source, array, walks)


def _expand_array(source: str, array: np.ndarray, walks: bool) -> Iterator[Item]:
    if _is_stack(array) and not (walks and _shows_masks(array)):
        yield from (Item(f"{source}[{n}]" if source else str(n), image) for n, image in enumerate(array))
    else:
        yield Item(source or "0", array)


def _expand_path(source: str, walks: bool) -> Iterator[Item]:
    url = storage.locate(source)
    if storage.suffix(url) == ".zip":
        source = url = f"zip://::{url}"
    if storage.suffix(url) == ".npy":
        try:
            yield from expand_file(source, storage.read(url, pixels.MAX_FILE_BYTES), walks)
        except BadInput:
            yield Item(source, url)
    elif storage.is_folder(url):
        folders = by_folder(images(storage.files(url)))
        if not folders:
            raise UserError(f"{source} holds no images.")
        for folder, names in folders.items():
            urls = [storage.join(url, name) for name in names]
            if walks and is_walk(urls):
                yield Item(storage.join(source, folder) if folder else source, urls)
            else:
                yield from (Item(storage.join(source, name), file) for name, file in zip(names, urls, strict=True))
    else:
        yield Item(source, url)


def images(names: Iterable[str]) -> list[str]:
    return [name for name in names if name[name.rfind(".") :].lower() in SUFFIXES]


def by_folder(names: Iterable[str]) -> dict[str, list[str]]:
    folders: dict[str, list[str]] = {}
    for name in names:
        folders.setdefault(name.rpartition("/")[0], []).append(name)
    return folders


def is_walk(urls: Sequence[str]) -> bool:
    """Whether a folder's files are numbered frames that show silhouettes."""
    frames = [url for _, url in _numbered(urls)]
    return len(frames) > 1 and 2 * len(frames) > len(urls) and _shows_masks(frames)


def gei(frames: Input, out: storage.PathLike | None = None, *, overwrite: bool = False) -> silhouettes.Gait:
    """The gait energy image of one walk: a folder of frames, an animated GIF, or a stack (an array or .npy file)."""
    item, *others = expand(frames, walks=True)
    name = frames if isinstance(frames, str | os.PathLike) else "these frames"
    if others:
        raise UserError(f"No GEI from {name}: it must hold the numbered, two-valued silhouettes of one walk.")
    try:
        gait = item.gait()
    except BadInput as error:
        raise BadInput(f"No GEI from {name}: {error}") from error
    if out is not None:
        if storage.suffix(url := storage.locate(out)) != ".png":
            raise UserError(f"A GEI is saved as PNG: end {out} in .png.")
        storage.write_new(url, pixels.png(gait.image), overwrite)
    return gait


def _is_stack(array: np.ndarray) -> bool:
    return array.ndim == 4 or (array.ndim == 3 and array.shape[2] > 4)


def _load_array(data: bytes) -> np.ndarray:
    try:
        return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # NumPy parses the header as Python, which can fail in many ways
        raise BadInput(f"not a readable .npy array: {error}") from error


def _grey(frame: str | bytes | np.ndarray) -> np.ndarray:
    if isinstance(frame, str):
        frame = storage.read(frame, pixels.MAX_FILE_BYTES)
    if isinstance(frame, bytes):
        return np.asarray(pixels.flatten(pixels.open_image(frame)))
    if frame.dtype == np.uint8 and frame.ndim == 2 and 0 < frame.size <= pixels.MAX_PIXELS:
        return frame
    return np.asarray(pixels.flatten(pixels.from_array(frame)))


def _shows_masks(frames: Sequence[str] | np.ndarray) -> bool:
    """By a few frames. Blank and unreadable ones say nothing either way."""
    votes = []
    for frame in frames[:: max(1, len(frames) // 5)]:
        try:
            grey = _grey(frame)
        except BadInput:
            continue
        if grey.any():
            votes.append(silhouettes.is_mask(grey))
    return 2 * sum(votes) >= len(votes)


def _masks(frames: Iterator[tuple[float, np.ndarray]]) -> Iterator[tuple[float, np.ndarray]]:
    """Passes frames on, and refuses video or a stack of GEIs: thresholding those gives a GEI of nothing."""
    shaded = total = 0
    for total, (time, frame) in enumerate(frames, start=1):
        shaded += total % 8 == 1 and not silhouettes.is_mask(frame)
        yield time, frame
    if 16 * shaded > total:
        raise BadInput("its frames are not two-valued silhouettes")


def _numbered(urls: Sequence[str]) -> list[tuple[list[int], str]]:
    """The largest family of names that differ only in their digits, in numeric order."""
    families: dict[str, list[tuple[list[int], str]]] = {}
    for url in urls:
        stem = posixpath.splitext(url if storage.is_local(url) else url.partition("::")[0])[0].rpartition("/")[2]
        families.setdefault(DIGITS.sub("0", stem), []).append(([int(n) for n in DIGITS.findall(stem)], url))
    largest = max(families.values(), key=len)
    return sorted(largest)


def _folder_frames(urls: Sequence[str], grey: Callable[[str], np.ndarray]) -> Iterator[tuple[float, np.ndarray]]:
    frames = _numbered(urls)
    times = [numbers[-1] if numbers else 0 for numbers, _ in frames]
    times = [time - times[0] for time in times]
    if times[-1] > 2**53 or any(later <= earlier for earlier, later in itertools.pairwise(times)):
        times = list(range(len(frames)))
    for time, (_, url) in zip(times, frames, strict=True):
        try:
            yield time, grey(url)
        except BadInput as error:
            raise BadInput(f"frame {url}: {error}") from error


def _animation_frames(image: Image.Image) -> Iterator[tuple[float, np.ndarray]]:
    time = 0
    with pixels.decoding():
        for frame in ImageSequence.Iterator(image):
            yield time, np.asarray(pixels.flatten(frame))
            time += frame.info.get("duration") or 1  # encoders merge equal frames into one that lasts longer
