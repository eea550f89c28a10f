"""From filmed synthetic walkers to their GEIs, through real video files."""

import dataclasses
import functools
import socket
import tracemalloc

import filming
import numpy as np
import pytest
from filming import Actor
from PIL import Image
from support import cli, walker, write

import ldlage
from ldlage import UserError
from ldlage.data.walkers import film
from ldlage.images import video
from ldlage.images.background import _median
from ldlage.images.video import Video

ANN = Actor(dataclasses.replace(walker(3), faces_right=True))
BOB = Actor(dataclasses.replace(walker(5), faces_right=False))
SHAPE, TIMES = (216, 320), np.arange(84) / 30


def changed(actor, **changes):
    return dataclasses.replace(actor, **changes)


@functools.cache
def pictures():
    return [*filming.frames([ANN], TIMES, SHAPE)]


def filmed(*actors, seconds=2.8, **scene):
    return filming.video(actors, seconds, **{"shape": SHAPE} | scene)


def likeness(gait, actor=ANN):
    return np.corrcoef(gait.image.ravel(), ldlage.gei(film(actor.walker, 30, 3)).image.ravel())[0, 1]


@pytest.mark.parametrize(("container", "turn"), [("mp4", 90), ("mov", -90), ("mp4", 180), ("avi", 0), ("webm", 0)])
def test_every_container_and_rotation_gives_the_true_gei(container, turn):
    data = filming.encode(pictures(), TIMES, container, turn)
    gait = ldlage.gei(data)
    assert likeness(gait) > 0.98 and gait.note is None
    assert gait.period == pytest.approx(30 * ANN.walker.period_seconds, abs=1)
    assert np.abs(next(Video(data).frames())[1].astype(int) - pictures()[0]).mean() < 8


@pytest.mark.parametrize(("gap", "samples"), [(8, 11), (30, 21)])
def test_the_background_comes_from_key_frames_if_there_are_enough(gap, samples):
    data = filming.encode(pictures(), TIMES, options={"preset": "ultrafast", "g": str(gap)})
    assert len(Video(data).sample(40)) == samples and likeness(ldlage.gei(data)) > 0.98


def test_a_frame_rate_that_varies_keeps_the_period():
    times = np.append(np.arange(0, 1.4, 1 / 60), np.arange(1.4, 2.8, 1 / 20))
    gait = ldlage.gei(filming.encode(filming.frames([ANN], times, SHAPE), times))
    assert likeness(gait) > 0.98 and gait.period == pytest.approx(30 * ANN.walker.period_seconds, abs=1)


def test_a_hand_that_shakes_a_little_and_a_video_of_silhouettes_work_too():
    assert likeness(ldlage.gei(filmed(ANN, shake=3))) > 0.97
    masks = film(ANN.walker, 30, 2)[..., None].repeat(3, axis=3)
    assert likeness(ldlage.gei(filming.encode(masks, TIMES[: len(masks)]))) > 0.99


@pytest.mark.parametrize("seed", [1000, 1042])
def test_trousers_of_the_floors_own_grey_are_no_shadow(seed):
    actor = Actor(walker(seed))
    assert likeness(ldlage.gei(filmed(actor, seed=seed, shape=(270, 480))), actor) > 0.96


def test_a_second_walker_is_left_out_named_and_can_be_chosen(tmp_path):
    other = filming.crossing(ANN, 1)
    write(tmp_path, {"two.MP4": filmed(other, ANN, seconds=4, shape=(270, 480))})
    said = cli("gei", tmp_path / "two.MP4", tmp_path / "gei.png", "--sheet", tmp_path / "sheet.png").stdout
    assert "2 people walk in it, and this is the one who walks right" in said
    main = ldlage.gei(tmp_path / "two.MP4", walker=1)
    assert likeness(main) > 0.985 and np.array_equal(Image.open(tmp_path / "gei.png"), main.image)
    assert likeness(ldlage.gei(tmp_path / "two.MP4", walker=2), other) > 0.96
    red, green, _ = np.asarray(Image.open(tmp_path / "sheet.png")).astype(int).transpose(2, 0, 1)
    assert (green - red > 120).sum() > 500 and (red - green > 100).sum() > 500


