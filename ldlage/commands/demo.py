"""`ldlage demo`: the whole flow, on synthetic walkers."""

from dataclasses import dataclass
from typing import Any

from ldlage import console
from ldlage.commands.prepare import prepare
from ldlage.commands.synth import synth
from ldlage.commands.train import train
from ldlage.data.dataset import Dataset
from ldlage.inference.estimates import Prediction
from ldlage.inference.predictor import load
from ldlage.io import destination, storage
from ldlage.runtime import cluster

SUBJECTS = 2400
EXAMPLE_AGES = (5, 10, 17, 30, 45, 70)


@dataclass(frozen=True)
class Demo:
    metrics: dict[str, Any]
    examples: list[tuple[float, Prediction]]  # with their true ages
    report: str


def demo(out: storage.PathLike = "ldlage-demo", *, address: str | None = None) -> Demo:
    """Draws synthetic walkers, prepares them, trains and calibrates a model, and tests it."""
    out = storage.to_url(out)
    destination.claim(out, {"command": "demo"})
    walkers, dataset, run = (storage.join(out, name) for name in ("walkers", "dataset", "run"))
    console.info("This demo runs on synthetic walkers. Its figures say nothing about real people.")
    with cluster.session(address, writes=[out]):
        synth(walkers, SUBJECTS)
        prepare(walkers, dataset)
        metrics = train(dataset, run, config="demo")
    assert metrics is not None
    test = Dataset.open(dataset).index().query("side == 'test'")
    rows = test.loc[[(test["age"] - age).abs().idxmin() for age in EXAMPLE_AGES]]
    answers = load(run).predict([storage.join(walkers, source) for source in rows["source"]])
    return Demo(metrics, list(zip(rows["age"], answers, strict=True)), storage.join(run, "report.html"))
