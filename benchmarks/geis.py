"""Many distinct synthetic GEIs, quickly: a few hundred walkers, each copy with its number in a corner."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import ldlage
from ldlage.data import walkers
from ldlage.data.dataset import Dataset
from ldlage.images import pixels

WALKERS = 200


def write_geis(folder: Path, count: int) -> Path:
    """In OULP-Age's layout, without test lists. A folder that is already complete is used as it is."""
    table = folder / "Age_gender_info.csv"
    if not table.exists():
        (folder / "GEI").mkdir(parents=True, exist_ok=True)
        with ProcessPoolExecutor() as pool:
            ages = list(pool.map(partial(_write_copies, folder, count), range(min(WALKERS, count))))
        table.write_text("ID,Age,Gender\n" + "".join(f"{n:08d},{ages[n % WALKERS]},F\n" for n in range(count)))
    return folder


def prepared(scratch: Path, count: int, test_share: float = 0.25) -> Dataset:
    folder = scratch / f"data-{count}-{test_share}"
    if not (folder / "manifest.json").exists():
        ldlage.prepare(write_geis(scratch / f"geis-{count}", count), folder, overrides={"data.test_share": test_share})
    return Dataset.open(folder)


def a_model(scratch: Path, name: str = "compact") -> Path:
    """Barely trained: it is only timed."""
    if not (run := scratch / f"run-{name}").joinpath("metrics.json").exists():
        ldlage.train(prepared(scratch, 600).url, run, overrides={"model.name": name, "train.epochs": 1})
    return run


def _write_copies(folder: Path, count: int, first: int) -> int:
    walker = walkers.Walker.draw(np.random.default_rng(first))
    image = ldlage.gei(walkers.film(walker)).image
    for number in range(first, count, WALKERS):
        image[0, :3] = list(number.to_bytes(3))
        (folder / f"GEI/{number:08d}.png").write_bytes(pixels.png(image))
    return walker.age
