"""From a source's paths and tables to one labelled row for each image or walk, with its side."""

import posixpath
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from ldlage import console
from ldlage.config import DataConfig
from ldlage.errors import UserError
from ldlage.images import video
from ldlage.images.items import FILES_IN_A_VIDEO
from ldlage.images.pixels import Box, Kind
from ldlage.ingest import boxes, discovery, evidence, joining, places, sides, suggest
from ldlage.ingest.hints import Hints
from ldlage.ingest.ids import one_spelling
from ldlage.ingest.items import Items, list_items
from ldlage.ingest.labels import AGES_WANTED, Labels, NoLabels
from ldlage.ingest.layouts import Layout
from ldlage.ingest.problems import Problem
from ldlage.io import storage


@dataclass
class Catalog:
    layout: Layout
    kind: Kind
    rows: pd.DataFrame  # source, subject, age, side, and the attributes
    frames: dict[str, list[str]]  # of each source that is a folder
    boxes: dict[str, Box]  # of each source that is to be cropped
    any_view: bool  # whether the user has asked for walks that are not seen from the side
    attributes: list[str]
    columns: dict[str, str]
    origins: dict[str, str]  # where subjects, ages and sides are from, in words
    has_subject_ids: bool
    official_sides: bool
    problems: list[Problem]
    left_out: Counter[str]

    @property
    def videos(self) -> int:
        return sum(map(video.has_suffix, self.rows["source"].tolist())) if self.kind == "gei" else 0

    @property
    def files(self) -> int:
        """Counts the files to decode, and a video as those that take as long."""
        return len(self.rows) + sum(map(len, self.frames.values())) + FILES_IN_A_VIDEO * self.videos

    def reject(self, reasons: pd.Series) -> None:
        self.problems += map(Problem, self.rows["source"][reasons.index], reasons)
        self.rows = self.rows.drop(reasons.index)

    def leave_out(self, which: pd.Series, reason: str) -> None:
        self.left_out[reason] += int(which.sum())
        self.rows = self.rows[~which]


def read_catalog(root: str, files: Sequence[str], hints: Hints, settings: DataConfig) -> Catalog:
    items, others = list_items(root, files, hints.pattern, settings)
    try:
        table = discovery.find_labels(root, others, items.layout, hints, settings.date_format, "age" not in items.rows)
    except NoLabels as miss:
        paths = [items.frames.get(name, [name])[0] for name in items.rows["file"].tolist()]
        raise UserError(f"{miss} {'' if hints.labels else suggest.advice(paths)}".strip()) from None
    if table and "age" not in table.origins and "age" not in items.rows:
        raise UserError(f"{table.table} has no header with {AGES_WANTED} Its columns are: {', '.join(table.cells)}.")
    if table:
        labels, fields = joining.join(items, table, hints)
    else:
        rows = items.rows[["file"]].assign(where=items.rows["file"], bad=False, age=float("nan"))
        labels, fields = Labels(root, rows[[]], rows), items.rows
    evidence.reconcile(labels, fields, items.layout, items.pattern, hints, needs_ages=True)
    if items.layout.kind is None:  # a published table's other columns are measurements
        evidence.add_attributes(labels)
    evidence.check_ages(labels, settings.max_age, " (data.max_age)")
    labels.rows = labels.rows[~labels.rows["bad"]]
    labels.rows["subject"] = (
        one_spelling(labels.rows["subject"]) if labels.has_subject_ids else _own_names(items, labels)
    )

    kind = items.kind(labels.rows["file"], settings)
    if "view" in fields:
        labels.origins["view"] = f"the path, as {items.pattern}"
    elif kind == "gei":
        _choose_view(items, labels, settings)
    crops = _crops(labels) if kind == "photo" else {}
    unused = pd.concat([items.rows["file"], *([table.rows["subject"]] if table and "subject" in table.rows else [])])
    official = _assign_sides(labels, items, _side_lists(items, others, hints), unused, hints, settings)
    rows = labels.rows[~labels.rows["bad"]].rename(columns={"file": "source"})
    return Catalog(
        layout=items.layout,
        kind=kind,
        rows=rows[["source", "subject", "age", "side", *labels.attributes]].reset_index(drop=True),
        frames=items.frames,
        boxes=crops,
        any_view=settings.view not in (90, 270),
        attributes=labels.attributes,
        columns=labels.columns,
        origins=labels.origins,
        has_subject_ids=labels.has_subject_ids,
        official_sides=official,
        problems=list(dict.fromkeys(labels.problems)),
        left_out=items.left_out,
    )


