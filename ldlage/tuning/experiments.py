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
from ldlage.runtime.tasks import Bench, Fit, News
from ldlage.training.loop import Job

FORMAT_VERSION = 1
RESULT, ANSWERS = "result.json", "answers.safetensors"
NETWORK_CHANGES: dict[str, dict[str, Any]] = {  # from the paper's recipe
    "ldl": {},
    "regression": {},
    **{f"sigma-{sigma}": {"loss.sigma": sigma} for sigma in (2, 3, 5, 10)},
    "kl-only": {"loss.mae_weight": 0},
    "mae-only": {"loss.kl_weight": 0},
}


class Result(BaseModel):
    """Written after the answers: `age` for each test image and, with a distribution, `log_p` and `std`."""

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


def read(folder: str) -> tuple[Result, dict[str, np.ndarray]]:
    result = records.read(storage.join(folder, RESULT), Result, FORMAT_VERSION)
    return result, {} if result.error else safetensors.numpy.load(storage.read(storage.join(folder, ANSWERS)))


@dataclass(frozen=True)
class Network:
    job: Job
    folder: str

    def __call__(self, bench: Bench) -> Generator[News, None, None]:
        for news in Fit(self.job, self.folder)(bench):
            yield dataclasses.replace(news, state="running")
        network = self.job.network().to(bench.device)
        network.load_state_dict(self.job.final_checkpoint().weights)
        outputs = forward.logits(network, bench.data.pixels(bench.folds[0]["test"])).numpy()
        if self.job.regress_from is None:
            found = Estimates.of(outputs, None)
            Result().save(self.folder, age=found.age, log_p=found.log_p, std=found.std)
        else:
            Result().save(self.folder, age=outputs[:, 0])
        yield News("finished", 1.0)


@dataclass(frozen=True)
class Classical:
    name: str
    bins: int
    folder: str

    def __call__(self, bench: Bench) -> Generator[News, None, None]:
        working = METHODS[self.name].answer(bench.data, bench.folds[0]["train"], bench.folds[0]["test"], bench.device)
        try:
            while True:
                yield News(done=next(working))
        except StopIteration as end:
            found = end.value
        answers = {"age": found.age}
        if found.std is not None:
            z = (np.arange(self.bins) - found.age[:, None]) / found.std[:, None]
            answers |= {"std": found.std, "log_p": torch.from_numpy(-(z**2) / 2).log_softmax(1).numpy()}
        Result(chosen=found.chosen, variance_kept=found.variance_kept).save(self.folder, **answers)
        yield News("finished", 1.0)
