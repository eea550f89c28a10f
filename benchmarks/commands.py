"""Every command, and prediction from Python, on synthetic images: seconds from start to exit, and peak memory.

There is no baseline: compare sizes. Training is one epoch, and a sweep two trials of one. Memory is that of the largest
process.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import results
from geis import a_model, write_geis

IN_PYTHON = "import sys, ldlage; ldlage.load(sys.argv[1]).predict(sys.argv[2])"


def commands(images: Path, count: int, out: str, run: str, settings: list[str]) -> dict[str, list]:
    data = f"{out}/data"
    words = {
        "synth": ["synth", f"{out}/walkers", "--subjects", count // 10],
        "prepare": ["prepare", images, data, *settings],
        "audit": ["audit", data],
        "split": ["split", data, f"{out}/split"],
        "train": ["train", data, run, "train.epochs=1"],
        "tune": ["tune", data, f"{out}/sweep", "train.epochs=1", "loss.sigma=[1,2]"],
        "calibrate": ["calibrate", run, data, f"{out}/calibrated"],
        "evaluate": ["evaluate", run, data, f"{out}/evaluated"],
        "predict, files": ["predict", run, images / "GEI"],
        "predict, a data set": ["predict", run, data, "--distribution", "--out", f"{out}/ages.parquet"],
        "export": ["export", run, f"{out}/model.onnx"],
    }
    in_python = [sys.executable, "-c", IN_PYTHON, run, images / "GEI"]
    return {name: [*results.LDLAGE, *each] for name, each in words.items()} | {"predict, in Python": in_python}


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
    parser.add_argument("--photos", type=int, metavar="SIDE", help="store them as colour photos of this size")
    parser.add_argument("--skip", nargs="*", default=[], metavar="NAME")
    given = parser.parse_args()
    images = write_geis(given.scratch / f"geis-{given.images}", given.images)
    settings = ["data.kind=photo", f"data.size=[{given.photos},{given.photos}]"] if given.photos else []
    with tempfile.TemporaryDirectory(dir=given.scratch) as out:
        run = str(a_model(given.scratch)) if "train" in given.skip else f"{out}/run"
        for name, command in commands(images, given.images, out, run, settings).items():
            if name not in given.skip:
                measure(name, command)


if __name__ == "__main__":
    main()
