"""What a trial does, what it reports, and what its actor keeps from one trial to the next."""

import math
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Protocol, Self

import numpy as np
import torch

from ldlage import console
from ldlage.data.dataset import Dataset
from ldlage.inference.posthoc import Roles
from ldlage.training.samples import Samples, read_samples
from ldlage.training.trainer import Event, Status, Trainer, TrainSpec

RUNG_PERCENTS = (25, 50)  # of its epochs, after which ASHA judges a trial
REPORT_SECONDS = 1.0

TrialConfig = dict[str, Any]  # as Ray Tune shows it: a `name`, and plain values
State = Literal["running", "finished", "stopped", "diverged", "failed"]


def rungs(epochs: int) -> list[int]:
    """Lists the epochs after which ASHA judges a trial."""
    return sorted({math.ceil(epochs * percent / 100) for percent in RUNG_PERCENTS} - {epochs})


@dataclass
class TrialResult:
    """What a trial reports to Ray Tune, about once a second."""

    state: State = "running"
    progress: float = 0.0  # share done
    curve: list[float] = field(default_factory=list)  # validation MAE after each epoch
    validation_mae: float | None = None  # the latest; in the end, that of the epoch kept
    error: str | None = None
    messages: list[str] = field(default_factory=list)
    seconds: float = 0.0  # since the last result
    test: dict[str, float] = field(default_factory=dict)  # the scores of an experiment that has finished

    @classmethod
    def from_tune(cls, result: Mapping[str, Any]) -> Self:
        """Reads what Tune passes on, to which it has added keys of its own."""
        return cls(*(result[each.name] for each in fields(cls)))


@dataclass
class TrialContext:
    """What an actor's trials share. It goes to each actor once."""

    data: Dataset
    folds: Sequence[Roles]
    device: torch.device
    fit_distributed: Callable[..., Generator[list[Event], None, None]] | None = None  # if trials go through Ray Train
    last_trainer: Trainer | None = None
    _preloaded: dict[str, list[np.ndarray]] = field(default_factory=dict)
    _loaded: dict[int, dict[str, Samples]] = field(default_factory=dict)  # for the last fold

    def preload(self) -> None:
        """Reads the images in the driver, if all trials want the same. A node's actors then share one copy."""
        if len(self.folds) == 1:
            self._preloaded = {role: samples.to_numpy() for role, samples in self._read(0).items()}

    def samples(self, fold: int) -> dict[str, Samples]:
        """Returns a fold's images for training and, if there are any, for validation."""
        if fold not in self._loaded:
            self._loaded = {}
            found = {role: Samples.from_numpy(*arrays) for role, arrays in self._preloaded.items()} or self._read(fold)
            self._loaded[fold] = found | {"train": found["train"].resident(self.device)}
        return self._loaded[fold]

    def _read(self, fold: int) -> dict[str, Samples]:
        rows = self.folds[fold]
        return {role: read_samples(self.data, rows[role]) for role in ("train", "validation") if len(rows[role])}


Task = Callable[[TrialContext], Generator[TrialResult, None, None]]  # its last result is not `running`


@dataclass(frozen=True)
class TrainTask:
    """Trains one network to its last checkpoint: in the trial's actor, or through Ray Train."""

    spec: TrainSpec
    folder: str
    fold: int = 0

    def __call__(self, context: TrialContext) -> Generator[TrialResult, None, None]:
        result, due = TrialResult(), time.monotonic() + REPORT_SECONDS
        search, epochs = self.spec.settings.tune, self.spec.settings.train.epochs
        judged = rungs(epochs) if search.search == "optuna" and search.asha else []
        with closing(self._events(context)) as happened:
            for events in happened:
                before = len(result.curve)
                for event in events:
                    if isinstance(event, str):
                        result.messages.append(event)
                    elif isinstance(event, Status):
                        result.progress, result.curve = event.done, event.curve
                if time.monotonic() > due or any(before < rung <= len(result.curve) for rung in judged):
                    result.validation_mae = result.curve[-1] if result.curve else None
                    yield result
                    result, due = (
                        TrialResult(progress=result.progress, curve=result.curve),
                        time.monotonic() + REPORT_SECONDS,
                    )
        trainer = context.last_trainer
        progress = trainer.state.progress if trainer else self.spec.final_checkpoint().progress
        kept = progress.kept(context.folds[self.fold]["validation"]["subject"].nunique())
        yield TrialResult("finished", 1.0, progress.curve, kept.validation_mae, messages=result.messages)

    def _events(self, context: TrialContext) -> Generator[list[Event], None, None]:
        if context.fit_distributed:
            yield from context.fit_distributed(self.spec, context.data, context.folds[self.fold], self.folder)
            return
        events: list[Event] = []
        context.last_trainer = trainer = Trainer(self.spec, 0, context.device, events.append, context.last_trainer)
        samples = context.samples(self.fold)
        for _ in trainer.iterate(samples["train"], samples.get("validation")):
            yield events
            events.clear()


class TrialQueue(Protocol):
    def suggest(self) -> TrialConfig | None:
        """Returns the next trial, if one can start now."""

    def on_result(self, name: str, result: TrialResult) -> bool:
        """Takes a trial's result, and returns whether the trial goes on."""


@dataclass
class TaskList:
    """A queue of trials that are all known at the start, with their progress."""

    waiting: list[str]
    show: Callable[[float, str], None]
    configs: Mapping[str, TrialConfig]  # what Tune and its callbacks show of each
    latest: dict[str, TrialResult] = field(default_factory=dict)
    logged: set[str] = field(default_factory=set)

    def suggest(self) -> TrialConfig | None:
        if not self.waiting:
            return None
        self.latest[name := self.waiting.pop(0)] = TrialResult()
        return {"name": name, **self.configs.get(name, {})}

    def on_result(self, name: str, result: TrialResult) -> bool:
        log_once(result.messages, self.logged)
        self.latest[name], total = result, len(self.latest) + len(self.waiting)
        if result.test:
            console.info(f"  {name}: test MAE {result.test['mae']:.2f}")
        running = [each.progress for each in self.latest.values() if each.state == "running"]
        ended = len(self.latest) - len(running)
        self.show((ended + sum(running)) / total, f"{ended} of {total} ended")
        return result.state == "running"


def log_once(messages: list[str], logged: set[str]) -> None:
    """Logs each message once, since every trial says the same about its step."""
    for message in messages:
        if message not in logged and not message.startswith("Resuming"):
            logged.add(message)
            console.info(f"  {message}")
