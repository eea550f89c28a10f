"""One method with one seed, as a task that leaves its answers for the test images."""

import dataclasses
import time
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
import torch
from pydantic import BaseModel

from ldlage.baselines.methods import METHODS
from ldlage.evaluation.comparison import Answers, mean_scores, score_answers
from ldlage.evaluation.metrics import given_interval
from ldlage.inference.calibration import DEFAULT_LEVEL
from ldlage.inference.estimates import Estimates
from ldlage.inference.predictor import load
from ldlage.io import records, storage
from ldlage.training.plan import ModelPlan
from ldlage.tuning.tasks import TrainTask, TrialContext, TrialResult

FORMAT_VERSION = 1
RESULT, ANSWERS = "result.json", "answers.safetensors"


class Outcome(BaseModel):
    """How an experiment ended. It is written after the answers."""

    format_version: int = FORMAT_VERSION
    chosen: dict[str, float] = {}  # on validation subjects
    variance_kept: float | None = None  # by the principal components
    seconds: float | None = None  # of training; for a classical method, of answering too
    parameters: int | None = None  # of a network
    error: str | None = None  # it diverged, and has no answers

    def save(self, folder: str, **answers: np.ndarray) -> None:
        if answers:
            arrays = {name: np.ascontiguousarray(array, np.float32) for name, array in answers.items()}
            storage.write(storage.join(folder, ANSWERS), safetensors.numpy.save(arrays))
        records.write(storage.join(folder, RESULT), self.model_dump())
        for checkpoints in ("checkpoints", "members"):
            storage.remove(storage.join(folder, checkpoints))


def has_ended(folder: str) -> bool:
    return storage.exists(storage.join(folder, RESULT))


def read(folder: str) -> tuple[Outcome, Answers]:
    result = records.read(storage.join(folder, RESULT), Outcome, FORMAT_VERSION)
    return result, {} if result.error else safetensors.numpy.load(storage.read(storage.join(folder, ANSWERS)))


@dataclass(frozen=True)
class NetworkExperiment:
    """Makes a model as `train` does, and takes the answers that `predict` would give."""

    plan: ModelPlan
    keeps_model: bool

    def __call__(self, context: TrialContext) -> Generator[TrialResult, None, None]:
        plan, members = self.plan, self.plan.members()
        for done, spec in enumerate(members):
            for result in TrainTask(spec, plan.folder)(context):
                yield dataclasses.replace(result, state="running", progress=(done + result.progress) / len(members))
        checkpoints = [spec.final_checkpoint() for spec in members]
        plan.save_model(checkpoints)

        model = load(plan.model, plan.device, code=plan.spec.code)
        outputs, calibration = model.outputs(plan.data.pixels(plan.rows["test"])), model.card.calibration
        found = Estimates.of(outputs.logits, calibration)
        answers = {"age": found.age, "log_p": found.log_p, "std": found.std}
        if calibration:
            answers["lower"], answers["upper"] = given_interval(found, calibration, DEFAULT_LEVEL, outputs.unfamiliar)
        if not self.keeps_model:
            storage.remove(plan.model)
        images = plan.spec.batch_plan.steps * plan.spec.batch_plan.batch_size
        outcome = Outcome(  # from the history, which has the time before any resumption too
            seconds=sum(images / epoch.images_per_second for each in checkpoints for epoch in each.progress.history),
            parameters=sum(weights.numel() for weights in model.network.parameters()),
        )
        yield _finish(outcome, answers, plan.folder, context)


@dataclass(frozen=True)
class BaselineExperiment:
    name: str
    bins: int
    folder: str

    def __call__(self, context: TrialContext) -> Generator[TrialResult, None, None]:
        rows, began = context.folds[0], time.monotonic()
        working = METHODS[self.name].answer(context.data, rows["train"], rows["test"], context.device)
        try:
            while True:
                yield TrialResult(progress=next(working))
        except StopIteration as end:
            found = end.value
        answers = {"age": found.age}
        if found.std is not None:
            z = (np.arange(self.bins) - found.age[:, None]) / found.std[:, None]
            answers |= {"std": found.std, "log_p": torch.from_numpy(-(z**2) / 2).log_softmax(1).numpy()}
        outcome = Outcome(chosen=found.chosen, variance_kept=found.variance_kept, seconds=time.monotonic() - began)
        yield _finish(outcome, answers, self.folder, context)


def _finish(outcome: Outcome, answers: Answers, folder: str, context: TrialContext) -> TrialResult:
    outcome.save(folder, **answers)
    rows = context.folds[0]["test"]
    return TrialResult("finished", 1.0, test=mean_scores(score_answers(answers, rows), rows))
