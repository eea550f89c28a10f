"""The one predictor, behind Python, the command line, batch jobs and HTTP."""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from ldlage import console
from ldlage.errors import UserError
from ldlage.images import inputs
from ldlage.images.inputs import Input, Item
from ldlage.inference import forward, store
from ldlage.inference.calibration import DEFAULT_LEVEL, Calibration
from ldlage.inference.card import ModelCard
from ldlage.inference.estimates import Estimates, Outputs, Prediction
from ldlage.inference.ood import OODDetector
from ldlage.inference.seen import Seen
from ldlage.io import storage

FILES_AT_ONCE, PIXELS_AT_ONCE = 512, 64 << 20

Decoded = tuple[str, np.ndarray | str]  # an input's name, and its pixels or what is wrong with it


@dataclass(frozen=True, repr=False)
class Model:
    url: str
    card: ModelCard
    network: nn.Module
    ood: OODDetector | None

    def __repr__(self) -> str:
        return f"<ldlage model {self.card.id}: {self.card.architecture.name} for {self.card.preprocessing}>"

    def on(self, device: str) -> "Model":
        """Returns the model on `cpu`, on `gpu`, or with `auto` on a GPU if there is one."""
        if (target := store.torch_device(device)) == next(self.network.parameters()).device.type:
            return self
        return replace(self, network=copy.deepcopy(self.network).to(target))

    def predict(self, images: Input | Iterable[Input], level: float = DEFAULT_LEVEL) -> list[Prediction]:
        """One prediction for each image or walk, in order; a bad one gets an `error` and no age.

        Takes paths or URLs (of images, folders, animations or .npy stacks), bytes, arrays and PIL images.
        """
        return list(self.stream(images, level))

    def predict_together(self, images: Input | Iterable[Input], level: float = DEFAULT_LEVEL) -> Prediction:
        """One prediction from several images or walks of one person at one age."""
        decoded = [each for chunk in self.chunks(images) for each in self.decode(chunk, inputs.CORES)]
        return self.answer_together(decoded, level)

    def stream(self, images: Input | Iterable[Input], level: float = DEFAULT_LEVEL) -> Iterator[Prediction]:
        """Yields the answers of `predict` as they come."""
        self.card.check_level(level)
        for chunk in self.chunks(images):
            yield from self.answer(self.decode(chunk, inputs.CORES), level)

    def chunks(self, images: Input | Iterable[Input]) -> Iterator[list[Item]]:
        """Divides the inputs into lists that are decoded at once. A walk counts as its frames."""
        most = min(FILES_AT_ONCE, PIXELS_AT_ONCE // math.prod(self.card.preprocessing.shape))
        chunk, files = [], 0
        for item in inputs.expand(images, walks=self.card.preprocessing.kind == "gei"):
            chunk.append(item)
            if (files := files + item.files) >= most:
                yield chunk
                chunk, files = [], 0
        if chunk:
            yield chunk

    def decode(self, items: Sequence[Item], cores: int = 1) -> list[Decoded]:
        return [
            *zip((item.source for item in items), inputs.decode(items, self.card.preprocessing, cores), strict=True)
        ]

    def outputs_for(self, decoded: Sequence[Decoded]) -> Outputs:
        """Runs the network on the inputs that could be decoded."""
        good = [pixels for _, pixels in decoded if isinstance(pixels, np.ndarray)]
        return self.outputs([np.stack(good)] if good else [])

    @torch.inference_mode()
    def outputs(self, batches: Iterable[np.ndarray]) -> Outputs:
        """Runs the network on batches of pixels as `prepare` stores them, (n, H, W, C) uint8."""
        found, ood_scores = [torch.empty(0, self.card.architecture.bins)], [torch.empty(0)]
        for pixels in map(torch.from_numpy, batches):
            found.append(forward.logits(self.network, [pixels], self.card.fp16))
            if self.ood:
                ood_scores += map(self.ood, forward.in_batches(pixels, pixels.device))
        return Outputs(torch.cat(found).numpy(), (torch.cat(ood_scores) > 1).numpy() if self.ood else None)

    def answer(self, decoded: Sequence[Decoded], level: float, outputs: Outputs | None = None) -> list[Prediction]:
        """Makes a prediction of each input. A server, which batches its callers, brings the `outputs`."""
        answers = _answers(outputs or self.outputs_for(decoded), self.card.calibration, level)
        return [
            Prediction(source, error=pixels) if isinstance(pixels, str) else Prediction(source, *next(answers))
            for source, pixels in decoded
        ]

    def answer_together(self, decoded: Sequence[Decoded], level: float, outputs: Outputs | None = None) -> Prediction:
        if not decoded:
            raise UserError("Give at least one image.")
        if len(decoded) == 1:
            return self.answer(decoded, level, outputs)[0]
        source = f"{decoded[0][0]} and {len(decoded) - 1:,} more"
        if errors := [f"{name}: {pixels}" for name, pixels in decoded if isinstance(pixels, str)]:
            return Prediction(source, error=errors[0])
        self.card.check_level(level, together=True)
        pooled = (outputs or self.outputs_for(decoded)).pooled(np.zeros(len(decoded), int))
        return Prediction(source, *next(_answers(pooled, self.card.calibration_together, level)))

    def seen(self) -> Seen:
        if (seen := store.read_seen(self.url)) is None:
            console.info(f"{self.url} has no {store.SEEN}, so nobody whom it has seen can be left out.")
        return seen or Seen()


def _answers(outputs: Outputs, calibration: Calibration | None, level: float) -> Iterator[tuple]:
    """Yields each image's fields of a Prediction, after its source."""
    found = Estimates.of(outputs.logits, calibration)
    nothing = [None] * len(found.age)
    bounds = calibration.interval(found.p, found.age, level) if calibration else None
    lower, upper = (outputs.unless_unfamiliar(bound) for bound in bounds) if bounds else (nothing, nothing)
    flags = nothing if outputs.unfamiliar is None else outputs.unfamiliar.tolist()
    return zip(found.age.tolist(), found.std.tolist(), lower, upper, found.p, nothing, flags, strict=True)


def load(path: storage.PathLike, device: str | None = None) -> Model:
    """Opens a model folder, or a run that holds one. `device` is `cpu`, `gpu` or torch's name; by default, any GPU."""
    card = store.read_card(url := store.find(path))
    network = store.restore(card.architecture, card.preprocessing, store.read_weights(url, card), device)
    return Model(url, card, network, store.read_ood(url, card))
