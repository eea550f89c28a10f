"""`predict` at scale, and `export`."""

import io
import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import ray
from support import a_gei, a_photo, cli, frames, write

import ldlage
from ldlage.commands import predict
from ldlage.data.dataset import Dataset


def test_on_ray_each_input_has_one_row_in_order(ray_session, walkers, dataset, run, model, tmp_path, monkeypatch):
    write(tmp_path / "mixed", {"a.png": a_gei(), "b.png": "x"} | frames("walk"))
    inputs = [walkers / "GEI", tmp_path / "gone.png", dataset, tmp_path / "mixed", a_gei(3)]
    here = ldlage.predict(model, inputs)
    monkeypatch.setattr(predict, "MAX_WITHOUT_RAY", 100)
    monkeypatch.setattr("ldlage.inference.predictor.FILES_AT_ONCE", 50)
    actors = len(ray._private.state.actors())
    there = ldlage.predict(run, inputs)
    assert len(ray._private.state.actors()) > actors and len(there) == 600 + 1 + 600 + 3 + 1
    assert [(a.source, a.error, a.unfamiliar) for a in there] == [(a.source, a.error, a.unfamiliar) for a in here]
    assert [a.age for a in there] == pytest.approx([a.age for a in here], abs=1e-3)
    assert [a.source for a in there[601:1201]] == Dataset.open(dataset).index()["source"].tolist()
    assert sorted(a.age for a in there[601:1201]) == pytest.approx(sorted(a.age for a in there[:600]), abs=1e-3)


def test_python_takes_the_options_of_the_command(run, walkers, tmp_path):
    files, options = sorted(walkers.glob("GEI/*"))[:5], {"between": (5, 10), "rank": True, "distribution": True}
    answers = ldlage.predict(run, files, out=tmp_path / "ages.csv", plot=tmp_path / "ages.png", device="cpu", **options)
    assert (tmp_path / "ages.csv").read_text() == cli(
        "predict", run, *files, "--between", 5, 10, "--rank", "--distribution"
    ).stdout
    assert [a.source for a in answers] == pd.read_csv(tmp_path / "ages.csv")["source"].tolist()
    assert (tmp_path / "ages.png").exists() and len(ldlage.predict(run, files, together=True)) == 1
    for wrong, cause in (({"out": tmp_path / "ages.xlsx"}, r"\.csv or \.parquet"), ({"device": "gpu"}, "no GPU")):
        with pytest.raises(ldlage.UserError, match=cause):
            ldlage.predict(run, files, **wrong)


def test_parquet_holds_what_csv_does_and_rank_puts_the_likeliest_first(dataset, run, tmp_path):
    words = "predict", run, dataset, tmp_path / "gone\udcff.png", "--between", 5, 10, "--rank", "--distribution"
    printed = pd.read_csv(io.StringIO(cli(*words, status=1).stdout))
    cli(*words, "--out", tmp_path / "ages.parquet", status=1)
    stored = pd.read_parquet(tmp_path / "ages.parquet")
    pd.testing.assert_frame_equal(stored.fillna(np.nan), printed, check_dtype=False)
    assert stored.query("unfamiliar == False")["probability"].is_monotonic_decreasing
    assert stored["error"].notna().tolist() == [False] * 600 + [True]


@pytest.mark.parametrize("as_first_released", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_onnx_gives_the_same_answers(dataset, run, tmp_path, as_first_released):
    folder = shutil.copytree(run / "model", tmp_path / "model")
    if as_first_released:  # and uncalibrated
        card = json.loads((folder / "model.json").read_text())
        (folder / "model.json").write_text(json.dumps(card | {"calibration": None, "familiarity_sha256": None}))
    ldlage.export(folder, tmp_path / "model.onnx", level=0.8)
    data = Dataset.open(dataset)
    pixels = np.concatenate([data.stack(data.index()), a_photo(size=(128, 88))[None, ..., :1]])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    found = dict(zip((each.name for each in session.get_outputs()), session.run(None, {"pixels": pixels}), strict=True))
    answers = pd.DataFrame(map(vars, ldlage.load(folder).predict([*pixels], level=0.8)))
    for name in ("age", "std"):
        assert found[name] == pytest.approx(answers[name], abs=1e-3)
    for name in ("lower", "upper"):  # rounding may tip a bin that lies on its threshold, as a calibration image's does
        assert np.isclose(found[name], answers[name].astype(float), equal_nan=True).mean() > 0.99
    assert found["unfamiliar"].tolist() == answers["unfamiliar"].astype(bool).tolist()
    assert found["unfamiliar"][-1] != as_first_released and np.isnan(found["lower"][-1])
    assert {each.key: each.value for each in onnx.load(tmp_path / "model.onnx").metadata_props}["ldlage.level"] == "0.8"
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()
