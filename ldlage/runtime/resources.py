"""Asks the cluster for CPUs or GPUs, and waits for them.

Nothing tells a driver which nodes an autoscaler may add. So a demand goes to Ray as a placement group: the autoscaler
starts nodes for it, or lists it as infeasible. The group is removed once it has done that, and holds nothing.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, Self

import ray
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from ldlage import console
from ldlage.config import TrainConfig
from ldlage.errors import UserError
from ldlage.runtime import compat
from ldlage.runtime.paths import NODE_ID, SharedPaths, this_node

Bundle = dict[str, float]  # resources on one node
MAX_CPUS_PER_GPU = 4
ANSWER_SECONDS = 45  # an autoscaler looks at the demands every 5 s
QUIET_SECONDS = 2  # a shorter wait is not worth a message


@dataclass(frozen=True)
class Demand:
    device: str  # auto, cpu or gpu
    count: int = 1  # of CPUs or GPUs, without which the command cannot start
    wait_seconds: float = TrainConfig().wait_seconds
    count_setting: str = ""  # such as `train.workers`, for messages

    @classmethod
    def to_train(cls, settings: TrainConfig) -> Self:
        return cls(settings.device, settings.workers, settings.wait_seconds, "train.workers")

    def setting(self, name: str) -> str:
        return f"{self.count_setting.partition('.')[0]}.{name}"


@dataclass(frozen=True)
class Capacity:
    """The answer to a demand. Its figures are those of the nodes that run at the moment."""

    demand: Demand
    unit: Literal["CPU", "GPU"]
    paths: SharedPaths
    autoscales: bool

    @property
    def on_gpu(self) -> bool:
        return self.unit == "GPU"

    @property
    def nodes(self) -> list[Bundle]:
        return [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get(self.unit)]

    @property
    def units(self) -> int:
        return sum(int(node[self.unit]) for node in self.nodes)

    @property
    def cpus_per_gpu(self) -> int:
        return int(min((node.get("CPU", 0) // node["GPU"] for node in self.nodes), default=0))

    def cpus_each(self, workers: int) -> int:
        """Counts the CPUs for each of so many workers: those beside a GPU, or else the largest equal share."""
        if self.on_gpu:
            return min(MAX_CPUS_PER_GPU, self.cpus_per_gpu)
        cpus = [int(node["CPU"]) for node in self.nodes]
        return max(
            (n for n in range(1, max(cpus, default=0) + 1) if sum(cpu // n for cpu in cpus) >= workers), default=1
        )

    def memory_each(self, workers: int) -> float:
        """Returns the bytes of memory for each of so many workers, on the node that has least to spare."""
        each = 1 if self.on_gpu else self.cpus_each(workers)
        return min((node["memory"] / min(workers, node[self.unit] // each or 1) for node in self.nodes), default=0)

    def room_for(self, bundle: Bundle) -> int:
        """How many such bundles the nodes could hold."""
        return sum(min(int(node.get(name, 0) / n + 1e-6) for name, n in bundle.items() if n) for node in self.nodes)

    def is_saturated(self) -> bool:
        """Whether the autoscaler has just found that it can add no room for a waiting group."""
        status = compat.autoscaler_status()
        return any(self.unit in bundle for group in status.infeasible for bundle in status.pending.get(group, []))

    def wait_until_free(self, bundles: list[Bundle]) -> None:
        """Waits for new nodes, or for other jobs to end, until these bundles can be placed."""
        free, wanted = ray.available_resources(), sum(bundle[self.unit] for bundle in bundles)
        if all(free.get(name, 0) >= sum(bundle.get(name, 0) for bundle in bundles) for name in bundles[0]):
            return
        with _pending(bundles) as group:
            self.wait_for(lambda: group.wait(0.1), console.plural(math.ceil(wanted), self.unit))

    def wait_for(self, ready: Callable[[], bool], what: str) -> None:
        """Polls `ready`, with progress and within the demand's time limit."""
        began, limit = time.monotonic(), self.demand.wait_seconds
        while time.monotonic() - began < QUIET_SECONDS:
            if ready():
                return
            time.sleep(0.05)
        console.info(f"Waiting up to {console.duration(limit)} for {what}")
        with console.progress("Waiting") as show:
            while not ready():
                waited, free = time.monotonic() - began, ray.available_resources().get(self.unit, 0)
                state = f"the cluster has {console.plural(self.units, self.unit)}, of which {free:g} free"
                if waited > limit:
                    way_out = f", or raise {self.demand.setting('wait_seconds')}" if self.demand.count_setting else ""
                    raise UserError(
                        f"Gave up waiting for {what} after {console.duration(waited)}: {state}. "
                        f"See `ray status` for the cause{way_out}."
                    )
                show(waited / limit, f"{console.duration(waited)}; {state}")
                time.sleep(0.5)

    def run[Returned](self, job: Callable[[], Returned]) -> Returned:
        """Runs a job on this kind of device: here if this node has any, and otherwise, as on a bare head, elsewhere."""
        (here,) = (node["Resources"] for node in ray.nodes() if node["NodeID"] == this_node()[NODE_ID])
        if here.get(self.unit):
            return job()
        self.wait_until_free([{self.unit: 1}])
        cpus = max(0 if self.on_gpu else 1, min(self.cpus_each(1), int(ray.available_resources().get("CPU", 0))))
        guarded = self.paths.guarded(job)
        task = ray.remote(num_cpus=cpus, num_gpus=int(self.on_gpu), max_calls=1)(lambda: console.captured(guarded))
        returned, messages = ray.get(task.remote())
        for line in messages.splitlines():
            console.info(line)
        return returned


