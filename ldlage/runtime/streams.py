"""Gives each device one actor that trains for several Tune trials, whose own actors only pass results on."""

import functools
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray
import torch
from ray.exceptions import RayError, RayTaskError

from ldlage.runtime import cluster
from ldlage.runtime.resources import Capacity
from ldlage.tuning.streams import LANE, Lanes
from ldlage.tuning.tasks import Task, TrialConfig, TrialContext, TrialResult

MakeTask = Callable[[TrialConfig], Task]


@contextmanager
def in_lanes(make_task: MakeTask, context: TrialContext, capacity: Capacity, devices: int) -> Iterator[MakeTask]:
    """Gives what makes the same tasks, to be run in the lane that a trial's config names."""
    actor = ray.remote(max_restarts=-1, num_gpus=int(capacity.on_gpu), num_cpus=0 if capacity.on_gpu else 1)(Lanes)
    shared = ray.put(context)
    hosts: list[Any] = [actor.remote(shared, make_task, capacity.paths.check) for _ in range(devices)]
    try:
        yield lambda config: functools.partial(_relay, hosts[config[LANE] % devices], config)
        with suppress(RayError):
            ray.get([host.end.remote() for host in hosts])
    finally:
        for host in hosts:
            ray.kill(host)


def _relay(host: Any, config: TrialConfig, context: TrialContext) -> Generator[TrialResult, None, None]:
    lane, own = config[LANE], {key: value for key, value in config.items() if key != LANE}
    try:
        with cluster.unwrapping_errors():
            ray.get(host.begin.options(max_task_retries=-1).remote(lane, own))  # which waits out a restart
            while True:
                yield ray.get(host.advance.remote(lane))
    except RayTaskError as error:
        if isinstance(error.cause, torch.AcceleratorError):  # no later call of CUDA in that process would work
            ray.kill(host, no_restart=False)
        raise error.cause from None
