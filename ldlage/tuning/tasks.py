"""What a trial's actor does, and what it keeps from one trial to the next."""

import time
import warnings
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch

from ldlage import console
from ldlage.data.dataset import Dataset
from ldlage.training.loop import Event, Job, Loop, Status
from ldlage.training.step import Samples
from ldlage.tuning.records import State

if TYPE_CHECKING:
    from ldlage.training.capacity import Capacity

RUNG_PERCENT = 25  # of its epochs, after which ASHA first judges a trial; and again after twice as many
NEWS_SECONDS = 1.0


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
            console.say(f"  {message}")


@dataclass
class Bench:
    """Goes to each actor once. The actors of a node read one copy of the images, in Ray's object store."""

    data: Dataset
    rows: dict[str, pd.DataFrame]  # by role
    capacity: "Capacity"
    at_once: int
    images: dict[str, np.ndarray]  # by role; none if trials go through Ray Train
    last_loop: Loop | None = None
    _samples: dict[str, Samples] = field(default_factory=dict)

    @property
    def device(self) -> torch.device:
        return torch.device("cuda" if self.capacity.on_gpu and self.images else "cpu")

    def samples(self, role: str) -> Samples | None:
        if role in self.images and role not in self._samples:
            with warnings.catch_warnings(action="ignore"):  # that the array is read-only
                pixels = torch.from_numpy(self.images[role])
            ages = torch.tensor(self.rows[role]["age"].to_numpy(), dtype=torch.float32)
            samples = Samples(pixels, ages)
            self._samples[role] = samples.resident(self.device) if role == "train" else samples
        return self._samples.get(role)


Task = Callable[[Bench], Generator[News, None, None]]  # the last news is not `running`


@dataclass(frozen=True)
class Fit:
    """Trains to the job's last checkpoint: in this actor, or through Ray Train."""

    job: Job
    folder: str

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
        kept = progress.kept(bench.rows["validation"]["subject"].nunique())
        yield News("finished", 1.0, progress.curve, kept.validation_mae, messages=news.messages)

    def _rung(self, curve: list[float]) -> int:
        """News goes out at each rung that can stop a trial, however quick its epochs."""
        tune, epochs = self.job.settings.tune, self.job.settings.train.epochs
        return min(2, 100 * len(curve) // epochs // RUNG_PERCENT) if tune.search == "optuna" and tune.asha else 0

    def _events(self, bench: Bench) -> Generator[list[Event], None, None]:
        if (training := bench.samples("train")) is None:
            from ldlage.training import workers  # Ray Train takes seconds to import, and most trials do without

            yield from workers.fit(self.job, bench.capacity, bench.data, bench.rows, self.folder, bench.at_once)
            return
        events: list[Event] = []
        bench.last_loop = loop = Loop(self.job, 0, bench.device, events.append, after=bench.last_loop)
        for _ in loop.advance(training, bench.samples("validation")):
            yield events
            events.clear()
