"""What every comparison shares: its scratch folder, its clock, and how it reports a ratio."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

COLLECTED = "LDLAGE_BENCH_RESULTS"  # names the file in which `make bench` collects them
LDLAGE = [sys.executable, "-m", "ldlage"]


def parser(doc: str) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawDescriptionHelpFormatter)
    default = Path(tempfile.gettempdir(), "ldlage-bench")
    made.add_argument("scratch", nargs="?", type=lambda path: Path(path).resolve(), default=default)
    return made


def seconds(job: Callable[[], object]) -> float:
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


def ldlage(*words: object) -> None:
    subprocess.run([*LDLAGE, *map(str, words)], check=True, stdout=subprocess.DEVNULL)


def report(name: str, ratio: float, target: float, detail: str) -> None:
    print(f"{name}: {ratio:.2f}x (target {target:g}x). {detail}", flush=True)
    if file := os.environ.get(COLLECTED):
        with open(file, "a") as out:
            print(json.dumps({"name": name, "ratio": round(ratio, 2), "target": target, "detail": detail}), file=out)
