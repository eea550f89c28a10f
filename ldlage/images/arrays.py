"""Turns an array, of any usual type and order of axes, into an image with eight bits a channel."""

import io

import numpy as np
from PIL import Image

from ldlage.errors import BadInput

NPY_MAGIC = b"\x93NUMPY"
SLACK = 0.01  # of white: resizing and rounding take floats a little out of range
BAND = 256  # rows
WHITES = (1, 255, 1023, 4095, 16383, 65535)  # sensors store 8 to 14 bits in 16 without scaling them up


def load(data: bytes) -> np.ndarray:
    try:
        return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # NumPy parses the header as Python, which can fail in many ways
        raise BadInput(f"not a readable .npy array: {error}") from error


def to_image(array: np.ndarray) -> Image.Image:
    """Takes (H, W), (H, W, C) or (C, H, W): uint8, uint16, bool, or other numbers from 0 to 1 or from 0 to 255."""
    array = channels_last(array)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not array.size or array.dtype.kind not in "buif" or (array.ndim != 2 and array.shape[2:] not in ((3,), (4,))):
        raise BadInput(f"an array of {array.dtype} with shape {array.shape} is not an image: give (H, W) or (H, W, 3)")
    if array.shape[2:] == (4,):  # alpha may use the full range where the colours do not
        return Image.fromarray(np.dstack([_to_uint8(array[..., :3]), _to_uint8(array[..., 3])]))
    return Image.fromarray(_to_uint8(array))


def channels_last(array: np.ndarray) -> np.ndarray:
    """Turns (1, H, W) and (3, H, W) into (H, W, C), and leaves other shapes as they are."""
    return np.moveaxis(array, 0, -1) if _has_planes(array) and len(array) in (1, 3) else array


def is_stack(array: np.ndarray) -> bool:
    """Tells whether an array can only be several images: (N, H, W), (N, H, W, C) or (N, C, H, W)."""
    return array.ndim == 4 or _has_planes(channels_last(array))


def has_three_planes(array: np.ndarray) -> bool:
    """Tells whether an array is (3, H, W) with planes that differ: one colour image, or three grey ones."""
    return _has_planes(array) and len(array) == 3 and not (array == array[0]).all()


def _has_planes(array: np.ndarray) -> bool:
    return array.ndim == 3 and array.shape[2] > 4


def _to_uint8(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    darkest, brightest = float(array.min()), float(array.max())
    if array.dtype.kind == "u" and array.dtype.itemsize == 2:
        scaled_up = not (array % 257).any()  # from eight bits, so it is truly dark if its values are low
        white = 65535 if scaled_up else next(white for white in WHITES if brightest <= white)
    else:
        white = 1 if brightest <= 1 + SLACK else 255
        if not (darkest >= -SLACK and brightest < 256):
            raise BadInput("pixel values must lie from 0 to 1, or from 0 to 255")
    scaled = np.empty(array.shape, np.uint8)
    for top in range(0, len(array), BAND):  # floats of a whole large image would take gigabytes
        scaled[top : top + BAND] = np.rint(array[top : top + BAND] * (255 / white)).clip(0, 255)
    return scaled
