"""Logs trials to MLflow through Ray's callback. Only the driver talks to it, and only at `report.mlflow`."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from typing import Any

from ldlage import console
from ldlage.errors import UserError, first_line
from ldlage.io import storage
from ldlage.runtime import environment
from ldlage.tuning.tasks import TrialConfig, TrialResult

QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_DISABLE_AGENT_HINT": "1"}
DEFAULTS = {  # unless the user has set them
    "MLFLOW_ALLOW_FILE_STORE": "true",  # a folder is a store, if they named one
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # its own 7 take minutes, in which no trial is heard
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


@contextmanager
def callbacks(uri: str | None, folder: str) -> Iterator[list[Any]]:
    """Gives Tune's callbacks: none without a `uri`. The experiment has the name of the run's folder."""
    if not uri:
        yield []
        return
    with ExitStack() as stack:
        stack.enter_context(environment.variables(QUIET | {k: os.environ.get(k, v) for k, v in DEFAULTS.items()}))
        try:
            import mlflow  # only now: importing it starts its telemetry

            from ldlage.runtime.mlflow_callback import TrialLogger
        except ImportError as error:
            raise UserError("report.mlflow needs MLflow. Install ldlage with its `mlflow` extra.") from error
        callers: Any = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
        stack.callback(mlflow.set_tracking_uri, callers)
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or storage.basename(folder)
        logger = TrialLogger(uri, experiment_name=name, tags={"ldlage.run": folder})
        try:
            with console.without_logging():
                logger.setup()  # now, so that a store that cannot be reached costs no training
        except Exception as error:  # MLflow's, SQLAlchemy's or the system's
            raise UserError(f"Cannot log to MLflow at {uri}: {first_line(error)}") from error
        yield [logger]


@dataclass(eq=False)
class _LoneTrial:
    config: TrialConfig

    def __str__(self) -> str:
        return self.config["name"]


def log_training(uri: str | None, folder: str, config: TrialConfig, result: TrialResult) -> None:
    """Logs a training that was no trial of Tune's, as if it had been one."""
    with callbacks(uri, folder) as loggers:
        for logger in loggers:
            logger.log_trial_start(trial := _LoneTrial({"name": storage.basename(folder), **config}))
            logger.log_trial_result(0, trial, asdict(result))
            logger.log_trial_end(trial)
