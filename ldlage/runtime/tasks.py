"""What a trial's actor does, and what it keeps from one trial to the next."""

import time
import warnings
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
import torch

from ldlage import console
from ldlage.data.dataset import Dataset
from ldlage.training.loop import Event, Job, Loop, Status
from ldlage.training.step import Samples

if TYPE_CHECKING:
    from ldlage.runtime.capacity import Capacity

RUNG_PERCENT = 25  # of its epochs, after which ASHA first judges a trial; and again after twice as many
NEWS_SECONDS = 1.0

Rows = dict[str, pd.DataFrame]  # of a data set's index, by role
State = Literal["running", "finished", "stopped", "diverged", "failed"]


@dataclass
class News:
    """From a trial to the driver."""

    state: State = "running"
    done: float = 0.0
    curve: list[float] = field(default_factory=list)
    validation_mae: float | None = None
    error: str | None = None
    messages: list[str] = field(default_factory=list)
    seconds: float = 0.0  # since the last news


def say_once(messages: list[str], said: set[str]) -> None:
    """Every trial has the same to say about its step."""
    for message in messages:
        if message not in said and not message.startswith("Resuming"):
            said.add(message)
            console.info(f"  {message}")


@dataclass
class Bench:
    """Goes to each actor once."""

    data: Dataset
    folds: Sequence[Rows]
    capacity: "Capacity"
    at_once: int
    nested: bool  # whether trials go through Ray Train
    last_loop: Loop | None = None
    _shared: dict[str, np.ndarray] = field(default_factory=dict)
    _held: dict[int, dict[str, Samples]] = field(default_factory=dict)  # for the last fold

    @property
    def device(self) -> torch.device:
        return torch.device("cuda" if self.capacity.on_gpu and not self.nested else "cpu")

    def share_images(self) -> None:
        """In the driver. If all trials want the same, a node's actors then read one copy, in Ray's object store."""
        if len(self.folds) == 1 and not self.nested:
            self._shared = self._read(0)

    def samples(self, fold: int) -> dict[str, Samples]:
        """For training and, if there are any, for validation."""
        if fold not in self._held:
            self._held, found = {}, {}
            for role, images in (self._shared or self._read(fold)).items():
                with warnings.catch_warnings(action="ignore"):  # that the array is read-only
                    pixels = torch.from_numpy(images)
                found[role] = Samples(pixels, torch.tensor(self.folds[fold][role]["age"].tolist(), dtype=torch.float32))
            self._held[fold] = found | {"train": found["train"].resident(self.device)}
        return self._held[fold]

    def _read(self, fold: int) -> dict[str, np.ndarray]:
        rows = self.folds[fold]
        return {role: self.data.stack(rows[role]) for role in ("train", "validation") if len(rows[role])}


Task = Callable[[Bench], Generator[News, None, None]]  # the last news is not `running`


@dataclass(frozen=True)
class Fit:
    """Trains to the job's last checkpoint: in this actor, or through Ray Train."""

    job: Job
    folder: str
    fold: int = 0

    def __call__(self, bench: Bench) -> Generator[News, None, None]:
        news, due = News(), time.monotonic() + NEWS_SECONDS
        with closing(self._events(bench)) as happened:
            for events in happened:
                rung = self._rung(news.curve)
                for event in events:
                    if isinstance(event, str):
                        news.messages.append(event)
                    elif isinstance(event, Status):
                        news.done, news.curve = event.done, event.curve
                if time.monotonic() > due or self._rung(news.curve) > rung:
                    yield news
                    news, due = News(done=news.done, curve=news.curve), time.monotonic() + NEWS_SECONDS
        progress = bench.last_loop.progress if bench.last_loop else self.job.final_checkpoint().progress
        kept = progress.kept(bench.folds[self.fold]["validation"]["subject"].nunique())
        yield News("finished", 1.0, progress.curve, kept.validation_mae, messages=news.messages)

    def _rung(self, curve: list[float]) -> int:
        """News goes out at each rung that can stop a trial, however quick its epochs."""
        tune, epochs = self.job.settings.tune, self.job.settings.train.epochs
        return min(2, 100 * len(curve) // epochs // RUNG_PERCENT) if tune.search == "optuna" and tune.asha else 0

    def _events(self, bench: Bench) -> Generator[list[Event], None, None]:
        if bench.nested:
            from ldlage.runtime import workers  # Ray Train takes seconds to import, and most trials do without

            yield from workers.fit(
                self.job, bench.capacity, bench.data, bench.folds[self.fold], self.folder, bench.at_once
            )
            return
        events: list[Event] = []
        bench.last_loop = loop = Loop(self.job, 0, bench.device, events.append, after=bench.last_loop)
        for _ in loop.advance(bench.samples(self.fold)["train"], bench.samples(self.fold).get("validation")):
            yield events
            events.clear()
