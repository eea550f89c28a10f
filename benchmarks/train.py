"""`ldlage train --config paper` against eager PyTorch, in images/s after warm-up, on synthetic GEIs.

python benchmarks/train.py SCRATCH [--images N] [--epochs N]

The defaults suit a GPU. On a CPU, try --images 256 --epochs 3.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from geis import write_geis
from torch import nn

import ldlage

BATCH = 128


def eager(images: int, epochs: int) -> float:
    """The paper's step as one would first write it, with the images already on the device."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    network = nn.Sequential(
        *(nn.Conv2d(1, 81, 5), nn.ReLU(), nn.MaxPool2d(3, 2), nn.BatchNorm2d(81)),
        *(nn.Conv2d(81, 45, 7), nn.ReLU(), nn.MaxPool2d(2, 2), nn.BatchNorm2d(45)),
        *(nn.Flatten(), nn.Linear(45 * 27 * 17, 1024), nn.ReLU(), nn.BatchNorm1d(1024), nn.Linear(1024, 101)),
    ).to(device)
    adam, bins = torch.optim.Adam(network.parameters()), torch.arange(101.0, device=device)
    pixels = torch.randint(256, (images, 1, 128, 88), dtype=torch.uint8, device=device)
    ages = torch.randint(2, 90, (images,), device=device).float()
    steps, seconds = images // BATCH, []
    for _ in range(epochs):
        began = time.perf_counter()
        for rows in torch.randperm(images, device=device)[: steps * BATCH].view(steps, BATCH):
            log_p, label = (
                network(pixels[rows] / 255).log_softmax(1),
                (-((bins - ages[rows, None]) ** 2) / 2).softmax(1),
            )
            loss = (
                nn.functional.kl_div(log_p, label, reduction="batchmean")
                + (log_p.exp() @ bins - ages[rows]).abs().mean()
            )
            adam.zero_grad()
            loss.backward()
            adam.step()
        loss.item()  # waits for the device
        seconds.append(time.perf_counter() - began)
    return steps * BATCH / statistics.mean(seconds[1:])


def ours(source: Path, epochs: int) -> float:
    """Over every epoch but the first, with its checkpoints and progress reports."""
    with tempfile.TemporaryDirectory(dir=source.parent) as out:
        command = [sys.executable, "-m", "ldlage"]
        subprocess.run([*command, "prepare", source, f"{out}/data", "data.test_share=0"], check=True)
        subprocess.run(
            [*command, "train", f"{out}/data", f"{out}/run", "--config", "paper", f"train.epochs={epochs}"], check=True
        )
        history = ldlage.load(f"{out}/run", device="cpu").card.history
    return statistics.harmonic_mean([epoch.images_per_second for epoch in history[1:]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--images", type=int, default=31_923)
    parser.add_argument("--epochs", type=int, default=30)
    options = parser.parse_args()
    tuned = ours(write_geis(options.scratch.resolve() / f"geis-{options.images}", options.images), options.epochs)
    plain = eager(options.images, min(options.epochs, 6))
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else f"{torch.get_num_threads()} CPU cores"
    print(f"{device}, torch {torch.__version__}: ldlage train {tuned:,.1f} images/s, eager {plain:,.1f}")
    print(f"Ratio {tuned / plain:.2f} (target 3 on an H100)")


if __name__ == "__main__":
    main()
