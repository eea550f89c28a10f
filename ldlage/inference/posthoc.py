"""What a trained network learns from held-out subjects: its calibration, and what counts as unfamiliar."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import nn

from ldlage.data.dataset import Dataset
from ldlage.inference import forward
from ldlage.inference.calibration import Calibration, fit_spread_weight, fit_temperature
from ldlage.inference.estimates import Outputs
from ldlage.inference.ood import OODDetector, _distances
from ldlage.inference.visits import visits
from ldlage.splits import holdout

MAX_OOD_IMAGES = 6000
FOLDS = 5

Roles = dict[str, pd.DataFrame]  # rows of a data set's index, by role


@dataclass(frozen=True)
class PostHoc:
    single: Calibration | None
    together: Calibration | None  # for several images of one person
    ood: OODDetector

    @classmethod
    def fit(cls, network: nn.Module, data: Dataset, rows: Roles, fp16: bool) -> Self:
        def logits(some: pd.DataFrame) -> np.ndarray:
            return forward.logits(network, data.pixels(some), fp16).numpy()

        several, groups, visit_ages = visits(pd.concat([rows["calibration"], rows["repeats"]]).sort_index())
        held_out = rows["calibration"].index.union(several.index)
        ood, flags = _fit_ood(data, used(rows), held_out)
        single = together = None
        if len(subjects := rows["calibration"]):
            validation = logits(rows["validation"]), rows["validation"]["age"].to_numpy()
            temperature = fit_temperature(*validation)
            shape = temperature, fit_spread_weight(*validation, temperature)
            ages, unfamiliar = subjects["age"].to_numpy(), flags[subjects.index].to_numpy()
            single = Calibration.fit(logits(subjects), ages, unfamiliar, *shape)
            if len(visit_ages) >= holdout.MIN_CALIBRATION:
                pooled = Outputs(logits(several), flags[several.index].to_numpy()).pooled(groups)
                together = Calibration.fit(pooled.logits, visit_ages, ~pooled.familiar, *shape)
        return cls(single, together, ood)

    def card_fields(self) -> dict[str, Any]:
        return {"calibration": self.single, "calibration_together": self.together}


def used(rows: Roles) -> pd.DataFrame:
    """Returns the rows that shape a model, in the data set's order."""
    return pd.concat(rows[role] for role in ("train", "validation", "calibration", "repeats")).sort_index()


@torch.inference_mode()
def _fit_ood(data: Dataset, rows: pd.DataFrame, held_out: pd.Index) -> tuple[OODDetector, pd.Series]:
    """Fits the detector, and flags each `held_out` row with one that was fitted without its subject.

    Calibration counts flagged subjects as misses, so they must be flagged as often as new people are.
    """
    size = data.manifest.preprocessing.height, data.manifest.preprocessing.width
    fitted = rows.index[:MAX_OOD_IMAGES]  # a data set's rows are shuffled
    rows, ood = rows.loc[fitted.union(held_out)], OODDetector(*size)
    shards = map(torch.from_numpy, data.pixels(rows))
    batches = (batch for pixels in shards for batch in forward.in_batches(pixels, torch.device("cpu")))
    descriptions, subjects = torch.cat([*map(ood.describe, batches)]), rows["subject"].to_numpy(str)
    known, folds = rows.index.isin(fitted), pd.factorize(subjects)[0] % FOLDS
    flags = pd.Series(False, rows.index)
    for fold in np.unique(folds[rows.index.isin(held_out)]):
        others = known & (folds != fold)
        without = OODDetector(*size).fit(descriptions[others], subjects[others])
        flags[folds == fold] = (
            _distances(descriptions[folds == fold], without.mean, without.whitening).amax(1) > 1
        ).numpy()
    return ood.fit(descriptions[known], subjects[known]), flags
