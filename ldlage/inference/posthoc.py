"""What a trained network learns from held-out subjects: its calibration, and what counts as unfamiliar."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import nn

from ldlage.data.dataset import Dataset
from ldlage.inference import forward
from ldlage.inference.calibration import Calibration, fit_temperature
from ldlage.inference.estimates import Outputs
from ldlage.inference.ood import OODDetector
from ldlage.inference.visits import visits
from ldlage.splits import holdout

MAX_OOD_IMAGES = 6000

Roles = dict[str, pd.DataFrame]  # rows of a data set's index, by role


@dataclass(frozen=True)
class PostHoc:
    single: Calibration | None
    together: Calibration | None  # for several images of one person
    ood: OODDetector

    @classmethod
    def fit(cls, network: nn.Module, data: Dataset, rows: Roles, fp16: bool) -> Self:
        def scored(some: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
            return forward.logits(network, data.pixels(some), fp16).numpy(), some["age"].to_numpy()

        single = together = None
        if len(rows["calibration"]):
            temperature = fit_temperature(*scored(rows["validation"]))
            single = Calibration.fit(*scored(rows["calibration"]), temperature)
            several, groups, ages = visits(pd.concat([rows["calibration"], rows["repeats"]]).sort_index())
            if len(ages) >= holdout.MIN_CALIBRATION:
                together = Calibration.fit(Outputs(scored(several)[0], None).pooled(groups).logits, ages, temperature)
        return cls(single, together, _fit_ood(data, used(rows)[:MAX_OOD_IMAGES]))  # a data set's rows are shuffled

    def card_fields(self) -> dict[str, Any]:
        return {"calibration": self.single, "calibration_together": self.together}


def used(rows: Roles) -> pd.DataFrame:
    """Returns the rows that shape a model, in the data set's order."""
    return pd.concat(rows[role] for role in ("train", "validation", "calibration", "repeats")).sort_index()


@torch.inference_mode()
def _fit_ood(data: Dataset, rows: pd.DataFrame) -> OODDetector:
    ood = OODDetector(data.manifest.preprocessing.height, data.manifest.preprocessing.width)
    shards = map(torch.from_numpy, data.pixels(rows))
    batches = (batch for pixels in shards for batch in forward.in_batches(pixels, torch.device("cpu")))
    return ood.fit(torch.cat([*map(ood.describe, batches)]), rows["subject"].to_numpy(str))
