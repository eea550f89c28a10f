"""`ldlage --help`, and `predict` on one image against a bare script that imports torch and runs the same network."""

import statistics
import subprocess
import sys

import results
import torch
from geis import a_model, write_geis

import ldlage

BARE = """
import sys, numpy, torch
from PIL import Image
network = torch.load(sys.argv[1], weights_only=False)
with torch.no_grad():
    x = torch.tensor(numpy.asarray(Image.open(sys.argv[2])))[None, None] / 255
    print(network(x).softmax(1) @ torch.arange(101.0))
"""


def main() -> None:
    scratch = results.parser(__doc__).parse_args().scratch
    model, image = a_model(scratch), min(write_geis(scratch / "geis-600", 600).glob("GEI/*"))
    torch.save(ldlage.load(model, "cpu").network, weights := scratch / "bare.pt")
    commands = [
        [*results.LDLAGE, "--help"],
        [*results.LDLAGE, "predict", model, image],
        [sys.executable, "-c", BARE, weights, image],
    ]

    def time(command: list) -> float:
        return results.seconds(lambda: subprocess.run(command, check=True, capture_output=True))

    help_, ours, bare = map(statistics.median, zip(*([*map(time, commands)] for _ in range(7)), strict=True))
    results.report("--help, against a limit of 0.4 s", 0.4 / help_, 1, f"{help_:.2f} s")
    results.report(
        "predict, against a bare script and 0.5 s", (bare + 0.5) / ours, 1, f"{ours:.2f} s against {bare:.2f} s"
    )


if __name__ == "__main__":
    main()
