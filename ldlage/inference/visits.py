"""Several images of one person at one age, which a model can answer together."""

import numpy as np
import pandas as pd

from ldlage.data.subjects import shuffle_key
from ldlage.inference.calibration import age_bin


def visits(rows: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Draws one visit at random for each subject who has any with two images or more.

    Returns their rows, in the order given; each row's visit, from 0; and each visit's age.
    """
    rows = rows.assign(visit=rows["subject"] + "@" + age_bin(rows["age"].to_numpy()).astype(str))
    rows = rows[rows["visit"].duplicated(keep=False)]
    drawn = rows.sort_values("visit", key=lambda names: names.map(lambda name: shuffle_key("visit", 0, name)))
    rows = rows[rows["visit"] == rows["subject"].map(drawn.groupby("subject")["visit"].first())]
    groups = pd.factorize(rows["visit"])[0]
    return rows, groups, rows["age"].groupby(groups).mean().to_numpy()
