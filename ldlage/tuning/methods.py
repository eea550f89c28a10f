"""The methods of a comparison, from the names and files that a user gives."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, Self

import torch

from ldlage import console
from ldlage.baselines.methods import METHODS
from ldlage.config import LOSS_NAMES, NETWORK_NAMES, OWN_NAME, Overrides, Settings
from ldlage.data.dataset import Dataset
from ldlage.errors import UserError
from ldlage.io import storage, suffixes
from ldlage.io.recipes import load_settings, shipped
from ldlage.models import user_code
from ldlage.training.plan import recipes_for
from ldlage.training.run_folder import MAY_CHANGE

OWN_SECTIONS = ("model", "loss", "train")  # of a method's recipe; the others are the same for all methods
NAMING = ("model.name", "loss.name")  # they say which method it is, so no override changes them
MAX_METHODS, MAX_NAME = 100, 120


@dataclass(frozen=True)
class ComparedMethod:
    """A network with its `settings`, a file of `predictions`, or with neither, a classical method."""

    name: str
    settings: Settings | None = None
    predictions: str | None = None

    @classmethod
    def of(cls, given: storage.PathLike, shared: Settings, overrides: Overrides, data: Dataset) -> Self:
        """Puts a method's own keys over the `shared` settings, except those that the user's `overrides` fix for all."""
        word = os.fspath(given).strip()
        suffix, stem = storage.suffix(word), PurePosixPath(storage.basename(word)).stem
        if word in METHODS:
            return cls(word)
        if suffix in suffixes.TABLES:
            return cls(stem, predictions=storage.to_url(word))
        is_file = suffix in (".yaml", ".yml")
        name, own = (stem, _recipe(word, data)) if is_file else (word, _named(word, data, shared.model.bins))
        settings = shared.changed({key: value for key, value in own.items() if key in NAMING or key not in overrides})
        if beaten := [k for k, v in settings.flat(OWN_SECTIONS).items() if k in overrides and own.get(k, v) != v]:
            console.info(f"For {name} too, your {' and '.join(beaten)} replaces what its recipe says.")
        return cls(name, settings)

    @property
    def slug(self) -> str:
        """The name of its folder."""
        return re.sub(r"[^\w.-]|^\.", "_", self.name)


def read_methods(
    given: Sequence[storage.PathLike], shared: Settings, overrides: Overrides, data: Dataset
) -> list[ComparedMethod]:
    if not 1 <= len(given) <= MAX_METHODS:
        raise UserError(f"Name from 1 to {MAX_METHODS} methods, such as --method ldl --method corn.")
    methods: dict[str, ComparedMethod] = {}
    for word in given:
        method = ComparedMethod.of(word, shared, overrides, data)
        if len(method.name.encode(errors="replace")) > MAX_NAME:
            raise UserError(f"The name of the method {method.name} is past {MAX_NAME} bytes. Rename its file.")
        if methods.setdefault(method.slug.casefold(), method) is not method:
            raise UserError(f"Two methods are called {method.name}. Name each once, or rename a file.")
    return [*methods.values()]


def _named(word: str, data: Dataset, bins: int) -> dict[str, Any]:
    recipes = [name for name in (*shipped("configs"), "best") if not name.startswith("sweep-")]
    if word in LOSS_NAMES:
        return {"loss.name": word}
    if word in recipes:
        return _recipe(word, data)
    if word in NETWORK_NAMES or word.startswith("timm/"):
        return {"model.name": word}
    if re.fullmatch(OWN_NAME, word):
        return {"loss.name" if _is_a_loss(word, bins) else "model.name": word}
    raise UserError(
        f"No method {word}. Name a .yaml recipe, a .csv of predictions, or one of these.\n"
        f"  Losses: {', '.join(LOSS_NAMES)}\n"
        f"  Networks: {', '.join(NETWORK_NAMES)}, timm/NAME\n"
        f"  Recipes: {', '.join(recipes)}\n"
        f"  Classical: {', '.join(METHODS)}\n"
        "  Your own network or loss: mine:NAME, with --code mine.py"
    )


def _is_a_loss(name: str, bins: int) -> bool:
    """Tells the user's loss from their network by what it makes of logits and ages. If that fails, its name decides."""
    function = user_code.function(name)
    with suppress(Exception):  # a mistake in it is explained later, by the dry run
        return isinstance(function(torch.zeros(2, bins), torch.ones(2)), torch.Tensor)
    return name.lower().endswith("loss")


def _recipe(word: str, data: Dataset) -> dict[str, Any]:
    """Returns the keys of a recipe that make it a method. Its hold-out, above all, is not its own to choose."""
    stated = load_settings(recipes_for(word, data), None, ()).stated()
    if any(key.startswith("holdout.") for key in stated):
        console.info(f"All methods hold out the same subjects, so the holdout settings of {word} have no effect.")
    return {key: value for key, value in stated.items() if key.startswith(OWN_SECTIONS) and key not in MAY_CHANGE}
