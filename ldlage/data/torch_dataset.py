"""Rows of a prepared data set as a torch Dataset, with random access at any size."""

import contextlib
import os
import tempfile
import weakref
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ldlage.data.dataset import Dataset
from ldlage.errors import UserError


class AgeDataset(torch.utils.data.Dataset[tuple[Tensor, Tensor]]):
    """Each item is an image, (C, H, W) from 0 to 1, and its age, both float32. `rows` has their labels, in order.

    Shards are compressed, and may be in a bucket. So the pixels are unpacked once, a shard at a time, into a temporary
    file, which a DataLoader's workers map and share.
    """

    def __init__(self, data: Dataset, rows: pd.DataFrame) -> None:
        self.rows = rows[["source", "subject", "age", *data.manifest.attributes]].reset_index(drop=True)
        self._data, self._places, self._ages = data, rows[["shard", "place"]], rows["age"].to_numpy(np.float32)
        self._file = self._unpack()
        self._pixels = self._map()

    def __len__(self) -> int:
        return len(self._ages)

    def __getitem__(self, at: int) -> tuple[Tensor, Tensor]:
        return torch.tensor(self._pixels[at]).permute(2, 0, 1).contiguous() / 255, torch.tensor(self._ages[at])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_pixels"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if not os.path.exists(self._file):  # on another machine, or after the original has gone
            self._file = self._unpack()
        self._pixels = self._map()

    def _unpack(self) -> str:
        descriptor, path = tempfile.mkstemp(prefix="ldlage-", suffix=".pixels")
        remove = weakref.finalize(self, _remove, path, os.getpid())
        try:
            with open(descriptor, "wb") as file:
                file.writelines(part.tobytes() for part in self._data.pixels(self._places))
        except OSError as error:
            remove()
            raise UserError(
                f"Cannot unpack {self._data.size_of(self._places) >> 20:,} MB of pixels into {os.path.dirname(path)}: "
                f"{error.strerror}. Set TMPDIR to a folder with room."
            ) from error
        return path

    def _map(self) -> np.ndarray:
        return np.memmap(self._file, np.uint8, "r", shape=(len(self), *self._data.manifest.preprocessing.shape))


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked worker
        with contextlib.suppress(OSError):
            os.unlink(path)
