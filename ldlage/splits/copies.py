"""What `prepare` does about copies of an image: they have one age, and stay on one side."""

import pandas as pd

from ldlage.data import dataset
from ldlage.data.subjects import isin
from ldlage.ingest.catalog import Catalog
from ldlage.splits import holdout


def reject_identical_with_two_ages(catalog: Catalog) -> None:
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


def keep_on_one_side(catalog: Catalog, near_copies: dict[str, str] | None) -> None:
    """Moves near copies to one side if no list or subject holds them, then drops training copies of test images."""
    rows = catalog.rows = catalog.rows.assign(copy_group=dataset.copy_groups(catalog.rows["digest"], near_copies))
    if near_copies and not catalog.official_sides:
        rows["side"] = rows["side"].groupby(holdout.split_keys(rows)).transform("first")  # the rows are shuffled
    leaking = (rows["side"] == "train") & isin(rows["copy_group"], rows["copy_group"][rows["side"] == "test"])
    catalog.leave_out(leaking, "training copies of test images")
