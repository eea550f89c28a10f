"""The ways out to a user's own loop, and back in with its predictions."""

import json
import pickle
import re

import fsspec
import numpy as np
import pandas as pd
import pytest
import torch
from support import cli, rows_of
from torch.utils.data import DataLoader

import ldlage
from ldlage import UserError
from ldlage.cli.evaluation_output import print_external
from ldlage.config import HoldoutConfig
from ldlage.data.dataset import Dataset
from ldlage.splits.folds import plan_folds


def test_the_lists_are_the_roles_that_train_used(dataset, model, tmp_path):
    tables = ldlage.roles(dataset, tmp_path)
    assert {role: len(table) for role, table in tables.items() if role != "test"} == model.card.subjects
    assert sorted(pd.concat(tables.values())["source"]) == rows_of(dataset).index.tolist()
    for role, table in tables.items():
        assert set(model.seen().knows_subjects(table["subject"])) == {role != "test"}
        assert pd.read_csv(tmp_path / f"{role}.csv")["source"].tolist() == table["source"].tolist()
        assert ldlage.dataset(dataset, role).rows["source"].tolist() == table["source"].tolist()
    planned = plan_folds(Dataset.open(dataset), None, 1, False, None)[0].rows(HoldoutConfig())
    assert all(table["source"].tolist() == planned[role]["source"].tolist() for role, table in tables.items())

    (tmp_path / "test.csv").write_text("filled in")
    ldlage.roles(dataset, tmp_path)
    assert (tmp_path / "test.csv").read_text() == "filled in"
    with pytest.raises(UserError, match="already holds"):
        ldlage.roles(dataset, tmp_path, overrides={"holdout.seed": 1})


def test_holdout_settings_and_recipes_deal_the_roles(dataset):
    assert len(ldlage.dataset(dataset, "validation", overrides={"holdout.validation": 0.1})) == 30
    assert len(ldlage.dataset(dataset, config="paper")) == 300
    with pytest.raises(UserError, match="has the role calibration"):
        ldlage.dataset(dataset, "calibration", config="paper")
    with pytest.raises(UserError, match="train, validation, calibration, test, not 'val'"):
        ldlage.dataset(dataset, "val")


def test_workers_share_the_pixels_of_a_remote_data_set(dataset):
    fsspec.filesystem("memory").put(str(dataset), "/own-loop", recursive=True)
    test = ldlage.dataset("memory://own-loop", role="test")
    fsspec.filesystem("memory").rm("/own-loop", recursive=True)  # so no worker reads it again
    stored = Dataset.open(dataset)
    rows = stored.index().query("side == 'test'")
    images, ages = map(torch.cat, zip(*DataLoader(test, 64, num_workers=2), strict=True))
    assert images.dtype == ages.dtype == torch.float32 and ages.tolist() == rows["age"].tolist()
    assert torch.equal(images, torch.from_numpy(stored.stack(rows)).permute(0, 3, 1, 2) / 255)
    sent = pickle.dumps(test)  # as to a spawned worker
    assert len(sent) < stored.size_of(rows) / 20 and torch.equal(pickle.loads(sent)[-1][0], images[-1])


def test_the_temporary_file_is_private_and_goes_with_its_owner(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    held = [ldlage.dataset(dataset, "validation")]
    image, sent = held[0][3][0], pickle.dumps(held[0])
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o600]
    held.clear()
    assert not [*tmp_path.iterdir()]
    assert torch.equal(pickle.loads(sent)[3][0], image)


def test_the_test_list_is_a_template_for_predictions(dataset, tmp_path):
    table = ldlage.roles(dataset, tmp_path / "roles")["test"]
    with pytest.raises(UserError, match="Bad rows: 300\n  row 2: it has no age"):
        ldlage.evaluate(tmp_path / "roles/test.csv", dataset, tmp_path / "out")
    table.assign(age=table["true_age"] + np.resize([2, -6], 300)).to_csv(theirs := tmp_path / "<b>.csv")
    printed = cli("evaluate", theirs, dataset, tmp_path / "out").stdout
    assert re.search(r"All +300 +4\.00 +-2\.00 +50\.0%\n", printed)
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert (metrics["mae"], metrics["cs1"], metrics["cs10"], metrics["coverage"]) == (4, 0, 1, None)
    page = re.sub(r'base64,[^"]+', "", (tmp_path / "out/report.html").read_text())
    assert "&lt;b&gt;.csv" in page and "This data is synthetic" in page and "Adjusted MAE" in page
    assert not re.search("NLL|CRPS|Flagged|Coverage|Width|Inside|Training", page)
    with pytest.raises(UserError, match="--level"):
        ldlage.evaluate(theirs, dataset, tmp_path / "other", level=0.8)


def test_our_own_predictions_score_as_the_model_did(walkers, dataset, run, model, tmp_path, capsys):
    ldlage.predict(model, walkers / "GEI", out=tmp_path / "both-sides.parquet")
    own = json.loads((run / "metrics.json").read_text())
    for file in (run / "predictions.csv", tmp_path / "both-sides.parquet"):
        metrics = ldlage.evaluate(file, dataset, tmp_path / file.stem)
        for name in ("n", "mae", "bias", "coverage", "width"):
            assert metrics[name] == pytest.approx(own[name], abs=0.002)
    print_external(metrics)
    printed = capsys.readouterr()
    assert "Coverage" in printed.out and "300 rows for the data set's other images" in printed.err
    assert "Inside the file&#39;s interval" in (tmp_path / "predictions/report.html").read_text()
