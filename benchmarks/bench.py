"""Runs every comparison that this machine allows, prints one table, and writes it to bench.json.

With UTKFACE set to a folder of UTKFace part 1, it runs the comparison on real faces too.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import results
import torch

COMPARISONS = [
    "startup", "prepare", "split", "tune", "tune --long", "serve", "batch", "step", "accuracy", "video", "compare",
]  # fmt: skip
ON_A_GPU = ["train", "tune --paper", "streams"]


def main() -> None:
    scratch = results.parser(__doc__).parse_args().scratch
    commands = [each.split() for each in COMPARISONS + ON_A_GPU * torch.cuda.is_available()]
    commands += [["train", "--utkface", os.environ["UTKFACE"]]] if "UTKFACE" in os.environ else []
    with tempfile.NamedTemporaryFile("r") as collected:
        env, failed = os.environ | {results.COLLECTED: collected.name}, []
        for name, *options in commands:
            if subprocess.run(
                [sys.executable, Path(__file__).with_name(f"{name}.py"), scratch, *options], env=env
            ).returncode:
                failed.append(name)
        rows = [json.loads(line) for line in collected]
    print(f"\n{'Path':<66}{'Ratio':>7}{'Target':>8}")
    for row in rows:
        missed = "  missed" * (row["ratio"] < row["target"])
        print(f"{row['name']:<66}{row['ratio']:>7.2f}{row['target']:>8}{missed}")
    table = [{key: row[key] for key in ("name", "ratio", "target")} for row in rows]
    Path("bench.json").write_text(json.dumps(table, indent=1) + "\n")
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
