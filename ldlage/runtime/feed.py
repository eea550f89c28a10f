"""A worker's rows of a data set, read through Ray Data: all at once if they fit, or else as a stream."""

import functools
import math
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from ldlage.data.dataset import Dataset, as_images
from ldlage.runtime import cluster
from ldlage.training.step import Samples
from ldlage.training.stream import Stream

COLUMNS = ["shard", "place"]  # of the index: all that a worker needs to find its rows
MAX_WINDOW_BYTES = 512 << 20
READS_AT_ONCE = 4


def feed(data: Dataset, rows: pd.DataFrame, most_bytes: float = math.inf) -> Samples | Stream:
    pieces = [pa.table({name: part[name] for name in COLUMNS}) for _, part in rows.groupby("shard")]
    sizes, image_bytes = list(map(len, pieces)), math.prod(data.manifest.preprocessing.shape)
    load = functools.partial(_load, data, pieces)
    if len(rows) * image_bytes <= most_bytes:
        return load(range(len(pieces)))
    window_bytes = min(MAX_WINDOW_BYTES, most_bytes / 3)  # two in the worker, and one in Ray's object store
    return Stream(sizes, max(1, int(window_bytes / (max(sizes) * image_bytes))), load)


def _load(data: Dataset, pieces: Sequence[pa.Table], numbers: Sequence[int]) -> Samples:
    wanted, preprocessing = [pieces[number] for number in numbers], data.manifest.preprocessing
    count, at = sum(map(len, wanted)), 0
    pixels, ages = np.empty((count, *preprocessing.shape), np.uint8), np.empty(count, np.float32)
    for table in _read(data, wanted):
        pixels[at : at + len(table)] = as_images(table["pixels"], preprocessing)
        ages[at : at + len(table)] = table["age"]
        at += len(table)
    return Samples(torch.from_numpy(pixels), torch.from_numpy(ages))


def _read(data: Dataset, pieces: Sequence[pa.Table]) -> Iterable[pa.Table]:
    if len(pieces) == 1:  # a task would only add the start of a process
        return [data.take(pieces[0])]
    return cluster.results(cluster.map_tables(data.take, pieces, beside_me=READS_AT_ONCE))
