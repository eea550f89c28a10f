import inspect
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st
from support import a_gei, a_photo, encoded, photos, rows_of, seeded, write

import ldlage
from ldlage import UserError
from ldlage.cli.main import app
from ldlage.config import DataConfig, HoldoutConfig
from ldlage.data import sharding
from ldlage.data.dataset import Dataset
from ldlage.ingest import sides
from ldlage.io import lease
from ldlage.splits.holdout import roles

pytestmark = pytest.mark.usefixtures("ray_session")


def people(folder, count=12, extra=None):
    table = "ID,Age\n" + "".join(f"{n},{20 + n}\n" for n in range(count))
    return write(folder, photos(f"{n}.png" for n in range(count)) | {"ages.csv": table} | (extra or {}))


def test_shards_are_plain_parquet_with_the_official_sides(walkers, dataset):
    rows, labels = pd.read_parquet(dataset / "shards"), pd.read_csv(walkers / "Age_gender_info.csv", dtype={"ID": str})
    assert rows.set_index("subject")["age"].to_dict() == labels.set_index("ID")["Age"].to_dict()
    assert set(rows["subject"][rows["side"] == "test"]) == set((walkers / "GEI_IDList_test.txt").read_text().split())
    assert set(rows["pixels"].map(len)) == {128 * 88}


def test_the_kind_of_image_sets_size_and_colour_unless_told(tmp_path):
    source = people(tmp_path / "photos", 3)
    geis = people(tmp_path / "geis", 3, {f"{n}.png": a_gei(n) for n in range(3)})
    told = {"data.size": [64, 48], "data.color": False}
    assert str(ldlage.prepare(source, tmp_path / "a").preprocessing) == "photos, colour 128x128"
    assert str(ldlage.prepare(geis, tmp_path / "b").preprocessing) == "GEIs, grey 128x88"
    assert str(ldlage.prepare(source, tmp_path / "c", overrides=told).preprocessing) == "photos, grey 64x48"


def test_every_bad_row_and_file_is_listed_at_once_and_can_be_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(sharding, "SHARD_BYTES", 2 * 128 * 128 * 3)
    bad = {"0.png": b"junk", "1.png": np.zeros((9, 9), np.uint8), "2.png": encoded(a_photo(3), "BMP")}
    source = people(tmp_path / "source", extra=bad)
    (source / "4.png").unlink()
    (source / "ages.csv").write_text((source / "ages.csv").read_text().replace("5,25", "5,125"))
    with pytest.raises(UserError) as refusal:
        ldlage.prepare(source, tmp_path / "dataset")
    expected = ["0.png: not an image", "1.png: the image is blank", "2.png: age 22, but the same image as 3.png"]
    expected += ["3.png: age 23", "row 6: there is no image", "row 7: the age 125", "--skip-bad"]
    assert [part for part in expected if part not in str(refusal.value)] == []
    with pytest.raises(UserError, match="not a prepared data set"):
        Dataset.open(tmp_path / "dataset")

    assert ldlage.prepare(source, tmp_path / "dataset", skip_bad=True).skipped == 6
    assert len(pd.read_csv(tmp_path / "dataset/skipped.csv")) == 6
    assert sorted(rows_of(tmp_path / "dataset")["age"]) == [26, 27, 28, 29, 30, 31]
    assert len(pd.read_parquet(tmp_path / "dataset/shards")) == 6


