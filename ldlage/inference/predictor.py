"""The one predictor, behind Python, the command line, batch jobs and HTTP."""

import copy
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import nn

from ldlage import console
from ldlage.errors import UserError
from ldlage.images import inputs
from ldlage.images.inputs import Decoded, Input, Item
from ldlage.inference import forward, store, together
from ldlage.inference.calibration import DEFAULT_LEVEL
from ldlage.inference.card import ModelCard
from ldlage.inference.estimates import Outputs, Prediction
from ldlage.inference.ood import OODDetector
from ldlage.inference.options import PredictOptions
from ldlage.inference.seen import Seen
from ldlage.io import storage
from ldlage.models import user_code

FILES_AT_ONCE, PIXELS_AT_ONCE = 512, 64 << 20

Inputs = Input | Iterable[Input]


@dataclass(frozen=True, repr=False)
class Model:
    url: str
    card: ModelCard
    network: nn.Module
    ood: OODDetector | None
    code: user_code.UserCode | None = None

    def __repr__(self) -> str:
        return f"<ldlage model {self.card.id}: {self.card.architecture.name} for {self.card.preprocessing}>"

    def on(self, device: str) -> "Model":
        """Returns the model on `cpu`, on `gpu`, or with `auto` on a GPU if there is one."""
        if (target := store.torch_device(device)) == next(self.network.parameters()).device.type:
            return self
        return replace(self, network=copy.deepcopy(self.network).to(target))

    def predict(
        self,
        images: Inputs,
        level: float = DEFAULT_LEVEL,
        *,
        at_least: int | None = None,
        risk: float | None = None,
        embeddings: bool = False,
    ) -> list[Prediction]:
        """Returns a prediction for each image or walk, in order; a bad one gets an `error` and no age.

        Takes paths or URLs (of images, folders, videos, animations or .npy stacks), bytes, arrays and PIL images.
        `at_least` adds an age check, which at most the share `risk` of younger people pass; by default, 0.02.
        `embeddings` adds what the network's last layer reads.
        """
        return list(self.stream(images, level, at_least=at_least, risk=risk, embeddings=embeddings))

    def predict_together(
        self, images: Inputs, level: float = DEFAULT_LEVEL, *, at_least: int | None = None, risk: float | None = None
    ) -> Prediction:
        """Returns one prediction from several images or walks of one person at one age."""
        decoded = [each for chunk in self.chunks(images) for each in self.decode(chunk, inputs.CORES)]
        options = PredictOptions(level, together=len(decoded) > 1, at_least=at_least, risk=risk)
        options.check(self.card)
        return self.answer_together(decoded, options)

    def stream(
        self,
        images: Inputs,
        level: float = DEFAULT_LEVEL,
        *,
        at_least: int | None = None,
        risk: float | None = None,
        embeddings: bool = False,
    ) -> Iterator[Prediction]:
        """Yields the answers of `predict` as they come."""
        options = PredictOptions(level, at_least=at_least, risk=risk, embeddings=embeddings)
        options.check(self.card)
        for chunk in self.chunks(images):
            yield from self.answer(self.decode(chunk, inputs.CORES), options)

    def chunks(self, images: Inputs) -> Iterator[list[Item]]:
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
        return [*inputs.decode(items, self.card.preprocessing, cores)]

    def outputs_for(self, decoded: Sequence[Decoded]) -> Outputs:
        """Runs the network on the inputs that could be decoded."""
        good = [pixels for _, pixels, _ in decoded if isinstance(pixels, np.ndarray)]
        return self.outputs([np.stack(good)] if good else [])

    def outputs(self, batches: Iterable[np.ndarray]) -> Outputs:
        """Runs the network on batches of pixels as `prepare` stores them, (n, H, W, C) uint8."""
        batches = iter(batches)
        if (first := next(batches, None)) is None:
            return Outputs(np.empty((0, self.card.architecture.bins)), np.empty(0, bool) if self.ood else None)
        batches = itertools.chain([first], batches)
        if self.ood:
            return self.ood.outputs(self.network, batches, self.card.fp16)
        return Outputs(forward.logits(self.network, batches, self.card.fp16).numpy(), None)

    def answer(
        self, decoded: Sequence[Decoded], options: PredictOptions, outputs: Outputs | None = None
    ) -> list[Prediction]:
        """Makes a prediction of each input. A server, which batches its callers, brings the `outputs`."""
        good = [source for source, pixels, _ in decoded if not isinstance(pixels, str)]
        answers = iter(options.predictions(good, outputs or self.outputs_for(decoded), self.card.calibration))
        if options.embeddings and good:
            images = np.stack([pixels for _, pixels, _ in decoded if not isinstance(pixels, str)])
            pairs = zip(answers, forward.embeddings(self.network, images).numpy(), strict=True)
            answers = (replace(answer, embedding=embedding) for answer, embedding in pairs)
        return [
            options.failure(name, pixels) if isinstance(pixels, str) else next(answers).noting(note)
            for name, pixels, note in decoded
        ]

    def answer_together(
        self, decoded: Sequence[Decoded], options: PredictOptions, outputs: Outputs | None = None
    ) -> Prediction:
        """Makes one prediction of all the inputs, which fails if any of them is bad."""
        if not decoded:
            raise UserError("Give at least one image.")
        sources = [each.source for each in decoded]
        for source, pixels, _ in decoded:
            if isinstance(pixels, str):
                return options.failure(together.name(sources), f"{source}: {pixels}" if sources[1:] else pixels)
        answer = together.predict(self.card, sources, outputs or self.outputs_for(decoded), options)
        return answer.noting(*(f"{source}: {note}" for source, _, note in decoded if note))

    @property
    def embedding_size(self) -> int:
        return forward.embeddings(self.network, np.zeros((1, *self.card.preprocessing.shape), np.uint8)).shape[1]

    def seen(self) -> Seen:
        if (seen := store.read_seen(self.url)) is None:
            console.info(f"{self.url} has no {store.SEEN}, so nobody whom it has seen can be left out.")
        return seen or Seen()


@user_code.applied
def load(path: storage.PathLike, device: str | None = None, *, code: user_code.Source = None) -> Model:
    """Opens a model folder, or a run that holds one. `device` is `cpu`, `gpu` or torch's name; by default, any GPU.

    A model whose network or loss is the user's own needs that file as `code`, unchanged.
    """
    card = store.read_card(url := store.find(path))
    own = user_code.matching(card.architecture.code, url)
    network = store.restore(card.architecture, card.preprocessing, store.read_weights(url, card), device, own)
    return Model(url, card, network, store.read_ood(url, card), own)
