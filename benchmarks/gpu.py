"""Runs the GPU tests and then the GPU comparisons, and stops after ten minutes whatever is left.

The paper's run and sweep are cut to fewer epochs, which favours whichever starts quicker; `make bench` has them whole.
A stage that did not fit is named, and can be given as an argument. With UTKFACE set to its folder, that stage runs too.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import torch

HERE = Path(__file__).parent
STAGES = {
    "tests": ["-m", "pytest", "-m", "gpu", HERE.parent / "tests/gpu"],
    "step": [HERE / "step.py"],
    "accuracy": [HERE / "accuracy.py"],
    "train": [HERE / "train.py", "--epochs", "10"],
    "tune": [HERE / "tune.py", "--paper", "--epochs", "2"],
    "streams": [HERE / "streams.py"],
    **({"utkface": [HERE / "train.py", "--utkface", os.environ["UTKFACE"]]} if "UTKFACE" in os.environ else {}),
}


def run(words: list, seconds: float) -> str:
    with subprocess.Popen([sys.executable, *words]) as stage:
        try:
            return "passed" if stage.wait(seconds) == 0 else "FAILED"
        except subprocess.TimeoutExpired:
            for process in [*psutil.Process(stage.pid).children(recursive=True), stage]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            return "out of time"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"default: {' '.join(STAGES)}")
    parser.add_argument("--seconds", type=float, default=580)
    options = parser.parse_args()
    if unknown := set(options.stages) - STAGES.keys():
        parser.error(f"no stage {unknown.pop()}")
    if not torch.cuda.is_available():
        sys.exit("torch sees no GPU.")
    deadline, outcomes = time.monotonic() + options.seconds, {}
    for name in options.stages or STAGES:
        began = time.monotonic()
        outcomes[name] = run(STAGES[name], deadline - began) if began < deadline else "out of time"
        print(f"{name}: {outcomes[name]} after {time.monotonic() - began:.0f} s", flush=True)
    if left := [name for name, outcome in outcomes.items() if outcome != "passed"]:
        sys.exit(f"To run what failed or did not fit: python benchmarks/gpu.py {' '.join(left)}")


if __name__ == "__main__":
    main()
