"""A synthetic table with MORPH-II's columns, and the subsetting paper's totals of images and subjects."""

import numpy as np
import pandas as pd

# Tables 2 to 4: images and subjects in each stratum.
TOTALS = {
    "WF": (2570, 624), "BF": (5720, 1477), "WM": (7930, 2048), "BM": (36690, 8790),
    "HF": (99, 28), "AF": (13, 4), "OF": (32, 8), "HM": (1646, 502), "AM": (140, 47), "OM": (64, 19),
}  # fmt: skip
TAIL = 1 / np.arange(13, 54) ** 3
SHARE_BY_IMAGES = np.array([3, 21, 32, 17, 10, 6, 3.5, 2.5, 1.6, 1.1, 0.8, 0.5, *TAIL / TAIL.sum()]) / 100


def morph_table(seed: int = 0) -> pd.DataFrame:
    rng, strata, sizes = np.random.default_rng(seed), [], []
    for stratum, (images, subjects) in TOTALS.items():
        counts = 1 + rng.choice(len(SHARE_BY_IMAGES), subjects, p=SHARE_BY_IMAGES)
        while missing := images - counts.sum():
            counts[rng.choice(np.flatnonzero(counts > 1))] += np.sign(missing)
        strata += [stratum] * subjects
        sizes += counts.tolist()
    person = np.arange(len(sizes)).repeat(sizes)
    young = rng.random(len(sizes)) < 0.42  # the paper's ages have two modes
    first_age = np.where(young, 16 + rng.gamma(1.8, 3.2, len(sizes)), np.abs(rng.normal(22, 8.5, len(sizes))) + 16)
    born = pd.Timestamp("2003-01-01") - pd.to_timedelta((first_age[person] * 365.25).round(), unit="D")
    taken = pd.Timestamp("2003-01-01") + pd.to_timedelta(rng.integers(1, 1500, len(person)), unit="D")
    table = pd.DataFrame({"id_num": 100_000 + rng.permutation(len(sizes))[person]})
    table["picture_num"] = table.groupby("id_num").cumcount()
    table["dob"], table["doa"] = born.strftime("%m/%d/%Y"), taken.strftime("%m/%d/%Y")
    table["race"], table["gender"] = (np.array([stratum[at] for stratum in strata])[person] for at in (0, 1))
    years = np.round((taken - born).days.to_numpy() / 365.25, 3)
    table["age"] = years.astype(int)
    table["photo"] = [f"Album2/{r.id_num}_{r.picture_num}{r.gender}{r.age}.JPG" for r in table.itertuples()]
    table["age_dec"] = years
    return table
