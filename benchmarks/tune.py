"""`ldlage.tune` against a TorchTrainer nested in each trial: the same network, images and epochs, on one stock Ray.

Ours also calibrates and tests the winner, and writes its reports. With --paper, which needs a GPU, the sweep is the
paper's five sigmas on GEINet for 20 epochs; otherwise it is 16 short trials of the default network or, with --long,
four that each train for about a minute on one core.
"""

import functools
import tempfile

import ray.cloudpickle
import results
import stock
from geis import prepared

import ldlage
from ldlage.config import HoldoutConfig
from ldlage.models import networks
from ldlage.runtime import cluster
from ldlage.splits import holdout


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("--paper", action="store_true")
    parser.add_argument("--long", action="store_true")
    parser.add_argument("--images", type=int)
    parser.add_argument("--epochs", type=int)
    options = parser.parse_args()
    if options.paper:
        name, target, images, sigmas, epochs, size = "The paper's sigma sweep", 3, 31_923, [1, 2, 3, 5, 10], 20, 128
        build = stock.geinet
    else:
        name, target, images, sigmas, epochs, size = "16 short trials", 15, 600, [n / 2 for n in range(1, 17)], 2, 64
        build = functools.partial(networks.build, "compact", (128, 88, 1), 101)
    if options.long:
        name, target, images, sigmas, epochs = "Four trials of a minute", 2, 6384, [1, 2, 3, 5], 10
    images, epochs = options.images or images, options.epochs or epochs
    settings = {"loss.sigma": sigmas, "train.epochs": epochs, "train.batch_size": size}

    ray.cloudpickle.register_pickle_by_value(stock)
    with stock.session(), tempfile.TemporaryDirectory() as out:
        data = prepared(options.scratch, images)
        rows = holdout.by_role(data.index(), HoldoutConfig())
        sets = {
            role: stock.as_dataset(data.stack(rows[role]), rows[role]["age"].to_numpy())
            for role in ("train", "validation")
        }
        ours = results.seconds(
            lambda: ldlage.tune(
                data.url,
                f"{out}/ours",
                config="paper",
                overrides=settings | ({} if options.paper else {"model.name": "compact"}),
            )
        )
        with cluster.quiet_tune():
            theirs = results.seconds(
                lambda: stock.nested_sweep(build, sets, out, sigmas, epochs=epochs, batch_size=size)
            )
    results.report(name, theirs / ours, target, f"{ours:.1f} s against {theirs:.1f} s")


if __name__ == "__main__":
    main()
