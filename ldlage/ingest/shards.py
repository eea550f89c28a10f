"""Decodes a catalogue's images into shards, and records the rows and files that are bad."""

import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from ldlage import console
from ldlage.data import dataset, sharding
from ldlage.data.dataset import Shard
from ldlage.data.subjects import shuffle_key
from ldlage.errors import UserError
from ldlage.images.pixels import Preprocessing
from ldlage.ingest.catalog import Catalog
from ldlage.ingest.problems import in_order, listing
from ldlage.io import storage
from ldlage.io.csv_output import to_csv

SKIPPED = "skipped.csv"
MAX_NOTES = 20

MapTables = Callable[[Callable[[pa.Table], pa.Table], list[pa.Table]], Iterable[pa.Table]]


@dataclass
class ShardWriter:
    """Leaves in the catalogue only the rows that the shards hold."""

    catalog: Catalog
    out: str | None  # None to write nothing, as when a data set is only compared with its source
    skip_bad: bool

    def decode(self, root: str, preprocessing: Preprocessing, map_tables: MapTables, cores: int) -> pd.DataFrame:
        """Writes the shards and returns their rows, with each one's `shard` and `digest`. Bad files are rejected."""
        catalog = self.catalog
        # Shuffled, so that any run of rows is a fair sample, even from a source that is sorted by age.
        order = np.argsort([shuffle_key("shard", 0, source) for source in catalog.rows["source"]], kind="stable")
        rows = catalog.rows.iloc[order].reset_index(drop=True)
        walks = bool(catalog.frames) or storage.suffix(rows["source"][0]) in (".gif", ".npy")
        shards = -(-len(rows) // sharding.rows_per_shard(preprocessing, walks, 2 * catalog.videos > len(rows)))
        rows["shard"] = np.arange(len(rows)) * shards // len(rows)
        self._remove_shards()  # of an attempt that did not finish

        def task(part: pd.DataFrame) -> pa.Table:
            frames = pa.array([catalog.frames.get(source) for source in part["source"]], pa.list_(pa.string()))
            boxes = pa.array([catalog.boxes.get(source) for source in part["source"]], pa.list_(pa.float64()))
            return _table(part).append_column("frames", frames).append_column("box", boxes)

        write = sharding.WriteShard(root, preprocessing, self.out, uuid.uuid4().hex, cores, catalog.any_view)
        with console.progress("Decoding") as show:
            answers, done = [], 0
            for answer in map_tables(write, [task(part) for _, part in rows.groupby("shard")]):
                answers.append(answer)
                done += len(answer)
                show(done / len(rows), f"{done:,} of {len(rows):,}")
        catalog.rows = rows.join(pa.concat_tables(answers).to_pandas())
        catalog.reject(catalog.rows["error"].dropna())
        noted = catalog.rows.dropna(subset="walk_note").sort_values("source")
        for source, note in noted[["source", "walk_note"]].head(MAX_NOTES).itertuples(index=False):
            console.info(f"  {source}: {note}")
        if len(noted) > MAX_NOTES:
            console.info(f"  and {len(noted) - MAX_NOTES:,} more walks with bad frames or other people left out")
        return catalog.rows

    def stop_at_problems(self) -> None:
        """Records the bad rows and files, and stops unless the user lets them go."""
        problems, record = in_order(self.catalog.problems), self.out and storage.join(self.out, SKIPPED)
        if record and problems:
            storage.write(record, to_csv(["where", "problem"], problems))
        elif record:
            storage.remove(record)
        is_empty = self.catalog.rows.empty
        if is_empty or (problems and not self.skip_bad):
            self._remove_shards()
            way_out = "No usable image with an age is left." if is_empty else "Mend them, or pass --skip-bad."
            raise UserError(f"{listing(problems, record)}\n{way_out}" if problems else way_out)

    def finish(self, written: pd.DataFrame, map_tables: MapTables) -> list[Shard]:
        """Revises the shards whose rows have left the catalogue or changed sides since they were written."""
        rows = self.catalog.rows
        revised = written[["shard", "source"]].assign(side=rows["side"])
        revised = revised[revised["side"] != written["side"]]
        if self.out and len(revised):
            list(map_tables(sharding.ReviseShard(self.out), [_table(part) for _, part in revised.groupby("shard")]))
        stored = [*dataset.COLUMNS[:-1], *self.catalog.attributes]
        return [
            Shard(file=sharding.shard_file(int(at)), rows=len(part), digest=dataset.labels_digest(_table(part[stored])))
            for at, part in rows.groupby("shard")
        ]

    def _remove_shards(self) -> None:
        if self.out:
            storage.remove(storage.join(self.out, "shards"))


def _table(rows: pd.DataFrame) -> pa.Table:
    return pa.Table.from_pandas(rows, preserve_index=False).replace_schema_metadata()
