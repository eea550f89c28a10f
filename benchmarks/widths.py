"""The intervals' mean width against the MAE, for each network and recipe, on small images of synthetic walkers."""

import tempfile

import torch

import ldlage
from ldlage.data.dataset import Dataset
from ldlage.io.recipes import load_settings
from ldlage.splits.folds import plan_folds
from ldlage.training.plan import ModelPlan
from ldlage.training.samples import read_samples
from ldlage.training.trainer import Trainer

HELD_OUT = {"holdout.validation": None, "holdout.calibration": None}
RUNS = {  # GEINet's held-out runs get fewer epochs, to fit a CPU
    "compact, default": (None, {}),
    "compact, demo": ("demo", {}),
    "compact, paper, held out": ("paper", {"model.name": "compact", **HELD_OUT}),
    "GEINet, default": (None, {"model.name": "geinet", "train.epochs": 15}),
    "GEINet, paper, held out": ("paper", {"train.epochs": 30, **HELD_OUT}),
    "GEINet, paper, then calibrate": ("paper", {}),
}


def train(data: Dataset, run: str, config: str | None, overrides: dict) -> ModelPlan:
    """Trains as `ldlage train` does, but in this process."""
    settings = load_settings(config, overrides, ["model", "loss", "train", "holdout"])
    plan = ModelPlan.of(data, plan_folds(data, None, 1, False, None)[0], settings, run)
    validation = read_samples(data, plan.rows["validation"]) if len(plan.rows["validation"]) else None
    Trainer(plan.spec, 0, torch.device("cpu"), lambda event: None).fit(
        read_samples(data, plan.rows["train"]), validation
    )
    plan.save_model([plan.spec.checkpoints.latest(print)])
    return plan


def main() -> None:
    with tempfile.TemporaryDirectory() as out:
        ldlage.synth(f"{out}/walkers", 2400)
        ldlage.prepare(f"{out}/walkers", data := f"{out}/data", overrides={"data.size": [48, 33]})
        for number, (name, recipe) in enumerate(RUNS.items()):
            plan = train(Dataset.open(data), f"{out}/{number}", *recipe)
            test = ldlage.evaluate if len(plan.rows["calibration"]) else ldlage.calibrate
            metrics = test(plan.model, data, f"{out}/{number}-tested")
            figures = "MAE {mae:.2f}, coverage {coverage:.1%}, width {width:.1f}".format(**metrics)
            print(f"{name}: {figures}, {metrics['width'] / metrics['mae']:.2f} times the MAE", flush=True)


if __name__ == "__main__":
    main()
