"""Many distinct synthetic GEIs, quickly: a few hundred walkers, each copy with its number in a corner."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from ldlage import gei
from ldlage.data import pixels, walkers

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


def _write_copies(folder: Path, count: int, first: int) -> int:
    walker = walkers.Walker.draw(np.random.default_rng(first))
    image = gei(walkers.film(walker)).image
    for number in range(first, count, WALKERS):
        image[0, :3] = list(number.to_bytes(3))
        (folder / f"GEI/{number:08d}.png").write_bytes(pixels.png(image))
    return walker.age
