"""Divides what users hand over (files, folders, walks, arrays) into items, and decodes many at a time."""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from ldlage import console
from ldlage.errors import BadInput, UserError
from ldlage.images import arrays, formats
from ldlage.images.frames import are_masks, is_walk, numbered
from ldlage.images.items import NPY_MAGIC, Item, load_array
from ldlage.images.pixels import Kind, Preprocessing
from ldlage.io import filesystems, storage

SUFFIXES = formats.SUFFIXES | {".npy"}
KIND_SAMPLE = 15  # images that are looked at to tell gait from photos
SLOW_SECONDS = 0.004  # to decode an image; Pillow then spends most of the time without the interpreter's lock
CORES = min(8, os.cpu_count() or 1)  # for a job that has the machine to itself; each may hold a whole image


Input = storage.PathLike | bytes | np.ndarray | Image.Image


def decode(items: Sequence[Item], to: Preprocessing, cores: int = 1) -> Iterator[np.ndarray | str]:
    """Yields each item's (H, W, C) pixels, or what is wrong with it.

    It uses threads for downloads and for large images. They would slow the decoding of small ones.
    """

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
    """Yields an item for each image of a folder or stack. With `walks`, one that holds silhouettes is one item."""
    filesystems.begin_job(object())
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
    """Yields the items in a file's bytes: one, or those of an .npy stack."""
    try:
        array = load_array(data) if data.startswith(NPY_MAGIC) else None
    except BadInput:
        array = None  # it fails again in its turn, as one item among the others
    return iter([Item(source, data)]) if array is None else _expand_array(source, array, walks)


def _expand_array(source: str, array: np.ndarray, walks: bool) -> Iterator[Item]:
    three_geis = walks and arrays.has_three_planes(array)  # a GEI has no colour
    if three_geis or (arrays.is_stack(array) and not (walks and are_masks(array))):
        for number, image in enumerate(array):
            yield Item(f"{source}[{number}]" if source else str(number), arrays.channels_last(image))
    else:
        yield Item(source or "0", array)


def _expand_path(source: str, walks: bool) -> Iterator[Item]:
    url = storage.to_url(source)
    if storage.suffix(url) == ".zip":
        source = url = f"zip://::{url}"
    if storage.suffix(url) == ".npy":
        try:
            yield from expand_file(source, storage.read(url, formats.MAX_FILE_BYTES), walks)
        except BadInput:
            yield Item(source, url)
    elif storage.is_folder(url):
        yield from _expand_folder(source, url, walks)
    else:
        yield Item(source, url)


def _expand_folder(source: str, url: str, walks: bool) -> Iterator[Item]:
    """Yields a folder's images and walks, and then says how many of its files were neither."""
    files = storage.files(url)
    readable = images(files)
    suffixes = Counter(storage.suffix(name) or "without a suffix" for name in sorted({*files} - {*readable}))
    others = ", ".join(f"{count:,} {suffix}" for suffix, count in suffixes.most_common(5))
    if not readable:
        raise UserError(f"{source} holds no images{f', only other files ({others})' if others else ''}.")
    strays = 0
    for folder, names in by_folder(readable).items():
        urls = [storage.join(url, name) for name in names]
        if walks and is_walk(urls):
            strays += len(urls) - len(numbered(urls))
            yield Item(storage.join(source, folder) if folder else source, urls)
        else:
            yield from (Item(storage.join(source, name), file) for name, file in zip(names, urls, strict=True))
    if suffixes:
        console.info(f"Left out of {source}: {console.plural(suffixes.total(), 'file')} in no image format ({others})")
    if strays:
        console.info(
            f"Left out of {source}: {console.plural(strays, 'image')} not numbered like the frames of its walk"
        )


def images(names: Iterable[str]) -> list[str]:
    """Returns the names that end in the suffix of an image or array."""
    return [name for name in names if name[name.rfind(".") :].lower() in SUFFIXES]


def by_folder(names: Iterable[str]) -> dict[str, list[str]]:
    folders: dict[str, list[str]] = {}
    for name in names:
        folders.setdefault(name.rpartition("/")[0], []).append(name)
    return folders
