"""`ldlage roles`: the images that `train` gives each role, as lists for other code."""

import pandas as pd

from ldlage.config import Overrides
from ldlage.data.dataset import Dataset, digest
from ldlage.evaluation.results import with_labels
from ldlage.io import destination, storage
from ldlage.io.csv_output import frame_to_csv
from ldlage.io.recipes import Recipes, load_settings
from ldlage.splits.holdout import ROLES, by_role
from ldlage.training.plan import recipes_for


def roles(
    dataset: storage.PathLike, out: storage.PathLike, *, config: Recipes = None, overrides: Overrides | None = None
) -> dict[str, pd.DataFrame]:
    """Writes train.csv, validation.csv, calibration.csv and test.csv, and returns their tables by role.

    The test list has an empty column `age`, for predictions: filled in, it is a file that `evaluate` scores.
    """
    data, folder = Dataset.open(dataset), storage.to_url(out)
    tables = {
        role: with_labels(data, rows, {"age": float("nan")} if role == "test" else {}).reset_index(drop=True)
        for role, rows in rows_by_role(data, config, overrides).items()
    }
    job = [data.manifest.fingerprint, digest(table["source"].tolist() for table in tables.values())]
    destination.claim(folder, {"command": "roles", "job": job})
    for role, table in tables.items():
        if not storage.exists(url := storage.join(folder, f"{role}.csv")):  # one that is there may be filled in
            storage.write(url, frame_to_csv(table))
    return tables


def rows_by_role(data: Dataset, config: Recipes, overrides: Overrides | None) -> dict[str, pd.DataFrame]:
    """Deals the roles as `train` does with these recipes and `holdout` settings. Test data alone is no fault."""
    holdout, index = load_settings(recipes_for(config, data), overrides, ["holdout"]).holdout, data.index()
    dealt = by_role(index, holdout) if (index["side"] == "train").any() else {}
    return {role: dealt.get(role, index[index["side"] == role]) for role in reversed(ROLES)}