def _crops(labels: Labels) -> dict[str, Box]:
    found, wrong = boxes.read_boxes(labels.cells.loc[labels.rows.index], labels.table)
    labels.reject(wrong)
    if len(found):
        labels.origins["box"] = f"the columns {', '.join(boxes.box_columns(list(labels.cells))[0])}"
    return dict(zip(labels.rows["file"][found.index], found, strict=True))


def _own_names(items: Items, labels: Labels) -> pd.Series:
    """Names each image's subject by its path, less the folders that all share."""
    shared = posixpath.dirname(posixpath.commonprefix([items.rows["file"].min(), items.rows["file"].max()]))
    return labels.rows["file"].str.removeprefix(f"{shared}/")


def _choose_view(items: Items, labels: Labels, settings: DataConfig) -> None:
    """Keeps one camera angle, wherever the table or the paths state it."""
    rows = labels.rows
    if rows["subject"].is_unique or not labels.has_subject_ids:
        return
    paths = rows["file"].tolist()
    stated = {
        f"the path, as {place.pattern(paths, 'view')}": place.read(paths)
        for place in places.find(paths)
        if places.are_angles(place.read(paths[:: len(paths) // places.SAMPLE + 1]))
    }
    if name := labels.columns.get("view"):
        stated = {f"the column {name!r}": labels.cells[name][rows.index].tolist()} | stated
    for origin, values in stated.items():
        if places.are_views(views := pd.Series(values, rows.index, dtype=str), rows["subject"]):
            labels.rows, labels.origins["view"] = rows[items.in_view(views, settings)], origin
            return


def _side_lists(items: Items, files: Sequence[str], hints: Hints) -> dict[str, str | None]:
    if hints.test_list or "side" in hints.named:
        return {hints.test_list: "test"} if hints.test_list else {}
    found = {discovery.named(files, name): side for name, side in items.layout.side_lists.items()}
    return {storage.join(items.root, name): side for name, side in found.items() if name}


def _assign_sides(
    labels: Labels, items: Items, lists: dict[str, str | None], unused: pd.Series, hints: Hints, settings: DataConfig
) -> bool:
    """Gives each row its `side`, and returns whether the source said it. Unless an option chooses, all must agree."""
    rows = labels.rows
    stated: dict[str, pd.Series] = {}
    if lists and len(rows):
        origin = " and ".join(url.partition("::")[0].rpartition("/")[2] for url in lists)
        stated[origin], unlabelled = sides.by_lists(lists, rows, unused)
        labels.problems += unlabelled
    if "side" in rows and not hints.test_list:
        stated[labels.origins["side"]] = column = rows["side"].map(sides.TWO_SIDES)
        if not lists:
            labels.reject("its side '" + rows["side"][column.isna()] + "' is neither train nor test")
    if not hints.test_list and "side" not in hints.named and (folders := sides.by_folders(rows["file"])) is not None:
        if not sides.straddling(rows["subject"], folders).any():
            stated["the folders"] = folders
        elif not stated:
            console.info("The train and test folders share subjects, so the sides are drawn anew.")
    if not stated:
        rows["side"] = sides.by_seed(rows["subject"], settings)
        labels.origins["side"] = "a draw of subjects (data.test_share, data.seed)"
        return False

    (origin, side), *others = stated.items()
    for other_origin, other in others:
        if (differing := side.notna() & other.notna() & (side != other)).any():
            row = differing.idxmax()
            raise UserError(
                f"{rows['file'][row]} is on the {side[row]} side by {origin}, but on the {other[row]} side by "
                f"{other_origin}. Choose with --side-column or --test-list."
            )
    rows["side"], labels.origins["side"] = side, origin
    labels.reject("subject " + rows["subject"][sides.straddling(rows["subject"], side)] + " is on the test side too")
    items.left_out["on neither official list"] += int((side.isna() & ~rows["bad"]).sum())
    labels.rows = rows[side.notna()]
    return True
