"""The one rule for when a command uses Ray. Importing this does not import Ray."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa

MapTables = Callable[[Callable[["pa.Table"], "pa.Table"], Sequence["pa.Table"]], Iterator["pa.Table"]]


def without_ray(small: bool, address: str | None) -> bool:
    """Whether to stay in this process: a small job that names no cluster ends before Ray's workers would start."""
    return small and not address


@contextmanager
def mapping(
    here: bool, address: str | None, reads: Sequence[str] = (), writes: Sequence[str] = ()
) -> Iterator[MapTables]:
    """Gives `map` for tables, in this process or on Ray Data."""
    if here:
        yield map
        return
    from ldlage.runtime import cluster, compat, data, resources

    with cluster.session(address, reads, writes) as paths:
        resources.request(resources.Demand("cpu"), paths).wait_until_free([{"CPU": 1}])
        with compat.prompt_scheduling():
            yield lambda function, tables: data.map_tasks(paths.guarded(function), tables)
