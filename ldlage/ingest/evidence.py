"""Sets what the paths say beside what the table says, and goes on only where one reading fits both."""

import pandas as pd

from ldlage import console
from ldlage.errors import UserError
from ldlage.ingest import ages, attributes, boxes, layouts, people, places, suggest
from ldlage.ingest.columns import plain
from ldlage.ingest.hints import Hints
from ldlage.ingest.ids import id_keys
from ldlage.ingest.labels import AGES_WANTED, Labels
from ldlage.ingest.layouts import Layout

TABLE_ALONE = "to go by the table alone, pass --pattern '*'"
EACH_IMAGE = "each image, as a person of its own"
EXAMPLES = 3


def read_paths(labels: Labels, hints: Hints, needs_ages: bool) -> None:
    """Completes a table's labels from the paths in its own column of files."""
    if labels.rows.empty:
        raise UserError(f"{labels.table} has no rows under its header.")
    paths = labels.rows["file"].tolist() if "file" in labels.rows else []
    if hints.pattern and not paths:
        raise UserError(
            f"--pattern needs paths, and {labels.table} has no column of files. Name it with --file-column."
        )
    layout = layouts.recognise(paths, pattern=hints.pattern)
    pattern, found = layout.read(paths)
    fields = pd.DataFrame([found.get(path, {}) for path in paths] or None, labels.rows.index, dtype=str)
    reconcile(labels, fields, layout, pattern, hints, needs_ages)


def reconcile(
    labels: Labels, fields: pd.DataFrame, layout: Layout, pattern: str, hints: Hints, needs_ages: bool
) -> None:
    """Gives every row a subject and an age. `fields` is what `pattern` reads from each row's path."""
    rows, origin = labels.rows, f"the path, as {pattern}"
    unfit = f"its path does not fit {pattern}"
    if "age" in fields and "age" in labels.origins:
        labels.reject(ages.disagreements(rows["age"], fields["age"].astype(float), "its path") + f": {TABLE_ALONE}")
    elif "age" in fields:
        rows["age"], labels.origins["age"] = fields["age"].astype(float), origin
        labels.reject(pd.Series(unfit, rows.index[rows["age"].isna()]))
    elif needs_ages and "age" not in labels.origins:
        advice = suggest.advice(rows["file"].tolist() if "file" in rows else [])
        header = ", ".join(labels.cells.columns)[:200]
        raise UserError(f"{labels.table} has no header with {AGES_WANTED} Its columns are: {header}. {advice}".strip())
    if hints.pattern or labels.origins.get("age") == origin:
        for name in (name for name in ("gender", "race") if name in fields and name not in labels.attributes):
            rows[name] = attributes.categories(fields[name].fillna(""), layout.codes.get(name, attributes.GENDERS))
            labels.attributes.append(name)

    may_number_rows = (
        plain(labels.columns.get("subject", "")) == "id"
        and not ("subject" in hints.named or hints.trust_names or hints.image_is_subject)
        and rows["subject"].is_unique
    )
    renumbered = (
        may_number_rows and "subject" in fields and not id_keys(rows["subject"]).equals(id_keys(fields["subject"]))
    )
    if renumbered or ("subject" in fields and "subject" not in rows):
        rows["subject"], labels.origins["subject"] = fields["subject"].fillna(""), origin
        labels.columns.pop("subject", None)
        labels.reject(pd.Series(unfit, rows.index[fields["subject"].isna() & ~rows["bad"]]))
    elif "subject" in fields and not hints.trust_names:
        _check_subjects(labels, fields["subject"].dropna())
    elif "subject" not in rows:
        _one_subject_a_row(labels, allowed=hints.image_is_subject or layout.image_is_subject)
    elif may_number_rows and "file" in rows:
        _check_folders(labels)


