"""A lab borrows MODEL for 400 synthetic subjects aged 60 to 90, who are heavier and swing their arms less.

How its intervals hold before and after `calibrate`, and fine-tuning against training from scratch. 1,000 more such
subjects are only tested on.
"""

import dataclasses
import tempfile
from pathlib import Path

import numpy as np
import results

import ldlage
from ldlage.data import walkers
from ldlage.images import pixels
from ldlage.runtime import cluster

SUBJECTS, TESTED = 400, 1000


def draw(folder: Path) -> Path:
    if not (folder / "test.txt").exists():
        folder.mkdir(parents=True, exist_ok=True)
        rng, lines = np.random.default_rng(60), ["id,age\n"]
        for number in range(SUBJECTS + TESTED):
            usual, age = walkers.Walker.draw(rng), int(rng.integers(60, 91))
            looks = {"apparent_age": age * np.exp(0.08 * rng.normal()), "girth": 1.2 * usual.girth}
            walker = dataclasses.replace(usual, age=age, arm_swing=0.6 * usual.arm_swing, **looks)
            (folder / f"lab{number}.png").write_bytes(pixels.png(ldlage.gei(walkers.film(walker)).image))
            lines.append(f"lab{number},{age}\n")
        (folder / "ages.csv").write_text("".join(lines))
        (folder / "test.txt").write_text("".join(f"lab{SUBJECTS + number}\n" for number in range(TESTED)))
    return folder


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("--model", required=True, help="a gait model, such as ldlage-demo/run")
    options = parser.parse_args()
    source, model = draw(options.scratch / "lab"), options.model
    with cluster.session(), tempfile.TemporaryDirectory() as out:
        ldlage.prepare(source, data := f"{out}/data", labels=source / "ages.csv", test_list=source / "test.txt")
        found = {
            "Borrowed": ldlage.evaluate(model, data, f"{out}/borrowed"),
            "Calibrated": ldlage.calibrate(model, data, f"{out}/calibrated"),
            "Fine-tuned": ldlage.train(data, f"{out}/tuned", start_from=model),
            "From scratch": ldlage.train(data, f"{out}/scratch"),
        }
    for name, metrics in found.items():
        print(
            name,
            "MAE {mae:.2f}, coverage {coverage:.1%}, width {width:.1f}, {unfamiliar} of {n} unfamiliar".format(
                **metrics
            ),
        )


if __name__ == "__main__":
    main()
