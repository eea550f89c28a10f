"""Which files make one walk."""

import struct

import numpy as np
import pytest
from PIL import Image
from support import a_gei, a_gif, encoded, frames, walker, write

import ldlage
from ldlage import UserError
from ldlage.data.walkers import film
from ldlage.images.frames import sequences
from ldlage.images.inputs import decode, expand
from ldlage.images.pixels import Preprocessing


def decoded(folder):
    found = decode([*expand(folder, walks=True)], Preprocessing.of("gei"))
    return {each.source.removeprefix(f"{folder}/"): each for each in found}


def is_walk_of(found, seed):
    return np.array_equal(found.pixels[..., 0], ldlage.gei(film(walker(seed), fps=15)).image)


def test_each_of_nine_gifs_is_its_own_walk_even_beside_frames(tmp_path):
    found = decoded(
        write(tmp_path, {f"gifs/{n}.gif": a_gif(n) for n in range(9)} | frames("mixed", 9) | {"mixed/99.gif": a_gif(3)})
    )
    assert len(found) == 11 and all(is_walk_of(found[f"gifs/{n}.gif"], n) for n in range(9))
    assert is_walk_of(found["mixed"], 9) and is_walk_of(found["mixed/99.gif"], 3)


@pytest.mark.parametrize("names", [("walk1_{}", "walk2_{}"), ("ann-{}", "bob-{}"), ("{}_cam1", "{}_cam2")])
def test_the_frames_of_two_walks_in_one_folder_are_never_blended(tmp_path, names):
    write(tmp_path, frames("both", 0, f"{names[0]}.png") | frames("both", 1, f"{names[1]}.png"))
    found = decoded(tmp_path)
    assert len(found) == 2 and all(is_walk_of(found[f"both/{name.format('*')}"], n) for n, name in enumerate(names))
    with pytest.raises(UserError, match="2 images or walks"):
        ldlage.gei(tmp_path / "both")


def test_walks_that_outnumber_their_frames_keep_apart():
    names = [f"{subject:03d}_{frame}.png" for subject in range(50) for frame in range(20)]
    assert sequences(names) == {f"{n:03d}_*": names[20 * n : 20 * n + 20] for n in range(50)}


def test_frames_that_are_named_by_a_clock_or_saved_as_still_gifs_are_one_walk(tmp_path):
    walk = film(walker(0), fps=15)
    write(tmp_path, {f"clock/{n * 67 // 1000}.{n * 67 % 1000:03d}.png": frame for n, frame in enumerate(walk)})
    found = decoded(write(tmp_path, frames("stills", 0, "{}.gif")))
    assert [*found] == ["clock", "stills"] and all(is_walk_of(each, 0) for each in found.values())


def test_a_bad_frame_is_skipped_and_counted(tmp_path):
    files = frames("walk") | {"walk/5.png": encoded(a_gei())[:200], "walk/9.png": "x"}
    (found,) = decoded(write(tmp_path, files)).values()
    assert found.note.startswith("skipped 2 unreadable frames, such as 5.png")
    assert np.abs(found.pixels[..., 0].astype(int) - ldlage.gei(film(walker(0), fps=15)).image).mean() < 2


def test_a_gif_may_not_grow_its_canvas():
    small = encoded(Image.new("L", (8, 8)), "GIF", save_all=True, append_images=[Image.new("L", (8, 8), 255)])
    start, _, rest = small.rpartition(b"," + struct.pack("<4H", 0, 0, 8, 8))
    with pytest.raises(UserError, match="outside its canvas"):
        ldlage.gei(start + b"," + struct.pack("<4H", 7900, 7900, 8, 8) + rest)
