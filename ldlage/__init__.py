"""Age from gait energy images and photos, as a distribution with intervals that hold.

Each function is imported on first use, so that `import ldlage` loads neither torch nor Ray.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ldlage.errors import BadInput, UserError

if TYPE_CHECKING:
    from ldlage.cli.submit import submit
    from ldlage.data.inputs import gei
    from ldlage.data.prepare import prepare
    from ldlage.data.synth import synth
    from ldlage.evaluation.calibrate import calibrate
    from ldlage.evaluation.evaluate import evaluate
    from ldlage.models.model import load
    from ldlage.quickstart import demo
    from ldlage.serving.batch import predict
    from ldlage.serving.deploy import serve
    from ldlage.serving.export import export
    from ldlage.splits.audit import audit
    from ldlage.splits.split import split
    from ldlage.training.train import train
    from ldlage.tuning.reproduce import reproduce
    from ldlage.tuning.tune import tune

__all__ = [
    "BadInput",
    "UserError",
    "audit",
    "calibrate",
    "demo",
    "evaluate",
    "export",
    "gei",
    "load",
    "predict",
    "prepare",
    "reproduce",
    "serve",
    "split",
    "submit",
    "synth",
    "train",
    "tune",
]

_HOMES = {
    "audit": "splits.audit",
    "calibrate": "evaluation.calibrate",
    "demo": "quickstart",
    "evaluate": "evaluation.evaluate",
    "export": "serving.export",
    "gei": "data.inputs",
    "load": "models.model",
    "predict": "serving.batch",
    "prepare": "data.prepare",
    "reproduce": "tuning.reproduce",
    "serve": "serving.deploy",
    "split": "splits.split",
    "submit": "cli.submit",
    "synth": "data.synth",
    "train": "training.train",
    "tune": "tuning.tune",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ldlage' has no attribute {name!r}")
    return getattr(import_module(f"ldlage.{_HOMES[name]}"), name)
