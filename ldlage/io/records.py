"""The JSON files that ldlage writes and reads again, and their format versions."""

import json
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ValidationError

from ldlage.errors import UserError
from ldlage.io import storage


def write(url: str, value: Any) -> None:
    storage.write(url, json.dumps(value, indent=1, allow_nan=False).encode() + b"\n")


def read_any(url: str) -> Any:
    try:
        return json.loads(storage.read(url))
    except ValueError as error:
        raise UserError(f"{url} is damaged: {error}. Restore it from a copy.") from error


def read[Record: BaseModel](
    url: str, schema: type[Record], newest_version: int | None = None, migrate: Callable[[Any], Any] | None = None
) -> Record:
    """Reads a JSON file of ours, and checks it against its schema and, if it has one, its format version."""
    stored = read_any(url)
    if newest_version is not None:
        check_version(stored, newest_version, url)
    try:
        return schema.model_validate(migrate(stored) if migrate else stored)
    except ValidationError as error:
        fault = error.errors()[0]
        raise UserError(f"{url} is damaged at {fault['loc']}: {fault['msg']}. Restore it from a copy.") from error


def check_version(stored: Any, known: int, url: str) -> None:
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{url} has no format version, so ldlage did not write it.")
    if version > known:
        raise UserError(f"{url} has format version {version}; this ldlage reads up to {known}. Upgrade ldlage.")
