"""The figures of a split: counts, tests and ages. Rows have a subject, an age, a stratum and a subset."""

from dataclasses import asdict
from typing import Any

import pandas as pd

from ldlage.splits.conflicts import RULE
from ldlage.splits.population import Population
from ldlage.splits.similarity import ad_p_value, distance, ks_p_value

ORDER = ["S1", "S2", "R"]


def counts(rows: pd.DataFrame, by: pd.Series, subjects: bool = False) -> pd.DataFrame:
    """Images, or distinct subjects, in each subset and overall, for each value of `by`."""
    how = "nunique" if subjects else "size"
    table = rows.groupby([rows["subset"], by])["subject"].agg(how).unstack(fill_value=0).reindex(ORDER, fill_value=0)
    table.loc["Overall"] = rows.groupby(by)["subject"].agg(how)
    return table


def likeness(rows: pd.DataFrame) -> dict[str, Any]:
    """Compares S1's and S2's ages, overall and by stratum. The p-values are scores: a subject's images are related."""

    def tests(some: pd.DataFrame) -> dict[str, float]:
        in_first = (some["subset"] == "S1").to_numpy()
        ad, ks = distance(some["age"].to_numpy(), in_first)
        return {"ks": ks, "ks_p": ks_p_value(ks, in_first.sum(), (~in_first).sum()), "ad": ad, "ad_p": ad_p_value(ad)}

    used = rows[rows["subset"] != "R"].sort_values("age")
    return tests(used) | {"by_stratum": {name: tests(some) for name, some in used.groupby("stratum")}}


def ages(rows: pd.DataFrame) -> dict[str, dict[str, float]]:
    """Summarises the ages of each subset, as the paper's Table 5 does."""
    names = {"min": "min", "25%": "q1", "50%": "median", "75%": "q3", "max": "max", "mean": "mean", "std": "sd"}
    sets = {"S1": rows[rows["subset"] == "S1"], "S2": rows[rows["subset"] == "S2"], "W": rows}
    return {name: some["age"].describe()[list(names)].rename(names).round(6).to_dict() for name, some in sets.items()}


def overview(population: Population, rows: pd.DataFrame) -> dict[str, Any]:
    """Returns the counts, notes and conflicts of summary.json, for rows with their `subset`."""
    images, ratios = counts(rows, rows["stratum"]), population.ratios
    on_two_sides = int((rows.groupby("subject")["subset"].nunique() > 1).sum())
    left_out = len(population.cells) - len(rows)
    # The smallest stratum, or without ratios each one, would go into S1 and S2 whole if it could be halved.
    limiting = [min(ratios, key=lambda name: images.at["Overall", name] / ratios[name])] if ratios else list(images)
    short = [
        f"{images.at['R', name]:,} of {images.at['Overall', name]:,} in {name}"
        for name in limiting
        if images.at["R", name]
    ]
    notes = []
    if on_two_sides:
        subjects = rows["subject"].nunique()
        notes.append(f"This split leaks: {on_two_sides:,} of {subjects:,} subjects are in more than one subset.")
    elif short:
        notes.append(
            "Exact counts are impossible. S1 and S2 are equal and as large as they can be, "
            f"which leaves images in R: {', '.join(short)}."
        )
    if conflicts := len(population.conflicts):
        notes.append(f"Conflicting labels: {conflicts:,}, listed in summary.json. Each takes {RULE}.")
    if left_out:
        notes.append(f"Rows with an unknown age, or skipped as bad, have no subset: {left_out:,}.")
    return {
        "synthetic": population.synthetic,
        "strata": population.strata,
        "ratios": ratios,
        "exact": not short,
        "images": images.to_dict("index"),
        "subjects": counts(rows, rows["stratum"], subjects=True).to_dict("index"),
        "subjects_on_two_sides": on_two_sides,
        "rows_left_out": left_out,
        "ages": ages(rows),
        "notes": notes,
        "conflicts": [asdict(conflict) for conflict in population.conflicts],
    }