def request(demand: Demand, paths: SharedPaths) -> Capacity:
    """Chooses between GPUs and CPUs, and waits until the cluster has enough. Refuses what it can never meet."""
    autoscales = compat.has_autoscaler()
    is_cluster = autoscales or sum(node["Alive"] for node in ray.nodes()) > 1
    gpu, cpu = (Capacity(demand, unit, paths, autoscales) for unit in ("GPU", "CPU"))
    capacity = cpu if demand.device == "cpu" else gpu
    usable = capacity is cpu or is_cluster or not gpu.units or _torch_has_cuda()  # other nodes may have another torch
    feasible = usable and _can_ever_have(capacity, demand.count)
    if demand.device == "auto":
        if not feasible and not (usable and demand.count > 1 and _can_ever_have(gpu, 1)):
            capacity, feasible = cpu, _can_ever_have(cpu, demand.count)
        if is_cluster and feasible:
            console.info("Using GPUs" if capacity.on_gpu else "Using CPUs: the cluster has no GPU, and can get none")
    if not feasible:
        raise UserError(_refusal(capacity, capacity.units if usable or capacity is cpu else 0))
    if capacity.units < demand.count:
        capacity.wait_until_free([{capacity.unit: 1}] * demand.count)
    paths.check_running_nodes()
    return capacity


def _torch_has_cuda() -> bool:
    import torch  # a command that wants only CPUs does without

    return torch.backends.cuda.is_built()


def _can_ever_have(capacity: Capacity, count: int) -> bool:
    """Whether the cluster can grow to so many. Other jobs' share is left out, or it would make the group infeasible."""
    if capacity.units >= count or not capacity.autoscales:
        return capacity.units >= count
    taken = _taken(capacity.unit)
    while taken < count:
        with _pending([{capacity.unit: 1}] * (count - taken)) as group:
            if not _is_infeasible(group):
                return True
            before, taken = taken, _taken(capacity.unit)
        if taken <= before:
            return False
    return True


def _taken(unit: str) -> int:
    """Counts the CPUs or GPUs that are in use, or on their way to other jobs."""
    status = compat.autoscaler_status()
    coming = (
        bundle for group, bundles in status.pending.items() if group not in status.infeasible for bundle in bundles
    )
    in_use = ray.cluster_resources().get(unit, 0) - ray.available_resources().get(unit, 0)
    return math.ceil(in_use + sum(bundle.get(unit, 0) for bundle in coming))


def _is_infeasible(group: PlacementGroup) -> bool:
    """Waits until the autoscaler has seen the group."""
    listed_at, deadline = math.inf, time.monotonic() + ANSWER_SECONDS
    while not group.wait(0.25):
        status = compat.autoscaler_status()
        if group.id.hex() in status.infeasible:
            return True
        if group.id.hex() in status.pending:
            listed_at = min(listed_at, status.version)
        if status.version_seen > listed_at:
            break
        if time.monotonic() > deadline:
            raise UserError(f"The cluster's autoscaler has not answered in {ANSWER_SECONDS} s. See its monitor.log.")
    return False


@contextmanager
def _pending(bundles: list[Bundle]) -> Iterator[PlacementGroup]:
    group = placement_group(bundles)
    try:
        yield group
    finally:
        remove_placement_group(group)


def _refusal(capacity: Capacity, usable: int) -> str:
    demand, unit = capacity.demand, capacity.unit
    needs = (
        f"{demand.count_setting}={demand.count} needs as many {unit}s"
        if demand.count_setting
        else f"This needs {unit}s"
    )
    limit = "the autoscaler cannot provide them" if capacity.autoscales else f"{usable} can be used here"
    if demand.count > 1 and (usable or capacity.autoscales):
        return f"{needs}, and {limit}. Ask for fewer, or let the cluster have more."
    if capacity.on_gpu:
        on_cpu = f"set {demand.setting('device')}=cpu" if demand.count_setting else "pass --device cpu"
        way_out = "Add a node type with a GPU" if capacity.autoscales else "Check that torch sees the GPU"
        return f"{needs}, and {limit}. {way_out}, or {on_cpu}."
    return f"{needs}, and {limit}. Add a node with CPUs, or start the cluster with version 2 of the autoscaler."