def add_attributes(labels: Labels) -> None:
    """Takes as attributes those of the other columns that sort the subjects into a few groups."""
    spare = labels.cells.drop(columns=[name for role, name in labels.columns.items() if role != "view"])
    spare = spare.drop(columns=boxes.box_columns(list(spare))[0])
    for name, values in attributes.others(spare, labels.rows["subject"]).items():
        if (key := name.casefold()) not in labels.rows:
            labels.rows[key], labels.columns[key] = values, name
            labels.attributes.append(key)


def check_ages(labels: Labels, oldest: int, setting: str = "") -> None:
    age = labels.rows["age"][~labels.rows["bad"]]
    outside = age[(age < 0) | (age > oldest)]
    labels.reject(outside.map(lambda age: f"the age {age:g} is outside 0 to {oldest}{setting}"))


def _check_subjects(labels: Labels, in_paths: pd.Series) -> None:
    """Refuses a table that makes two subjects of what the paths call one."""
    stated = labels.rows["subject"][in_paths.index]
    differing = (stated != in_paths) & ~labels.rows["bad"][in_paths.index]
    if not differing.any():
        return
    pairs = pd.DataFrame({"path": id_keys(in_paths), "table": id_keys(stated)})[~labels.rows["bad"][in_paths.index]]
    pairs = pairs[pairs["table"] != ""].drop_duplicates()
    if (again := pairs["path"].duplicated()).any():
        second = again.idxmax()
        first = (pairs["path"] == pairs["path"][second]).idxmax()
        files = labels.rows["file"]
        raise UserError(
            f"By their paths, {files[first]} and {files[second]} show one subject, but {labels.table} calls them "
            f"{stated[first]} and {stated[second]}. Name the subjects with --subject-column or, {TABLE_ALONE}."
        )


def _check_folders(labels: Labels) -> None:
    """Refuses IDs that never repeat, where the images of one folder or name are as alike in age as one person's."""
    paths, name = labels.rows["file"].tolist(), labels.columns["subject"]
    for place in places.find(paths, numbers=False):
        groups = pd.Series(place.read(paths), labels.rows.index, dtype=str)
        known = groups != ""
        if not groups.is_unique and people.are_alike_in_age(groups[known], labels.rows["age"][known]):
            files = "" if "file" in labels.columns else f"--file-column {name} "
            raise UserError(
                f"In {labels.table}, {name!r} never repeats, but the ages suggest that paths such as {paths[0]} name "
                f"the people. Pass {files}--pattern '{place.pattern(paths)}' if so, or else --subject-column {name}."
            )


def _one_subject_a_row(labels: Labels, allowed: bool) -> None:
    if not allowed:
        raise UserError(
            f"{labels.table} has no subject column, so one person could land in both training and test data. Name it "
            "with --subject-column or {subject} in --pattern or, if every image shows a different person, pass "
            "--image-is-subject."
        )
    rows = labels.rows
    rows["subject"] = rows["file"] if "file" in rows else rows["where"].str.replace(r"^.*/", "", regex=True)
    labels.has_subject_ids = False
    labels.origins["subject"] = EACH_IMAGE


def describe(origins: dict[str, str], rows: pd.DataFrame) -> None:
    """Prints where the labels are from, and a few rows as they were understood."""
    for role in ("file", "subject", "age", "side", "view", "box"):
        if role in origins:
            console.info(f"  {role.capitalize()}: from {origins[role]}")
    shown = rows.iloc[sorted({at * (len(rows) - 1) // (EXAMPLES - 1) for at in range(EXAMPLES)})] if len(rows) else rows
    for row in shown.to_dict("records"):
        name = row["file"] if row.get("file") else row["where"].rpartition("/")[2]
        said = [f"subject {row['subject']}"] if origins.get("subject") != EACH_IMAGE else []
        said += [f"age {row['age']:g}"] if pd.notna(row["age"]) else []
        said += [row["side"]] if "side" in origins else []
        console.info(f"    {name}: {', '.join(said)}".removesuffix(": "))