def test_training_copies_of_test_images_go(tmp_path):
    table = "file,age,split\n0.png,9,train\n1.png,9,test\n2.png,9,test\n3.png,30,train\n"
    source = write(tmp_path / "source", {f"{n}.png": a_photo(n // 3) for n in range(4)} | {"t.csv": table})
    manifest = ldlage.prepare(source, tmp_path / "dataset", image_is_subject=True)
    assert rows_of(tmp_path / "dataset")["side"].to_dict() == {"1.png": "test", "2.png": "test", "3.png": "train"}
    assert manifest.left_out == {"training copies of test images": 1}


def test_nothing_is_overwritten_and_the_same_command_is_harmless(tmp_path):
    source = people(tmp_path / "source")
    with pytest.raises(UserError, match="already holds"):
        ldlage.prepare(source, source)
    first = ldlage.prepare(source, tmp_path / "dataset")
    assert ldlage.prepare(source, tmp_path / "dataset") == first
    write(source, {"3.png": a_photo(99)})
    with pytest.raises(UserError, match="other images"):
        ldlage.prepare(source, tmp_path / "dataset")
    assert Dataset.open(tmp_path / "dataset").manifest == first
    assert len(rows_of(tmp_path / "dataset")) == 12


def test_two_commands_do_not_prepare_one_folder_and_none_leaves_a_lease(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.05)
    source, out = people(tmp_path / "source", 4, {"0.png": b"junk"}), tmp_path / "dataset"
    with lease.hold(str(out)), pytest.raises(UserError, match="Another command is working"):
        ldlage.prepare(source, out)
    with pytest.raises(UserError, match="--skip-bad"):
        ldlage.prepare(source, out)
    assert not (out / ".lease").exists()
    ldlage.prepare(source, out, skip_bad=True)
    assert not (out / ".lease").exists()


def test_a_data_set_may_lie_within_its_source(tmp_path):
    assert ldlage.prepare(people(tmp_path), tmp_path / "dataset") == ldlage.prepare(tmp_path, tmp_path / "dataset")


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("harm", "state"),
    [
        (lambda path: path.unlink(), "missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
        (lambda path: pd.read_parquet(path).assign(age=1.0).to_parquet(path), "damaged"),
        (flip_a_byte, "damaged"),
    ],
)
def test_a_missing_or_damaged_shard_is_named(dataset, tmp_path, harm, state):
    harm(shutil.copytree(dataset, tmp_path / "copy") / "shards/00000.parquet")
    with pytest.raises(UserError, match=rf"00000\.parquet is {state}"):
        ldlage.train(tmp_path / "copy", tmp_path / "run")


def test_a_later_format_is_refused(dataset, tmp_path):
    manifest = json.loads((dataset / "manifest.json").read_text()) | {"format_version": 2}
    with pytest.raises(UserError, match="Upgrade"):
        Dataset.open(write(tmp_path, {"manifest.json": json.dumps(manifest)}))


@seeded
@given(st.integers(0, 10**6), st.integers(60, 400))
def test_no_subject_or_image_has_two_roles_whatever_the_row_order(seed, count):
    rng = np.random.default_rng(seed)
    subjects = pd.Series(np.arange(count).repeat(rng.integers(1, 5, count)).astype(str))
    index = pd.DataFrame({"subject": subjects, "digest": rng.integers(0, 40 * count, len(subjects)).astype(str)})
    index["copy_group"] = (index["digest"].astype(int) // 2 * 2).astype(str)
    index["side"] = sides.by_seed(subjects, DataConfig(seed=seed))
    assert index["subject"][index["side"] == "test"].nunique() == round(count / 4)
    assert sides.by_seed(subjects[::-1], DataConfig(seed=seed)).sort_index().equals(index["side"])

    index["role"] = roles(index, HoldoutConfig(seed=seed))
    used = index[index["role"] != "unused"].replace({"role": {"repeats": "calibration"}})
    assert used.groupby("subject")["role"].nunique().max() == used.groupby("copy_group")["role"].nunique().max() == 1
    assert index["subject"][index["role"] == "calibration"].is_unique
    assert (index["role"] == "test").equals(index["side"] == "test")


def test_the_default_shares_are_55_5_15_25():
    index = pd.DataFrame({"subject": map(str, range(2000)), "digest": map(str, range(2000))})
    index = index.assign(side=sides.by_seed(index["subject"], DataConfig()), copy_group=index["digest"])
    shares = roles(index, HoldoutConfig()).value_counts(normalize=True).to_dict()
    assert shares == {"train": 0.55, "validation": 0.05, "calibration": 0.15, "test": 0.25}


def test_what_was_understood_is_printed(tmp_path, capfd):
    ldlage.prepare(people(tmp_path / "source"), tmp_path / "dataset", subject_column="ID", age_column="Age")
    printed = capfd.readouterr().err
    assert "Subject: from the column 'ID', which the path has as {subject}\n  Age: from the column 'Age'" in printed
    assert "12 images of 12 subjects" in printed and "    9.png: subject 9, age 29, t" in printed


@pytest.mark.parametrize("name", ["prepare", "split", "audit"])
def test_every_option_is_a_keyword_of_the_same_name(name):
    options = [each for each in typer.main.get_command(app).commands[name].params if each.param_type_name == "option"]
    assert [each.opts[0] for each in options] == ["--" + each.name.replace("_", "-") for each in options]
    assert {each.name for each in options} <= set(inspect.signature(getattr(ldlage, name)).parameters)
