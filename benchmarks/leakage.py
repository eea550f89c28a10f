"""How much a split by images flatters MAE, on synthetic walkers who each come back several times.

python benchmarks/leakage.py [--subjects N] [--visits N]
"""

import argparse
import dataclasses
import tempfile
from pathlib import Path

import numpy as np

import ldlage
from ldlage.data import walkers
from ldlage.images import pixels
from ldlage.runtime import cluster


def write_visits(folder: Path, subjects: int, visits: int) -> None:
    """A subject keeps their build, and looks older or younger than they are by the same factor, over two years."""
    folder.mkdir()
    lines = ["subject,file,age,gender"]
    for subject in range(subjects):
        rng = np.random.default_rng(subject)
        first = walkers.Walker.draw(rng)
        for visit, age in enumerate(first.age + rng.uniform(0, 2, visits)):
            now = {"apparent_age": first.apparent_age * age / first.age, "stature": rng.uniform(140, 164)}
            walk = walkers.film(dataclasses.replace(first, phase=rng.random(), **now))
            (folder / f"{subject}_{visit}.png").write_bytes(pixels.png(ldlage.gei(walk).image))
            lines.append(f"{subject},{subject}_{visit}.png,{age:.2f},{'MF'[first.female]}")
    (folder / "labels.csv").write_text("\n".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, default=300)
    parser.add_argument("--visits", type=int, default=6)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, cluster.session():
        scratch = Path(name)
        write_visits(scratch / "walkers", options.subjects, options.visits)
        ldlage.prepare(scratch / "walkers", scratch / "data")
        for scheme in ("subjects", "guo-mu"):
            summary = ldlage.split(scratch / "data", scratch / scheme, overrides={"split.scheme": scheme})
            metrics = ldlage.train(
                scratch / "data", scratch / f"run-{scheme}", split=scratch / scheme, allow_leakage=True
            )
            folds = " and ".join(f"{fold['mae']:.2f}" for fold in metrics["folds"])
            print(
                f"Synthetic, {scheme}: {summary['subjects_on_two_sides']} subjects on two sides, "
                f"MAE {metrics['mae']:.2f} ({folds})"
            )


if __name__ == "__main__":
    main()
