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
from ldlage.images import arrays, formats, frames, video
from ldlage.images.items import Decoded, Item
from ldlage.images.pixels import Kind, Preprocessing
from ldlage.images.read_ahead import read_ahead
from ldlage.io import filesystems, storage

IMAGE_SUFFIXES = formats.SUFFIXES | {".npy"}
SUFFIXES = IMAGE_SUFFIXES | video.SUFFIXES
KIND_SAMPLE = 15  # images that are looked at to tell gait from photos
SLOW_SECONDS = 0.004  # to decode an image; Pillow then spends most of the time without the interpreter's lock
CORES = min(8, os.cpu_count() or 1)  # for a job that has the machine to itself; each may hold a whole image


Input = storage.PathLike | bytes | np.ndarray | Image.Image


def decode(items: Sequence[Item], to: Preprocessing, cores: int = 1) -> Iterator[Decoded]:
    """Decodes items in order, with threads for downloads, videos and large images. They would slow small ones."""

    def one(item: Item) -> Decoded:
        return item.decode(to)

    threads = storage.DOWNLOADS
    if any(item.is_video for item in items):
        threads = cores
    elif not any(storage.in_bucket(item.url or "") for item in items):
        began, timed, items = time.thread_time(), items[:3], items[3:]
        yield from map(one, timed)
        slow = time.thread_time() - began > len(timed) * SLOW_SECONDS
        # Walks gain nothing, and a caller's PIL image may be given twice, with one file behind it.
        threads = cores if slow and all(isinstance(item.content, str | bytes) for item in items) else 1
    if threads == 1:
        yield from map(one, read_ahead(items))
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
        array = arrays.load(data) if data.startswith(arrays.NPY_MAGIC) else None
    except BadInput:
        array = None  # it fails again in its turn, as one item among the others
    return iter([Item(source, data)]) if array is None else _expand_array(source, array, walks)


def _expand_array(source: str, array: np.ndarray, walks: bool) -> Iterator[Item]:
    three_geis = walks and arrays.has_three_planes(array)  # a GEI has no colour
    if three_geis or (arrays.is_stack(array) and not (walks and frames.are_masks(array))):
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
            yield from expand_file(source, frames.read_file(url), walks)
        except BadInput:
            yield Item(source, url)
    elif storage.is_folder(url):
        yield from _expand_folder(source, url, walks)
    else:
        yield Item(source, url)


def _expand_folder(source: str, url: str, walks: bool) -> Iterator[Item]:
    """Yields a folder's images and walks, and then says how many of its files were neither."""
    files = storage.files(url)
    readable = images(files, videos=walks)
    suffixes = Counter(storage.suffix(name) or "without a suffix" for name in sorted({*files} - {*readable}))
    others = ", ".join(f"{count:,} {suffix}" for suffix, count in suffixes.most_common(5))
    if not readable:
        raise UserError(f"{source} holds no images{f', only other files ({others})' if others else ''}.")
    strays = 0
    for folder, names in by_folder(readable).items():
        named = {storage.join(url, name): storage.join(source, name) for name in names}
        found, stray = frames.walks_among([*named]) if walks else ({}, [])
        strays += len(stray)
        yield from (
            Item(name, urls) for name, urls in named_walks(found, storage.join(source, folder) if folder else source)
        )
        taken = {*stray, *(file for urls in found.values() for file in urls)}
        yield from (Item(name, file) for file, name in named.items() if file not in taken)
    if suffixes:
        console.info(f"Left out of {source}: {console.plural(suffixes.total(), 'file')} in no image format ({others})")
    if strays:
        console.info(
            f"Left out of {source}: {console.plural(strays, 'image')} not numbered like the frames of its walk"
        )


def named_walks(walks: dict[str, list[str]], folder: str) -> Iterator[tuple[str, list[str]]]:
    """Calls a folder's only walk by the folder's name, and each of several by its frames' names too."""
    return ((storage.join(folder, label) if len(walks) > 1 else folder, names) for label, names in walks.items())


def images(names: Iterable[str], videos: bool = False) -> list[str]:
    """Returns the names that end in the suffix of an image or array or, if wanted, of a video."""
    suffixes = SUFFIXES if videos else IMAGE_SUFFIXES
    return [name for name in names if name[name.rfind(".") :].lower() in suffixes]


def by_folder(names: Iterable[str]) -> dict[str, list[str]]:
    folders: dict[str, list[str]] = {}
    for name in names:
        folders.setdefault(name.rpartition("/")[0], []).append(name)
    return folders
