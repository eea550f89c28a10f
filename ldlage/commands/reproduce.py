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
from ldlage.runtime import cluster, resources
from ldlage.runtime.tune import TrialResources, run_tasks
from ldlage.splits import holdout
from ldlage.training import run_folder
from ldlage.training.plan import train_spec
from ldlage.training.run_folder import Run
from ldlage.tuning import experiments
from ldlage.tuning.experiments import NETWORK_CHANGES, RESULT, BaselineExperiment, NetworkExperiment, Outcome
from ldlage.tuning.tasks import Task, TrialResult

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
    record = Run.of("reproduce", settings, data.manifest.fingerprint)
    record.check(folder)

    with cluster.session(address, reads=[data.url], writes=[folder]) as paths:
        left = {name: task for name, task in tasks.items() if not storage.exists(storage.join(folders[name], RESULT))}
        capacity = resources.request(resources.Demand.to_train(settings.train), paths) if left else None
        with record.hold(folder):
            if capacity:
                each = TrialResources.of(capacity, [settings], len(left), data.size_of(rows["train"]))
                images = data.count(rows["train"])
                console.info(f"Running {len(left)} of the paper's {len(tasks)} experiments on {images}: {each}")
                _settle(run_tasks("Reproducing", left, each, data, [rows], folder), folders)

            results, answers = zip(*map(experiments.read, folders.values()), strict=True)
            comparison = Comparison(data, rows["test"], dict(zip(folders, answers, strict=True)))
            notes = {
                name: result.model_dump(exclude_defaults=True) for name, result in zip(folders, results, strict=True)
            }
            summary = comparison.summary(notes) | {
                "departures": run_folder.differences(*(each.flat(run_folder.SECTIONS) for each in (paper, settings)))
            }
            page = paper_page.render(comparison, summary, settings.report.images or bool(data.manifest.synthetic))
            storage.write(storage.join(folder, "report.html"), page.encode())
            records.write(storage.join(folder, "metrics.json"), summary)
    return summary


def _settle(unfinished: dict[str, TrialResult], folders: dict[str, str]) -> None:
    """Records divergence, which is a finding and would happen again. Any other failure leaves the experiment to run."""
    for name, result in unfinished.items():
        if result.state == "diverged":
            Outcome(error=result.error).save(folders[name])
    if failures := [f"In {name}: {result.error}" for name, result in unfinished.items() if result.state == "failed"]:
        raise UserError("\n".join([*failures, "The same command runs what is left."]))


def _task(name: str, data: Dataset, rows: dict[str, pd.DataFrame], settings: Settings, folder: str) -> Task:
    if name in METHODS:
        return BaselineExperiment(name, settings.model.bins, folder)
    spec = train_spec(data, rows, settings.changed(NETWORK_CHANGES[name]), folder)
    median = float(rows["train"]["age"].median())
    return NetworkExperiment(dataclasses.replace(spec, regress_from=median) if name == "regression" else spec, folder)
