"""`ldlage reproduce`: the gait paper's tables and figures, on any data set. It picks no winner and saves no model."""

import dataclasses
from typing import Any

import pandas as pd

from ldlage import console
from ldlage.baselines.methods import METHODS
from ldlage.config import Overrides, Settings
from ldlage.data.dataset import Dataset
from ldlage.errors import UserError
from ldlage.evaluation.comparison import Comparison
from ldlage.io import records, storage
from ldlage.io.recipes import Recipes, load_settings, recipe_names
from ldlage.reports import paper_page
from ldlage.runtime import cluster, trials
from ldlage.runtime.tasks import News, Task
from ldlage.splits import holdout
from ldlage.training import run as runs
from ldlage.training.training import plan_job
from ldlage.tuning import experiments
from ldlage.tuning.experiments import NETWORK_CHANGES, RESULT, Classical, Network, Result

SECTIONS = ("model", "train", "report", "tune.parallel", "tune.per_gpu")


def reproduce(
    dataset: storage.PathLike,
    run: storage.PathLike,
    *,
    config: Recipes = None,
    overrides: Overrides | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Runs or resumes every experiment of Tables 2 and 3. `config` and `overrides` change the paper's recipe."""
    paper = load_settings("paper", None, ())
    settings = load_settings(["paper", *recipe_names(config)], overrides, SECTIONS).changed(
        paper.flat(["loss", "holdout"])
    )
    if settings.train.workers > 1 or settings.model.members > 1 or settings.model.mirror:
        raise UserError("Each experiment is one network on one worker: leave out workers, members and mirror.")
    data, folder = Dataset.open(dataset), storage.to_url(run)
    rows = holdout.by_role(data.index(), settings.holdout)
    if rows["test"].empty or rows["train"]["subject"].nunique() < 3:
        raise UserError(f"{data.url} needs a test side, and three subjects or more on its training side.")
    folders = {name: storage.join(folder, "methods", name) for name in (*NETWORK_CHANGES, *METHODS)}
    tasks = {name: _task(name, data, rows, settings, own) for name, own in folders.items()}
    runs.check(folder, settings, data.manifest.fingerprint, "reproduce")

    with cluster.session(address, reads=[data.url], writes=[folder]):
        left = {name: task for name, task in tasks.items() if not storage.exists(storage.join(folders[name], RESULT))}
        seating = trials.Seating.of([settings], max(1, len(left)), data.size_of(rows["train"]))
        with runs.hold(folder, settings, data.manifest.fingerprint, "reproduce"):
            if left:
                images = data.count(rows["train"])
                console.info(f"Running {len(left)} of the paper's {len(tasks)} experiments on {images}: {seating}")
                _settle(trials.run_all("Reproducing", left, seating, data, [rows], folder), folders)

            results, answers = zip(*map(experiments.read, folders.values()), strict=True)
            comparison = Comparison(data, rows["test"], dict(zip(folders, answers, strict=True)))
            notes = {
                name: result.model_dump(exclude_defaults=True) for name, result in zip(folders, results, strict=True)
            }
            summary = comparison.summary(notes) | {"departures": runs.differences(paper.flat(runs.SECTIONS), settings)}
            page = paper_page.render(comparison, summary, settings.report.images or bool(data.manifest.synthetic))
            storage.write(storage.join(folder, "report.html"), page.encode())
            records.write(storage.join(folder, "metrics.json"), summary)
    return summary


def _settle(unfinished: dict[str, News], folders: dict[str, str]) -> None:
    """Divergence is a finding, and would happen again. Any other failure leaves the experiment to be run."""
    for name, news in unfinished.items():
        if news.state == "diverged":
            Result(error=news.error).save(folders[name])
    if failures := [f"In {name}: {news.error}" for name, news in unfinished.items() if news.state == "failed"]:
        raise UserError("\n".join([*failures, "The same command runs what is left."]))


def _task(name: str, data: Dataset, rows: dict[str, pd.DataFrame], settings: Settings, folder: str) -> Task:
    if name in METHODS:
        return Classical(name, settings.model.bins, folder)
    job = plan_job(data, rows, settings.changed(NETWORK_CHANGES[name]), folder)
    median = float(rows["train"]["age"].median())
    return Network(dataclasses.replace(job, regress_from=median) if name == "regression" else job, folder)
