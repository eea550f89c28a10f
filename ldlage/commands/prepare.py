"""`ldlage prepare`: from images and labels to a data set."""

import contextlib
import uuid
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from ldlage import console
from ldlage.config import DataConfig, Overrides
from ldlage.console import plural
from ldlage.data import comparing, dataset, sharding
from ldlage.data.dataset import MANIFEST, Dataset, Manifest, Shard, Synthetic, is_dataset
from ldlage.data.subjects import isin, shuffle_key
from ldlage.errors import UserError
from ldlage.images import inputs
from ldlage.images.pixels import Kind, Preprocessing
from ldlage.ingest import archives
from ldlage.ingest.catalog import Catalog, Hints, read_catalog
from ldlage.ingest.problems import in_order, listing
from ldlage.io import destination, lease, records, storage
from ldlage.io.csv_output import to_csv
from ldlage.io.recipes import Recipes, load_settings
from ldlage.runtime import launch
from ldlage.splits import holdout

SYNTHETIC_NOTE = "synthetic.json"
MAX_WITHOUT_RAY = 10_000  # files


def prepare(
    source: storage.PathLike,
    dataset: storage.PathLike,
    *,
    labels: storage.PathLike | None = None,
    test_list: storage.PathLike | None = None,
    columns: Mapping[str, str] | None = None,
    image_is_subject: bool = False,
    skip_bad: bool = False,
    config: Recipes = None,
    overrides: Overrides | None = None,
    address: str | None = None,
) -> Manifest:
    """Decodes a folder or archive of images or silhouettes into a data set, and returns its manifest.

    `columns` names the table's columns by role, such as {"subject": "Patient no."}. Bad rows and files are refused
    all at once; with `skip_bad` they are left out. Either way skipped.csv lists them.
    """
    settings = load_settings(config, overrides, ["data"]).data
    labels, test_list = (storage.to_url(path) if path else None for path in (labels, test_list))
    hints = Hints(labels, test_list, columns or {}, image_is_subject)
    source, out = storage.to_url(source), storage.to_url(dataset)
    with contextlib.ExitStack() as stack:
        if not is_dataset(out):
            destination.claim(out, {"command": "prepare"})
            stack.enter_context(lease.hold(out))
        return _prepare(source, out, hints, settings, skip_bad, address)


def _prepare(
    source: str, out: str, hints: Hints, settings: DataConfig, skip_bad: bool, address: str | None
) -> Manifest:
    """Writes the data set or, if `out` holds one already, checks that it is the same."""
    existing = Dataset.open(out).manifest if is_dataset(out) else None
    with archives.as_folder(source, scratch=storage.join(out, ".source.zip")) as root:
        files = storage.files(root)
        catalog = read_catalog(root, files, hints, settings)
        note = next((name for name in files if name.rpartition("/")[2] == SYNTHETIC_NOTE), None)
        synthetic = records.read(storage.join(root, note), Synthetic) if note else None
        del files
        preprocessing = Preprocessing.of(_kind(catalog, root, settings), settings.size, settings.color)
        _describe_source(catalog, source, preprocessing, synthetic)
        shards, near_copies = _write_shards(catalog, root, preprocessing, out, existing, skip_bad, address)

    manifest = _manifest(catalog, preprocessing, synthetic, shards, near_copies)
    if existing and existing.fingerprint != manifest.fingerprint:
        raise UserError(f"{out} holds a data set made from other images, labels or settings. Name another folder.")
    if existing:
        Dataset(out, existing).index()
    else:
        records.write(storage.join(out, MANIFEST), manifest.model_dump(mode="json"))
    _describe_result(manifest, out)
    return manifest


