"""The one predictor, behind Python, the command line, batch jobs and HTTP."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from ldlage import console, storage
from ldlage.data.inputs import Input, Item, expand
from ldlage.errors import BadInput, UserError
from ldlage.models import folder, networks
from ldlage.models.calibration import DEFAULT_LEVEL, Calibration
from ldlage.models.card import Card
from ldlage.models.estimates import Estimates, Outputs, Prediction
from ldlage.models.familiarity import Familiarity
from ldlage.models.seen import Seen

ITEMS_AT_ONCE = 256

Decoded = tuple[str, np.ndarray | str]  # an input's name, and its pixels or what is wrong with it


@dataclass(frozen=True, repr=False)
class Model:
    url: str
    card: Card
    network: nn.Module
    familiarity: Familiarity | None

    def __repr__(self) -> str:
        return f"<ldlage model {self.card.id}: {self.card.architecture.name} for {self.card.preprocessing}>"

    def predict(self, images: Input | Iterable[Input], level: float = DEFAULT_LEVEL) -> list[Prediction]:
        """One prediction for each image or walk, in order; a bad one gets an `error` and no age.

        Takes paths or URLs (of images, folders, animations or .npy stacks), bytes, arrays and PIL images.
        """
        return list(self.stream(images, level))

    def predict_together(self, images: Input | Iterable[Input], level: float = DEFAULT_LEVEL) -> Prediction:
        """One prediction from several images or walks of one person at one age."""
        decoded = self.decode([*self.items(images)])
        return self.answer_together(decoded, self.outputs_for(decoded), level)

    def stream(self, images: Input | Iterable[Input], level: float = DEFAULT_LEVEL) -> Iterator[Prediction]:
        """`predict`, as results come."""
        self.card.check_level(level)
        items = self.items(images)
        while decoded := self.decode([*itertools.islice(items, ITEMS_AT_ONCE)]):
            yield from self.answer(decoded, self.outputs_for(decoded), level)

    def items(self, images: Input | Iterable[Input]) -> Iterator[Item]:
        return expand(images, walks=self.card.preprocessing.kind == "gei")

    def decode(self, items: Sequence[Item]) -> list[Decoded]:
        def one(item: Item) -> Decoded:
            try:
                return item.source, item.pixels(self.card.preprocessing)
            except BadInput as error:
                return item.source, str(error)

        if not any(storage.in_bucket(item.url or "") for item in items):
            return [*map(one, items)]
        with ThreadPoolExecutor(storage.DOWNLOADS) as pool:
            return [*pool.map(one, items)]

    def outputs_for(self, decoded: Sequence[Decoded]) -> Outputs:
        """For those that have pixels."""
        good = [pixels for _, pixels in decoded if isinstance(pixels, np.ndarray)]
        return self.outputs([np.stack(good)] if good else [])

    @torch.inference_mode()
    def outputs(self, batches: Iterable[np.ndarray]) -> Outputs:
        """From pixels as `prepare` stores them, (n, H, W, C) uint8."""
        found, strangeness = [torch.empty(0, self.card.architecture.bins)], [torch.empty(0)]
        for pixels in map(torch.from_numpy, batches):
            found.append(networks.logits(self.network, pixels))
            if self.familiarity:
                strangeness += map(self.familiarity, networks.in_batches(pixels, pixels.device))
        return Outputs(torch.cat(found).numpy(), (torch.cat(strangeness) > 1).numpy() if self.familiarity else None)

    def answer(self, decoded: Sequence[Decoded], outputs: Outputs, level: float) -> list[Prediction]:
        answers = _answers(outputs, self.card.calibration, level)
        return [
            Prediction(source, error=pixels) if isinstance(pixels, str) else Prediction(source, *next(answers))
            for source, pixels in decoded
        ]

    def answer_together(self, decoded: Sequence[Decoded], outputs: Outputs, level: float) -> Prediction:
        if not decoded:
            raise UserError("Give at least one image.")
        if len(decoded) == 1:
            return self.answer(decoded, outputs, level)[0]
        source = f"{decoded[0][0]} and {len(decoded) - 1:,} more"
        if errors := [f"{name}: {pixels}" for name, pixels in decoded if isinstance(pixels, str)]:
            return Prediction(source, error=errors[0])
        self.card.check_level(level, together=True)
        pooled = outputs.pooled(np.zeros(len(decoded), int))
        return Prediction(source, *next(_answers(pooled, self.card.calibration_together, level)))

    def seen(self) -> Seen:
        if (seen := folder.read_seen(self.url)) is None:
            console.say(f"{self.url} has no {folder.SEEN}, so nobody whom it has seen can be left out.")
        return seen or Seen()


def _answers(outputs: Outputs, calibration: Calibration | None, level: float) -> Iterator[tuple]:
    """The fields of a Prediction, after its source."""
    found = Estimates.of(outputs.logits, calibration)
    nothing = [None] * len(found.age)
    bounds = calibration.interval(found.p, found.age, level) if calibration else None
    lower, upper = (outputs.unless_unfamiliar(bound) for bound in bounds) if bounds else (nothing, nothing)
    flags = nothing if outputs.unfamiliar is None else outputs.unfamiliar.tolist()
    return zip(found.age.tolist(), found.std.tolist(), lower, upper, found.p, nothing, flags, strict=True)


def logits(network: nn.Module, batches: Iterable[np.ndarray]) -> np.ndarray:
    return torch.cat([networks.logits(network, torch.from_numpy(pixels)) for pixels in batches]).numpy()


def load(path: storage.PathLike, device: str | None = None) -> Model:
    """Opens a model folder, or a run that holds one. It runs on a GPU if there is one, or on a torch `device`."""
    card = folder.read_card(url := folder.find(path))
    network = folder.restore(card.architecture, card.preprocessing, folder.read_weights(url, card), device)
    return Model(url, card, network, folder.read_familiarity(url, card))
