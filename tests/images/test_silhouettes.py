import dataclasses
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import a_gei, cli, encoded, seeded, walker, write

import ldlage
from ldlage import UserError
from ldlage.data.walkers import film

WALK = film(dataclasses.replace(walker(3), faces_right=False), periods=2.5)
CLEAN = ldlage.gei(WALK)


def distance(gait, reference=CLEAN):
    return np.abs(gait.image.astype(int) - reference.image).mean()


def across(walk, speed=5, start=0, width=None):
    """The walk as a fixed camera sees it, from right to left."""
    count, height, body = walk.shape
    scene = np.zeros((count, height, count * speed + body), np.uint8)
    for at, frame in enumerate(walk):
        scene[at, :, (count - at) * speed :][:, :body] = frame
    return scene[:, :, start : width and start + width]


@seeded
@given(st.integers(0, 10**6), st.floats(15, 60), st.floats(2.2, 4))
def test_the_period_is_within_a_frame_despite_specks_and_blank_frames(seed, fps, periods):
    rng, person = np.random.default_rng(seed), walker(seed)
    walk = film(person, fps, periods)
    clean = ldlage.gei(walk)
    walk[rng.random(len(walk)) < 0.08] = 0
    walk[rng.random(walk.shape) < 0.0005] = 255
    gait = ldlage.gei(walk)
    assert abs(gait.period - fps * person.period_seconds) < 1
    assert distance(gait, clean) < 4


@seeded
@given(st.integers(0, 10**6), st.floats(15, 60))
def test_every_walker_ends_up_facing_left(seed, fps):
    leftward = film(dataclasses.replace(walker(seed), faces_right=False), fps)
    known = ldlage.gei(across(leftward, speed=8))  # here the direction of travel shows
    assert distance(ldlage.gei(leftward), known) < 1
    assert distance(ldlage.gei(leftward[:, :, ::-1]), known) < 1


def test_a_walker_who_faces_left_is_not_mirrored():
    beaked = across(WALK)
    for frame in beaked:
        top = frame.any(axis=1).argmax()
        frame[top + 8 : top + 14, frame[top].argmax() - 35 : frame[top].argmax()] = 255
    head = ldlage.gei(beaked).image[:15]
    assert head[:, :25].any() and not head[:, -25:].any()


def with_stray_pixels(walk):
    walk = walk.copy()
    walk[:, 0, 3] = walk[:, -1, -1] = 255
    return walk


SAME = {
    "0/1 masks": lambda walk: walk // 255,
    "booleans": lambda walk: walk > 0,
    "black on white": lambda walk: 255 - walk,
    "stray pixels": with_stray_pixels,
    "blank ends": lambda walk: np.pad(walk, ((30, 30), (0, 0), (0, 0))),
    "fixed camera": across,
}
CLOSE = {
    "other way": lambda walk: across(walk)[:, :, ::-1],
    "half out of view": lambda walk: across(walk, start=130, width=260),
    "there and back": lambda walk: np.concatenate([across(walk), across(walk)[:, :, ::-1]]),
    "twice the size": lambda walk: walk.repeat(2, axis=1).repeat(2, axis=2),
    "jpeg": lambda walk: np.stack([Image.open(io.BytesIO(encoded(frame, "JPEG", quality=40))) for frame in walk]),
    "head apart": lambda walk: walk * (np.abs(np.arange(176) - 45) > 0).astype(np.uint8)[:, None],
}


@pytest.mark.parametrize("change", SAME)
def test_the_same_walk_gives_the_same_gei(change):
    assert distance(ldlage.gei(SAME[change](WALK))) == 0


@pytest.mark.parametrize("change", CLOSE)
def test_nearly_the_same_walk_gives_nearly_the_same_gei(change):
    assert distance(ldlage.gei(CLOSE[change](WALK))) < 2


def test_only_whole_periods_are_averaged():
    assert CLEAN.frames == round(2 * CLEAN.period)


def test_folders_gifs_and_stacks_agree(tmp_path):
    write(tmp_path, {f"walk/{n}.PNG": encoded(frame // 255) for n, frame in enumerate(WALK)} | {"walk/.DS_Store": "x"})
    np.save(tmp_path / "walk.npy", WALK)
    first, *others = map(Image.fromarray, WALK)
    first.save(tmp_path / "walk.gif", save_all=True, append_images=others, duration=40)
    for name in ("walk", "walk.gif", "walk.npy"):
        cli("gei", tmp_path / name, tmp_path / f"{name}.png")
        assert np.array_equal(Image.open(tmp_path / f"{name}.png"), CLEAN.image)


def test_missing_frame_numbers_are_gaps_in_time(tmp_path):
    write(tmp_path, {f"f{n}.png": frame for n, frame in enumerate(WALK) if not 20 <= n < 27})
    assert ldlage.gei(tmp_path).period == pytest.approx(CLEAN.period, abs=0.3)


def test_frames_cropped_to_the_walker(tmp_path):
    write(tmp_path, {f"{n}.png": f[f.any(axis=1)][:, f.any(axis=0)] for n, f in enumerate(WALK)})
    assert distance(ldlage.gei(tmp_path)) < 1


def test_a_limp_or_a_flickering_outline_changes_the_period_by_no_factor_of_two():
    phase = np.arange(len(WALK)) / CLEAN.period
    for beats in (1, 4):  # in a period
        walk = WALK.copy()
        walk[np.sin(2 * np.pi * beats * phase) > 0, 50:100, 45:99] = 255
        assert ldlage.gei(walk).period == pytest.approx(CLEAN.period, abs=1)


def from_the_front():
    """A trunk that sways, over legs that are lifted in turn."""
    walk = np.zeros((60, 176, 144), np.uint8)
    for frame, swing in zip(walk, np.sin(np.arange(60) * 2 * np.pi / 27), strict=True):
        sway, lift = round(2 * swing), round(12 * swing)
        frame[20:40, 65 + sway : 79 + sway] = frame[40:100, 54 + sway : 90 + sway] = 255
        frame[100 : 170 - max(0, lift), 58:70] = frame[100 : 170 - max(0, -lift), 74:86] = 255
    return walk


def test_frontal_silhouettes_are_prepared_if_that_view_is_asked_for(tmp_path):
    files = {f"00{n}/nm-01/000/{at}.png": frame[n:] for n in (1, 2) for at, frame in enumerate(from_the_front())}
    write(tmp_path / "source", files | {"ages.csv": "subject,age\n1,20\n2,20\n"})
    assert sum(ldlage.prepare(tmp_path / "source", tmp_path / "data", overrides={"data.view": 0}).images.values())


@pytest.mark.parametrize(
    ("walk", "cause"),
    [
        (WALK[:5], "only 5 of 5 frames"),
        (np.zeros_like(WALK), "only 0 of"),
        (WALK[:10], "full gait period"),
        (WALK[: int(0.8 * CLEAN.period)], "full gait period"),
        (WALK[:1].repeat(60, axis=0), "stands still"),
        (from_the_front(), "from the side"),
        (across(WALK)[:, :160], "cut off"),
        (WALK[:, 50:], "cut off"),
        (across(WALK, speed=0)[:, :, :72].repeat(3, axis=2), "cut off"),
        (np.stack([a_gei(seed) for seed in range(12)]), "silhouettes"),
        (WALK[0], "one image"),
        (np.zeros((3001, 20, 20), bool), "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_full_walk_gets_a_message(walk, cause):
    with pytest.raises(UserError, match=cause):
        ldlage.gei(walk)
