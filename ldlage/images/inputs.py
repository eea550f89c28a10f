"""What users hand over (files, folders, walks, arrays), as one picture each."""

import contextlib
import io
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ldlage.errors import BadInput, UserError
from ldlage.images import pixels, silhouettes
from ldlage.images.frames import Frames, are_masks, as_grey, is_walk, of_animation, of_folder, only_masks
from ldlage.images.pixels import Kind, Preprocessing
from ldlage.io import storage

SUFFIXES = pixels.SUFFIXES | {".npy"}
NPY_MAGIC = b"\x93NUMPY"
KIND_SAMPLE = 15  # images that are looked at to tell gait from photos
SLOW_SECONDS = 0.004  # to decode an image; Pillow then spends most of the time without the interpreter's lock
CORES = min(8, os.cpu_count() or 1)  # for a job that has the machine to itself; each may hold a whole image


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

    @property
    def files(self) -> int:
        return len(self.content) if isinstance(self.content, list) else 1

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

    def _open(self) -> Image.Image | Frames:
        content = self.content
        if isinstance(content, list):
            return of_folder(content, as_grey)
        if isinstance(content, dict):
            files = content
            return only_masks(of_folder([*files], lambda name: as_grey(files[name])))
        if isinstance(content, str):
            content = storage.read(content, pixels.MAX_FILE_BYTES)
        if isinstance(content, bytes):
            content = _load_array(content) if content.startswith(NPY_MAGIC) else pixels.open_image(content)
        if isinstance(content, np.ndarray):
            if not _is_stack(content):
                return pixels.from_array(content)
            return only_masks((number, as_grey(frame)) for number, frame in enumerate(content))
        with pixels.decoding():  # an MPO file is a phone's photo with previews
            animated = getattr(content, "is_animated", False) and content.format != "MPO"
        return only_masks(of_animation(content)) if animated else content


Input = storage.PathLike | bytes | np.ndarray | Image.Image


def decode(items: Sequence[Item], to: Preprocessing, cores: int = 1) -> Iterator[np.ndarray | str]:
    """Each one's pixels, or what is wrong with it. Threads pay for downloads and large images, and slow small ones."""

    def one(item: Item) -> np.ndarray | str:
        try:
            return item.pixels(to)
        except BadInput as error:
            return str(error)

    threads = storage.DOWNLOADS
    if not any(storage.in_bucket(item.url or "") for item in items):
        began, timed, items = time.thread_time(), items[:3], items[3:]
        yield from map(one, timed)
        slow = time.thread_time() - began > len(timed) * SLOW_SECONDS
        # Walks gain nothing, and a caller's PIL image may be given twice, with one file behind it.
        threads = cores if slow and all(isinstance(item.content, str | bytes) for item in items) else 1
    if threads == 1:
        yield from map(one, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(one, items)


def guess_kind(sample: Iterable[Item]) -> Kind:
    """Tells gait from photos by a majority of the readable items."""
    votes = []
    for item in sample:
        with contextlib.suppress(BadInput):
            votes.append(item.looks_like_gait())
    return "gei" if 2 * sum(votes) > len(votes) else "photo"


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
    if _is_stack(array) and not (walks and are_masks(array)):
        yield from (Item(f"{source}[{n}]" if source else str(n), image) for n, image in enumerate(array))
    else:
        yield Item(source or "0", array)


def _expand_path(source: str, walks: bool) -> Iterator[Item]:
    url = storage.to_url(source)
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


def _is_stack(array: np.ndarray) -> bool:
    return array.ndim == 4 or (array.ndim == 3 and array.shape[2] > 4)


def _load_array(data: bytes) -> np.ndarray:
    try:
        return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # NumPy parses the header as Python, which can fail in many ways
        raise BadInput(f"not a readable .npy array: {error}") from error
