import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import a_gei, a_photo, encoded, seeded

from ldlage import BadInput
from ldlage.images.inputs import Item
from ldlage.images.pixels import Preprocessing, looks_like_gei

GEI, PHOTO = Preprocessing.of("gei"), Preprocessing.of("photo")
PICTURE = a_gei()


def pixels(content, to=GEI):
    return Item("test", content).pixels(to)


def turned(picture):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(np.ascontiguousarray(np.rot90(picture)), exif=exif)


def with_palette(picture):
    image = Image.fromarray(255 - picture).convert("P")
    image.putpalette([255 - index for index in range(256) for _ in range(3)])
    return encoded(image)


FORMS = {
    "rgb": lambda p: encoded(np.dstack([p] * 3)),
    "opaque alpha": lambda p: encoded(np.dstack([p, p, p, np.full_like(p, 255)])),
    "white with alpha": lambda p: encoded(np.dstack([np.full_like(p, 255), p])),
    "16-bit": lambda p: encoded(p.astype(np.uint16) * 257),
    "16-bit, unscaled": lambda p: encoded(p.astype(np.uint16)),
    "16-bit pgm": lambda p: encoded(p.astype(np.uint16) * 257, "PPM"),
    "float tiff": lambda p: encoded(p.astype(np.float32) / 255, "TIFF"),
    "palette": with_palette,
    "exif": turned,
    "bmp": lambda p: encoded(p, "BMP"),
    "gif": lambda p: encoded(p, "GIF"),
    "webp": lambda p: encoded(p, "WEBP", lossless=True),
    "square": lambda p: encoded(np.pad(p, ((0, 0), (20, 20)))),
    "array": lambda p: p,
    "floats": lambda p: p / 255,
    "integers": lambda p: p.astype(int),
    "pil": Image.fromarray,
}


@pytest.mark.parametrize("form", FORMS)
def test_the_same_picture_gives_the_same_pixels(form):
    assert np.array_equal(pixels(FORMS[form](PICTURE))[..., 0], PICTURE)


def test_one_bit_images():
    assert np.array_equal(pixels(encoded(PICTURE > 127))[..., 0], (PICTURE > 127) * 255)


@pytest.mark.parametrize("size", [(64, 64), (44, 64), (256, 256), (60, 128)])
def test_a_gei_of_another_shape_keeps_the_bodys_proportions(size):
    wide = Image.fromarray(np.pad(PICTURE, ((0, 0), (20, 20)))).resize((size[1], size[1]), Image.Resampling.LANCZOS)
    margin = (size[1] - size[0]) // 2
    fitted = pixels(wide.crop((margin, 0, size[1] - margin, size[1])))[..., 0]
    assert np.abs(fitted.astype(int) - PICTURE).mean() < 3


@seeded
@given(st.integers(60, 400), st.integers(60, 400))
def test_a_circle_in_a_photo_stays_round(height, width):
    y, x = np.ogrid[:height, :width]
    circle = np.hypot(y - height / 2, x - width / 2) < 0.4 * min(height, width)
    lit = pixels(circle, PHOTO)[..., 0] > 127
    assert abs(int(lit.any(axis=0).sum()) - int(lit.any(axis=1).sum())) <= 2


def png_header(width, height):
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0), b"IDAT"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not an image"),
        (b"ID,Age\n", "not an image"),
        (encoded(PICTURE)[:600], "damaged"),
        (encoded(a_photo(size=(200, 200)), "JPEG")[:1500], "damaged"),
        (encoded(np.zeros((128, 88), np.uint8)), "blank"),
        (encoded(np.full((50, 9, 3), (200, 10, 10), np.uint8), "JPEG"), "blank"),
        (png_header(10_000, 10_000), "limit"),
        (png_header(200_000, 200_000), "limit"),
        (np.full((128, 88), np.nan), "from 0 to 1"),
        (np.arange(5), "not an image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("to", [GEI, PHOTO], ids=["gei", "photo"])
def test_what_is_no_picture_is_refused(content, cause, to):
    with pytest.raises(BadInput, match=cause):
        pixels(content, to)


def test_geis_are_told_from_photos():
    assert all(looks_like_gei(Image.fromarray(a_gei(seed))) for seed in range(10))
    assert not any(looks_like_gei(Image.fromarray(a_photo(seed)).convert("L")) for seed in range(10))
