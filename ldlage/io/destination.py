"""Where a command may write: nothing that a user made is overwritten unasked."""

from typing import Any

from ldlage.errors import UserError
from ldlage.io import records, storage


def write_new(url: str, data: bytes, overwrite: bool) -> None:
    """Writes a file that the user named, unless something else is already there."""
    if not overwrite and not storage.is_device(url) and storage.exists(url) and storage.read(url) != data:
        raise taken(url)
    storage.write(url, data)


def taken(url: str) -> UserError:
    """Returns the refusal for a file that is in the way."""
    return UserError(f"{url} exists. Name another file, or pass --overwrite.")


def claim(folder: str, job: dict[str, Any]) -> None:
    """Takes an empty folder for a job's output, or one that the same job took before."""
    marker = storage.join(folder, ".ldlage.json")
    if storage.exists(marker) and records.read_any(marker) == job:
        return
    require_empty(folder)
    records.write(marker, job)


def require_empty(folder: str) -> None:
    if storage.exists(folder) and (not storage.is_folder(folder) or storage.files(folder)):
        raise UserError(f"{folder} already holds something else. Name a new or empty folder.")
