"""A model folder, and the one predictor behind Python and the command line."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import safetensors.torch
import torch
from torch import nn

from ldlage import storage
from ldlage.data.inputs import Input, Item, expand
from ldlage.errors import BadInput, UserError
from ldlage.models import networks
from ldlage.models.calibration import DEFAULT_LEVEL
from ldlage.models.card import FORMAT_VERSION, Card
from ldlage.models.estimates import Estimates, Prediction
from ldlage.models.seen import Seen

CARD, WEIGHTS, SEEN = "model.json", "weights.safetensors", "seen.json"
ITEMS_AT_ONCE = 256


@dataclass(frozen=True, repr=False)
class Model:
    url: str
    card: Card
    network: nn.Module

    def __repr__(self) -> str:
        return f"<ldlage model {self.card.id}: {self.card.architecture.name} for {self.card.preprocessing}>"

    def predict(self, images: Input | Iterable[Input], level: float = DEFAULT_LEVEL) -> list[Prediction]:
        """One prediction for each image or walk, in order; a bad one gets an `error` and no age.

        Takes paths or URLs (of images, folders, animations or .npy stacks), bytes, arrays and PIL images.
        """
        return list(self.stream(images, level))

    def stream(self, images: Input | Iterable[Input], level: float = DEFAULT_LEVEL) -> Iterator[Prediction]:
        """`predict`, as results come."""
        self.card.check_level(level)
        items = expand(images, walks=self.card.preprocessing.kind == "gei")
        while batch := [self._decode(item) for item in itertools.islice(items, ITEMS_AT_ONCE)]:
            good = [pixels for _, pixels in batch if isinstance(pixels, np.ndarray)]
            answers = self._answers(np.stack(good), level) if good else iter(())
            for source, pixels in batch:
                yield (
                    Prediction(source, error=pixels) if isinstance(pixels, str) else Prediction(source, *next(answers))
                )

    def estimate(self, batches: Iterable[np.ndarray]) -> Estimates:
        """From pixels as `prepare` stores them, (n, H, W, C) uint8."""
        return Estimates.of(logits(self.network, batches), self.card.calibration)

    def seen(self) -> Seen:
        return storage.read_record(storage.join(self.url, SEEN), Seen)

    def _decode(self, item: Item) -> tuple[str, np.ndarray | str]:
        try:
            return item.source, item.pixels(self.card.preprocessing)
        except BadInput as error:
            return item.source, str(error)

    def _answers(self, pixels: np.ndarray, level: float) -> Iterator[tuple]:
        found = self.estimate([pixels])
        lower = upper = np.full(len(pixels), None)
        if self.card.calibration:
            lower, upper = self.card.calibration.interval(found.p, found.age, level)
        return zip(found.age.tolist(), found.std.tolist(), lower.tolist(), upper.tolist(), found.p, strict=True)


def logits(network: nn.Module, batches: Iterable[np.ndarray]) -> np.ndarray:
    return torch.cat([networks.logits(network, torch.from_numpy(pixels)) for pixels in batches]).numpy()


def restore(name: str, shape: networks.Shape, bins: int, weights: bytes, device: str | None) -> nn.Module:
    network = networks.build(name, shape, bins)
    network.load_state_dict(safetensors.torch.load(weights))
    return network.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))


def save(url: str, card: Card, weights: bytes, seen: Seen) -> None:
    storage.write(storage.join(url, WEIGHTS), weights)
    storage.write_json(storage.join(url, SEEN), seen.model_dump())
    storage.write_json(storage.join(url, CARD), card.model_dump(mode="json"))  # last: now it is a model


def read_card(url: str) -> Card:
    return storage.read_record(storage.join(url, CARD), Card, FORMAT_VERSION)


def load(path: storage.PathLike, device: str | None = None) -> Model:
    """Opens a model folder, or a run that holds one. It runs on a GPU if there is one, or on a torch `device`."""
    given = storage.locate(path)
    url = next((at for at in (given, storage.join(given, "model")) if storage.exists(storage.join(at, CARD))), None)
    if url is None:
        raise UserError(f"{given} holds no model. Name a model folder, or a finished run of `train` or `tune`.")
    card = read_card(url)
    weights = storage.read(storage.join(url, WEIGHTS))
    if hashlib.sha256(weights).hexdigest() != card.weights_sha256:
        raise UserError(f"{storage.join(url, WEIGHTS)} is damaged, or from another model. Restore it from a copy.")
    name, bins = card.architecture.name, card.architecture.bins
    if name not in networks.NETWORKS:
        raise UserError(f"{url} needs the network {name!r}, which this ldlage lacks. Upgrade ldlage.")
    return Model(url, card, restore(name, card.preprocessing.shape, bins, weights, device))


def predict(model: storage.PathLike, images: Input | Iterable[Input], level: float = DEFAULT_LEVEL) -> list[Prediction]:
    """`load(model).predict(images, level)`."""
    return load(model).predict(images, level)
