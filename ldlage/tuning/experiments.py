"""The gait paper's experiments, as tasks that leave their answers for the test images."""

import dataclasses
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from pydantic import BaseModel

from ldlage.baselines.methods import METHODS
from ldlage.inference import forward
from ldlage.inference.estimates import Estimates
from ldlage.io import records, storage
from ldlage.training.trainer import TrainSpec
from ldlage.tuning.tasks import TrainTask, TrialContext, TrialResult

FORMAT_VERSION = 1
RESULT, ANSWERS = "result.json", "answers.safetensors"
NETWORK_CHANGES: dict[str, dict[str, Any]] = {  # from the paper's recipe
    "ldl": {},
    "regression": {},
    **{f"sigma-{sigma}": {"loss.sigma": sigma} for sigma in (2, 3, 5, 10)},
    "kl-only": {"loss.mae_weight": 0},
    "mae-only": {"loss.kl_weight": 0},
}


class Outcome(BaseModel):
    """How an experiment ended. It is written after the answers: `age` and, with a distribution, `log_p` and `std`."""

    format_version: int = FORMAT_VERSION
    chosen: dict[str, float] = {}  # on validation subjects
    variance_kept: float | None = None  # by the principal components
    error: str | None = None  # it diverged, and has no answers

    def save(self, folder: str, **answers: np.ndarray) -> None:
        if answers:
            arrays = {name: np.ascontiguousarray(array, np.float32) for name, array in answers.items()}
            storage.write(storage.join(folder, ANSWERS), safetensors.numpy.save(arrays))
        records.write(storage.join(folder, RESULT), self.model_dump())
        storage.remove(storage.join(folder, "checkpoints"))


def read(folder: str) -> tuple[Outcome, dict[str, np.ndarray]]:
    result = records.read(storage.join(folder, RESULT), Outcome, FORMAT_VERSION)
    return result, {} if result.error else safetensors.numpy.load(storage.read(storage.join(folder, ANSWERS)))


@dataclass(frozen=True)
class NetworkExperiment:
    spec: TrainSpec
    folder: str

    def __call__(self, context: TrialContext) -> Generator[TrialResult, None, None]:
        for result in TrainTask(self.spec, self.folder)(context):
            yield dataclasses.replace(result, state="running")
        network = self.spec.build_network().to(context.device)
        network.load_state_dict(self.spec.final_checkpoint().weights)
        outputs = forward.logits(
            network, context.data.pixels(context.folds[0]["test"]), self.spec.settings.train.tuned
        ).numpy()
        if self.spec.regress_from is None:
            found = Estimates.of(outputs, None)
            Outcome().save(self.folder, age=found.age, log_p=found.log_p, std=found.std)
        else:
            Outcome().save(self.folder, age=outputs[:, 0])
        yield TrialResult("finished", 1.0)


@dataclass(frozen=True)
class BaselineExperiment:
    name: str
    bins: int
    folder: str

    def __call__(self, context: TrialContext) -> Generator[TrialResult, None, None]:
        working = METHODS[self.name].answer(
            context.data, context.folds[0]["train"], context.folds[0]["test"], context.device
        )
        try:
            while True:
                yield TrialResult(progress=next(working))
        except StopIteration as end:
            found = end.value
        answers = {"age": found.age}
        if found.std is not None:
            z = (np.arange(self.bins) - found.age[:, None]) / found.std[:, None]
            answers |= {"std": found.std, "log_p": torch.from_numpy(-(z**2) / 2).log_softmax(1).numpy()}
        Outcome(chosen=found.chosen, variance_kept=found.variance_kept).save(self.folder, **answers)
        yield TrialResult("finished", 1.0)
