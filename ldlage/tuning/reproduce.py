"""`ldlage reproduce`: the gait paper's tables and figures, on any data set. It picks no winner and saves no model."""

import dataclasses
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from ldlage import cluster, console, storage
from ldlage.baselines.methods import METHODS
from ldlage.config import Overrides, Recipes, Settings, resolve
from ldlage.data.dataset import Dataset
from ldlage.errors import UserError
from ldlage.evaluation.comparison import Comparison
from ldlage.reports import paper_page
from ldlage.splits import holdout
from ldlage.training import run as runs
from ldlage.training.training import plan_job
from ldlage.tuning import experiments, trials
from ldlage.tuning.experiments import NETWORK_CHANGES, RESULT, Classical, Network, Result
from ldlage.tuning.tasks import News, Task, say_once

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
    paper = resolve("paper", None, ())
    recipes = [config] if isinstance(config, str | os.PathLike) else config or []
    settings = resolve(["paper", *recipes], overrides, SECTIONS).changed(paper.flat(["loss", "holdout"]))
    if settings.train.workers > 1:
        raise UserError("`reproduce` runs its experiments side by side, each on one worker. Leave out train.workers.")
    data, folder = Dataset.open(dataset), storage.locate(run)
    rows = holdout.by_role(data.index(), settings.holdout)
    if rows["test"].empty or rows["train"]["subject"].nunique() < 3:
        raise UserError(f"{data.url} needs a test side, and three subjects or more on its training side.")
    folders = {name: storage.join(folder, "methods", name) for name in (*NETWORK_CHANGES, *METHODS)}
    tasks = {name: _task(name, data, rows, settings, own) for name, own in folders.items()}
    runs.check(folder, settings, data.manifest.fingerprint, "reproduce")

    with cluster.session(address, reads=[data.url], writes=[folder]):
        image_bytes = len(rows["train"]) * math.prod(data.manifest.preprocessing.shape)
        left = {name: task for name, task in tasks.items() if not storage.exists(storage.join(folders[name], RESULT))}
        seating = trials.Seating.of([settings], max(1, len(left)), image_bytes)
        with runs.hold(folder, settings, data.manifest.fingerprint, "reproduce"):
            if left:
                images = console.count(len(rows["train"]), "synthetic image" if data.manifest.synthetic else "image")
                console.say(f"Running {len(left)} of the paper's {len(tasks)} experiments on {images}: {seating}")
                with console.progress("Reproducing") as show:
                    trials.run(queue := _Experiments(left, folders, show), seating, data, rows, folder)
                if queue.failures:
                    raise UserError("\n".join([*queue.failures, "The same command runs what is left."]))

            results, answers = zip(*map(experiments.read, folders.values()), strict=True)
            comparison = Comparison(data, rows["test"], dict(zip(folders, answers, strict=True)))
            notes = {
                name: result.model_dump(exclude_defaults=True) for name, result in zip(folders, results, strict=True)
            }
            summary = comparison.summary(notes) | {"departures": runs.differences(paper.flat(runs.SECTIONS), settings)}
            page = paper_page.render(comparison, summary, settings.report.images or summary["synthetic"])
            storage.write(storage.join(folder, "report.html"), page.encode())
            storage.write_json(storage.join(folder, "metrics.json"), summary)
    return summary


def _task(name: str, data: Dataset, rows: dict[str, pd.DataFrame], settings: Settings, folder: str) -> Task:
    if name in METHODS:
        return Classical(name, settings.model.bins, folder)
    job = plan_job(data, rows, settings.changed(NETWORK_CHANGES[name]), folder)
    median = float(rows["train"]["age"].median())
    return Network(dataclasses.replace(job, regress_from=median) if name == "regression" else job, folder)


@dataclass
class _Experiments:
    waiting: dict[str, Task]
    folders: dict[str, str]
    show: Callable[[float, str], None]
    done: dict[str, float] = field(default_factory=dict)  # each one's share, from its start
    ended: int = 0
    failures: list[str] = field(default_factory=list)
    said: set[str] = field(default_factory=set)

    def next(self) -> tuple[str, Task] | None:
        for name in self.waiting:
            self.done[name] = 0.0
            return name, self.waiting.pop(name)
        return None

    def hear(self, name: str, news: News) -> bool:
        say_once(news.messages, self.said)
        if news.state == "diverged":  # which is a finding, and would happen again
            Result(error=news.error).save(self.folders[name])
        elif news.state == "failed":
            self.failures.append(f"The experiment {name} failed. {news.error}")
        goes_on, total = news.state == "running", len(self.done) + len(self.waiting)
        self.done[name], self.ended = news.done if goes_on else 1.0, self.ended + (not goes_on)
        self.show(sum(self.done.values()) / total, f"{self.ended} of {total} experiments ended")
        return goes_on
