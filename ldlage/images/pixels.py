"""The one path from an image's bytes to the pixels that a network sees, in training and in prediction."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, Self

import numpy as np
from PIL import Image, ImageOps
from pydantic import BaseModel, ConfigDict

from ldlage.errors import BadInput

Kind = Literal["gei", "photo"]
GEI_SIZE, PHOTO_SIZE = (128, 88), (128, 128)
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm"})
MAX_PIXELS = 64_000_000
MAX_FILE_BYTES = 512 << 20
MAX_ZOOM = 1.5  # a photo loses at most a third of its long side; beyond that it is padded
BLANK_RANGE = 4  # grey levels: JPEG noise on an empty frame stays within this


class Preprocessing(BaseModel):
    """Travels from the data set's manifest into the model."""

    model_config = ConfigDict(frozen=True)

    kind: Kind
    height: int
    width: int
    color: bool

    @classmethod
    def of(cls, kind: Kind, size: tuple[int, int] | None = None, color: bool | None = None) -> Self:
        height, width = size or (GEI_SIZE if kind == "gei" else PHOTO_SIZE)
        return cls(kind=kind, height=height, width=width, color=kind == "photo" if color is None else color)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, 3 if self.color else 1

    def __str__(self) -> str:
        kind = "GEIs" if self.kind == "gei" else "photos"
        return f"{kind}, {'colour' if self.color else 'grey'} {self.height}x{self.width}"


@contextmanager
def decoding() -> Iterator[None]:
    """Pillow's decoders raise almost any exception on a damaged file."""
    try:
        yield
    except (BadInput, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise BadInput(f"the image is past the limit of {MAX_PIXELS:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        raise BadInput(f"not an image in a known format ({', '.join(FORMATS)})") from error
    except Exception as error:
        raise BadInput(f"the image is damaged: {error}") from error


def open_image(data: bytes) -> Image.Image:
    """Reads only the header."""
    with decoding(), warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(io.BytesIO(data), formats=FORMATS)


def from_array(array: np.ndarray) -> Image.Image:
    """(H, W) or (H, W, channels): uint8, uint16, bool, floats from 0 to 1, or other numbers from 0 to 255."""
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not array.size or array.dtype.kind not in "buif" or (array.ndim != 2 and array.shape[2:] not in ((3,), (4,))):
        raise BadInput(f"an array of {array.dtype} with shape {array.shape} is not an image: give (H, W) or (H, W, 3)")
    if array.dtype != np.uint8:
        white = 65535 if array.dtype.str[1:] == "u2" else 1 if array.max() <= 1 else 255
        if not (array.min() >= 0 and array.max() <= white):
            raise BadInput("pixel values must lie from 0 to 1, or from 0 to 255")
        array = np.rint(array * (255 / white)).astype(np.uint8)
    return Image.fromarray(array)


def flatten(image: Image.Image, color: bool = False) -> Image.Image:
    """Upright, eight bits a channel, and with black behind anything transparent."""
    if image.width * image.height > MAX_PIXELS:
        raise BadInput(f"the image is {image.width}x{image.height}, past the limit of {MAX_PIXELS:,} pixels")
    with decoding():
        image.load()
        if image.getexif():
            image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I;16") or image.mode in ("I", "F"):
            values = np.asarray(image)  # a 16-bit file may hold 8-bit values that nobody scaled up
            image = from_array(values if image.mode == "F" else values.astype("u2" if values.max() > 255 else "u1"))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
        mode = "RGB" if color else "L"
        return image if image.mode == mode else image.convert(mode)


def fit(image: Image.Image, to: Preprocessing) -> np.ndarray:
    """(H, W, C) uint8, centred and never stretched. A GEI keeps its full height, since the body fills it."""
    image = flatten(image, to.color)
    tall, wide = to.height / image.height, to.width / image.width
    scale = tall if to.kind == "gei" else min(max(tall, wide), MAX_ZOOM * min(tall, wide))
    height = max(1, min(to.height, round(image.height * scale)))
    width = max(1, min(to.width, round(image.width * scale)))
    if (width, height) != image.size or scale != 1:
        left, top = max(0, (image.width - width / scale) / 2), max(0, (image.height - height / scale) / 2)
        box = left, top, image.width - left, image.height - top
        image = image.resize((width, height), Image.Resampling.BICUBIC, box)
    seen = np.asarray(image).reshape(height, width, -1)
    if all(band.max() - band.min() <= BLANK_RANGE for band in seen.transpose(2, 0, 1)):
        raise BadInput("the image is blank")
    if seen.shape == to.shape:
        return seen
    above, beside = to.height - height, to.width - width
    return np.pad(seen, ((above // 2, above - above // 2), (beside // 2, beside - beside // 2), (0, 0)))


def looks_like_gei(image: Image.Image) -> bool:
    """A grey figure that fills the height, with black on both sides of its head."""
    rgb = np.asarray(flatten(image, color=True))
    grey, (height, width) = rgb[..., 1], rgb.shape[:2]
    beside_head = np.delete(grey[: height // 4 + 1], np.s_[width // 5 : width - width // 5], axis=1)
    spine = grey[:, width // 5 : width - width // 5].max(axis=1)
    is_grey = np.ptp(rgb, axis=2).mean() < 2
    return bool(is_grey and beside_head.size and beside_head.mean() < 4 and np.mean(spine > 0.8 * grey.max()) > 0.4)


def png(pixels: np.ndarray) -> bytes:
    from_array(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()
