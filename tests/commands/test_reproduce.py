"""The gait paper's baselines, and its whole experiment."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.svm import SVR

import ldlage
from ldlage.baselines import gpr, svr
from ldlage.baselines.features import Projection


def points(seed):
    x, at = torch.randn(2, 60, 4, generator=torch.Generator().manual_seed(seed))
    return x, x.sum(1).sin(), at


@pytest.mark.parametrize(("k", "r", "noise"), [(5, 1.0, 0.1), (25, 0.6, 0.4), (1000, 3.0, 0.05)])
def test_gpr_equals_an_exact_process_on_the_nearest_neighbours(k, r, noise):
    x, y, at = points(k)
    for point, mean, std in zip(at, *gpr.predict(x, y, at, k=k, r=r, noise=noise), strict=True):
        nearest = (x - point).norm(dim=1).argsort()[:k]
        exact = GaussianProcessRegressor(RBF(r) + WhiteKernel(noise**2), optimizer=None).fit(x[nearest], y[nearest])
        assert (mean, std) == pytest.approx(np.ravel(exact.predict(point[None], return_std=True)), abs=2e-3)


def test_gpr_is_as_sure_where_labels_disagree_as_where_they_agree():
    x, at = torch.tensor([[9.0], [9.0]]), torch.tensor([[9.0]])
    agreeing, disagreeing = (gpr.predict(x, torch.tensor(y), at, k=2, r=1, noise=0.1) for y in ([2.0, 2], [1.0, 3]))
    assert torch.allclose(torch.cat(agreeing), torch.cat(disagreeing), atol=1e-4)


def test_gaussian_svr_answers_as_scikit_learn_does():
    x, y, at = points(0)
    stock = SVR(C=10, epsilon=svr.EPSILON, gamma=1 / 8).fit(x, y).predict(at)
    assert svr.gaussian(x, y, at, r=2, c=10)[0].numpy() == pytest.approx(stock, abs=1e-4)


def test_the_projection_keeps_distances_in_proportion():
    pixels = np.random.default_rng(0).integers(256, size=(40, 32, 32, 1), dtype=np.uint8)
    project = Projection.fit(pixels, torch.device("cpu"))
    found, true = torch.pdist(project([pixels])), torch.pdist(torch.from_numpy(pixels).flatten(1).float())
    assert project.variance_kept == pytest.approx(1) and torch.allclose(found / found[0], true / true[0], atol=1e-3)


@pytest.mark.slow
def test_every_experiment_runs_and_only_what_is_missing_runs_again(small_dataset, tmp_path):
    dataset, overrides = small_dataset, {"model.name": "compact", "train.epochs": 2, "train.batch_size": 16}
    metrics = ldlage.reproduce(dataset, tmp_path, overrides=overrides)
    methods = metrics["methods"]
    assert len({method["mae"] for method in methods.values()}) == 20 and not metrics["not_run"] and metrics["n"] == 300
    assert all(method["mae"] < 7 for name, method in methods.items() if name[:3] in ("gpr", "svr"))  # median: 12.7
    assert "nll" in methods["gpr-10"] and "nll" not in methods["svr-linear"] and methods["regression"]["mae"] < 12.7
    spread = metrics["spread"]["median_std"]["gpr-1000"]
    assert spread["adults"] < 1.5 * spread["children"]
    assert metrics["published"] is None and "winner" not in metrics
    assert not [*tmp_path.rglob("model.json"), *tmp_path.rglob("step-*")]
    page = (tmp_path / "report.html").read_text()
    assert all(words in page for words in ("synthetic", "train.epochs=100 (now 2)", "Fig. 2", "Fig. 5", "Fig. 6b"))

    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("methods/*/result.json")}
    (tmp_path / "methods/gpr-10/result.json").unlink()
    manifest = json.loads((dataset / "manifest.json").read_text())
    (real := tmp_path / ".as-if-real").mkdir()
    (real / "shards").symlink_to(dataset / "shards")
    (real / "manifest.json").write_text(json.dumps(manifest | {"synthetic": None}))
    again = ldlage.reproduce(real, tmp_path, overrides=overrides)
    assert [path.parent.name for path, then in written.items() if path.stat().st_mtime_ns != then] == ["gpr-10"]
    assert again["methods"]["gpr-10"]["mae"] == pytest.approx(methods["gpr-10"]["mae"], abs=0.01)
    assert again["published"].keys() == methods.keys()  # no row is only quoted
    assert again["published"]["ldl"]["mae"] == 5.43 and "Published" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_a_run_of_an_earlier_release_keeps_its_rows_and_gains_the_others(ray_session, tmp_path, capfd):
    for name in ("380eed4", "380eed4-reproduce"):
        shutil.unpack_archive(Path(__file__).parents[1] / f"released/{name}.tar.xz", tmp_path, filter="data")
    run = tmp_path / "paper"
    then = json.loads((run / "metrics.json").read_text())["methods"]
    now = ldlage.reproduce(tmp_path / "dataset", run, config=run / "config.yaml")["methods"]
    assert "Running 7 of 20 experiments" in capfd.readouterr().err and len(now) == 20
    for name, method in then.items():
        assert method.keys() <= now[name].keys() and now[name]["mae"] == pytest.approx(method["mae"])
