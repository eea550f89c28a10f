"""Settings from recipe files and from the command line's `key=value` words."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import yaml

from ldlage.config import Overrides, Settings, flatten, require_known
from ldlage.errors import UserError
from ldlage.io import storage

Recipes = storage.PathLike | Sequence[storage.PathLike] | None  # names or files; a later one beats an earlier one


def load_settings(config: Recipes, overrides: Overrides | None, sections: Collection[str]) -> Settings:
    """Applies recipes and then overrides to the defaults.

    A recipe may serve several commands, but an override must be in one of this command's `sections`.
    """
    values: dict[str, Any] = {}
    for name in recipe_names(config):
        values |= (recipe := flatten(read_named("configs", name)))
        require_known(recipe, f" in {name}")
    require_known(changes := flatten(overrides or {}))
    for key in changes:
        if key.partition(".")[0] not in sections and key not in sections:
            raise UserError(f"{key} has no effect on this command, which takes {', '.join(sections)} settings.")
    return Settings.from_flat(values | changes)


def recipe_names(config: Recipes) -> list[storage.PathLike]:
    return [config] if isinstance(config, str | os.PathLike) else [*(config or [])]


def parse_overrides(words: Collection[str]) -> dict[str, Any]:
    """`key=value` words from the command line."""
    overrides = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise UserError(f"Expected a setting such as train.epochs=10, not {word!r}.")
        overrides[key] = _parse(value, word) if value.startswith(("[", "{")) else value
    return overrides


def shipped(folder: Literal["configs", "jobs"]) -> dict[str, str]:
    """Paths by name."""
    package = Path(__file__).parents[1]  # the folder is inside it in a wheel, and beside it in a checkout
    found = package / folder if (package / folder).is_dir() else package.parent / folder
    return {path.stem: str(path) for path in sorted(found.glob("*.yaml"))}


def read_named(folder: Literal["configs", "jobs"], name: storage.PathLike) -> Mapping[str, Any]:
    """A shipped recipe or job, or the user's own file."""
    url, noun = shipped(folder).get(str(name)) or storage.to_url(name), "recipe" if folder == "configs" else "job"
    if not storage.exists(url):
        raise UserError(f"No {noun} {name}. Name a YAML file, or one of: {', '.join(shipped(folder))}.")
    content = _parse(storage.read(url, limit=2**20), url) or {}
    if not isinstance(content, dict):
        raise UserError(f"{url} is no {noun}: it must hold keys and values, such as `train: {{epochs: 10}}`.")
    return content


def _parse(text: str | bytes, origin: str) -> Any:
    """Leaves every value as text for the schema to type: YAML's own rules read the view 045 as 37."""
    try:
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{origin} is not valid YAML: {error}") from error
