"""The general reader: from a source's file names and tables to one labelled row for each image or walk."""

import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from ldlage.config import DataConfig
from ldlage.data.subjects import isin, subject_key
from ldlage.errors import UserError
from ldlage.images import inputs
from ldlage.images.frames import is_walk
from ldlage.ingest import layouts, matching, sides
from ldlage.ingest.labels import GENDERS, Labels, categories, read_labels
from ldlage.ingest.layouts import GENERAL, Layout
from ldlage.ingest.problems import Problem
from ldlage.io import storage, tables

MAX_FILES = 50_000_000


@dataclass(frozen=True)
class Hints:
    """What the user has said about the source."""

    labels: str | None = None
    test_list: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    image_is_subject: bool = False


@dataclass
class Catalog:
    layout: Layout
    rows: pd.DataFrame = field(default_factory=pd.DataFrame)  # source, subject, age, side, and the attributes
    frames: dict[str, list[str]] = field(default_factory=dict)  # of each source that is a folder
    attributes: list[str] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)
    has_subject_ids: bool = True
    official_sides: bool = False
    problems: list[Problem] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)

    def reject(self, reasons: pd.Series) -> None:
        self.problems += map(Problem, self.rows["where"][reasons.index], reasons)
        self.rows = self.rows.drop(reasons.index)

    def leave_out(self, which: pd.Series, reason: str) -> None:
        self.left_out[reason] += int(which.sum())
        self.rows = self.rows[~which]


def read_catalog(root: str, files: Sequence[str], hints: Hints, settings: DataConfig) -> Catalog:
    images = inputs.images(files)
    if not images:
        raise UserError(f"{root} holds no images.")
    if len(images) > MAX_FILES:
        raise UserError(f"{root} is past the limit of {MAX_FILES:,} images. Prepare it in parts.")
    catalog = Catalog(layouts.recognise(files, images))
    items = _items(catalog, root, images, settings)
    labels = _find_labels(catalog.layout, root, files, hints, settings)
    if labels is None:
        _label_from_names(catalog, items)
    else:
        _label_from_table(catalog, items, labels, hints)

    if not catalog.has_subject_ids:
        shared = posixpath.dirname(posixpath.commonprefix([items["source"].min(), items["source"].max()]))
        catalog.rows["subject"] = catalog.rows["source"].str.removeprefix(f"{shared}/")
    age = catalog.rows["age"]
    outside = age[(age < 0) | (age > settings.max_age)]
    catalog.reject(outside.map(lambda age: f"the age {age:g} is outside 0 to {settings.max_age} (data.max_age)"))
    _assign_sides(catalog, root, files, hints, settings, labels)
    catalog.rows = catalog.rows[["source", "subject", "age", "side", *catalog.attributes]].reset_index(drop=True)
    return catalog


def _items(catalog: Catalog, root: str, images: Sequence[str], settings: DataConfig) -> pd.DataFrame:
    """One row for each image or walk: its `source`, and the labels that the layout reads from that."""
    found = catalog.layout.matches(images)
    has_frames = bool(found) and "frame" in next(iter(found.values()))
    if has_frames and not catalog.layout.tables and not _are_walks(root, inputs.by_folder(found)):
        catalog.layout, found, has_frames = GENERAL, {}, False  # its folders only happen to be named like views
    if found and catalog.layout.labels == "table":
        catalog.left_out["images outside the layout"] += len(images) - len(found)
        images = list(found)
    folders = inputs.by_folder(images)
    if has_frames or (not found and len(folders) > 1 and _are_walks(root, folders)):
        catalog.frames = {folder: names for folder, names in folders.items() if folder}
        named = {folder: found.get(names[0], {}) for folder, names in catalog.frames.items()}
    else:
        named = {name: found.get(name, {}) for name in images}
    items = pd.DataFrame(list(named.values()), index=range(len(named)), dtype=str)
    items["source"] = pd.Series([name.encode(errors="replace").decode() for name in named], dtype=str)

    if "view" in items and settings.view != "all":
        views = items["view"].astype(int)
        if settings.view not in set(views):
            raise UserError(f"{root} has no view {settings.view}. Set data.view to one of {sorted(set(views))}.")
        catalog.left_out["in other views (data.view)"] += int((views != settings.view).sum())
        items = items[views == settings.view]
    return items


