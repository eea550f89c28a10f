"""Variables that make torch quicker on a CPU. It reads them once, so they are set for whole processes."""

import os

TORCH = {
    "OMP_WAIT_POLICY": "PASSIVE",  # threads that spin while they wait halve the speed when another program takes a core
    "THP_MEM_ALLOC_ENABLE": "1",  # huge pages: GEINet's large activations are otherwise slow to allocate
}


def for_torch() -> dict[str, str]:
    """Those that the user has not set."""
    return {name: value for name, value in TORCH.items() if name not in os.environ}
