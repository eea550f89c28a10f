"""The intervals' mean width against the MAE, for each network and recipe, on small images of synthetic walkers."""

import tempfile

import ldlage
from ldlage.runtime import cluster

HELD_OUT = {"holdout.validation": None, "holdout.calibration": None}
RUNS = {  # GEINet gets fewer epochs, to fit a CPU
    "compact, default": (None, {}),
    "compact, demo": ("demo", {}),
    "compact, paper, held out": ("paper", {"model.name": "compact", **HELD_OUT}),
    "GEINet, default": (None, {"model.name": "geinet", "train.epochs": 15}),
    "GEINet, paper, held out": ("paper", {"train.epochs": 30, **HELD_OUT}),
    "GEINet, paper, then calibrate": ("paper", {"train.epochs": 30}),
}


def main() -> None:
    with cluster.session(), tempfile.TemporaryDirectory() as out:
        ldlage.synth(f"{out}/walkers", 2400)
        ldlage.prepare(f"{out}/walkers", data := f"{out}/data", overrides={"data.size": [48, 33]})
        for number, (name, (config, overrides)) in enumerate(RUNS.items()):
            metrics = ldlage.train(data, run := f"{out}/{number}", config=config, overrides=overrides)
            if metrics["width"] is None:
                metrics = ldlage.calibrate(run, data, f"{run}-calibrated")
            figures = "MAE {mae:.2f}, coverage {coverage:.1%}, width {width:.1f}".format(**metrics)
            print(f"{name}: {figures}, {metrics['width'] / metrics['mae']:.2f} times the MAE", flush=True)


if __name__ == "__main__":
    main()
