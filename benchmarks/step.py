"""Training steps and inference, with the images on the device, against eager and stock compiled PyTorch.

The targets are for an H100. Without a GPU, ldlage's steps are eager too, and the figures have no target.
"""

import tempfile
from collections.abc import Callable

import results
import stock
import torch
from torch import nn

from ldlage.config import Settings, resolve
from ldlage.data.pixels import Preprocessing
from ldlage.models import networks
from ldlage.training.batches import Plan, batches
from ldlage.training.checkpoints import Checkpoints
from ldlage.training.loop import Job, Loop
from ldlage.training.step import Samples

GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if GPU else "cpu")
IMAGES = 4096 if GPU else 128
SAMPLES = Samples(torch.randint(256, (IMAGES, 128, 88, 1), dtype=torch.uint8), 90 * torch.rand(IMAGES)).resident(DEVICE)


def milliseconds(job: Callable[[], object], repeats: int) -> float:
    def run(count: int) -> None:
        for _ in range(count):
            job()
        if GPU:
            torch.cuda.synchronize()

    run(max(1, repeats // 10))
    return 1000 * results.seconds(lambda: run(repeats)) / repeats


def ours(recipe: str | None, **overrides: object) -> Callable[[], None]:
    """As the loop takes it: the batch, the step and the optimiser."""
    settings = resolve(recipe, {"train": overrides}, Settings.model_fields)
    plan = Plan.of(IMAGES, settings.train.batch_size, 1)
    with tempfile.TemporaryDirectory() as empty:
        loop = Loop(Job(settings, Preprocessing.of("gei"), plan, Checkpoints(empty)), 0, DEVICE, print)
    feed = batches(SAMPLES, plan, 0, 0, 0, DEVICE)
    step = loop.step_for(next(feed))

    def take() -> None:
        step(next(feed))
        loop.optimizer.update(0)

    return take


def theirs(network: nn.Module, compiled: bool) -> Callable[[], None]:
    network = network.to(DEVICE, memory_format=torch.channels_last if compiled else torch.contiguous_format)
    adam = torch.optim.Adam(network.parameters(), fused=compiled or None)
    forward = torch.compile(network, mode="reduce-overhead") if compiled else network

    def take() -> None:
        pixels, ages = SAMPLES.take(torch.randint(IMAGES, (128,), device=DEVICE))
        adam.zero_grad()
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=compiled):
            logits = forward(pixels.view(-1, 1, 128, 88) / 255)
        stock.paper_loss(logits, ages).backward()
        adam.step()

    return take


def compare(name: str, target: float, mine: float, other: float) -> None:
    results.report(name, other / mine, target if GPU else None, f"{mine:.2f} ms against {other:.2f} ms")


def main() -> None:
    results.parser(__doc__).parse_args()
    torch.backends.cudnn.benchmark = True
    repeats = 300 if GPU else 3
    paper = milliseconds(ours("paper"), repeats)
    compare("GEINet step, against eager", 4.5, paper, milliseconds(theirs(stock.geinet(), False), repeats))
    if GPU:
        compare(
            "GEINet step, against bf16 with torch.compile",
            3,
            paper,
            milliseconds(theirs(stock.geinet(), True), repeats),
        )
        compare(
            "Default step, against eager", 3, *(milliseconds(ours(None, tuned=each), repeats) for each in (True, False))
        )

    network, plain = networks.build("geinet", (128, 88, 1), 101).to(DEVICE), stock.geinet().to(DEVICE).eval()
    eager = torch.inference_mode()(
        lambda: [plain(x / 255).cpu() for x in SAMPLES.pixels.view(-1, 1, 128, 88).split(128)]
    )
    mine = milliseconds(lambda: networks.logits(network, SAMPLES.pixels), repeats // 10 or 2)
    compare(f"GEINet inference on {IMAGES} images, against eager", 3, mine, milliseconds(eager, repeats // 10 or 2))


if __name__ == "__main__":
    main()
