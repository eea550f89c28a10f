"""Whether a job is worth starting Ray for. Importing this does not import Ray."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

Map = Callable[[Callable[[pa.Table], pa.Table], Sequence[pa.Table]], Iterator[pa.Table]]


def without_ray(small: bool, address: str | None) -> bool:
    """A small job ends before a private Ray would have started. A cluster that is named or connected gets it."""
    connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return small and not (address or os.environ.get("RAY_ADDRESS") or connected)


@contextmanager
def mapping(here: bool, address: str | None, reads: Sequence[str] = (), writes: Sequence[str] = ()) -> Iterator[Map]:
    """`map`, in this process or on Ray Data."""
    if here:
        yield map
        return
    from ldlage.runtime import cluster

    with cluster.session(address, reads, writes):
        yield lambda function, tables: cluster.results(cluster.map_tables(function, tables))
