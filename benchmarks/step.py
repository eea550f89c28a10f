"""Training steps and inference, with the images on the device, against eager and stock compiled PyTorch.

Each is timed in a process of its own, and ldlage's has the variables that its commands set. The targets are for an
H100, or else for 2 cores.
"""

import multiprocessing
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from unittest import mock

import results
import stock
import torch

from ldlage.config import Settings
from ldlage.images.pixels import Preprocessing
from ldlage.inference import forward
from ldlage.io.recipes import load_settings
from ldlage.models import networks
from ldlage.runtime import environment
from ldlage.training.checkpoints import CheckpointStore
from ldlage.training.dataloader import BatchPlan, batches
from ldlage.training.samples import Samples
from ldlage.training.trainer import Trainer, TrainSpec

GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if GPU else "cpu")
IMAGES, REPEATS = (4096, 300) if GPU else (128, 4)

Build = Callable[[Samples], Callable[[], object]]  # gives the job to time


def our_step(samples: Samples, recipe: str | None = "paper", tuned: bool = True) -> Callable[[], object]:
    """As the loop takes it: the batch, the step and the optimiser."""
    settings = load_settings(recipe, {"train.tuned": tuned}, Settings.model_fields)
    plan = BatchPlan.of(IMAGES, settings.train.batch_size, 1)
    with tempfile.TemporaryDirectory() as empty:
        trainer = Trainer(TrainSpec(settings, Preprocessing.of("gei"), plan, CheckpointStore(empty)), 0, DEVICE, print)
    feed = batches(samples, plan, 0, 0, 0, DEVICE)
    return lambda: trainer.train_step(next(feed))


def stock_step(samples: Samples, compiled: bool = False) -> Callable[[], object]:
    network = stock.geinet().to(DEVICE, memory_format=torch.channels_last if compiled else torch.contiguous_format)
    adam = torch.optim.Adam(network.parameters(), fused=compiled or None)
    forward = torch.compile(network, mode="reduce-overhead") if compiled else network

    def take() -> None:
        pixels, ages, _ = samples.take(torch.randint(IMAGES, (128,), device=DEVICE))
        adam.zero_grad()
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=compiled):
            logits = forward(pixels.view(-1, 1, 128, 88) / 255)
        stock.paper_loss(logits, ages).backward()
        adam.step()

    return take


def our_inference(samples: Samples) -> Callable[[], object]:
    return partial(forward.logits, networks.build("geinet", (128, 88, 1), 101).to(DEVICE), [samples.pixels], fp16=True)


def stock_inference(samples: Samples) -> Callable[[], object]:
    network, parts = stock.geinet().to(DEVICE).eval(), samples.pixels.view(-1, 1, 128, 88).split(128)
    return torch.inference_mode()(lambda: torch.cat([network(x / 255) for x in parts]).cpu())


def milliseconds(build: Build, variables: dict[str, str] | None = None) -> float:
    spawn = multiprocessing.get_context("spawn")
    with mock.patch.dict(os.environ, variables or {}), ProcessPoolExecutor(1, spawn) as process:
        return process.submit(_milliseconds, build).result()


def _milliseconds(build: Build) -> float:
    torch.backends.cudnn.benchmark = True
    pixels = torch.randint(256, (IMAGES, 128, 88, 1), dtype=torch.uint8)
    job = build(Samples(pixels, 90 * torch.rand(IMAGES)).resident(DEVICE))

    def run(count: int) -> None:
        for _ in range(count):
            job()
        if GPU:
            torch.cuda.synchronize()

    run(max(1, REPEATS // 10))
    repeats = max(REPEATS, min(1000, int(3 / results.seconds(lambda: run(1)))))
    return 1000 * results.seconds(lambda: run(repeats)) / repeats


def main() -> None:
    results.parser(__doc__).parse_args()
    default, plain = partial(our_step, recipe=None), partial(our_step, recipe=None, tuned=False)
    comparisons = [
        ("GEINet step, against eager", 6 if GPU else 2.5, our_step, stock_step),
        (f"GEINet inference on {IMAGES} images, against eager", 3 if GPU else 2, our_inference, stock_inference),
        ("Default step, against eager", 5 if GPU else 2, default, plain),
    ] + GPU * [("GEINet step, against bf16 with torch.compile", 3, our_step, partial(stock_step, compiled=True))]
    for name, target, ours, theirs in comparisons:
        mine, other = milliseconds(ours, environment.for_torch()), milliseconds(theirs)
        results.report(name, other / mine, target, f"{mine:.2f} ms against {other:.2f} ms")


if __name__ == "__main__":
    main()
