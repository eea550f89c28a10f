"""Joins a table's rows to a source's images: by the file that a row names, or else by its subject."""

from dataclasses import replace

import pandas as pd

from ldlage.data.subjects import isin
from ldlage.errors import UserError
from ldlage.ingest import boxes, places
from ldlage.ingest.hints import Hints
from ldlage.ingest.ids import id_keys
from ldlage.ingest.items import Items
from ldlage.ingest.labels import Labels
from ldlage.ingest.layouts import GENERAL
from ldlage.ingest.matching import FileFinder
from ldlage.ingest.patterns import stem


def join(items: Items, labels: Labels, hints: Hints) -> tuple[Labels, pd.DataFrame]:
    """Returns the labels with a row for each image or walk that has one, and the fields of those rows' paths."""
    rows = labels.rows
    if "file" not in rows and "subject" not in rows:
        raise UserError(f"{labels.table} has no column of files. Name one with --file-column.")
    if "file" not in rows and (name := labels.columns.get("row")):  # the images may be named by the rows' numbers
        names = id_keys(items.rows["file"].map(lambda file: stem(file).rpartition("/")[2]))
        if names.is_unique and isin(id_keys(labels.cells[name]), names.tolist()).mean() > 0.5:
            rows["file"] = labels.cells[name]
    if "file" in rows:
        image_keys, finder = items.rows["file"], FileFinder(items.rows["file"].tolist())
        found = [finder.find(name) for name in rows["file"].tolist()]
        for at in (at for at, same in enumerate(found) if len(same) > 1 and "subject" in rows):
            in_own_folder = finder.find(f"{rows['subject'].iloc[at]}/{rows['file'].iloc[at]}")
            found[at] = in_own_folder if len(in_own_folder) == 1 and "/" in in_own_folder[0] else found[at]
        keys = pd.Series([same[0] if len(same) == 1 else None for same in found], rows.index, dtype=str)
        several = {row: " or ".join(same) for row, same in zip(rows.index, found, strict=True) if len(same) > 1}
        missing = "there is no image " + rows["file"]
        missing[list(several)] = [f"{rows['file'][row]} could be {same}" for row, same in several.items()]
    else:
        keys = id_keys(rows["subject"])
        image_keys = _subject_keys(items, labels, keys, hints)
        missing = "there is no image of subject " + rows["subject"]

    unknown = rows["age"].isna() & ("age" in labels.origins)
    items.left_out["of unknown age"] += int(
        (unknown & ~rows["bad"] & (rows.filter(["file", "subject"]) != "").any(axis=1)).sum()
    )
    usable = ~unknown & ~rows["bad"]
    absent = usable & ~isin(keys, image_keys.tolist())
    if items.layout.every_subject_has_images:
        labels.reject(missing[absent])
    else:
        items.left_out["subjects without images"] += int(absent.sum())
    items.left_out["images that the table does not name"] += int((~isin(image_keys, keys.tolist())).sum())

    row_of = _agreeing_rows(labels, keys[usable & ~absent])
    at = pd.Index(row_of.tolist()).get_indexer(image_keys.tolist())
    fields, chosen = items.rows[at >= 0].reset_index(drop=True), row_of.index[at[at >= 0]]
    joined = rows.loc[chosen].reset_index(drop=True).assign(file=fields["file"])
    if "file" not in rows:
        joined["subject"] = fields["subject"]  # an ID keeps the zeros that its files have
    elif "subject" in rows:  # and otherwise has none, as a spreadsheet may have dropped them
        joined["subject"] = joined["subject"].str.replace(r"^0+(\d+)$", r"\1", regex=True)
    fields = fields.drop(columns=["file"] if "file" in rows else ["file", "subject"])
    return replace(labels, rows=joined, cells=labels.cells.loc[chosen].reset_index(drop=True)), fields


def _subject_keys(items: Items, labels: Labels, keys: pd.Series, hints: Hints) -> pd.Series:
    """Returns each image's subject as a key: by the pattern, or else from the place that holds the table's IDs."""
    paths, pattern = items.rows["file"].tolist(), items.pattern
    image_keys = id_keys(items.rows["subject"]) if "subject" in items.rows else None
    if image_keys is not None and not isin(image_keys, keys.tolist()).any():
        if hints.pattern or items.layout.tables:
            raise UserError(
                f"No ID in {labels.table} is the subject of an image by {pattern}, such as "
                f"{items.rows['subject'].dropna().iloc[0]}. Mend the pattern, or name the IDs with --subject-column."
            )
        # The names only happen to look like a known data set's.
        items.layout, items.rows, image_keys = GENERAL, items.rows[["file"]], None
    if image_keys is None:
        ids = labels.rows["subject"].tolist()
        subjects, pattern = places.subjects(paths, ids, labels.table, walks=bool(items.frames))
        items.rows = items.rows.assign(subject=pd.Series(subjects, items.rows.index, dtype=str))
        image_keys = id_keys(items.rows["subject"])
    labels.origins["subject"] += f", which the path has as {pattern}"
    return image_keys


def _agreeing_rows(labels: Labels, keys: pd.Series) -> pd.Series:
    """Returns the key of one row for each file or subject, and rejects those whose rows disagree."""
    repeated = keys[keys.duplicated(keep=False)]
    said = labels.rows.loc[repeated.index].filter(["age", "side", *labels.attributes]).assign(key=repeated)
    said = said.join(labels.cells[boxes.box_columns(list(labels.cells))[0]].add_prefix("box "))
    if "subject" in labels.rows:
        said["subject"] = id_keys(labels.rows["subject"][repeated.index])
    distinct = repeated[~said.duplicated()]
    clashing = distinct[distinct.duplicated(keep=False)]
    numbers = labels.rows["where"][clashing.index].str.replace(r"^.*, row ", "", regex=True)
    listed = numbers.groupby(clashing).transform(lambda same: ", ".join(same.iloc[:5]))
    if len(clashing):
        labels.reject("rows " + listed + " disagree about " + clashing)
    return keys[~keys.duplicated() & ~isin(keys, clashing.tolist())]
