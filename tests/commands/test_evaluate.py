import base64
import json
import re
import shutil

import pandas as pd
import pytest
from support import a_gei, cli, rows_of, write

import ldlage
from ldlage import UserError
from ldlage.cli.output import print_metrics
from ldlage.data import sharding


def test_every_test_row_counts_once_across_shards(walkers, dataset, run, tmp_path, monkeypatch):
    monkeypatch.setattr(sharding, "SHARD_BYTES", 37 * 128 * 88)
    assert len(ldlage.prepare(walkers, tmp_path / "dataset").shards) == 17
    cli("evaluate", run, tmp_path / "dataset", tmp_path / "out")
    metrics, rows = (
        json.loads((tmp_path / "out/metrics.json").read_text()),
        pd.read_csv(tmp_path / "out/predictions.csv"),
    )
    assert rows.set_index("source")["true_age"].to_dict() == rows_of(dataset).query("side == 'test'")["age"].to_dict()
    assert metrics["n"] == len(rows) == 300
    for groups in (metrics["by_age"], metrics["by_attribute"]["gender"]):
        assert sum(group["n"] for group in groups.values()) == 300
        assert sum(group["n"] * group["mae"] for group in groups.values()) / 300 == pytest.approx(metrics["mae"])
    assert metrics["mae"] == pytest.approx((rows["age"] - rows["true_age"]).abs().mean(), abs=0.005)
    assert (
        rows["lower"].isna().tolist() == rows["unfamiliar"].tolist()
        and metrics["unfamiliar"] == rows["unfamiliar"].sum()
    )
    covered = rows["true_age"].between(rows["lower"], rows["upper"]).sum()
    assert (covered / 300, rows["unfamiliar"].mean()) == pytest.approx((metrics["coverage"], metrics["flagged"]))
    assert metrics["width"] == pytest.approx((rows["upper"] - rows["lower"]).mean())
    assert metrics["bias"] == pytest.approx((rows["age"] - rows["true_age"]).mean(), abs=0.005)
    assert metrics["ci"]["mae"][0] < metrics["mae"] < metrics["ci"]["mae"][1]


def test_subjects_and_images_that_the_model_saw_are_left_out(walkers, dataset, run, tmp_path):
    metrics = ldlage.evaluate(run, dataset, tmp_path / "all", all=True)
    assert (metrics["n"], metrics["left_out_as_seen"]) == (300, 300)

    ldlage.synth(source := tmp_path / "source", 20, seed=100)  # other walkers, with the IDs of the model's own
    shutil.copy(walkers / "GEI/00000001.png", source / "GEI/00000002.png")
    ldlage.prepare(source, tmp_path / "dataset")
    counts = [
        ldlage.evaluate(run, tmp_path / "dataset", tmp_path / str(other), all=True, other_people=other)[
            "left_out_as_seen"
        ]
        for other in (False, True)
    ]
    assert counts == [11, 1]
    assert "00000001" not in (run / "model/seen.json").read_text()


def test_images_that_are_all_unfamiliar_have_no_coverage_and_no_width(run, tmp_path, capsys):
    files = {f"{n}.png": 255 - a_gei(n) for n in range(6)}
    files["ages.csv"] = "id,file,age\n" + "".join(f"x{n},{n}.png,{10 * n + 5}\n" for n in range(6))
    ldlage.prepare(write(tmp_path / "source", files), tmp_path / "data", overrides={"data.kind": "gei"})
    metrics = ldlage.evaluate(run, tmp_path / "data", tmp_path / "out", all=True)
    assert (metrics["coverage"], metrics["width"], metrics["flagged"]) == (0, None, 1)
    print_metrics(metrics)
    printed = capsys.readouterr()
    assert re.search(r"All .* 0\.0% +- +100\.0%", printed.out) and "6 of the test images" in printed.err


def drawings(report):
    return [base64.b64decode(text).decode() for text in re.findall(r'svg\+xml;base64,([^"]+)"', report)]


def test_the_report_is_self_contained_and_calls_synthetic_data_synthetic(run):
    report = (run / "report.html").read_text()
    assert len(drawings(report)) == 8 and drawings(report)[0].count("<image") == 6
    assert "This data is synthetic" in report and "Published" not in report
    assert "continuous ranked probability score" in report and "Adjusted MAE" in report and "`" not in report
    assert not re.search(r'<script|<link|(src|href)="(?!data:)', report)


def test_a_report_shows_no_real_image_or_id_unless_asked(walkers, run, tmp_path):
    shutil.copytree(walkers, tmp_path / "source", ignore=shutil.ignore_patterns("synthetic.json"))
    ldlage.prepare(tmp_path / "source", tmp_path / "dataset")
    for asked in (False, True):
        ldlage.evaluate(run, tmp_path / "dataset", tmp_path / "out", overrides={"report.images": asked})
        report = (tmp_path / "out/report.html").read_text()
        assert ("<image" in drawings(report)[0]) == asked
        assert bool(re.search(r"<!-- 00000\d{3}", drawings(report)[0])) == asked
        worst = pd.read_csv(tmp_path / "out/predictions.csv").eval("error = age - true_age")
        worst = worst.loc[worst["error"].abs().idxmax()]
        assert re.search(r"<b>(\S+) years", report)[1] == f"{worst['error']:+.1f}"
        assert (worst["source"] in report) == bool(re.search(r"00000\d{3}\.png", report)) == asked
        maps = report.count('alt="Saliency map"')
        assert maps == 5 and report.count("image/png") == (2 * maps + 12 if asked else maps)
        assert "Published by Sakata" in report and "trained on synthetic" in report


def test_what_cannot_be_evaluated_is_refused(walkers, dataset, run, tmp_path):
    ldlage.prepare(walkers, tmp_path / "small", overrides={"data.size": [64, 44]})
    with pytest.raises(UserError, match=r"data\.size=\[128,88\]"):
        ldlage.evaluate(run, tmp_path / "small", tmp_path / "out")
    with pytest.raises(UserError, match="60 calibration subjects"):
        ldlage.evaluate(run, dataset, tmp_path / "out", level=0.99)
    with pytest.raises(UserError, match="already holds"):
        ldlage.evaluate(run, dataset, run)


@pytest.mark.slow
def test_a_network_of_ones_own_needs_its_code_and_may_have_no_saliency(dataset, tmp_path):
    source = """from torch import nn
class Blind(nn.Linear):
    def forward(self, x): return super().forward(x.detach().mean((1, 3)))
def blind(shape, outputs): return Blind(shape[1], outputs)
"""
    code, run = write(tmp_path, {"mine.py": source}) / "mine.py", tmp_path / "run"
    ldlage.train(dataset, run, code=code, overrides={"model.name": "mine:blind", "train.epochs": 1})
    with pytest.raises(UserError, match=r"Pass --code mine\.py"):
        ldlage.evaluate(run, dataset, tmp_path / "out")
    cli("evaluate", run, dataset, tmp_path / "out", "--code", code)
    assert (tmp_path / "out/predictions.csv").read_text() == (run / "predictions.csv").read_text()
    report = (tmp_path / "out/report.html").read_text()
    assert "The worst errors" in report and "Where the model looks" not in report
