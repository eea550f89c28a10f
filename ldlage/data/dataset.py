"""A prepared data set: Parquet shards of decoded pixels, and the manifest that is written last."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from ldlage import console
from ldlage.errors import BadInput, UserError
from ldlage.images.pixels import Preprocessing
from ldlage.io import records, storage

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
COLUMNS = ("source", "subject", "age", "side", "digest", "pixels")  # and one for each attribute


class Shard(BaseModel):
    """The manifest's entry for one Parquet file."""

    file: str
    rows: int
    digest: str  # of every column but the pixels, for which the `digest` column and Parquet's checksums vouch


class Synthetic(BaseModel):
    """Marks data that `ldlage synth` drew."""

    best_possible_mae: float


class Manifest(BaseModel):
    """What a data set holds, as stored in manifest.json."""

    format_version: int = FORMAT_VERSION
    fingerprint: str
    layout: str
    preprocessing: Preprocessing
    synthetic: Synthetic | None
    has_subject_ids: bool  # if not, each image is its own subject
    official_sides: bool
    images: dict[str, int]  # on each side, as is `subjects`
    subjects: dict[str, int]
    age_range: tuple[float, float]
    attributes: list[str]
    columns: dict[str, str]
    left_out: dict[str, int]
    skipped: int
    shards: list[Shard]
    near_copies: dict[str, str] | None = None  # from a photo's digest to its group's; None if they were not looked for


@dataclass(frozen=True)
class Dataset:
    """Reads a prepared data set, and checks each shard against the manifest."""

    url: str
    manifest: Manifest

    @classmethod
    def open(cls, path: storage.PathLike) -> Self:
        url = storage.to_url(path)
        if not is_dataset(url):
            raise UserError(f"{url} is not a prepared data set: it has no {MANIFEST}. Make one with `ldlage prepare`.")
        return cls(url, records.read(storage.join(url, MANIFEST), Manifest, FORMAT_VERSION))

    def index(self) -> pd.DataFrame:
        """Returns every row's labels, without pixels, with its `copy_group`, its `shard` and its `place` there."""
        parts = []
        for number, shard in enumerate(self.manifest.shards):
            with self._checking(shard), storage.stream(storage.join(self.url, shard.file)) as file:
                labels = self._verified(shard, pq.ParquetFile(file).read([*COLUMNS[:-1], *self.manifest.attributes]))
            parts.append(labels.to_pandas().assign(shard=number, place=np.arange(shard.rows)))
        index = pd.concat(parts, ignore_index=True)
        return index.assign(copy_group=copy_groups(index["digest"], self.manifest.near_copies))

    def pixels(self, rows: pd.DataFrame) -> Iterator[np.ndarray]:
        """Yields (n, H, W, C) uint8 for some rows of the index, in its order, a shard at a time."""
        for number, places in rows.groupby("shard")["place"]:
            yield as_images(self.read(int(number))["pixels"], self.manifest.preprocessing)[places]

    def stack(self, rows: pd.DataFrame) -> np.ndarray:
        """Returns the pixels of some rows of the index as one array, (N, H, W, C)."""
        images, at = np.empty((len(rows), *self.manifest.preprocessing.shape), np.uint8), 0
        for part in self.pixels(rows):
            images[at : at + len(part)] = part
            at += len(part)
        return images

    def count(self, rows: pd.DataFrame) -> str:
        """Says how many images these rows are, and whether they are synthetic."""
        return console.plural(len(rows), "synthetic image" if self.manifest.synthetic else "image")

    def size_of(self, rows: pd.DataFrame) -> int:
        """Returns the bytes that the pixels of these rows take."""
        return len(rows) * math.prod(self.manifest.preprocessing.shape)

    def named_pixels(self, number: int) -> list[tuple[str, np.ndarray]]:
        """Returns the `source` and the (H, W, C) pixels of each row of a shard."""
        table = self.read(number)
        return [*zip(table["source"].to_pylist(), as_images(table["pixels"], self.manifest.preprocessing), strict=True)]

    def require_images(self, wanted: Preprocessing) -> None:
        """Refuses a data set whose images are not of the kind, size and colour that a model takes."""
        if self.manifest.preprocessing != wanted:
            raise UserError(
                f"The model takes {wanted}, and {self.url} holds {self.manifest.preprocessing}. Prepare it with "
                f"data.kind={wanted.kind} 'data.size=[{wanted.height},{wanted.width}]' "
                f"data.color={str(wanted.color).lower()}"
            )

    def take(self, rows: pa.Table) -> pa.Table:
        """Returns `pixels` and `age` at each `place` of one `shard`."""
        return self.read(rows["shard"][0].as_py()).select(["pixels", "age"]).take(rows["place"])

    def read(self, number: int) -> pa.Table:
        shard = self.manifest.shards[number]
        with self._checking(shard):
            return self._verified(shard, read_shard(storage.join(self.url, shard.file)))

    @staticmethod
    def _verified(shard: Shard, table: pa.Table) -> pa.Table:
        if labels_digest(table) != shard.digest:
            raise UserError("its rows are not the ones in the manifest")
        return table

    @contextmanager
    def _checking(self, shard: Shard) -> Iterator[None]:
        try:
            yield
        except (UserError, OSError, pa.ArrowException) as error:
            state = "missing" if isinstance(error, BadInput) else f"damaged or unreadable ({error})"
            raise UserError(
                f"The shard {storage.join(self.url, shard.file)} is {state}. Restore it, or prepare the data set anew."
            ) from error


def is_dataset(url: str) -> bool:
    return storage.exists(storage.join(url, MANIFEST))


def copy_groups(digests: pd.Series, near_copies: dict[str, str] | None) -> pd.Series:
    """Returns for each image a digest that it shares with its identical and near copies, and with no other."""
    return digests.map(near_copies).fillna(digests) if near_copies else digests


def as_column(images: np.ndarray) -> pa.Array:
    """Views (N, H, W, C) uint8 as an Arrow column of N binary values."""
    kind = pa.binary(int(np.prod(images.shape[1:])))
    return pa.Array.from_buffers(kind, len(images), [None, pa.py_buffer(np.ascontiguousarray(images))])


def as_images(column: pa.ChunkedArray, preprocessing: Preprocessing) -> np.ndarray:
    """Views a shard's `pixels` column as (N, H, W, C) uint8."""
    array = column.combine_chunks()
    width = array.type.byte_width
    flat = np.frombuffer(array.buffers()[1], np.uint8, len(array) * width, array.offset * width)
    return flat.reshape(-1, *preprocessing.shape)


def image_digest(image: np.ndarray) -> str:
    return hashlib.sha256(image.data).hexdigest()[:32]


def labels_digest(table: pa.Table) -> str:
    return digest({name: table[name].to_pylist()} for name in sorted(table.column_names) if name != "pixels")


def digest(values: Iterable[object]) -> str:
    return hashlib.sha256(json.dumps(list(values)).encode()).hexdigest()[:32]


def write_shard(url: str, table: pa.Table) -> None:
    out = pa.BufferOutputStream()
    options = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    pq.write_table(table, out, compression="zstd", **options)
    storage.write(url, out.getvalue().to_pybytes())


def read_shard(url: str) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(storage.read(url)), page_checksum_verification=True).read()
