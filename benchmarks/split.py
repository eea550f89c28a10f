"""The seed search against a plain pandas and scipy loop, each on one core; then the whole command."""

import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import pandas as pd
import results
from morph import morph_table
from scipy.stats import anderson_ksamp, ks_2samp

from ldlage.config import Settings
from ldlage.ingest.hints import Hints
from ldlage.splits.population import Population
from ldlage.splits.search import best_seeds

QUOTAS = {("W", "F"): 1285, ("B", "F"): 1285, ("W", "M"): 3855, ("B", "M"): 3855}


def plain_seeds_per_second(table: pd.DataFrame, seeds: int) -> float:
    """It fills quotas by a running sum, and does not make them exact."""
    sizes = {stratum: rows.groupby("id_num").size() for stratum, rows in table.groupby(["race", "gender"])}
    began = time.perf_counter()
    for seed in range(seeds):
        one, two = [], []
        for stratum, quota in QUOTAS.items():
            filled = sizes[stratum].sample(frac=1, random_state=seed).cumsum()
            one.extend(filled.index[filled <= quota])
            two.extend(filled.index[(filled > quota) & (filled <= 2 * quota)])
        ages = [table["age_dec"][table["id_num"].isin(subjects)] for subjects in (one, two)]
        with warnings.catch_warnings(action="ignore"):  # about its capped p-value
            ks_2samp(*ages, method="asymp"), anderson_ksamp(ages)
    return seeds / (time.perf_counter() - began)


def main() -> None:
    results.parser(__doc__).parse_args()
    table = morph_table(seed=1)
    with tempfile.TemporaryDirectory() as scratch:
        table.to_csv(path := f"{scratch}/morph.csv", index=False)
        pool = Population.read([path], Hints(), False, Settings()).pool()
        began = time.perf_counter()
        best_seeds(pool, range(5000), keep=5)
        ours, plain = 5000 / (time.perf_counter() - began), plain_seeds_per_second(table, 200)
        results.report("Split search", ours / plain, 50, f"{ours:,.0f} seeds/s against {plain:.0f}")

        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "ldlage", "split", path, f"{scratch}/out"], check=True)
        print(f"The default command: {time.perf_counter() - began:.0f} s (target 60)")
        for each in json.loads(Path(scratch, "out/summary.json").read_text())["candidates"]:
            for name, tests in (("as dealt", each["as_dealt"]), ("refined", each)):
                worst = max(stratum["ks"] for stratum in tests["by_stratum"].values())
                print(f"Seed {each['seed']}, {name}: KS D {tests['ks']:.4f}, and at most {worst:.4f} in a stratum")


if __name__ == "__main__":
    main()
