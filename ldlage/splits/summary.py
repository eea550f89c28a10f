"""The figures of a split: counts, tests and ages. Rows have a subject, an age, a stratum and a subset."""

from typing import Any

import pandas as pd

from ldlage.splits.similarity import ad_p_value, distance, ks_p_value

ORDER = ["S1", "S2", "R"]


def counts(rows: pd.DataFrame, by: pd.Series, subjects: bool = False) -> pd.DataFrame:
    """Images, or distinct subjects, in each subset and overall, for each value of `by`."""
    how = "nunique" if subjects else "size"
    table = rows.groupby([rows["subset"], by])["subject"].agg(how).unstack(fill_value=0).reindex(ORDER, fill_value=0)
    table.loc["Overall"] = rows.groupby(by)["subject"].agg(how)
    return table


def likeness(rows: pd.DataFrame) -> dict[str, Any]:
    """Of S1's and S2's ages, overall and in each stratum. The p-values are scores: a subject's images are related."""

    def tests(some: pd.DataFrame) -> dict[str, float]:
        in_first = (some["subset"] == "S1").to_numpy()
        ad, ks = distance(some["age"].to_numpy(), in_first)
        return {"ks": ks, "ks_p": ks_p_value(ks, in_first.sum(), (~in_first).sum()), "ad": ad, "ad_p": ad_p_value(ad)}

    used = rows[rows["subset"] != "R"].sort_values("age")
    return tests(used) | {"by_stratum": {name: tests(some) for name, some in used.groupby("stratum")}}


def ages(rows: pd.DataFrame) -> dict[str, dict[str, float]]:
    """The paper's Table 5."""
    names = {"min": "min", "25%": "q1", "50%": "median", "75%": "q3", "max": "max", "mean": "mean", "std": "sd"}
    sets = {"S1": rows[rows["subset"] == "S1"], "S2": rows[rows["subset"] == "S2"], "W": rows}
    return {name: some["age"].describe()[list(names)].rename(names).round(6).to_dict() for name, some in sets.items()}
