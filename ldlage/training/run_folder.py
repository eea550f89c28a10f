"""A run's folder says which run it holds, so that the same command resumes it and any other is refused."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import yaml
from pydantic import BaseModel

from ldlage.config import Settings
from ldlage.errors import UserError
from ldlage.io import destination, lease, migrations, records, storage
from ldlage.models import user_code

FORMAT_VERSION = 1
SECTIONS = ("model", "loss", "train", "holdout", "report")
SWEEP_SECTIONS = (*SECTIONS, "tune")
MAY_CHANGE = (
    "train.workers", "train.min_workers", "train.device", "train.tuned", "train.checkpoint_seconds",
    "train.memory_gb", "train.wait_seconds", "tune.trials", "tune.parallel", "tune.per_gpu", "tune.streams",
    "report.images", "report.mlflow",
)  # fmt: skip


class RunOptions(BaseModel):
    """The options that decide a run's subjects, from which `calibrate` can deal a stopped run's roles again."""

    split: str | None = None
    allow_leakage: bool = False
    folds: int | None = None
    start_from: str | None = None
    other_people: bool = False


class Run(BaseModel):
    """What run.json holds."""

    format_version: int = FORMAT_VERSION
    command: str
    data_fingerprint: str
    settings: dict[str, Any]
    options: RunOptions = RunOptions()
    code: user_code.CodeRecord | None = None

    @classmethod
    def of(cls, command: str, settings: Settings, fingerprint: str, options: RunOptions | None = None) -> "Run":
        flat = settings.flat(SECTIONS if command == "train" else SWEEP_SECTIONS)
        searched = flat.get("tune.space") or {}
        names = (name for key in ("model.name", "loss.name") for name in searched.get(key, [flat[key]]))
        record = code.record if (code := user_code.needed_by(*names)) else None
        options = options or RunOptions()
        return cls(command=command, data_fingerprint=fingerprint, settings=flat, options=options, code=record)

    def check(self, folder: str) -> None:
        """Refuses a folder that is neither empty nor this run's."""
        if (begun := read(folder)) is None:
            destination.require_empty(folder)
        elif begun.command != self.command:
            raise UserError(f"{folder} holds a run of `ldlage {begun.command}`. Name a new folder.")
        elif begun.data_fingerprint != self.data_fingerprint:
            raise UserError(
                f"{folder} holds a run on another data set or split, or from another model. Name a new folder."
            )
        elif changed := differences(begun.settings, self.settings):
            raise UserError(
                f"{folder} holds a run with other settings: {' '.join(changed)}. "
                f"Name a new folder, or resume with --config {storage.join(folder, 'config.yaml')}"
            )
        else:
            user_code.matching(begun.code, folder)

    def write(self, folder: str) -> None:
        records.write(storage.join(folder, "run.json"), self.model_dump())
        if code := user_code.matching(self.code, folder):
            code.copy_to(folder)
        sections: dict[str, dict[str, Any]] = {}
        for key, value in self.settings.items():
            section, _, name = key.partition(".")
            sections.setdefault(section, {})[name] = value
        storage.write(storage.join(folder, "config.yaml"), yaml.safe_dump(sections, sort_keys=False).encode())

    @contextmanager
    def hold(self, folder: str) -> Iterator[None]:
        """Begins or resumes the run, and keeps other commands out of its folder meanwhile."""
        with lease.hold(folder):
            self.check(folder)
            self.write(folder)
            yield


def read(folder: str) -> Run | None:
    file = storage.join(folder, "run.json")
    return records.read(file, Run, FORMAT_VERSION, migrations.run) if storage.exists(file) else None


def differences(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Lists the flat settings whose change would give another model."""
    changed = [key for key in now if key not in MAY_CHANGE and now[key] != then[key]]
    return [key if isinstance(now[key], dict) else f"{key}={then[key]} (now {now[key]})" for key in changed]
