"""Files as cameras and scanners write them, and arrays as programs hold them."""

import struct
import subprocess
import sys

import cv2
import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from support import a_gei, a_photo, encoded, frames, npy, seeded, write

from ldlage import BadInput, UserError
from ldlage.images.inputs import Item, decode, expand
from ldlage.images.pixels import Preprocessing

PHOTO, GREY, GEI = Preprocessing.of("photo"), Preprocessing.of("photo", color=False), Preprocessing.of("gei")
PICTURE = a_photo(size=(128, 128))
IMAGE, THUMBNAIL = Image.fromarray(PICTURE), Image.fromarray(a_photo(1))


def pixels(content, to=PHOTO):
    return Item("", content).pixels(to)


def error(found, expected=PICTURE):
    return np.abs(found.astype(int) - expected).mean()


def heic(path, **options):
    file = pillow_heif.from_pillow(THUMBNAIL)
    file.add_from_pillow(IMAGE)
    file.save(path, primary_index=1, quality=90, **options)


def test_a_folder_of_phone_photos_is_read_and_its_other_files_are_counted(tmp_path, capfd):
    files = {"a.jfif": encoded(IMAGE, "JPEG"), "b.JPE": encoded(IMAGE, "JPEG"), "c.avif": encoded(IMAGE, "AVIF")}
    files["d.mpo"] = encoded(IMAGE, "MPO", save_all=True, append_images=[THUMBNAIL])
    heic(write(tmp_path, files | {"x.cr2": b"", "y.CR2": b"", "notes": b"", ".DS_Store": b""}) / "e.HEIC")
    found = [each.pixels for each in decode([*expand(tmp_path, walks=False)], PHOTO)]
    assert len(found) == 5 and max(map(error, found)) < 4
    assert "3 files in no image format (2 .cr2, 1 without a suffix)" in capfd.readouterr().err
    with pytest.raises(UserError, match=r"only other files \(1 .pkl\)"):
        next(expand(write(tmp_path / "pickles", {"a.pkl": b""}), walks=True))


def test_an_image_among_a_walks_frames_is_counted(tmp_path, capfd):
    assert len([*expand(write(tmp_path, frames("walk") | {"walk/gei.png": a_gei()}), walks=True)]) == 1
    assert "1 image not numbered like the frames" in capfd.readouterr().err


def test_heif_is_loaded_only_for_a_file_that_needs_it(tmp_path):
    heic(write(tmp_path, {"a.jpg": PICTURE}) / "b.heic")
    code = """if True:
        import sys
        from ldlage.images.inputs import Item
        for path in sys.argv[1:]:
            print(Item("", path).looks_like_gait(), "pillow_heif" in sys.modules)"""
    said = subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.jpg", tmp_path / "b.heic"], text=True)
    assert said == "False False\nFalse True\n"


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("suffix", [".png", ".tiff"])
def test_values_of_any_depth_in_16_bits_keep_their_brightness(bits, suffix):
    deep = np.rint(PICTURE * ((2**bits - 1) / 255)).astype(np.uint16)
    opaque = np.dstack([deep[..., ::-1], np.full((128, 128), 65535, np.uint16)])
    for values in (deep[..., ::-1], opaque):
        assert error(pixels(cv2.imencode(suffix, values)[1].tobytes())) == 0
    assert error(pixels(cv2.imencode(suffix, deep[..., 0])[1].tobytes(), GREY), PICTURE[..., :1]) == 0
    assert error(pixels(npy(deep))) == error(pixels(deep.astype(">u2"))) == 0


def test_a_dark_picture_that_was_scaled_up_to_16_bits_stays_dark():
    assert error(pixels((PICTURE // 8).astype(np.uint16) * 257), PICTURE // 8) == 0


def test_floats_may_stray_a_little_out_of_range():
    floats = a_gei() / np.float32(255) * np.float32(1.0000004) - np.float32(1e-7)
    assert floats.max() > 1 and floats.min() < 0 and error(pixels(npy(floats), GEI)[..., 0], a_gei()) == 0
    with pytest.raises(BadInput, match="from 0 to 1"):
        pixels(floats * 2 - 1, GEI)


def answers(array, to):
    return [each.pixels for each in decode([*expand(array, walks=to.kind == "gei")], to)]


def test_channels_may_come_first():
    planes, geis = np.moveaxis(PICTURE, 2, 0), np.stack([a_gei(seed) for seed in range(3)])
    assert np.array_equal(answers(planes, PHOTO), [PICTURE]) and np.array_equal(answers(npy(planes), PHOTO), [PICTURE])
    assert np.array_equal(answers(np.stack([planes] * 2), GREY), [pixels(PICTURE, GREY)] * 2)
    assert "one colour image or three grey ones" in answers(planes, GREY)[0]
    assert np.array_equal(answers(geis[[0, 0, 0]], GEI), geis[:1, ..., None])
    for stack in (geis, geis[:, None], geis[..., None]):
        assert np.array_equal(answers(stack, GEI), geis[..., None])


@pytest.mark.parametrize("pages", [[IMAGE, THUMBNAIL], [THUMBNAIL, IMAGE, THUMBNAIL]])
def test_a_tiffs_thumbnails_are_passed_over(pages):
    first, *others = (page.copy() for page in pages)
    assert error(pixels(encoded(first, "TIFF", save_all=True, append_images=others))) == 0


def test_a_tiff_of_frames_is_a_walk():
    walk = np.stack([*frames("").values()])
    first, *others = map(Image.fromarray, walk)
    assert error(pixels(encoded(first, "TIFF", save_all=True, append_images=others), GEI), pixels(walk, GEI)) == 0


def exif(*tags):
    """Builds EXIF from (tag, type, count, value), whether or not they make sense."""
    entries = b"".join(struct.pack("<HHII", *tag) for tag in tags)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4)


@pytest.mark.parametrize("file_format", ["PNG", "JPEG", "WEBP"])
@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_is_turned_upright(orientation, file_format, tmp_path):
    IMAGE.save(path := tmp_path / "photo", file_format, exif=exif((0x112, 3, 1, orientation)))
    assert error(pixels(path.read_bytes()), ImageOps.exif_transpose(Image.open(path))) == 0


@pytest.mark.filterwarnings("ignore::UserWarning")
@seeded
@given(
    st.sampled_from([0x11A, 0x128, 0x132, 0x8769, 0x8825]), st.integers(0, 14), st.integers(0, 9), st.integers(0, 99)
)
def test_an_odd_exif_tag_neither_refuses_a_photo_nor_hides_its_orientation(tag, kind, count, value):
    odd = exif((0x112, 3, 1, 6), (tag, kind, count, value))
    assert error(pixels(encoded(IMAGE.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=odd))) < 4


@pytest.mark.parametrize("file_format", ["PNG", "JPEG", "WEBP"])
def test_unreadable_exif_is_passed_over(file_format):
    assert error(pixels(encoded(IMAGE, file_format, exif=b"Exif\0\0not a TIFF header"))) < 4
