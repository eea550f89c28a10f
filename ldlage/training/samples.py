"""Images and their ages as tensors, and the one way that they are read from a data set."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from ldlage.data.dataset import Dataset, as_images

Map = Callable[[Callable[[pa.Table], pa.Table], Sequence[pa.Table]], Iterable[pa.Table]]
LOCATION = ["shard", "place"]  # the columns of a data set's index that find a row
READ_COLUMNS = [*LOCATION, "gender"]  # those that `read_samples` uses, of which the last may be missing
GENDERS = {"F": 0.0, "M": 1.0}


class Samples(NamedTuple):
    pixels: Tensor  # (N, H, W, C) uint8
    ages: Tensor  # (N,) float32
    genders: Tensor | None = None  # (N,) float32, as in GENDERS or else NaN; None if the data set has none

    @classmethod
    def from_numpy(cls, *arrays: np.ndarray) -> "Samples":
        with warnings.catch_warnings(action="ignore"):  # that an array in Ray's object store is read-only
            return cls(*map(torch.from_numpy, arrays))

    @classmethod
    def joined(cls, parts: Sequence["Samples"]) -> "Samples":
        return cls(*map(torch.cat, zip(*(part.tensors for part in parts), strict=True)))

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for tensor in self if tensor is not None]

    def to_numpy(self) -> list[np.ndarray]:
        return [tensor.numpy() for tensor in self.tensors]

    def to(self, device: torch.device) -> "Samples":
        return Samples(*(tensor.to(device) for tensor in self.tensors))

    def take(self, rows: Tensor) -> "Samples":
        return Samples(*(tensor.index_select(0, rows) for tensor in self.tensors))

    def resident(self, device: torch.device) -> "Samples":
        """Moves the images to the device, if that leaves half of its memory for the network."""
        if device.type == "cuda" and self.pixels.nbytes > torch.cuda.mem_get_info(device)[0] / 2:
            return self
        return self.to(device)


def read_samples(data: Dataset, rows: pd.DataFrame, map_shards: Map = map) -> Samples:
    """Reads some rows of a data set's index, in its order. `map_shards` may read their shards in parallel."""
    parts = [pa.table({name: part[name] for name in LOCATION}) for _, part in rows.groupby("shard", sort=False)]
    preprocessing, at = data.manifest.preprocessing, 0
    pixels, ages = np.empty((len(rows), *preprocessing.shape), np.uint8), np.empty(len(rows), np.float32)
    for table in map_shards(data.take, parts):
        pixels[at : at + len(table)] = as_images(table["pixels"], preprocessing)
        ages[at : at + len(table)] = table["age"]
        at += len(table)
    genders = [np.array(rows["gender"].map(GENDERS), np.float32)] if "gender" in rows else []
    return Samples.from_numpy(pixels, ages, *genders)
