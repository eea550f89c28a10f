"""A training worker's peak memory and speed, on a streamed data set of synthetic GEIs and on one ten times its size."""

import contextlib
import subprocess
import tempfile
import time

import psutil
import results
from geis import prepared

import ldlage


def peak_and_speed(data: str, memory_gb: float, epochs: int) -> tuple[int, float]:
    settings = "--config", "paper", "model.name=compact", f"train.epochs={epochs}", f"train.memory_gb={memory_gb}"
    with (
        tempfile.TemporaryDirectory() as out,
        subprocess.Popen([*results.LDLAGE, "train", data, out, *settings]) as run,
    ):
        peak = 0
        while run.poll() is None:
            time.sleep(0.5)
            with contextlib.suppress(psutil.NoSuchProcess):
                for worker in (p for p in psutil.Process(run.pid).children(recursive=True) if "RayTrainW" in p.name()):
                    peak = max(peak, worker.memory_info().rss - worker.memory_info().shared)
        return peak, ldlage.load(out).card.history[-1].images_per_second


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("--images", type=int, default=63_846)
    options = parser.parse_args()
    for images, memory_gb, epochs in (
        (options.images // 10, 100, 3),
        (options.images // 10, 0.07, 3),
        (options.images, 0.07, 1),
    ):
        peak, speed = peak_and_speed(prepared(options.scratch, images, test_share=0).url, memory_gb, epochs)
        print(
            f"{images:,} images, train.memory_gb={memory_gb}: {peak / 2**20:,.0f} MB, {speed:,.0f} images/s", flush=True
        )


if __name__ == "__main__":
    main()
