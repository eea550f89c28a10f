"""Age from gait energy images and photos, as a distribution with intervals that hold.

Each function is imported on first use, so that `import ldlage` loads neither torch nor Ray.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ldlage.errors import BadInput, UserError

if TYPE_CHECKING:
    from ldlage.commands.audit import audit
    from ldlage.commands.calibrate import calibrate
    from ldlage.commands.compare import compare
    from ldlage.commands.dataset import dataset
    from ldlage.commands.demo import demo
    from ldlage.commands.evaluate import evaluate
    from ldlage.commands.export import export
    from ldlage.commands.gei import gei
    from ldlage.commands.predict import predict
    from ldlage.commands.prepare import prepare
    from ldlage.commands.reproduce import reproduce
    from ldlage.commands.roles import roles
    from ldlage.commands.serve import serve
    from ldlage.commands.split import split
    from ldlage.commands.submit import submit
    from ldlage.commands.synth import synth
    from ldlage.commands.train import train
    from ldlage.commands.tune import tune
    from ldlage.inference.predictor import load

__version__ = "0.1.0"
__all__ = [
    "BadInput",
    "UserError",
    "audit",
    "calibrate",
    "compare",
    "dataset",
    "demo",
    "evaluate",
    "export",
    "gei",
    "load",
    "predict",
    "prepare",
    "reproduce",
    "roles",
    "serve",
    "split",
    "submit",
    "synth",
    "train",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'ldlage' has no attribute {name!r}")
    return getattr(import_module("ldlage.inference.predictor" if name == "load" else f"ldlage.commands.{name}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
