"""`ldlage synth`: synthetic walkers, written in OULP-Age's layout."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ldlage import console
from ldlage.commands.gei import gei
from ldlage.commands.prepare import SYNTHETIC_NOTE
from ldlage.data import walkers
from ldlage.errors import UserError
from ldlage.images import pixels
from ldlage.io import destination, records, storage
from ldlage.io.csv_output import to_csv
from ldlage.runtime import launch

MAX_SUBJECTS = 999_999  # an ID is the seed's last two digits, then six for the subject
WALKERS_PER_TASK = 100
MAX_WITHOUT_RAY = 600  # drawing these takes as long as starting it


def synth(
    out: storage.PathLike, subjects: int = 1000, *, seed: int = 0, silhouettes: bool = False, address: str | None = None
) -> None:
    """Writes a GEI for each synthetic subject, their labels, and equal training and test lists."""
    if not 1 <= subjects <= MAX_SUBJECTS or seed < 0:
        raise UserError(f"--subjects must be from 1 to {MAX_SUBJECTS:,}, and --seed 0 or more.")
    out = storage.to_url(out)
    destination.claim(out, {"command": "synth", "subjects": subjects, "seed": seed, "silhouettes": silhouettes})
    table = storage.join(out, "Age_gender_info.csv")
    if not storage.exists(table):
        labels = _draw_all(DrawWalkers(out, seed, silhouettes), subjects, address)
        records.write(storage.join(out, SYNTHETIC_NOTE), {"best_possible_mae": walkers.best_possible_mae()})
        for side, rows in (("train", labels[::2]), ("test", labels[1::2])):
            ids = "".join(f"{row['ID']}\n" for row in rows)
            storage.write(storage.join(out, f"GEI_IDList_{side}.txt"), ids.encode())
        storage.write(table, to_csv(list(labels[0]), (row.values() for row in labels)))  # last: now it is whole
    console.info(f"Drew {console.plural(subjects, 'synthetic walker')} in {out}")


@dataclass(frozen=True)
class DrawWalkers:
    """Writes the images of the walkers with some numbers, and returns their labels."""

    out: str
    seed: int
    silhouettes: bool

    def __call__(self, numbers: pa.Table) -> pa.Table:
        labels = []
        for number in numbers["number"].to_pylist():
            walker = walkers.Walker.draw(np.random.default_rng([self.seed, number]))
            name, frames = f"{self.seed % 100:02d}{number:06d}", walkers.film(walker)
            storage.write(storage.join(self.out, f"GEI/{name}.png"), pixels.png(gei(frames).image))
            for at, frame in enumerate(frames if self.silhouettes else [], start=1):
                storage.write(storage.join(self.out, f"Silhouettes/{name}/{at:04d}.png"), pixels.png(frame))
            labels.append({"ID": name, "Age": walker.age, "Gender": "F" if walker.female else "M"})
        return pa.Table.from_pylist(labels)


def _draw_all(draw: DrawWalkers, subjects: int, address: str | None) -> list[dict[str, object]]:
    numbers = np.arange(1, subjects + 1)
    tasks = [pa.table({"number": numbers[at : at + WALKERS_PER_TASK]}) for at in range(0, subjects, WALKERS_PER_TASK)]
    labels: list[dict[str, object]] = []
    here = launch.without_ray(subjects <= MAX_WITHOUT_RAY, address)
    with launch.mapping(here, address, writes=[draw.out]) as map_tables, console.progress("Drawing") as show:
        for drawn in map_tables(draw, tasks):
            labels += drawn.to_pylist()
            show(len(labels) / subjects, f"{len(labels):,} of {subjects:,} synthetic walkers")
    return labels
