"""A run's state at one step, as one safetensors file."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import safetensors.torch
import torch
from pydantic import BaseModel
from safetensors import SafetensorError
from torch import Tensor

from ldlage.inference.card import Epoch
from ldlage.io import records, storage

FORMAT_VERSION = 1
KEPT = 2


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
        """The last epoch, unless the best beats it by a standard error: about MAE / sqrt(subjects).

        Otherwise a few dozen subjects would often pick an early, lucky epoch.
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
    best_weights: dict[str, Tensor]  # empty without validation subjects

    def chosen(self, validation_subjects: int) -> tuple[int, dict[str, Tensor]]:
        """The epoch that the model keeps, and its weights."""
        kept = self.progress.kept(validation_subjects)
        return kept.epoch, self.weights if kept is self.progress.history[-1] else self.best_weights


def serialise(tensors: Mapping[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()})


@dataclass(frozen=True)
class Checkpoints:
    folder: str

    def urls(self) -> list[str]:
        """Newest first."""
        names = (name for name in storage.files(self.folder) if name.startswith("step-"))
        return [storage.join(self.folder, name) for name in sorted(names, reverse=True)]

    def save(self, checkpoint: Checkpoint) -> None:
        record = bytearray(checkpoint.progress.model_dump_json().encode())
        tensors = {"progress": torch.frombuffer(record, dtype=torch.uint8)}
        for part in ("weights", "optimizer", "best_weights"):
            tensors |= {f"{part}:{name}": tensor for name, tensor in getattr(checkpoint, part).items()}
        url = storage.join(self.folder, f"step-{checkpoint.progress.step:09d}.safetensors")
        storage.write(url, serialise(tensors))
        for old in [other for other in self.urls() if other < url][KEPT - 1 :]:
            storage.remove(old)

    def latest(self, tell: Callable[[str], None]) -> Checkpoint | None:
        for url in self.urls():
            try:
                return _read(url)
            except SafetensorError:
                tell(f"Passing over {url}, which is damaged.")
        return None


class Uploader:
    """Saves in the background. Training waits only for a copy, unless the checkpoint before is still on its way."""

    def __init__(self, checkpoints: Checkpoints) -> None:
        self._checkpoints, self._thread = checkpoints, ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None

    def start(self, checkpoint: Checkpoint) -> None:
        self.finish()
        parts = checkpoint.weights, checkpoint.optimizer, checkpoint.best_weights
        copies = ({name: tensor.detach().to("cpu", copy=True) for name, tensor in part.items()} for part in parts)
        frozen = Checkpoint(checkpoint.progress.model_copy(deep=True), *copies)
        self._saving = self._thread.submit(self._checkpoints.save, frozen)

    def finish(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        self.finish()


def _read(url: str) -> Checkpoint:
    tensors = safetensors.torch.load(storage.read(url))
    progress = Progress.model_validate_json(tensors.pop("progress").numpy().tobytes())
    records.check_version(progress.model_dump(), FORMAT_VERSION, url)
    parts: dict[str, dict[str, Tensor]] = {"weights": {}, "optimizer": {}, "best_weights": {}}
    for key, tensor in tensors.items():
        part, _, name = key.partition(":")
        parts[part][name] = tensor
    return Checkpoint(progress, **parts)
