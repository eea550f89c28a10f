import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import a_gei, cli, encoded, frames, npy, walker, write

import ldlage
from ldlage import UserError
from ldlage.data.dataset import Dataset
from ldlage.data.walkers import film
from ldlage.images.inputs import expand
from ldlage.serving.uploads import Upload


def ages(answers):
    return [answer.age for answer in answers]


@pytest.mark.parametrize("overrides", [{}, {"data.size": [50, 70], "data.kind": "photo"}])
def test_training_and_prediction_see_the_same_pixels(ray_session, walkers, tmp_path, overrides):
    ldlage.prepare(walkers, tmp_path, overrides=overrides)
    data = Dataset.open(tmp_path)
    index = data.index()
    items = expand([walkers / source for source in index["source"]], walks=True)
    assert np.array_equal([item.pixels(data.manifest.preprocessing) for item in items], next(data.pixels(index)))


def test_the_command_line_python_and_evaluate_agree(walkers, run, model):
    tested = pd.read_csv(run / "predictions.csv")[:20]
    paths = [walkers / source for source in tested["source"]]
    printed = pd.read_csv(io.StringIO(cli("predict", run, *paths).stdout))
    assert list(printed) == ["source", "age", "std", "lower", "upper", "error", "unfamiliar"]
    answers = pd.DataFrame(map(vars, model.predict(paths)))
    for column in ("age", "std", "lower", "upper"):
        assert printed[column].tolist() == pytest.approx(tested[column].tolist(), abs=0.011, nan_ok=True)
        assert answers[column].tolist() == pytest.approx(tested[column].tolist(), abs=0.011, nan_ok=True)


def test_every_kind_of_input_gives_the_same_age(model, tmp_path):
    walk = film(walker(0), fps=15)
    picture = ldlage.gei(walk).image
    write(tmp_path, {"a[1].png": picture} | frames("walk"))
    np.save(tmp_path / "walk.npy", walk)
    given = [tmp_path / "a[1].png", encoded(picture), picture, Image.fromarray(picture), tmp_path / "walk", walk]
    given += [tmp_path / "walk.npy", shutil.make_archive(tmp_path / "walk", "zip", tmp_path / "walk")]
    assert ages(model.predict(given)) == pytest.approx(ages(model.predict(picture)) * 8, abs=1e-3)


def test_a_folder_or_stack_of_geis_is_one_answer_for_each(model, tmp_path):
    pictures = np.stack([a_gei(seed) for seed in range(10)])
    write(tmp_path, {f"{n}.PNG": encoded(p) for n, p in enumerate(pictures)} | {".DS_Store": "x", "Thumbs.db": "x"})
    one_by_one = [model.predict(picture)[0].age for picture in pictures]
    assert ages(model.predict(tmp_path)) == pytest.approx(one_by_one, abs=1e-3)
    assert ages(model.predict(pictures)) == pytest.approx(one_by_one, abs=1e-3)


def test_a_bad_input_gets_an_error_and_the_others_an_age(run, tmp_path, monkeypatch):
    write(tmp_path, {"=1+1.png": a_gei(), "blank.png": np.zeros((128, 88), np.uint8), "junk.png": "x", "junk.npy": "x"})
    monkeypatch.chdir(tmp_path)
    result = cli(
        "predict", run, "blank.png", "=1+1.png", "junk.png", "gone.png", "junk.npy", "--distribution", status=1
    )
    rows = pd.read_csv(io.StringIO(result.stdout))
    assert rows["source"].tolist() == ["blank.png", "'=1+1.png", "junk.png", "gone.png", "junk.npy"]
    assert rows["age"].notna().tolist() == rows["error"].isna().tolist() == [False, True, False, False, False]
    assert "No age for blank.png: the image is blank" in result.stderr


