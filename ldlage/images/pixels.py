"""Fits an image to the size that a network sees, the same way in training and in prediction."""

import io
from typing import Literal, NamedTuple, Self

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict

from ldlage.errors import BadInput
from ldlage.images import arrays
from ldlage.images.formats import flatten

Kind = Literal["gei", "photo"]
GEI_SIZE, PHOTO_SIZE = (128, 88), (128, 128)
MAX_ZOOM = 1.5  # a photo loses at most a third of its long side; beyond that it is padded
BLANK_RANGE = 4  # grey levels: JPEG noise on an empty frame stays within this


class Box(NamedTuple):
    """A part of an upright photo, in pixels."""

    left: float
    top: float
    right: float
    bottom: float


class Preprocessing(BaseModel):
    """The kind, size and colour of images. It travels from the data set's manifest into the model."""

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


def fit(image: Image.Image, to: Preprocessing, part: Box | None = None) -> np.ndarray:
    """Returns (H, W, C) uint8, centred and never stretched. A GEI keeps its full height, since the body fills it."""
    image = flatten(image, to.color)
    if part:
        image = _crop(image, part)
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


def _crop(image: Image.Image, box: Box) -> Image.Image:
    """A detector's box may overhang the edge. One that lies mostly outside was made for another image."""
    left, top, right, bottom = np.rint(box).clip(0, image.size * 2).astype(int).tolist()
    if (right - left) * (bottom - top) < max(1, (box.right - box.left) * (box.bottom - box.top) / 2):
        raise BadInput(f"most of its box lies outside the image, which is {image.width}x{image.height}")
    return image.crop((left, top, right, bottom))


def looks_like_gei(image: Image.Image) -> bool:
    """Tells whether an image shows a grey figure that fills the height, with black on both sides of its head."""
    rgb = np.asarray(flatten(image, color=True))
    grey, (height, width) = rgb[..., 1], rgb.shape[:2]
    beside_head = np.delete(grey[: height // 4 + 1], np.s_[width // 5 : width - width // 5], axis=1)
    spine = grey[:, width // 5 : width - width // 5].max(axis=1)
    is_grey = np.ptp(rgb, axis=2).mean() < 2
    return bool(is_grey and beside_head.size and beside_head.mean() < 4 and np.mean(spine > 0.8 * grey.max()) > 0.4)


def png(pixels: np.ndarray) -> bytes:
    arrays.to_image(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()