def _are_walks(root: str, folders: Mapping[str, list[str]]) -> bool:
    sample = [names for folder, names in folders.items() if folder and len(names) > 1][:: len(folders) // 5 + 1]
    return 2 * sum(is_walk([storage.join(root, name) for name in names]) for names in sample) > len(sample)


def _find_labels(layout: Layout, root: str, files: Sequence[str], hints: Hints, settings: DataConfig) -> Labels | None:
    def read(url: str) -> Labels:
        return read_labels(url, hints.columns, settings.date_format, layout.columns_if_bare, layout is GENERAL)

    if hints.labels:
        return read(hints.labels)
    for table in layout.tables:
        if found := _named(files, table):
            return read(storage.join(root, found))
    candidates = sorted((name for name in files if name.lower().endswith(tables.SUFFIXES)), key=lambda n: n.count("/"))
    usable: list[Labels] = []
    misses: list[UserError] = []
    for name in candidates[:20]:
        if usable and storage.join(root, name).count("/") > usable[0].table.count("/"):
            break  # deeper ones are often results, such as an earlier run's predictions
        try:
            usable.append(read(storage.join(root, name)))
        except tables.NoHeader as miss:
            misses += [] if name.lower().endswith(".txt") else [miss]
    if len(usable) > 1:
        raise UserError(f"Several tables give ages: {', '.join(t.table for t in usable)}. Choose one with --labels.")
    if usable or layout.labels == "names":
        return usable[0] if usable else None
    raise misses[0] if misses else UserError(f"Found no ages for the images in {root}. Give a table with --labels.")


def _named(files: Sequence[str], name: str) -> str | None:
    return min((file for file in files if f"/{file.lower()}".endswith(f"/{name}")), key=len, default=None)


def _label_from_names(catalog: Catalog, items: pd.DataFrame) -> None:
    catalog.rows = items.assign(where=items["source"], age=items["age"].astype(float))
    catalog.has_subject_ids = "subject" in items
    catalog.attributes = [name for name in ("gender", "race") if name in items]
    catalog.reject(items["source"][items["age"].isna()].map(lambda _: f"not a {catalog.layout.name} name, with an age"))
    for name in catalog.attributes:
        catalog.rows[name] = categories(catalog.rows[name], catalog.layout.codes.get(name, GENDERS))


def _label_from_table(catalog: Catalog, items: pd.DataFrame, labels: Labels, hints: Hints) -> None:
    rows = labels.rows
    catalog.attributes, catalog.columns = labels.attributes, labels.columns
    if "subject" not in rows and "file" not in rows:
        raise UserError(
            f"{labels.table} has no column of subjects or files. Name one with --subject-column or --file-column."
        )
    catalog.has_subject_ids = "subject" in rows or "subject" in items
    if not catalog.has_subject_ids:
        labels.require_subjects(hints.image_is_subject)
        del rows["subject"]  # an image's own path names it, however the table spells that
    labels.read_sides()
    if "file" in rows:
        key = "source"
        finder = matching.FileFinder(items["source"])
        found = rows["file"].map(finder.find)
        rows["source"] = found.map(lambda same: same[0] if len(same) == 1 else None)
        missing = "there is no image " + rows["file"]
        missing = missing.mask(found.map(len) > 1, rows["file"] + " could be " + found.map(" or ".join))
    else:
        key = "key"
        rows["key"] = rows["subject"].map(subject_key)
        if "subject" not in items:
            items["subject"] = matching.subjects_in_paths(list(items["source"]), set(rows["key"]), labels.table)
        items = items.assign(key=items["subject"].fillna("").map(subject_key))
        missing = "there is no image of subject " + rows["subject"]

    known = rows["age"].notna() & ~rows["bad"]
    catalog.left_out["of unknown age"] += int((rows["age"].isna() & ~rows["bad"]).sum())
    absent = known & ~isin(rows[key], items[key])
    if catalog.layout.every_subject_has_images:
        labels.reject(missing[absent])
    else:
        catalog.left_out["subjects without images"] += int(absent.sum())
    said = [name for name in ("age", "subject", "side", *labels.attributes) if name in rows]
    distinct = rows[known & ~absent].drop_duplicates([key, *said])
    clashing = distinct[distinct.duplicated(key, keep=False)]
    for _, same in clashing.groupby(key):
        numbers = ", ".join(map(str, same.index[:5]))
        labels.reject(same[key].map(lambda name, numbers=numbers: f"rows {numbers} disagree about {name}"))
    distinct = distinct.drop(clashing.index)

    catalog.problems += labels.problems
    catalog.left_out["images that the table does not name"] += int((~isin(items[key], rows[key])).sum())
    distinct["where"] = f"{labels.table}, row " + distinct.index.astype(str)
    from_paths = key == "key" or "subject" not in rows  # then an ID keeps the zeros that its files have
    kept = list({key, "source", "subject"} & set(items)) if from_paths else ["source"]
    catalog.rows = items[kept].merge(distinct.drop(columns="subject" if from_paths else [], errors="ignore"), on=key)
    if catalog.has_subject_ids:
        catalog.reject(catalog.rows["source"][catalog.rows["subject"].isna()] + " does not name its subject")


def _assign_sides(
    catalog: Catalog, root: str, files: Sequence[str], hints: Hints, settings: DataConfig, labels: Labels | None
) -> None:
    if catalog.has_subject_ids:  # one spelling for each subject
        keys = catalog.rows["subject"].map(subject_key)
        from_table = labels is not None and {"file", "subject"} <= set(labels.rows)
        spelled = catalog.rows["subject"].mask(keys.str.isdigit() & from_table, keys)
        catalog.rows["subject"] = spelled.groupby(keys).transform("first")
    subjects = catalog.rows["subject"]
    found = {_named(files, name): side for name, side in catalog.layout.side_lists.items()}
    lists = {storage.join(root, name): side for name, side in found.items() if name}
    listed = sides.read_lists({hints.test_list: "test"} if hints.test_list else lists)
    catalog.official_sides = bool(listed) or "side" in catalog.rows
    if listed:
        named = labels.rows["subject"] if labels and "subject" in labels.rows else subjects
        unlabelled = {key for key, side in listed.items() if side == "test"} - set(named.map(subject_key))
        catalog.problems += [Problem("the test list", f"subject {key} has no label") for key in sorted(unlabelled)]
        catalog.rows["side"] = sides.by_lists(subjects, listed)
        catalog.leave_out(catalog.rows["side"].isna(), "on neither official list")
    elif "side" in catalog.rows:
        leaking = (catalog.rows["side"] == "train") & subjects.isin(subjects[catalog.rows["side"] == "test"])
        catalog.reject("subject " + subjects[leaking] + " is on the test side too")
    else:
        catalog.rows["side"] = sides.by_seed(subjects, settings)
