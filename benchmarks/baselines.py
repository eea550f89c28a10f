"""CPU seconds and peak memory of the classical methods at OULP-Age's size, on one core.

    python benchmarks/baselines.py [METHOD]...

Each method runs in a process of its own, for one choice of parameters. `projection` is the step that they share, from
random 128x88 images. The methods' features are synthetic, with so much noise in the ages that nearly every image is a
support vector.
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch

from ldlage.baselines import features
from ldlage.baselines.methods import METHODS
from ldlage.data.sharding import SHARD_BYTES

IMAGES, SHAPE = 31_923, (128, 88, 1)
GPR_IMAGES = 1024  # its time is in proportion to the test images
PARAMETERS = {
    **{f"gpr-{k}": {"r": 1, "noise": 0.4} for k in (10, 100, 1000)},
    "svr-linear": {"c": 10},
    "svr-gaussian": {"r": 1, "c": 10},
    "mlg": {"dimensions": 8, "ridge": 0.1, "k": 33},
    "oplda": {"dimensions": 32, "ridge": 0.1},
    "opmfa": {"dimensions": 32, "ridge": 0.1},
    "agdmlr": {"groups": 3, "ridge": 0.1, "c": 10},
}


def project():
    def images(count):
        return np.random.default_rng(0).integers(256, size=(count, *SHAPE), dtype=np.uint8)

    projection = features.Projection.fit(images(features.MAX_VALUES // np.prod(SHAPE)), torch.device("cpu"))
    shard = SHARD_BYTES // np.prod(SHAPE)
    projection(images(min(shard, 2 * IMAGES - start)) for start in range(0, 2 * IMAGES, shard))
    return IMAGES


def answer(name):
    x, at = torch.randn(2, IMAGES, features.COMPONENTS) / torch.arange(1, features.COMPONENTS + 1) / 1.8
    y = (3 * x[:, 0]).sin() + x[:, 1] + 0.5 * torch.randn(IMAGES)
    method = METHODS[name]
    ages = (35 + 17 * y).clamp(2, 90) if method.in_years else y
    return len(method.predict(x, ages, at[: GPR_IMAGES if method.lazy else IMAGES], **PARAMETERS[name])[0])


def measure(name):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    began, imported = time.process_time(), peak_mb()
    tested = project() if name == "projection" else answer(name)
    seconds = (time.process_time() - began) * IMAGES / tested
    scaled = f", scaled up from {tested:,} test images" * (tested < IMAGES)
    return f"{name}: {seconds:.1f} s{scaled}; peak {peak_mb():,} MB, of which imports {imported:,}"


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for line in pool.map(measure, sys.argv[1:] or ["projection", *PARAMETERS]):
            print(line, flush=True)
