"""`ldlage compare` against its trainings' own time, plus one start of Ray.

Their own time is that of the same loops without Ray: in plain processes that have already imported torch and read the
images, as many at once as `compare` runs. One start of Ray lasts until each of as many actors has imported the loop.
`compare` is timed as a whole command, so it also calibrates and tests each model, and writes the tables and the report.
"""

import multiprocessing
import os
import tempfile
import time

import ray
import results
import torch
from geis import prepared

from ldlage.config import LOSS_NAMES, Settings
from ldlage.data.dataset import Dataset
from ldlage.runtime import cluster, environment
from ldlage.splits import holdout
from ldlage.training.plan import train_spec
from ldlage.training.samples import read_samples
from ldlage.training.trainer import Trainer


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("--dataset", help="a prepared data set; by default, synthetic GEIs")
    parser.add_argument("--images", type=int, default=3000)
    parser.add_argument("--epochs", type=int, default=25)
    parser.add_argument("--methods", nargs="+", default=["ldl", "corn"], choices=LOSS_NAMES)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    url = options.dataset or prepared(options.scratch, options.images).url
    runs = [{"loss.name": name, "train.seed": seed} for name in options.methods for seed in range(options.seeds)]
    parallel = min(len(runs), len(os.sched_getaffinity(0)))
    shared = {"train.epochs": options.epochs, "train.device": "cpu", "tune.parallel": parallel}

    os.environ.update(environment.for_torch())
    with tempfile.TemporaryDirectory() as out:
        start = ray_start_seconds(parallel)
        own = plain_seconds(url, [(shared | run, f"{out}/{n}") for n, run in enumerate(runs)], parallel)
        words = [*(f"--method={name}" for name in options.methods), *(f"{k}={v}" for k, v in shared.items())]
        ours = results.seconds(lambda: results.ldlage("compare", url, f"{out}/run", f"--seeds={options.seeds}", *words))
    detail = (
        f"{ours:.1f} s for {len(runs)} trainings that take {own:.1f} s, {parallel} at once, and a start of Ray that "
        f"takes {start:.1f} s: {(ours - start) / own - 1:+.1%}"
    )
    results.report("`compare`, against its trainings alone", own / (ours - start), round(1 / 1.1, 2), detail)


def ray_start_seconds(actors: int) -> float:
    @ray.remote(num_cpus=1)
    class Importer:
        def ready(self) -> None:
            import ldlage.training.trainer  # noqa: F401

    began = time.perf_counter()
    with cluster.session():
        ray.get([actor.ready.remote() for actor in [Importer.remote() for _ in range(actors)]])
    return time.perf_counter() - began


def plain_seconds(url: str, runs: list[tuple[dict, str]], parallel: int) -> float:
    spawn = multiprocessing.get_context("spawn")
    ready = spawn.Barrier(parallel + 1)
    with spawn.Pool(parallel, _read, (url, len(os.sched_getaffinity(0)) // parallel, ready)) as pool:
        ready.wait()
        return results.seconds(lambda: pool.starmap(_train, runs, chunksize=1))


_held = {}


def _read(url: str, threads: int, ready) -> None:
    torch.set_num_threads(threads)
    data = Dataset.open(url)
    rows = holdout.by_role(data.index(), Settings().holdout)
    _held.update(data=data, rows=rows, samples=[read_samples(data, rows[role]) for role in ("train", "validation")])
    ready.wait()


def _train(settings: dict, folder: str) -> None:
    spec = train_spec(_held["data"], _held["rows"], Settings.from_flat(settings), folder)
    Trainer(spec, 0, torch.device("cpu"), lambda event: None).fit(*_held["samples"])


if __name__ == "__main__":
    main()
