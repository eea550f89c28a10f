"""`ldlage.prepare` against Ray Data's `read_images` with `write_parquet`, on synthetic GEIs and one warm Ray."""

import contextlib
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import psutil
import ray.data
import results
from geis import write_geis

import ldlage
from ldlage.commands.prepare import MAX_WITHOUT_RAY
from ldlage.runtime import cluster


def stock(source: Path, out: str) -> None:
    """It reads no labels, checks nothing and finds no identical images."""
    ray.data.read_images(str(source / "GEI"), mode="L", include_paths=True).write_parquet(out)


def memory() -> int:
    """Resident bytes of this process and Ray's, less what they share."""
    total = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            info = process.memory_info()
            total += info.rss - getattr(info, "shared", 0)
    return total


def measure(job: Callable[[Path, str], object], source: Path) -> tuple[float, int]:
    """Seconds, and peak memory."""
    done, samples = threading.Event(), [memory()]

    def watch() -> None:
        while not done.wait(0.5):
            samples.append(memory())

    threading.Thread(target=watch, daemon=True).start()
    with tempfile.TemporaryDirectory(dir=source.parent) as out:
        began = time.perf_counter()
        job(source, out)
        seconds = time.perf_counter() - began
    done.set()
    return seconds, max(samples)


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("--images", type=int, default=63_846)
    parser.add_argument("--no-baseline", action="store_true")
    options = parser.parse_args()
    source, few = (write_geis(options.scratch / f"geis-{n}", n) for n in (options.images, MAX_WITHOUT_RAY + 1))
    jobs = {"ldlage prepare": ldlage.prepare} | ({} if options.no_baseline else {"read_images, write_parquet": stock})

    for file in source.glob("GEI/*"):  # or whichever job ran first would fill the page cache for the other
        file.read_bytes()

    rates = []
    with cluster.session():
        for name, job in jobs.items():
            measure(job, few)  # starts the workers, and imports into them
            seconds, peak = measure(job, source)
            rates.append(options.images / seconds)
            print(f"{name}: {seconds:.1f} s, {rates[-1]:,.0f} images/s, peak memory {peak / 2**20:,.0f} MB", flush=True)
    if len(rates) == 2:
        results.report("prepare", rates[0] / rates[1], 5, "{:,.0f} images/s against {:,.0f}".format(*rates))


if __name__ == "__main__":
    main()
