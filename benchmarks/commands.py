"""Commands, and prediction from Python, on synthetic images: seconds from start to exit, and peak memory.

There is no baseline: compare sizes. Training is one epoch, a sweep two trials of one, and a comparison two methods
with two seeds. There is a video for each thousand GEIs. Memory is the command's own process's, and may
miss Ray's workers.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import filming
import numpy as np
import results
from geis import a_model, write_geis
from PIL import Image

from ldlage.data import walkers

IN_PYTHON = """
import dataclasses, sys, ldlage
model = ldlage.load(sys.argv[1])
dataclasses.replace(model, ood=model.ood if sys.argv[3] == "flag" else None).predict(sys.argv[2])
"""
IMAGES_PER_VIDEO = 1000


def write_photos(folder: Path, count: int, side: int) -> Path:
    """Blots of colour."""
    if not (table := folder / "ages.csv").exists():
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(count):
            blots = np.random.default_rng(number).integers(256, size=(24, 24, 3), dtype=np.uint8)
            Image.fromarray(blots).resize((side, side)).save(folder / f"{number}.jpg")
        table.write_text("ID,Age\n" + "".join(f"{number},{number % 90}\n" for number in range(count)))
    return folder


def write_videos(folder: Path, count: int) -> Path:
    """Copies of one filmed walker."""
    clip = filming.video([filming.Actor(walkers.Walker.draw(np.random.default_rng(0)))], seed=0)
    folder.mkdir()
    for number in range(count):
        (folder / f"{number}.mp4").write_bytes(clip)
    return folder


def commands(images: Path, count: int, out: str, run: str, settings: list[str]) -> dict[str, list]:
    data = f"{out}/data"
    words = {
        "synth": ["synth", f"{out}/walkers", "--subjects", count // 10],
        "prepare": ["prepare", images, data, *settings],
        "audit": ["audit", data],
        "split": ["split", data, f"{out}/split"],
        "train": ["train", data, run, "train.epochs=1"],
        "tune": ["tune", data, f"{out}/sweep", "train.epochs=1", "loss.sigma=[1,2]"],
        "compare": ["compare", data, f"{out}/compared", "--method=ldl", "--method=corn", "--seeds=2", "train.epochs=1"],
        "calibrate": ["calibrate", run, data, f"{out}/calibrated"],
        "evaluate": ["evaluate", run, data, f"{out}/evaluated"],
        "predict, files": ["predict", run, images],
        "predict, a data set": ["predict", run, data, "--distribution", "--out", f"{out}/ages.parquet"],
        "export": ["export", run, f"{out}/model.onnx"],
    }
    if not settings:
        words["predict, videos"] = ["predict", run, write_videos(Path(out, "clips"), max(1, count // IMAGES_PER_VIDEO))]
    in_python = {
        f"in Python, {how}": [sys.executable, "-c", IN_PYTHON, run, images, how] for how in ("flag", "no flag")
    }
    return {name: [*results.LDLAGE, *each] for name, each in words.items()} | in_python


def measure(name: str, command: list) -> None:
    with tempfile.TemporaryFile("w+") as said:
        process = subprocess.Popen([*map(str, command)], stdout=subprocess.DEVNULL, stderr=said)
        ended = []
        seconds = results.seconds(lambda: ended.extend(os.wait4(process.pid, 0)))
        said.seek(0)
        assert ended[1] == 0, said.read()
    print(f"{name:<22}{seconds:>7.1f} s{ended[2].ru_maxrss / 1024:>8,.0f} MB", flush=True)


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("--images", type=int, default=6384)
    parser.add_argument("--photos", type=int, metavar="SIDE", help="colour JPEGs of this size, stored at up to 192")
    parser.add_argument("--skip", nargs="*", default=[], metavar="NAME")
    given = parser.parse_args()
    if side := given.photos:
        images = write_photos(given.scratch / f"photos-{given.images}-{side}", given.images, side)
        settings = [f"data.size={[min(side, 192)] * 2}"]
    else:
        images, settings = write_geis(given.scratch / f"geis-{given.images}", given.images), []
    with tempfile.TemporaryDirectory(dir=given.scratch) as out:
        run = str(a_model(given.scratch)) if "train" in given.skip else f"{out}/run"
        for name, command in commands(images, given.images, out, run, settings).items():
            if name not in given.skip:
                measure(name, command)


if __name__ == "__main__":
    main()
