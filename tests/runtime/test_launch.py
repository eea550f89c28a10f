"""A small job gives the same result without Ray as on it."""

import json
import threading
import time

import numpy as np
import pytest
from morph import morph_table
from support import a_photo, cli, encoded, photos, write

import ldlage
from ldlage.images import inputs
from ldlage.images.pixels import Preprocessing

pytestmark = pytest.mark.usefixtures("ray_session")


def without_ray(*words):
    imported = cli(*words, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "ldlage.runtime.launch" in imported and " ray._raylet" not in imported


def test_prepare(tmp_path):
    table = "ID,Age\n" + "".join(f"{n},{20 + n}\n" for n in range(12))
    bad = {"0.png": b"junk", "2.png": a_photo(3), "ages.csv": table}
    source = write(tmp_path / "source", photos(f"{n}.png" for n in range(12)) | bad)
    without_ray("prepare", source, tmp_path / "here", "--skip-bad")
    assert ldlage.prepare(source, tmp_path / "there", skip_bad=True, address="auto").skipped == 3
    for name in ("manifest.json", "skipped.csv", "shards/00000.parquet"):
        assert (tmp_path / "here" / name).read_bytes() == (tmp_path / "there" / name).read_bytes()


@pytest.mark.slow
def test_split(tmp_path):
    morph_table().to_csv(table := tmp_path / "morph.csv", index=False)
    without_ray("split", table, tmp_path / "here", "split.seeds=1500", "split.refine=false")
    there = ldlage.split(
        table, tmp_path / "there", overrides={"split.seeds": 1500, "split.refine": False}, address="auto"
    )
    assert json.loads((tmp_path / "here/summary.json").read_text()) == json.loads(json.dumps(there))


@pytest.mark.parametrize(("seconds", "on_threads"), [(0, False), (1, True)])
def test_only_slow_images_are_decoded_on_threads_and_all_stay_in_order(monkeypatch, seconds, on_threads):
    items, to = [inputs.Item("", encoded(a_photo(n)) if n % 4 else b"x") for n in range(12)], Preprocessing.of("photo")
    expected, threads, pixels = [*inputs.decode(items, to)], set(), inputs.Item.decode
    monkeypatch.setattr(time, "thread_time", iter([0, seconds]).__next__)
    monkeypatch.setattr(inputs.Item, "decode", lambda *given: threads.add(threading.current_thread()) or pixels(*given))
    assert all(
        np.array_equal(one.pixels, other.pixels)
        for one, other in zip(inputs.decode(items, to, cores=2), expected, strict=True)
    )
    assert (threads != {threading.current_thread()}) == on_threads
