"""Maps functions over tables on Ray Data, a task for each table, with the results in order."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import ray.data

from ldlage.runtime import cluster, compat
from ldlage.runtime.paths import this_node
from ldlage.runtime.resources import Capacity

TableFunction = Callable[[pa.Table], pa.Table]
LOCAL_TASKS = 4
ACTORS_PER_GPU = 8  # decoding, not the network, is what takes the time


def map_tasks(function: TableFunction, tables: Sequence[pa.Table], **options: Any) -> Iterator[pa.Table]:
    # Ray Data would take a callable object for an actor class.
    return _map(lambda table: function(table), tables, **options)


def map_on_this_node(function: TableFunction, tables: Sequence[pa.Table]) -> Iterable[pa.Table]:
    """Maps with a few tasks at once that reserve no CPU, since the calling worker may hold them all."""
    if len(tables) == 1:  # a task would only add the start of a process
        return [function(tables[0])]
    pool = ray.data.TaskPoolStrategy(size=LOCAL_TASKS)
    return map_tasks(function, tables, num_cpus=0, label_selector=this_node(), compute=pool)


def settle_on_this_node() -> None:
    """Starts Ray Data's own actors. They stay for ever on the node that first needs them, and keep it from idling."""
    list(map_tasks(lambda table: table, [pa.table({"row": [0]})], num_cpus=0, label_selector=this_node()))


def map_actors(
    build: Callable[[], TableFunction], tables: Sequence[pa.Table], capacity: Capacity
) -> Iterator[pa.Table]:
    """Maps with a function that each actor of a pool builds once. The pool grows with an autoscaling cluster."""
    build = capacity.paths.guarded(build)

    class Predictor:
        def __init__(self) -> None:
            self._function = functools.cache(build)  # not yet: Ray Data would restart an actor that fails here for ever

        def __call__(self, table: pa.Table) -> pa.Table:
            return self._function()(table)

    per_unit = max(1, min(ACTORS_PER_GPU, capacity.cpus_per_gpu)) if capacity.on_gpu else 1
    share = math.floor(100 / per_unit) / 100
    capacity.wait_until_free([{capacity.unit: share}])
    size = min(len(tables), max(1, capacity.units * per_unit))
    pool = ray.data.ActorPoolStrategy(
        min_size=1, initial_size=size, max_size=len(tables) if capacity.autoscales else size
    )
    resources = {"num_gpus": share, "num_cpus": 0} if capacity.on_gpu else {"num_cpus": 1}
    results = _map(Predictor, tables, compute=pool, **resources)
    with compat.without_native_stderr():
        first = next(results)
    yield first
    yield from results


def _map(function: Any, tables: Sequence[pa.Table], **options: Any) -> Iterator[pa.Table]:
    dataset = ray.data.from_blocks(list(tables))
    dataset.context.execution_options.preserve_order = True
    dataset.context.raise_original_map_exception = True
    mapped = dataset.map_batches(function, batch_size=None, batch_format="pyarrow", **options)
    with cluster.unwrapping_errors():
        yield from mapped.iter_batches(batch_size=None, batch_format="pyarrow")
