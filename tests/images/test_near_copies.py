"""Near copies are found, and stay together from `prepare` to roles, splits and `audit`."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from support import a_gei, a_photo, encoded, rows_of, seeded, write

import ldlage
from ldlage.config import HoldoutConfig
from ldlage.data import comparing
from ldlage.data.dataset import Dataset
from ldlage.images import near_copies
from ldlage.images.inputs import Item
from ldlage.images.pixels import Preprocessing
from ldlage.splits import folds, holdout


def signature(content):
    return near_copies.signature(Item("", content).pixels(Preprocessing.of("photo")))


def a_copy(photo, scale=0.7, mirrored=True):
    image = ImageOps.scale(Image.fromarray(photo), scale)
    return encoded(ImageOps.mirror(image) if mirrored else image, "JPEG", quality=80)


@seeded
@given(st.integers(0, 10**6), st.sampled_from([(160, 160), (200, 150), (100, 320)]), st.floats(0.6, 2), st.booleans())
def test_a_copy_matches_and_another_photo_with_the_same_padding_does_not(seed, size, scale, mirrored):
    photo = a_photo(seed, size)
    contents = {"a": photo, "b": a_copy(photo, scale, mirrored), "c": a_photo(seed + 1, size)}
    assert near_copies.find({name: signature(data) for name, data in contents.items()}) == {"a": "a", "b": "a"}


def test_pairs_and_one_large_group_are_found_among_thousands():
    rng = np.random.default_rng(0)
    vectors = rng.integers(-100, 100, (10_000, near_copies.SIGNATURE_BYTES), np.int8)
    original = np.r_[0:8000, 1:1001, [0] * 1000]
    vectors = vectors[original] + rng.integers(-8, 9, vectors.shape, np.int8)
    found = near_copies.find({f"{n:05}": vector.tobytes() for n, vector in enumerate(vectors)})
    assert found == {f"{n:05}": f"{first:05}" for n, first in enumerate(original) if first <= 1000}


@pytest.fixture(scope="module")
def twice(tmp_path_factory):
    """Holds 80 photos, as 0a.png and so on, and a copy of each, as 0b.jpg."""
    files = {f"{n}a.png": a_photo(n, (64, 64)) for n in range(80)}
    files |= {f"{n}b.jpg": a_copy(files[f"{n}a.png"]) for n in range(80)}
    table = "file,age\n" + "".join(f"{name},{int(name[:-5]) + 1}\n" for name in files)
    return write(tmp_path_factory.mktemp("twice"), files | {"ages.csv": table})


def most_per_photo(files, values):
    return values.groupby(files.str[:-5]).nunique().max()


def test_copies_share_a_side_a_role_and_a_subset_and_none_is_lost(twice, tmp_path):
    ldlage.prepare(twice, tmp_path / "data", image_is_subject=True)
    data = Dataset.open(tmp_path / "data")
    index = data.index()
    assert (len(index), most_per_photo(index["source"], index["side"])) == (160, 1)
    assert not ldlage.audit(tmp_path / "data").leaks
    for fold in [*folds.plan_folds(data, None, 1, False, None), *folds.plan_folds(data, None, 1, False, 4)]:
        role = holdout.roles(fold.index, HoldoutConfig())
        assert most_per_photo(index["source"], role.mask(role == "unused")) == 1
        assert index["source"][role == "calibration"].str[:-5].is_unique
    ldlage.split(tmp_path / "data", tmp_path / "split", overrides={"split.seeds": 5, "split.keep": 1})
    assigned = pd.read_csv(tmp_path / "split/assignment.csv")
    assert most_per_photo(assigned["file"], assigned["subset"]) == 1


def test_an_official_test_side_stays_whole_and_audit_gives_the_share_that_leaks(twice, tmp_path):
    table = "file,age,split\n0a.png,9,test\n0b.jpg,9,train\n1a.png,9,test\n1b.jpg,9,test\n2a.png,9,test\n3a.png,9,train"
    labels = write(tmp_path, {"t.csv": table}) / "t.csv"
    found = ldlage.audit(labels, images=twice, image_is_subject=True)
    assert found.near_copies_on_two_sides == [("0a.png", "0a.png in TEST, 0b.jpg in TRAIN")]
    assert found.leaking_share == {"TEST": 0.25, "TRAIN": 0.5}
    ldlage.prepare(twice, tmp_path / "data", labels=labels, image_is_subject=True)
    assert rows_of(tmp_path / "data")["side"].to_dict() == {
        **dict.fromkeys(["0a.png", "1a.png", "1b.jpg", "2a.png"], "test"),
        "3a.png": "train",
    }


def test_a_data_set_from_before_the_search_keeps_its_sides_and_is_audited(twice, tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(comparing, "find_near_copies", lambda images: None)
        old = ldlage.prepare(twice, tmp_path, image_is_subject=True)
    write(tmp_path, {"manifest.json": json.dumps(old.model_dump(mode="json", exclude={"near_copies"}))})
    assert ldlage.prepare(twice, tmp_path, image_is_subject=True) == old
    index = Dataset.open(tmp_path).index()
    assert holdout.split_keys(index).equals(index["subject"]) and index["copy_group"].equals(index["digest"])
    divided = (index.groupby(index["source"].str[:-5])["side"].nunique() > 1).sum()
    assert ldlage.audit(tmp_path).leaking_images == {"train": divided, "test": divided} and divided > 10


def test_geis_are_never_near_copies(tmp_path):
    table = "id,file,age,split\n1,1.png,9,train\n2,2.png,9,test\n"
    source = write(tmp_path / "source", {"1.png": a_gei(), "2.png": a_gei().clip(0, 250), "t.csv": table})
    assert not ldlage.audit(source / "t.csv", images=source).leaks
    assert ldlage.prepare(source, tmp_path / "data").images == {"train": 1, "test": 1}
    assert not ldlage.audit(tmp_path / "data").leaks
