"""Whether coverage and the age check's risk hold on average, over many draws of MODEL's calibration subjects.

Each draw calibrates on some of DATASET's unseen subjects, one image each, and tests on the others.
"""

import argparse

import numpy as np
import pandas as pd

import ldlage
from ldlage.data.dataset import Dataset
from ldlage.evaluation import metrics
from ldlage.inference.calibration import GROUP_NAMES, Calibration, age_group
from ldlage.inference.estimates import Estimates

LEVELS, CHECKS = (0.8, 0.9, 0.95), ((18, 0.02), (18, 0.1), (25, 0.02))

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("dataset")
parser.add_argument("--subjects", type=int, default=1500, help="to calibrate on")
parser.add_argument("--draws", type=int, default=200)
options = parser.parse_args()
model, data = ldlage.load(options.model), Dataset.open(options.dataset)
rows = data.index()
rows = rows[~model.seen().knows(rows, data.manifest)].drop_duplicates("subject")
outputs, ages, own = model.outputs(data.pixels(rows)), rows["age"].to_numpy(), model.card.calibration
flagged, found, groups = ~outputs.familiar, Estimates.of(outputs.logits, own), age_group(ages)

rng, results = np.random.default_rng(0), []
for _ in range(options.draws):
    drawn = rng.permutation(len(rows)) < options.subjects
    calibration = Calibration.fit(outputs.logits[drawn], ages[drawn], flagged[drawn], own.temperature)
    for level in filter(calibration.supports, LEVELS):
        covered = metrics.covers(metrics.given_interval(found, calibration, level, flagged), ages)
        for group, (name, promised) in enumerate(zip(GROUP_NAMES, calibration.promised(level), strict=True)):
            results.append((f"{level:.0%} interval, {name}", promised, covered[~drawn & (groups == group)].mean()))
    for age, risk in CHECKS:
        if calibration.age_check.supports(age, risk):
            passed = calibration.age_check.passes(found.log_p, age, risk) & ~flagged
            for name, promised, who in (
                ("younger", risk, ages < age),
                ("a year younger", np.nan, ages.astype(int) == age - 1),
                ("others", np.nan, ages >= age),
            ):
                results.append((f"At least {age}, risk {risk:.0%}: {name}", promised, passed[~drawn & who].mean()))

table = pd.DataFrame(results, columns=["", "promised", "measured"]).groupby("", sort=False)
shares = table.mean().assign(standard_error=table["measured"].sem())
print(
    f"{len(rows):,} subjects. Flagged:", *(f"{n} {flagged[groups == g].mean():.1%}" for g, n in enumerate(GROUP_NAMES))
)
print((100 * shares).round(2).assign(draws=table.size()).to_string(na_rep=""))