@pytest.mark.parametrize(
    ("cause", "make"),
    [
        ("camera moves", lambda: filmed(ANN, pan=70)),
        ("stands still", lambda: filmed(changed(ANN, speed=0, entry=0.5), seconds=1)),
        ("toward the camera", lambda: filmed(changed(ANN, size=0.5, growth=0.55, speed=0.6, entry=0.2))),
        ("too few steps", lambda: filmed(changed(ANN, start=2))),
        ("cut off", lambda: filmed(changed(ANN, floor=1.06))),
        ("cut off", lambda: filmed(changed(ANN, floor=0.5))),
        (
            "none is clearly the main one",
            lambda: filmed(changed(ANN, walker=changed(BOB.walker, faces_right=True)), BOB),
        ),
        (
            "two people overlap",
            lambda: filmed(changed(BOB, entry=0.06), changed(BOB, walker=changed(BOB.walker, phase=0))),
        ),
        ("damaged", lambda: filming.encode(pictures()[:20], TIMES[:20])[:-900]),
        ("10 minutes", lambda: filming.encode(pictures()[:3], [0, 1, 700])),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_video_that_cannot_be_used_is_refused_by_cause(cause, make):
    with pytest.raises(UserError, match=cause):
        ldlage.gei(make())


def test_a_refused_walk_still_gets_its_sheet(tmp_path):
    with pytest.raises(UserError, match="too few steps"):
        ldlage.gei(filmed(changed(ANN, start=2)), tmp_path / "gei.png", sheet=tmp_path / "sheet.png")
    assert [path.name for path in tmp_path.iterdir()] == ["sheet.png"]


def test_a_playlist_under_a_videos_name_opens_nothing(tmp_path):
    write(tmp_path, {"real.mp4": filming.encode(pictures(), TIMES)})
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/real.mp4"
        for text in (
            "ffconcat version 1.0\nfile real.mp4\n",
            f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{address}\n#EXT-X-ENDLIST\n",
        ):
            with pytest.raises(UserError, match="no known format"):
                ldlage.gei(write(tmp_path, {"list.mp4": text}) / "list.mp4")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_video_that_is_damaged_anywhere_gives_frames_or_a_message():
    rng, small = np.random.default_rng(0), [picture[::4, ::4] for picture in pictures()[:6]]
    outcomes = set()
    for container in ("mp4", "avi", "webm"):
        whole = np.frombuffer(filming.encode(small, TIMES[:6], container), np.uint8)
        for _ in range(60):
            damaged = whole[: rng.choice([len(whole), rng.integers(12, len(whole))])].copy()
            damaged[rng.integers(12, len(damaged) + 1, 12) - 1] = rng.integers(256, size=12)
            try:
                outcomes.add(Video(damaged.tobytes()).sample(4)[0].shape[2])
            except UserError:
                outcomes.add("refused")
    assert outcomes == {3, "refused"}


def test_a_video_that_runs_on_past_what_it_states_is_stopped(monkeypatch):
    monkeypatch.setattr(video, "MAX_FRAMES", 5)
    with pytest.raises(UserError, match="past the limit"):
        ldlage.gei(filming.encode(pictures()[:9], TIMES[:9], "webm"))  # WebM states no count of frames


def test_memory_does_not_grow_with_the_length():
    def peak(repeats):
        data = filming.encode(pictures() * repeats, np.arange(len(TIMES) * repeats) / 30)
        tracemalloc.start()
        assert likeness(ldlage.gei(data)) > 0.98
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(4) < 1.2 * peak(1)


def test_the_quick_median_is_the_median():
    images = np.random.default_rng(0).integers(256, size=(21, 9, 9, 3), dtype=np.uint8)
    assert np.array_equal(_median(list(images)), np.median(images, axis=0))
