"""A run's folder: which job it belongs to, so that the same command resumes it and any other is refused."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import yaml
from pydantic import BaseModel

from ldlage.config import Settings
from ldlage.errors import UserError
from ldlage.io import destination, lease, records, storage

FORMAT_VERSION = 1
SECTIONS = ("model", "loss", "train", "holdout", "report")
SWEEP_SECTIONS = (*SECTIONS, "tune")
MAY_CHANGE = (
    "train.workers", "train.min_workers", "train.device", "train.tuned", "train.checkpoint_seconds",
    "train.memory_gb", "train.wait_seconds", "tune.trials", "tune.parallel", "tune.per_gpu", "report.images",
)  # fmt: skip


class Run(BaseModel):
    format_version: int = FORMAT_VERSION
    command: str = "train"
    data_fingerprint: str
    settings: dict[str, Any]


def read(folder: str) -> Run | None:
    file = storage.join(folder, "run.json")
    return records.read(file, Run, FORMAT_VERSION) if storage.exists(file) else None


def check(folder: str, settings: Settings, data_fingerprint: str, command: str = "train") -> None:
    if (begun := read(folder)) is None:
        destination.require_empty(folder)
        return
    if begun.command != command:
        raise UserError(f"{folder} holds a run of `ldlage {begun.command}`. Name a new folder.")
    if begun.data_fingerprint != data_fingerprint:
        raise UserError(f"{folder} holds a run on another data set or split, or from another model. Name a new folder.")
    if changed := differences(begun.settings, settings, _sections(command)):
        raise UserError(
            f"{folder} holds a run with other settings: {' '.join(changed)}. "
            f"Name a new folder, or resume with --config {storage.join(folder, 'config.yaml')}"
        )


def differences(stored: dict[str, Any], settings: Settings, sections: Collection[str] = SECTIONS) -> list[str]:
    """In what would change the model. A setting that is newer than the stored ones had its default then."""
    then, now = Settings().flat(sections) | stored, settings.flat(sections)
    changed = [key for key in now if key not in MAY_CHANGE and now[key] != then[key]]
    return [key if isinstance(now[key], dict) else f"{key}={then[key]} (now {now[key]})" for key in changed]


@contextmanager
def hold(folder: str, settings: Settings, data_fingerprint: str, command: str = "train") -> Iterator[None]:
    """Begins or resumes a run, and keeps other commands out of its folder meanwhile."""
    with lease.hold(folder):
        check(folder, settings, data_fingerprint, command)
        begin(folder, settings, data_fingerprint, command)
        yield


def begin(folder: str, settings: Settings, data_fingerprint: str, command: str = "train") -> None:
    sections = _sections(command)
    run = Run(command=command, data_fingerprint=data_fingerprint, settings=settings.flat(sections))
    records.write(storage.join(folder, "run.json"), run.model_dump())
    config = yaml.safe_dump(settings.model_dump(mode="json", include=set(sections)), sort_keys=False)
    storage.write(storage.join(folder, "config.yaml"), config.encode())


def _sections(command: str) -> tuple[str, ...]:
    return SECTIONS if command == "train" else SWEEP_SECTIONS
