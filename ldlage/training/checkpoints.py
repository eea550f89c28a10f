"""A run's state at one step, as one safetensors file."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import safetensors.torch
import torch
from pydantic import BaseModel
from safetensors import SafetensorError
from torch import Tensor

from ldlage.inference.card import Epoch
from ldlage.io import records, storage

FORMAT_VERSION = 1
KEPT = 2
PARTS = ("weights", "optimizer", "best_weights")


class Progress(BaseModel):
    format_version: int = FORMAT_VERSION
    step: int = 0  # steps done
    epoch_loss: float = 0.0  # their sum, in the current epoch
    history: list[Epoch] = []
    best: Epoch | None = None  # by validation MAE

    @property
    def curve(self) -> list[float]:
        return [epoch.validation_mae for epoch in self.history if epoch.validation_mae is not None]

    def kept(self, validation_subjects: int) -> Epoch:
        """The epoch that a finished run keeps: the last, unless the best beats it by a standard error.

        That is about MAE / sqrt(subjects). Otherwise a few dozen subjects would often pick an early, lucky epoch.
        """
        last, best = self.history[-1], self.best
        if best and (last.validation_mae or 0) > (best.validation_mae or 0) * (1 + validation_subjects**-0.5):
            return best
        return last


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    weights: dict[str, Tensor]
    optimizer: dict[str, Tensor]
    best_weights: dict[str, Tensor]

    def chosen(self, epochs: int, validation_subjects: int) -> tuple[int, dict[str, Tensor]]:
        """Returns the epoch that a model takes, and its weights. A run that stopped early gives its best so far."""
        progress = self.progress
        kept = progress.kept(validation_subjects) if len(progress.history) == epochs else progress.best
        if kept is not None and kept is progress.best:
            return kept.epoch, self.best_weights
        return len(progress.history), self.weights

    def to_bytes(self) -> bytes:
        record = bytearray(self.progress.model_dump_json().encode())
        tensors = {"progress": torch.frombuffer(record, dtype=torch.uint8)}
        for part in PARTS:
            tensors |= {f"{part}:{name}": tensor for name, tensor in getattr(self, part).items()}
        return serialise(tensors)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        tensors = safetensors.torch.load(data)
        progress = Progress.model_validate_json(tensors.pop("progress").numpy().tobytes())
        parts: dict[str, dict[str, Tensor]] = {part: {} for part in PARTS}
        for key, tensor in tensors.items():
            part, _, name = key.partition(":")
            parts.setdefault(part, {})[name] = tensor
        return cls(progress, *(parts[part] for part in PARTS))


def serialise(tensors: Mapping[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()})


@dataclass(frozen=True)
class CheckpointStore:
    folder: str

    def urls(self) -> list[str]:
        """Lists the checkpoints, newest first."""
        names = (name for name in storage.files(self.folder) if name.startswith("step-"))
        return [storage.join(self.folder, name) for name in sorted(names, reverse=True)]

    def save(self, checkpoint: Checkpoint) -> None:
        url = storage.join(self.folder, f"step-{checkpoint.progress.step:09d}.safetensors")
        storage.write(url, checkpoint.to_bytes())
        for old in [other for other in self.urls() if other < url][KEPT - 1 :]:
            storage.remove(old)

    def latest(self, log: Callable[[str], None]) -> Checkpoint | None:
        for url in self.urls():
            try:
                checkpoint = Checkpoint.from_bytes(storage.read(url))
            except SafetensorError:
                log(f"Passing over {url}, which is damaged.")
            else:
                records.check_version(checkpoint.progress.model_dump(), FORMAT_VERSION, url)
                return checkpoint
        return None


class AsyncSaver:
    """Saves checkpoints on a thread. Training waits only if the one before is still on its way."""

    def __init__(self, store: CheckpointStore) -> None:
        self._store, self._thread = store, ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None

    def save(self, checkpoint: Checkpoint) -> None:
        self.wait()
        self._saving = self._thread.submit(self._store.save, checkpoint)

    def wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()
