"""A training worker's peak memory and speed on synthetic GEIs: from memory, streamed, and with ten times as many.

A window is four shards, which come through Ray Data. Each run is stopped after --seconds of training.
"""

import contextlib
import math
import re
import subprocess
import tempfile
import time

import psutil
import results
from geis import prepared

from ldlage.training.checkpoints import CheckpointStore


def peak_and_speed(data: str, memory_gb: float, seconds: float) -> tuple[int, int, float]:
    """Bytes of the worker and of all of Ray's other processes, less what they share, and images a second."""
    settings = "--config", "paper", "model.name=compact", f"train.memory_gb={memory_gb}", "train.checkpoint_seconds=5"
    with (
        tempfile.TemporaryDirectory() as out,
        subprocess.Popen([*results.LDLAGE, "train", data, out, *settings]) as run,
    ):
        store, worker, others, marks = CheckpointStore(f"{out}/checkpoints"), 0, 0, {}
        while run.poll() is None and time.monotonic() < min(marks.values(), default=math.inf) + seconds:
            time.sleep(0.5)
            for url in store.urls()[:1]:
                marks.setdefault(int(re.findall(r"\d+", url)[-1]), time.monotonic())
            with contextlib.suppress(psutil.NoSuchProcess):
                sizes = {each: each.memory_info() for each in psutil.Process(run.pid).children(recursive=True)}
                own = [("RayTrainW" in each.name(), size.rss - size.shared) for each, size in sizes.items()]
                worker = max(worker, sum(size for trains, size in own if trains))
                others = max(others, sum(size for trains, size in own if not trains))
        family = psutil.Process(run.pid).children(recursive=True)
        for process in (run, *family):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    (first, began), *_, (last, ended) = marks.items()
    return worker, others, 128 * (last - first) / (ended - began)


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("--images", type=int, default=63_846)
    parser.add_argument("--seconds", type=float, default=120)
    options = parser.parse_args()
    for images, memory_gb in ((options.images, 100), (options.images, 0.31), (10 * options.images, 0.31)):
        data = prepared(options.scratch, images, test_share=0).url
        worker, others, speed = peak_and_speed(data, memory_gb, options.seconds)
        sizes = f"the worker {worker / 2**20:,.0f} MB, the rest of Ray {others / 2**20:,.0f} MB"
        print(f"{images:,} images, train.memory_gb={memory_gb}: {sizes}, {speed:,.0f} images/s", flush=True)


if __name__ == "__main__":
    main()
