"""Eight default trials on one GPU against one trial, on synthetic GEIs: on streams, and in a process each.

Times are of the whole command. The ratio is twice one trial's time over that of the eight.
"""

import tempfile
from functools import partial

import results
from geis import prepared


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("--images", type=int, default=63_846)
    parser.add_argument("--epochs", type=int, default=50)
    options = parser.parse_args()
    data = prepared(options.scratch, options.images).url

    def seconds(trials: int, setting: str) -> float:
        with tempfile.TemporaryDirectory() as out:
            words = f"loss.sigma={[*range(1, trials + 1)]}", f"train.epochs={options.epochs}", setting
            return results.seconds(partial(results.ldlage, "tune", data, out, *words))

    one = seconds(1, "tune.per_gpu=1")
    for setting in ("tune.streams=8", "tune.per_gpu=8"):
        eight = seconds(8, setting)
        results.report(f"Eight trials with {setting}", 2 * one / eight, 1, f"{eight:.0f} s against {one:.0f} s for one")


if __name__ == "__main__":
    main()
