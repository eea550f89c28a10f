"""Takes small images through reading, opening and unpacking a few dozen at a time.

One kind of work at a time keeps its code in the processor's caches, which makes a GEI a quarter quicker to decode.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence

from PIL import Image

from ldlage.errors import BadInput
from ldlage.images import formats
from ldlage.images.items import Item
from ldlage.io import storage

AT_ONCE = 32
MAX_BYTES = MAX_PIXELS = 1 << 20
SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"BM")


def read_ahead(items: Sequence[Item]) -> Iterator[Item]:
    """Yields each item with its image in memory, or else as it was: a large, odd or bad one takes its usual way."""
    for some in itertools.batched(items, AT_ONCE):
        contents: list = [item.content for item in some]
        for stage in (_read, _open, _unpack):
            contents = [_attempt(stage, content) for content in contents]
        for item, image in zip(some, contents, strict=True):
            yield item if image is None else Item(item.source, image, item.box, item.any_view)


def _attempt(stage: Callable, content: object) -> object:
    try:
        return None if content is None else stage(content)
    except BadInput:
        return None


def _read(content: object) -> object:
    """Reads only what is named as an image, and not a pipe, which could not be read again."""
    if isinstance(content, str) and content[content.rfind(".") :].lower() in formats.SUFFIXES:
        return None if storage.is_device(content) else storage.read(content, MAX_BYTES)
    return content


def _open(content: object) -> Image.Image | None:
    return formats.open_image(content) if isinstance(content, bytes) and content.startswith(SIGNATURES) else None


def _unpack(image: Image.Image) -> Image.Image | None:
    if image.width * image.height > MAX_PIXELS or formats.is_animation(image):
        return None
    if image.format != "PNG" or image.mode not in ("RGB", "RGBA"):  # those may have 16 bits, which loading would lose
        with formats.decoding():
            image.load()
    return image
