"""What a trained network learns from held-out subjects: its calibration, and what counts as unfamiliar."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
from torch import nn

from ldlage.data.dataset import Dataset
from ldlage.inference import forward, ood_fit
from ldlage.inference.calibration import Calibration, fit_temperature
from ldlage.inference.ood import OODDetector
from ldlage.inference.visits import visits
from ldlage.splits import holdout

Roles = dict[str, pd.DataFrame]  # rows of a data set's index, by role


@dataclass(frozen=True)
class PostHoc:
    single: Calibration | None
    together: Calibration | None  # for several images of one person
    ood: OODDetector

    @classmethod
    def fit(cls, network: nn.Module, data: Dataset, rows: Roles, fp16: bool) -> Self:
        held_out = pd.concat([rows["calibration"], rows["repeats"]]).sort_index()
        known = ood_fit.sample(pd.concat([rows["train"], rows["validation"]]), held_out)
        ood = ood_fit.fit(network, data.stack(known), known, data.manifest.preprocessing.kind, fp16)
        single = together = None
        if len(subjects := rows["calibration"]):
            logits = forward.logits(network, data.pixels(rows["validation"]), fp16).numpy()
            temperature = fit_temperature(logits, rows["validation"]["age"].to_numpy())
            found = ood.outputs(network, data.pixels(subjects), fp16)
            single = Calibration.fit(found.logits, subjects["age"].to_numpy(), ~found.familiar, temperature)
            several, groups, visit_ages = visits(held_out)
            if len(visit_ages) >= holdout.MIN_CALIBRATION:
                pooled = ood.outputs(network, data.pixels(several), fp16).pooled(groups)
                together = Calibration.fit(pooled.logits, visit_ages, ~pooled.familiar, temperature)
        return cls(single, together, ood)

    def card_fields(self) -> dict[str, Any]:
        return {"calibration": self.single, "calibration_together": self.together}


def used(rows: Roles) -> pd.DataFrame:
    """Returns the rows that shape a model, in the data set's order."""
    return pd.concat(rows[role] for role in ("train", "validation", "calibration", "repeats")).sort_index()
