"""A run's folder: which job it belongs to, so that the same command resumes it and any other is refused."""

from typing import Any

import yaml
from pydantic import BaseModel

from ldlage import storage
from ldlage.config import Settings
from ldlage.errors import UserError

FORMAT_VERSION = 1
SECTIONS = ("model", "loss", "train", "holdout", "report")
MAY_CHANGE = ("train.workers", "train.device", "train.tuned", "train.checkpoint_seconds", "report.images")


class Run(BaseModel):
    format_version: int = FORMAT_VERSION
    data_fingerprint: str
    settings: dict[str, Any]


def check(folder: str, settings: Settings, data_fingerprint: str) -> None:
    if not storage.exists(file := storage.join(folder, "run.json")):
        storage.require_empty(folder)
        return
    begun, now = storage.read_record(file, Run, FORMAT_VERSION), settings.flat(SECTIONS)
    if begun.data_fingerprint != data_fingerprint:
        raise UserError(f"{folder} holds a run on another data set or split. Name a new folder.")
    changed = [key for key, value in begun.settings.items() if key not in MAY_CHANGE and now.get(key) != value]
    if changed:
        was = " ".join(f"{key}={begun.settings[key]} (now {now.get(key)})" for key in changed)
        raise UserError(
            f"{folder} holds a run with other settings: {was}. "
            f"Name a new folder, or resume with --config {storage.join(folder, 'config.yaml')}"
        )


def begin(folder: str, settings: Settings, data_fingerprint: str) -> None:
    run = Run(data_fingerprint=data_fingerprint, settings=settings.flat(SECTIONS))
    storage.write_json(storage.join(folder, "run.json"), run.model_dump())
    config = yaml.safe_dump(settings.model_dump(mode="json", include=set(SECTIONS)), sort_keys=False)
    storage.write(storage.join(folder, "config.yaml"), config.encode())
