import os
import threading

import cv2
import numpy as np
import pytest
from PIL import Image
from support import a_gei, encoded

from ldlage.images import inputs
from ldlage.images.items import Item
from ldlage.images.pixels import Box, Preprocessing
from ldlage.images.read_ahead import read_ahead


def files():
    rng = np.random.default_rng(0)
    photo, turned = Image.fromarray(rng.integers(256, size=(90, 70, 3), dtype=np.uint8)), Image.Exif()
    turned[274] = 6
    good = {
        **{f"{mode}.png": encoded(photo.convert(mode)) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")},
        **{f"turned.{kind}": encoded(photo.convert("L"), kind, exif=turned) for kind in ("png", "jpeg")},
        **{f"photo.{kind}": encoded(photo, kind) for kind in ("jpeg", "bmp", "gif", "tiff", "webp")},
        **{
            f"deep{channels}.png": cv2.imencode(".png", rng.integers(4096, size=(90, 70, channels), dtype="u2"))[1].data
            for channels in (1, 3, 4)
        },
        "clear.png": encoded(photo.convert("L"), transparency=100),
        "moving.png": encoded(photo, save_all=True, append_images=[photo.rotate(9)]),
        "large.png": encoded(photo.resize((1100, 1100))),
    }
    return {name: bytes(data) for name, data in good.items()} | {f"cut-{k}": bytes(v[:200]) for k, v in good.items()}


@pytest.mark.parametrize("kind", ["gei", "photo"])
def test_it_changes_no_pixel_and_no_message(kind, tmp_path):
    items = [Item("missing", str(tmp_path / "missing.png")), Item("array", np.asarray(a_gei()))]
    for name, data in files().items():
        (tmp_path / name).write_bytes(data)
        items += [Item(name, data), Item(name, str(tmp_path / name), Box(5, 5, 60, 60))]
    ahead, to = [*read_ahead(items)], Preprocessing.of(kind)
    assert sum(isinstance(item.content, Image.Image) for item in ahead) > 20
    for early, usual in zip(ahead, items, strict=True):
        np.testing.assert_equal(tuple(early.decode(to)), tuple(usual.decode(to)), err_msg=usual.source)


def test_a_pipe_is_read_only_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.tiff")
    threading.Thread(target=pipe.write_bytes, args=[encoded(a_gei(), "tiff")], daemon=True).start()
    items = [*[Item("a", encoded(a_gei()))] * 3, Item("pipe", str(pipe))]
    first, *_, last = inputs.decode(items, Preprocessing.of("gei"))
    assert np.array_equal(first.pixels, last.pixels)