def test_levels_ranges_distributions_and_plots(run, model, tmp_path):
    write(tmp_path, {"$a^$.png": a_gei(5)})
    options = ["--level", 0.5, "--between", 20, 29, "--distribution", "--plot", tmp_path / "plot.png"]
    assert cli("predict", run, tmp_path / "$a^$.png", "--out", tmp_path / "out.csv", *options).stdout == ""
    row, usual = pd.read_csv(tmp_path / "out.csv").iloc[0], model.predict(a_gei(5))[0]
    assert row["p0":"p100"].sum() == pytest.approx(1, abs=1e-4)
    assert row["probability"] == pytest.approx(row["p20":"p29"].sum(), abs=1e-5)
    assert row["probability"] == pytest.approx(usual.probability(20, 29), abs=1e-5)
    assert row["upper"] - row["lower"] < usual.upper - usual.lower
    assert Image.open(tmp_path / "plot.png").width > 500

    again = ["predict", run, tmp_path / "$a^$.png", "--out", tmp_path / "out.csv"]
    assert "--overwrite" in cli(*again, status=2).stderr
    cli(*again, "--overwrite")
    assert "p0" not in pd.read_csv(tmp_path / "out.csv")


def test_the_age_check_is_the_same_everywhere_and_as_the_report_says(walkers, run, model, tmp_path):
    tested = pd.read_csv(run / "predictions.csv")
    paths = [*(walkers / source for source in tested["source"]), write(tmp_path, {"x.png": "x"}) / "x.png"]
    check = json.loads((run / "metrics.json").read_text())["age_checks"][1]
    passed = [answer.at_least for answer in model.predict(paths, at_least=18, risk=check["risk"])]
    ldlage.predict(run, paths, at_least=18, risk=check["risk"], out=tmp_path / "out.parquet")
    printed = cli("predict", run, *paths, "--at-least", 18, "--risk", check["risk"], status=1).stdout
    for table in (pd.read_csv(io.StringIO(printed)), pd.read_parquet(tmp_path / "out.parquet")):
        assert table["at_least"].tolist() == passed and table["at_least"].dtype == bool
    assert passed.pop() is False
    younger, older = pd.Series(passed).groupby(tested["true_age"] >= 18).mean()
    assert (younger, older) == pytest.approx((check["younger_passed"], check["older_passed"])) and older > 0.7
    with pytest.raises(UserError, match="needs 49 calibration subjects younger than 18"):
        model.predict(paths, at_least=18)
    with pytest.raises(UserError, match="give the age too"):
        model.predict(paths, risk=0.1)


def test_a_model_folder_is_complete_and_checked(run, model, tmp_path):
    copy = shutil.copytree(run / "model", tmp_path / "copy")
    assert ages(ldlage.predict(copy, a_gei())) == ages(model.predict(a_gei()))
    (copy / "weights.safetensors").write_bytes((copy / "weights.safetensors").read_bytes()[:-1] + b"\xff")
    with pytest.raises(UserError, match=r"weights\.safetensors is damaged"):
        ldlage.load(copy)
    (copy / "model.json").unlink()
    with pytest.raises(UserError, match="holds no model"):
        ldlage.load(copy)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "WEBP", "BMP", "animation", "array", "stack"])
def test_a_file_that_is_damaged_anywhere_gets_an_answer_or_an_error(model, kind):
    walk, rng = film(walker(0), fps=10)[:, ::4, ::4], np.random.default_rng(0)
    others = {
        "animation": encoded(walk[0], "GIF", save_all=True, append_images=[*map(Image.fromarray, walk[1:])]),
        "array": npy(a_gei() / 255),
        "stack": npy(walk),
    }
    whole = np.frombuffer(others.get(kind) or encoded(a_gei(), kind), np.uint8)
    for _ in range(60):
        damaged = whole.copy()
        damaged[rng.integers(rng.choice([128, len(whole)]), size=2)] = rng.choice([*b"0129,()fc\0\xff"], size=2)
        items, _ = Upload("", damaged.tobytes()).items(walks=True)
        assert all(isinstance(found, str) or found.shape == (128, 88, 1) for _, found, _ in model.decode(items))