def _kind(catalog: Catalog, root: str, settings: DataConfig) -> Kind:
    if kind := settings.kind or catalog.layout.kind:
        return kind
    sample = catalog.rows["source"].sort_values().iloc[:: len(catalog.rows) // inputs.KIND_SAMPLE + 1]
    return inputs.guess_kind(sharding.item(root, source, catalog.frames.get(source)) for source in sample)


def _write_shards(
    catalog: Catalog,
    root: str,
    preprocessing: Preprocessing,
    folder: str,
    existing: Manifest | None,
    skip_bad: bool,
    address: str | None,
) -> tuple[list[Shard], dict[str, str] | None]:
    """Returns the shards and the near copies, and leaves in the catalogue only the rows that the shards hold."""
    out = None if existing else folder
    if catalog.rows.empty:
        _settle(catalog, out, skip_bad)
    # Shuffled, so that any run of rows is a fair sample, even from a source that is sorted by age.
    order = np.argsort([shuffle_key("shard", 0, source) for source in catalog.rows["source"]], kind="stable")
    rows = catalog.rows.iloc[order].reset_index(drop=True)
    walks = bool(catalog.frames) or storage.suffix(rows["source"][0]) in (".gif", ".npy")
    shards = -(-len(rows) // sharding.rows_per_shard(preprocessing, walks))
    rows["shard"] = np.arange(len(rows)) * shards // len(rows)
    if out:
        storage.remove(storage.join(out, "shards"))  # of an attempt that did not finish

    def task(part: pd.DataFrame) -> pa.Table:
        frames = pa.array([catalog.frames.get(source) for source in part["source"]], pa.list_(pa.string()))
        return _table(part).append_column("frames", frames)

    files = len(rows) + sum(map(len, catalog.frames.values()))
    here = launch.without_ray(files <= MAX_WITHOUT_RAY, address)
    write = sharding.WriteShard(root, preprocessing, out, job=uuid.uuid4().hex, cores=inputs.CORES if here else 1)
    with (
        launch.mapping(here, address, [root], [out] if out else []) as map_tables,
        console.progress("Decoding") as show,
    ):
        answers, done = [], 0
        for answer in map_tables(write, [task(part) for _, part in rows.groupby("shard")]):
            answers.append(answer)
            done += len(answer)
            show(done / len(rows), f"{done:,} of {len(rows):,}")
        rows = rows.join(pa.concat_tables(answers).to_pandas()).assign(where=rows["source"])
        catalog.rows = rows
        catalog.reject(rows["error"].dropna())
        written = catalog.rows
        _reject_identical_with_two_ages(catalog)
        # A data set that exists keeps its sides, even one from before near copies were looked for.
        near_copies = existing.near_copies if existing else comparing.find_near_copies(catalog.rows)
        _keep_copies_on_one_side(catalog, near_copies)
        _settle(catalog, out, skip_bad)
        revised = written[["shard", "source"]].assign(side=catalog.rows["side"])
        revised = revised[revised["side"] != written["side"]]
        if out and len(revised):
            list(map_tables(sharding.ReviseShard(out), [_table(part) for _, part in revised.groupby("shard")]))

    stored = [*dataset.COLUMNS[:-1], *catalog.attributes]
    return [
        Shard(file=sharding.shard_file(int(number)), rows=len(part), digest=dataset.labels_digest(_table(part[stored])))
        for number, part in catalog.rows.groupby("shard")
    ], near_copies


def _table(rows: pd.DataFrame) -> pa.Table:
    return pa.Table.from_pandas(rows, preserve_index=False).replace_schema_metadata()


def _reject_identical_with_two_ages(catalog: Catalog) -> None:
    copies = catalog.rows[catalog.rows["digest"].duplicated(keep=False)].sort_values("source")
    ages = copies.groupby("digest")["age"]
    clashing = copies[ages.transform("min") != ages.transform("max")]
    reasons = {}
    for _, same in clashing.groupby("digest"):
        one_of_each_age = same.drop_duplicates("age")
        for row, age in same["age"].items():
            other = one_of_each_age[one_of_each_age["age"] != age].iloc[0]
            reasons[row] = f"age {age:g}, but the same image as {other['source']}, age {other['age']:g}"
    catalog.reject(pd.Series(reasons, dtype=str))


def _keep_copies_on_one_side(catalog: Catalog, near_copies: dict[str, str] | None) -> None:
    """Moves near copies to one side if no list or subject holds them, then drops training copies of test images."""
    rows = catalog.rows = catalog.rows.assign(copy_group=dataset.copy_groups(catalog.rows["digest"], near_copies))
    if near_copies and not catalog.official_sides:
        rows["side"] = rows["side"].groupby(holdout.split_keys(rows)).transform("first")  # the rows are shuffled
    leaking = (rows["side"] == "train") & isin(rows["copy_group"], rows["copy_group"][rows["side"] == "test"])
    catalog.leave_out(leaking, "training copies of test images")


def _settle(catalog: Catalog, out: str | None, skip_bad: bool) -> None:
    """Records the bad rows and files, and stops unless the user lets them go."""
    problems, record = in_order(catalog.problems), out and storage.join(out, "skipped.csv")
    if record and problems:
        storage.write(record, to_csv(["where", "problem"], problems))
    elif record:
        storage.remove(record)
    if catalog.rows.empty or (problems and not skip_bad):
        if out:
            storage.remove(storage.join(out, "shards"))
        way_out = "No usable image with an age is left." if catalog.rows.empty else "Mend them, or pass --skip-bad."
        raise UserError(f"{listing(problems, record)}\n{way_out}" if problems else way_out)


def _manifest(
    catalog: Catalog,
    preprocessing: Preprocessing,
    synthetic: Synthetic | None,
    shards: list[Shard],
    near_copies: dict[str, str] | None,
) -> Manifest:
    by_side = {side: catalog.rows[catalog.rows["side"] == side] for side in ("train", "test")}
    contents = [preprocessing.model_dump(), *(shard.digest for shard in shards)]
    return Manifest(
        fingerprint=dataset.digest([*contents, near_copies] if near_copies else contents),
        layout=catalog.layout.name,
        preprocessing=preprocessing,
        synthetic=synthetic,
        has_subject_ids=catalog.has_subject_ids,
        official_sides=catalog.official_sides,
        images={side: len(rows) for side, rows in by_side.items()},
        subjects={side: rows["subject"].nunique() for side, rows in by_side.items()},
        age_range=(catalog.rows["age"].min(), catalog.rows["age"].max()),
        attributes=catalog.attributes,
        columns=catalog.columns,
        left_out=dict(+catalog.left_out),
        skipped=len(catalog.problems),
        shards=shards,
        near_copies=near_copies,
    )


def _describe_source(catalog: Catalog, source: str, to: Preprocessing, synthetic: Synthetic | None) -> None:
    rows = catalog.rows
    what = f"synthetic walkers in the layout of {catalog.layout.name}" if synthetic else catalog.layout.name
    console.info(f"Reading {source} as {what}")
    if len(rows):
        images = plural(len(rows), "walk" if catalog.frames else "image")
        who = (
            f" of {plural(rows['subject'].nunique(), 'subject')}"
            if catalog.has_subject_ids
            else ", each its own subject"
        )
        console.info(f"  {images}{who}, aged {rows['age'].min():g} to {rows['age'].max():g}, to store as {to}")
    if catalog.columns:
        console.info("  Columns: " + ", ".join(f"{role} from {name!r}" for role, name in catalog.columns.items()))


def _describe_result(manifest: Manifest, out: str) -> None:
    if manifest.near_copies:
        photos, groups = len(manifest.near_copies), len(set(manifest.near_copies.values()))
        console.info(f"  Near copies: {photos:,} photos in {plural(groups, 'group')}, each kept to one side")
    if manifest.left_out:
        console.info("  Left out: " + ", ".join(f"{number:,} {why}" for why, number in manifest.left_out.items()))
    if manifest.skipped:
        console.info(f"  Skipped as bad: {manifest.skipped:,}, listed in {storage.join(out, 'skipped.csv')}")
    how = "as the source lists them" if manifest.official_sides else "split by subject"
    console.info(
        f"Prepared {out}: {manifest.images['train']:,} to train and {manifest.images['test']:,} to test, {how}"
    )
