"""Settings from recipe files and from the command line's `key=value` words."""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import yaml

from ldlage.config import LDL_KEYS, Overrides, Settings, flatten, require_known
from ldlage.errors import UserError
from ldlage.io import storage

Recipes = storage.PathLike | Sequence[storage.PathLike] | None  # names or files; a later one beats an earlier one
MAX_BYTES, MAX_DEPTH = 2**20, 20
MIN_NODE_CHARACTERS = 10  # what a value counts toward MAX_BYTES besides its text


def load_settings(config: Recipes, overrides: Overrides | None, sections: Collection[str]) -> Settings:
    """Applies recipes and then overrides to the defaults.

    A recipe may serve several commands, but an override must be in one of this command's `sections`.
    """
    values: dict[str, Any] = {}
    for name in recipe_names(config):
        require_known(recipe := flatten(read_named("configs", name)), f" in {name}")
        values = _laid_over(values, recipe)
    require_known(changes := flatten(overrides or {}))
    for key in changes:
        if key.partition(".")[0] not in sections and key not in sections:
            raise UserError(f"{key} has no effect on this command, which takes {', '.join(sections)} settings.")
    settings = Settings.from_flat(values := _laid_over(values, changes))
    if settings.loss.name != "ldl":
        defaults = Settings().flat(["loss"])  # which a run's config.yaml spells out
        for key in (key for key in LDL_KEYS if key in values):
            if key in changes or Settings.from_flat({key: values[key]}).flat(["loss"]) != defaults:
                raise UserError(f"{key} is a setting of loss.name=ldl, and {settings.loss.name} has no use for it.")
    return settings


def _laid_over(values: dict[str, Any], layer: dict[str, Any]) -> dict[str, Any]:
    """A layer that chooses another loss than `ldl` also undoes what earlier layers set for `ldl`."""
    undone = LDL_KEYS if layer.get("loss.name", "ldl") != "ldl" else ()
    return {key: value for key, value in values.items() if key not in undone} | layer


def recipe_names(config: Recipes) -> list[storage.PathLike]:
    return [config] if isinstance(config, str | os.PathLike) else [*(config or [])]


def parse_overrides(words: Collection[str]) -> dict[str, Any]:
    """Reads `key=value` words from the command line."""
    overrides = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise UserError(f"Expected a setting such as train.epochs=10, not {word!r}.")
        overrides[key] = _parse(value, f"The value of {key}") if value.startswith(("[", "{")) else value
    return overrides


def shipped(folder: Literal["configs", "jobs"]) -> dict[str, str]:
    """Returns the paths of the recipes or jobs that come with ldlage, by name."""
    package = Path(__file__).parents[1]  # the folder is inside it in a wheel, and beside it in a checkout
    found = package / folder if (package / folder).is_dir() else package.parent / folder
    return {path.stem: str(path) for path in sorted(found.glob("*.yaml"))}


def read_named(folder: Literal["configs", "jobs"], name: storage.PathLike) -> Mapping[str, Any]:
    """Reads a shipped recipe or job, or the user's own file."""
    url, noun = shipped(folder).get(str(name)) or storage.to_url(name), "recipe" if folder == "configs" else "job"
    if not storage.exists(url):
        raise UserError(f"No {noun} {name}. Name a YAML file, or one of: {', '.join(shipped(folder))}.")
    content = _parse(storage.read(url, limit=MAX_BYTES), url) or {}
    if not isinstance(content, dict):
        raise UserError(f"{url} is no {noun}: it must hold keys and values, such as `train: {{epochs: 10}}`.")
    _require_no_repeats(content, url)
    return content


def _require_no_repeats(recipe: Mapping[str, Any], url: str) -> None:
    """Refuses a setting that is given both as `train.epochs` and under `train`."""
    counts = Counter(name for key, value in recipe.items() for name in flatten({key: value}))
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise UserError(f"{url} gives {repeated[0]} twice. Remove one.")


def _parse(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _StrictLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{origin} is not valid YAML: {error}") from error


class _StrictLoader(yaml.BaseLoader):
    """Refuses a key that is given twice, and a document that is too deep or, with its aliases written out, too large.

    Every value stays text for the schema to type: YAML's own rules read the view 045 as 37.
    """

    def __init__(self, stream: str | bytes) -> None:
        super().__init__(stream)
        self._depth = self._characters = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        with self._deeper():
            return super().compose_node(parent, index)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        self.constructed_objects.clear()  # so that each use of an alias is built, and counted, anew
        self._characters += len(node.value) + MIN_NODE_CHARACTERS
        if self._characters > MAX_BYTES:
            raise yaml.YAMLError(f"with its aliases written out, it is past the limit of {MAX_BYTES >> 20} MB")
        with self._deeper():
            return super().construct_object(node, deep)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        lines: dict[str, int] = {}
        for key, _ in node.value:
            if key.value in lines:
                raise yaml.YAMLError(
                    f"{key.value} is given twice, on lines {lines[key.value]} and {key.start_mark.line + 1}"
                )
            lines[key.value] = key.start_mark.line + 1
        return mapping

    @contextmanager
    def _deeper(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise yaml.YAMLError(f"it is nested past the limit of {MAX_DEPTH} levels")
        yield
        self._depth -= 1
