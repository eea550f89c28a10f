"""One, two and four ranks on a data set, with the same batch of 128: images a second in the last epoch, and test MAE.

Without four GPUs it trains on CPUs, and tells Ray of one for each rank if the machine has fewer. Then the ranks share
the same cores, so the figures show what they cost, and not what more cores would gain.
"""

import argparse
import os
import tempfile

import ray
import torch

import ldlage
from ldlage.runtime import cluster, compat, environment


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--epochs", type=int, default=6)
    options = parser.parse_args()
    settings = {
        "epochs": options.epochs,
        "batch_size": 128,
        "device": "gpu" if torch.cuda.device_count() > 3 else "cpu",
    }
    for ranks in (1, 2, 4):
        with (
            environment.variables(cluster.PRIVATE_VARIABLES | environment.for_torch() | cluster.token_variables()),
            compat.private_startup(),
            ray.init("local", num_cpus=max(ranks, os.cpu_count()), log_to_driver=False),
            tempfile.TemporaryDirectory() as out,
        ):
            mae = ldlage.train(options.dataset, out, overrides={"train": settings | {"workers": ranks}})["mae"]
            speed = ldlage.load(out).card.history[-1].images_per_second
        print(f"{ranks} ranks: {speed:,.0f} images/s, MAE {mae:.2f}", flush=True)


if __name__ == "__main__":
    main()
