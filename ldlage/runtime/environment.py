"""Environment variables: those that make torch quicker on a CPU, and setting any for a while."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

TORCH = {
    "OMP_WAIT_POLICY": "PASSIVE",  # threads that spin while they wait halve the speed when another program takes a core
    "THP_MEM_ALLOC_ENABLE": "1",  # huge pages: GEINet's large activations are otherwise slow to allocate
}


def for_torch() -> dict[str, str]:
    """Returns the variables for torch that the user has not set. It reads them once, as it is imported."""
    return {name: value for name, value in TORCH.items() if name not in os.environ}


def torch_variables() -> dict[str, str]:
    """Returns all of them, the user's values first, for workers that do not inherit this process's environment."""
    return {name: os.environ.get(name, value) for name, value in TORCH.items()}


@contextmanager
def variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)
