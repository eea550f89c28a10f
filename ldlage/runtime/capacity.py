"""What a cluster can give to workers and trials. A request that it can never meet is refused here."""

import math
from dataclasses import dataclass
from typing import Self

import torch

from ldlage.config import TrainConfig
from ldlage.errors import UserError
from ldlage.runtime.nodes import await_gpus, resources

MAX_CPUS_PER_GPU = 4


@dataclass(frozen=True)
class Capacity:
    settings: TrainConfig
    on_gpu: bool
    nodes: list[dict[str, float]]  # those that can train, now or once an autoscaler starts them

    @classmethod
    def of(cls, settings: TrainConfig) -> Self:
        nodes = resources()
        gpus_work = len(nodes) > 1 or torch.backends.cuda.is_built()  # other nodes may have another torch
        with_gpus = [node for node in nodes if node.get("GPU") and gpus_work]
        on_gpu = settings.device == "gpu" or (settings.device == "auto" and bool(with_gpus))
        found = cls(settings, on_gpu, with_gpus if on_gpu else [node for node in nodes if node.get("CPU")])
        if settings.workers > found.units:
            way_out = "Check that torch sees the GPU, or set train.device=cpu." if on_gpu else "Add a node with CPUs."
            raise UserError(
                f"train.workers={settings.workers} needs as many {found.unit}s, and {found.units} can be used here. "
                + ("Use fewer workers." if found.units else way_out)
            )
        return found

    @property
    def unit(self) -> str:
        return "GPU" if self.on_gpu else "CPU"

    @property
    def units(self) -> int:
        return sum(int(node[self.unit]) for node in self.nodes)

    @property
    def cpus_a_gpu(self) -> int:
        return int(min(node.get("CPU", 0) // node["GPU"] for node in self.nodes))

    def cpus_each(self, workers: int) -> int:
        """With so many workers at once: the CPUs beside a GPU, or else the largest equal share."""
        if self.on_gpu:
            return min(MAX_CPUS_PER_GPU, self.cpus_a_gpu)
        cpus = [int(node["CPU"]) for node in self.nodes]
        return max(n for n in range(1, max(cpus) + 1) if sum(cpu // n for cpu in cpus) >= workers)

    def image_bytes_each(self, workers: int) -> float:
        """How much of its images a worker may hold: half of its part of the smallest node's memory."""
        if self.settings.memory_gb:
            return self.settings.memory_gb * 1e9
        each = 1 if self.on_gpu else self.cpus_each(workers)
        return min(node.get("memory", math.inf) / min(workers, node[self.unit] // each or 1) for node in self.nodes) / 2

    def await_workers(self) -> "Capacity":
        """Once an autoscaler has brought up the workers' GPUs. Its nodes state their memory only when they run."""
        if self.on_gpu:
            await_gpus(self.settings.workers, self.settings.wait_seconds)
        return Capacity.of(self.settings)
