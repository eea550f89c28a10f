"""Ray's MLflow callback, for our trials' results. Importing this imports MLflow: only `tracking` does so."""

from typing import Any

from ray.air.integrations.mlflow import MLflowLoggerCallback

from ldlage import console
from ldlage.errors import first_line
from ldlage.tuning.tasks import TrialResult


class TrialLogger(MLflowLoggerCallback):
    """Logs each epoch's validation MAE and the test scores, where Ray would log its own timings every second."""

    def setup(self, *args: Any, **kwargs: Any) -> None:
        super().setup()
        self._latest: dict[Any, TrialResult] = {}
        self._lost = False

    def log_trial_start(self, trial: Any) -> None:
        self._attempt(super().log_trial_start, trial)

    def log_trial_result(self, iteration: int, trial: Any, result: dict[str, Any]) -> None:
        logged, now = len(self._latest.get(trial, TrialResult()).curve), TrialResult.from_tune(result)
        points = [(epoch, {"validation_mae": mae}) for epoch, mae in enumerate(now.curve, start=1)][logged:]
        for epoch, values in points + [(len(now.curve), {"test": now.test})] * bool(now.test):
            self._attempt(super().log_trial_result, iteration, trial, values | {"training_iteration": epoch})
        self._latest[trial] = now

    def log_trial_end(self, trial: Any, failed: bool = False) -> None:
        state = self._latest.pop(trial, TrialResult()).state
        self._attempt(super().log_trial_end, trial, failed or state in ("failed", "diverged"))

    def _attempt(self, log: Any, *arguments: Any) -> None:
        """Hours of training matter more than their log, so a store that goes away is only reported."""
        try:
            if not self._lost:
                log(*arguments)
        except Exception as error:
            self._lost = True
            console.info(f"MLflow failed, so the rest of this run is not logged: {first_line(error)}")
