"""`train --split`."""

import json

import pandas as pd
import pytest
from support import cli, photos, write

import ldlage
from ldlage import UserError

SHORT = {"train.epochs": 1}


@pytest.fixture(scope="module")
def visits(ray_session, tmp_path_factory):
    """A table of 80 subjects with three images each, and its data set."""
    folder = tmp_path_factory.mktemp("visits")
    lines = [f"{n // 3:03d},{n}.png,{20 + n // 3 % 10},{'FM'[n // 3 % 4 > 0]}\n" for n in range(240)]
    write(folder / "source", photos(f"{n}.png" for n in range(240)) | {"t.csv": "id,file,age,sex\n" + "".join(lines)})
    ldlage.prepare(folder / "source", folder / "data", overrides={"data.size": [32, 32]})
    return folder / "source/t.csv", folder / "data"


@pytest.mark.slow
def test_each_fold_trains_on_one_subset_and_tests_on_all_else(visits, tmp_path):
    (table, data), split, run = visits, tmp_path / "split", tmp_path / "run"
    ldlage.split(table, split, overrides={"split.seeds": 20, "split.keep": 2, "split.ratios": {"F": 1, "M": 2}})
    first = ldlage.train(data, run, split=split, overrides=SHORT)
    assert [fold["trains_on"] for fold in first["folds"]] == ["S1", "S2"] and first["spread"] is None
    assert first["mae"] == pytest.approx((first["folds"][0]["mae"] + first["folds"][1]["mae"]) / 2)
    assert {name: group["n"] for name, group in first["by_stratum"].items()} == {"F": 30, "M": 120}
    assert ldlage.load(run).card.id == first["folds"][0]["model"]

    metrics = ldlage.train(data, run, split=split, candidates=2, overrides=SHORT)
    assert metrics["folds"][:2] == first["folds"]
    assert [metrics["spread"]["mae"][end] for end in ("min", "max")] == sorted(c["mae"] for c in metrics["candidates"])
    assert sorted(path.parent.name for path in run.glob("folds/*/model")) == ["1-S2", "2-S1", "2-S2"]
    for candidate, file in ((1, "assignment.csv"), (2, "candidates/2.csv")):
        rows = pd.read_csv(split / file)
        for subset in ("S1", "S2"):
            tested = pd.read_csv(run / f"folds/{candidate}-{subset}/predictions.csv")
            assert sorted(tested["source"]) == sorted(rows["file"][rows["subset"] != subset])
    assert "Standard deviation" in (run / "report.html").read_text()

    printed = cli("train", data, run, "train.epochs=1", "--split", split, "--candidates", 2).stdout
    assert "mean of 4 folds" in printed and "Stratum" in printed
    assert json.loads((run / "metrics.json").read_text()) == metrics
    with pytest.raises(UserError, match="another data set or split"):
        ldlage.train(data, run, overrides=SHORT)


@pytest.mark.slow
def test_a_split_that_leaks_needs_a_flag_and_marks_the_reports(visits, tmp_path):
    (table, data), split, run = visits, tmp_path / "split", tmp_path / "run"
    ldlage.split(table, split, overrides={"split.scheme": "guo-mu"})
    with pytest.raises(UserError, match=r"leaks: \d+ of 80 subjects.*--allow-leakage"):
        ldlage.train(data, run, split=split)
    metrics = ldlage.train(data, run, split=split, allow_leakage=True, overrides=SHORT)
    assert metrics["n"] == (pd.read_csv(split / "assignment.csv")["subset"] != "S1").sum()
    assert all(
        "This split leaks" in (run / name).read_text()
        for name in ("report.html", "folds/1-S2/report.html", "metrics.json")
    )


def test_a_split_of_other_data_is_refused(visits, tmp_path):
    write(tmp_path, {"mine.csv": "id,subset\n900,S1\n901,S2\n"})
    with pytest.raises(UserError, match="other data"):
        ldlage.train(visits[1], tmp_path / "run", split=tmp_path / "mine.csv")
