"""The paper's whole run, with start-up and checkpoints, against stock Ray Train with Ray Data, on synthetic GEIs.

The defaults need a GPU. With --utkface, instead: the time that a short run of the default network takes to the paper
recipe's MAE on UTKFace part 1, against that recipe in eager PyTorch, whose time is extrapolated from timed steps.
"""

import json
import tempfile
from pathlib import Path

import ray.cloudpickle
import results
import step
import stock
from geis import prepared

import ldlage

PAPER_MAE = 5.94  # the best of the paper recipe's runs on these images, trained on 60% of them
SHORT_RUN = "train.epochs=4", "train.augment=false", "train.learning_rate=6e-3"  # chosen without the test images


def whole_run(scratch: Path, images: int, epochs: int) -> None:
    data = prepared(scratch, images, test_share=0)

    def theirs() -> None:
        with stock.session():
            sets = {"train": stock.as_dataset(data.stack(index := data.index()), index["age"].to_numpy())}
            stock.trainer(stock.geinet, sets, out, epochs=epochs, batch_size=128, sigma=1).fit()

    ray.cloudpickle.register_pickle_by_value(stock)
    with tempfile.TemporaryDirectory() as out:
        words = "train", data.url, f"{out}/ours", "--config", "paper", f"train.epochs={epochs}"
        mine, other = results.seconds(lambda: results.ldlage(*words)), results.seconds(theirs)
    results.report("The paper's whole run", other / mine, 5, f"{mine:.0f} s against {other:.0f} s")


def time_to_match(utkface: Path) -> None:
    with tempfile.TemporaryDirectory() as out:
        results.ldlage("prepare", utkface, f"{out}/data", "--skip-bad", "data.size=[128,88]", "data.color=false")
        mine = results.seconds(lambda: results.ldlage("train", f"{out}/data", f"{out}/run", *SHORT_RUN))
        mae, images = (
            json.loads(Path(out, "run/metrics.json").read_text())["mae"],
            ldlage.load(f"{out}/run").card.subjects["train"],
        )
    assert mae <= PAPER_MAE, f"the short run reaches only {mae:.2f}"
    other = 100 * (images // 128) * step.milliseconds(step.stock_step) / 1000
    detail = f"MAE {mae:.2f} in {mine:.0f} s, with start-up and testing, against {other:,.0f} s of steps"
    results.report("Time to the paper recipe's MAE on UTKFace", other / mine, 10 if step.GPU else 300, detail)


if __name__ == "__main__":
    parser = results.parser(__doc__)
    parser.add_argument("--images", type=int, default=31_923)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--utkface", type=Path, metavar="FOLDER")
    given = parser.parse_args()
    time_to_match(given.utkface) if given.utkface else whole_run(given.scratch, given.images, given.epochs)
