"""Decodes a catalogue's images into shards. Pixels go from the workers straight to storage."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ldlage.data import dataset
from ldlage.images import near_copies
from ldlage.images.inputs import Item, decode
from ldlage.images.pixels import Box, Preprocessing
from ldlage.io import filesystems, storage

SHARD_BYTES = 24 << 20  # of pixels, before compression
MAX_WALKS_PER_SHARD = 128  # a walk costs as much as fifty images
MAX_VIDEOS_PER_SHARD = 8


def rows_per_shard(preprocessing: Preprocessing, walks: bool, videos: bool = False) -> int:
    rows = SHARD_BYTES // int(np.prod(preprocessing.shape))
    return min(rows, MAX_VIDEOS_PER_SHARD if videos else MAX_WALKS_PER_SHARD if walks else rows)


def shard_file(number: int) -> str:
    return f"shards/{number:05d}.parquet"


def item(root: str, source: str, frames: Sequence[str] | None, box: Box | None = None, any_view: bool = False) -> Item:
    """Returns the image or walk of one catalogue row."""
    content = [storage.join(root, name) for name in frames] if frames else storage.join(root, source)
    return Item(source, content, box, any_view)


@dataclass(frozen=True)
class WriteShard:
    """Decodes and writes one shard, and returns each row's digest, note and signature, or what is wrong with it."""

    root: str
    preprocessing: Preprocessing
    folder: str | None  # None decodes without writing
    job: str
    cores: int
    any_view: bool

    def __call__(self, rows: pa.Table) -> pa.Table:
        filesystems.begin_job(self.job)
        images = np.empty((len(rows), *self.preprocessing.shape), np.uint8)
        items = [
            item(self.root, row["source"], row["frames"], row["box"] and Box(*row["box"]), self.any_view)
            for row in rows.select(["source", "frames", "box"]).to_pylist()
        ]
        digests: list[str | None] = [None] * len(rows)
        errors, notes = digests.copy(), digests.copy()
        signatures: list[bytes | None] = [None] * len(rows)
        for at, (_, decoded, note) in enumerate(decode(items, self.preprocessing, self.cores)):
            notes[at] = note
            if isinstance(decoded, str):
                errors[at] = decoded
            else:
                images[at] = decoded
                digests[at] = dataset.image_digest(images[at])
                if self.preprocessing.kind == "photo":
                    signatures[at] = near_copies.signature(decoded)
        answer = pa.table({"digest": pa.array(digests, pa.string()), "error": pa.array(errors, pa.string())})
        if self.folder:
            shard = rows.drop_columns(["frames", "box", "shard"]).append_column("digest", answer["digest"])
            shard = shard.append_column("pixels", dataset.as_column(images))
            good = shard.filter(pc.is_valid(answer["digest"])) if any(errors) else shard
            dataset.write_shard(storage.join(self.folder, shard_file(rows["shard"][0].as_py())), good)
        answer = answer.append_column("walk_note", pa.array(notes, pa.string()))
        return answer.append_column("signature", pa.array(signatures, pa.binary()))


@dataclass(frozen=True)
class ReviseShard:
    """Rewrites one shard with a new `side` for some of its rows, and drops those whose new side is null.

    Copies show only once every image is decoded, and by then the shards are written.
    """

    folder: str

    def __call__(self, rows: pa.Table) -> pa.Table:
        url = storage.join(self.folder, shard_file(rows["shard"][0].as_py()))
        shard = dataset.read_shard(url)
        changes = dict(zip(rows["source"].to_pylist(), rows["side"].to_pylist(), strict=True))
        sides = pa.array(map(changes.get, shard["source"].to_pylist(), shard["side"].to_pylist()), shard["side"].type)
        shard = shard.set_column(shard.column_names.index("side"), "side", sides)
        dataset.write_shard(url, shard.filter(pc.is_valid(sides)))
        return rows
