"""`ldlage prepare`: from images and labels to a data set."""

import contextlib

from ldlage import console
from ldlage.config import DataConfig, Overrides
from ldlage.console import plural
from ldlage.data import comparing, dataset
from ldlage.data.dataset import MANIFEST, Dataset, Manifest, Shard, Synthetic, is_dataset
from ldlage.errors import UserError
from ldlage.images import inputs
from ldlage.images.pixels import Preprocessing
from ldlage.ingest import archives, evidence
from ldlage.ingest.catalog import Catalog, read_catalog
from ldlage.ingest.hints import Hints
from ldlage.ingest.shards import SKIPPED, ShardWriter
from ldlage.io import destination, lease, records, storage
from ldlage.io.recipes import Recipes, load_settings
from ldlage.runtime import launch
from ldlage.splits import copies

SYNTHETIC_NOTE = "synthetic.json"
MAX_WITHOUT_RAY = 10_000  # files


def prepare(
    source: storage.PathLike,
    dataset: storage.PathLike,
    *,
    labels: storage.PathLike | None = None,
    test_list: storage.PathLike | None = None,
    pattern: str | None = None,
    subject_column: str | None = None,
    file_column: str | None = None,
    age_column: str | None = None,
    birth_column: str | None = None,
    date_column: str | None = None,
    side_column: str | None = None,
    image_is_subject: bool = False,
    skip_bad: bool = False,
    config: Recipes = None,
    overrides: Overrides | None = None,
    address: str | None = None,
) -> Manifest:
    """Decodes a folder or archive of images, silhouettes or videos into a data set, and returns its manifest.

    `pattern` reads labels from the end of each path, as "{age}/*/{subject}-*.png" does. Bad rows and files are refused
    all at once; with `skip_bad` they are left out. Either way skipped.csv lists them.
    """
    settings = load_settings(config, overrides, ["data"]).data
    labels, test_list = (storage.to_url(path) if path else None for path in (labels, test_list))
    columns = {
        "subject": subject_column,
        "file": file_column,
        "age": age_column,
        "birth": birth_column,
        "date": date_column,
        "side": side_column,
    }
    hints = Hints(labels, test_list, columns, pattern, image_is_subject)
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
        preprocessing = Preprocessing.of(catalog.kind, settings.size, settings.color)
        _describe_source(catalog, source, preprocessing, synthetic)

        writer = ShardWriter(catalog, None if existing else out, skip_bad)
        if catalog.rows.empty:
            writer.stop_at_problems()
        here = launch.without_ray(catalog.files <= MAX_WITHOUT_RAY, address)
        with launch.mapping(here, address, [root], [] if existing else [out]) as map_tables:
            written = writer.decode(root, preprocessing, map_tables, cores=inputs.CORES if here else 1)
            copies.reject_identical_with_two_ages(catalog)
            # A data set that exists keeps its sides, even one from before near copies were looked for.
            near_copies = existing.near_copies if existing else comparing.find_near_copies(catalog.rows)
            copies.keep_on_one_side(catalog, near_copies)
            writer.stop_at_problems()
            shards = writer.finish(written, map_tables)

    manifest = _manifest(catalog, preprocessing, synthetic, shards, near_copies)
    if existing and existing.fingerprint != manifest.fingerprint:
        raise UserError(f"{out} holds a data set made from other images, labels or settings. Name another folder.")
    if existing:
        Dataset(out, existing).index()
    else:
        records.write(storage.join(out, MANIFEST), manifest.model_dump(mode="json"))
    _describe_result(manifest, out)
    return manifest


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
        images = plural(len(rows), "walk" if catalog.frames or catalog.videos else "image")
        who = (
            f" of {plural(rows['subject'].nunique(), 'subject')}"
            if catalog.has_subject_ids
            else ", each its own subject"
        )
        console.info(f"  {images}{who}, aged {rows['age'].min():g} to {rows['age'].max():g}, to store as {to}")
    evidence.describe(catalog.origins, rows.rename(columns={"source": "file"}))


def _describe_result(manifest: Manifest, out: str) -> None:
    if manifest.near_copies:
        photos, groups = len(manifest.near_copies), len(set(manifest.near_copies.values()))
        console.info(f"  Near copies: {photos:,} photos in {plural(groups, 'group')}, each kept to one side")
    if manifest.left_out:
        console.info("  Left out: " + ", ".join(f"{number:,} {why}" for why, number in manifest.left_out.items()))
    if manifest.skipped:
        console.info(f"  Skipped as bad: {manifest.skipped:,}, listed in {storage.join(out, SKIPPED)}")
    how = "as the source lists them" if manifest.official_sides else "split by subject"
    console.info(
        f"Prepared {out}: {manifest.images['train']:,} to train and {manifest.images['test']:,} to test, {how}"
    )
