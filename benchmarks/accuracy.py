"""Whether the fast paths train as well as the plain ones: test MAE on synthetic walkers, over three seeds each.

A path passes, with a ratio of 1 or more, if its mean is within the plain path's range of that path's mean. It
compares the tuned step with the plain one. Without a GPU, the paper's recipe meets stock PyTorch instead, streamed
images meet resident ones, and all train on small images for fewer epochs.
"""

import statistics
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import results
import stock
import torch
from step import DEVICE, GPU

import ldlage
from ldlage.config import Settings
from ldlage.data.dataset import Dataset
from ldlage.inference import forward
from ldlage.io.recipes import load_settings
from ldlage.models.loss import mae_loss, point_estimate
from ldlage.training.checkpoints import CheckpointStore
from ldlage.training.dataloader import BatchPlan
from ldlage.training.samples import Samples
from ldlage.training.stream import ShardStream
from ldlage.training.trainer import Trainer, TrainSpec

SUBJECTS, SIZE, EPOCHS = (8000, (128, 88), 40) if GPU else (2400, (48, 33), 20)
PIECES = 12  # of a stream, which holds one at a time


@cache
def sides(scratch: Path) -> tuple[Dataset, Samples, Samples]:
    walkers, folder = scratch / f"walkers-{SUBJECTS}", scratch / f"walkers-{SUBJECTS}-{SIZE[0]}"
    if not (folder / "manifest.json").exists():
        ldlage.synth(walkers, SUBJECTS)
        ldlage.prepare(walkers, folder, overrides={"data.size": SIZE})
    data = Dataset.open(folder)
    test, train = (
        Samples(torch.from_numpy(data.stack(rows)), torch.tensor(rows["age"].tolist()))
        for _, rows in data.index().groupby("side")
    )
    return data, train, test


def ours(
    scratch: Path, seed: int, recipe: str | None = None, tuned: bool = True, streamed: bool = False
) -> torch.nn.Module:
    data, train, _ = sides(scratch)
    settings = load_settings(recipe, {"train": {"seed": seed, "epochs": EPOCHS, "tuned": tuned}}, Settings.model_fields)
    plan, pieces = (
        BatchPlan.of(len(train.ages), settings.train.batch_size, 1),
        torch.arange(len(train.ages)).chunk(PIECES),
    )
    stream = ShardStream([*map(len, pieces)], 1, lambda numbers: train.take(pieces[numbers[0]]))
    with tempfile.TemporaryDirectory() as out:
        trainer = Trainer(TrainSpec(settings, data.manifest.preprocessing, plan, CheckpointStore(out)), 0, DEVICE, said)
        trainer.fit(stream if streamed else train, None)
    return trainer.state.network


def said(event: object) -> None:
    if isinstance(event, str):  # which step it uses
        print(f"  {event}")


def in_stock_pytorch(scratch: Path, seed: int) -> torch.nn.Module:
    torch.manual_seed(seed)
    train, network = sides(scratch)[1], stock.geinet(*SIZE)
    adam = torch.optim.Adam(network.parameters())
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(train.ages))[: len(train.ages) // 128 * 128].view(-1, 128):
            pixels, ages, _ = train.take(rows)
            adam.zero_grad()
            stock.paper_loss(network(pixels.view(-1, 1, *SIZE) / 255), ages).backward()
            adam.step()
    network.with_maps = lambda x: (network(x), [])  # which `forward.logits` calls
    return network


def main() -> None:
    scratch = results.parser(__doc__).parse_args().scratch
    paper, test = partial(ours, recipe="paper"), sides(scratch)[2]
    comparisons = {
        "Tuned step, default": (ours, partial(ours, tuned=False)),
        "Tuned step, paper": (paper, partial(paper, tuned=False) if GPU else in_stock_pytorch),
    } | ({} if GPU else {"Streaming": (partial(ours, streamed=True), ours)})

    @cache
    def maes(train: Callable[[Path, int], torch.nn.Module]) -> list[float]:
        found = (forward.logits(train(scratch, seed), [test.pixels]) for seed in range(3))
        return [mae_loss(point_estimate(logits), test.ages).item() for logits in found]

    for name, paths in comparisons.items():
        fast, plain = map(maes, paths)
        ratio = (statistics.mean(plain) + max(plain) - min(plain)) / statistics.mean(fast)
        detail = "Synthetic MAE {:.2f}, {:.2f} and {:.2f}, against {:.2f}, {:.2f} and {:.2f}".format(*fast, *plain)
        results.report(f"{name}: MAE against the plain path's and its range", ratio, 1, detail)


if __name__ == "__main__":
    main()
