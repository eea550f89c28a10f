"""What a model learns from subjects that it did not train on, at the end of `train` and in `ldlage calibrate`."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import nn

from ldlage import console
from ldlage.commands.evaluate import assess_new, require_match, seen_in
from ldlage.config import HoldoutConfig, Overrides
from ldlage.data.dataset import Dataset
from ldlage.data.subjects import isin, shuffled
from ldlage.errors import UserError
from ldlage.evaluation.visits import visits
from ldlage.inference import forward, store
from ldlage.inference.calibration import Calibration, fit_temperature
from ldlage.inference.estimates import Outputs
from ldlage.inference.ood import OODDetector
from ldlage.inference.predictor import load
from ldlage.inference.seen import Seen
from ldlage.io import destination, storage
from ldlage.io.recipes import load_settings
from ldlage.splits import holdout

MAX_FOR_FAMILIARITY = 6000  # images
MIN_SUBJECTS, MAX_FROM_TEST_SIDE = holdout.MIN_CALIBRATION + 2, 4000
MAX_SUBJECTS = 20_000  # more would hardly move a threshold, and the model holds a score for each
USED = ("train", "validation", "calibration", "repeats")


@dataclass(frozen=True)
class Fitted:
    single: Calibration | None
    together: Calibration | None
    familiarity: OODDetector

    @classmethod
    def of(cls, network: nn.Module, data: Dataset, rows: dict[str, pd.DataFrame]) -> Self:
        def scored(some: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
            return forward.logits(network, data.pixels(some)).numpy(), some["age"].to_numpy()

        single = together = None
        if len(rows["calibration"]):
            temperature = fit_temperature(*scored(rows["validation"]))
            single = Calibration.fit(*scored(rows["calibration"]), temperature)
            several, groups, ages = visits(pd.concat([rows["calibration"], rows["repeats"]]).sort_index())
            if len(ages) >= holdout.MIN_CALIBRATION:
                together = Calibration.fit(Outputs(scored(several)[0], None).pooled(groups).logits, ages, temperature)
        known = pd.concat(rows[role] for role in USED).sort_index()  # rows are shuffled, so the first are a sample
        return cls(single, together, _familiarity(data, known[:MAX_FOR_FAMILIARITY]))

    def for_card(self) -> dict[str, Any]:
        return {"calibration": self.single, "calibration_together": self.together}


def adding_used(seen: Seen, data: Dataset, rows: dict[str, pd.DataFrame]) -> Seen:
    used = pd.concat(rows[role] for role in USED)
    return seen.adding(used["subject"] if data.manifest.has_subject_ids else [], used["digest"])


def calibrate(
    model: storage.PathLike,
    dataset: storage.PathLike,
    out: storage.PathLike,
    *,
    other_people: bool = False,
    overrides: Overrides | None = None,
) -> dict[str, Any] | None:
    """Saves the same weights as OUT/model, with intervals for this data's people. Returns its metrics on the test side.

    Subjects that the model has seen are left out. `other_people` says that equal IDs are a coincidence.
    """
    settings = load_settings(None, overrides, ["report", "holdout.seed"])
    old, data, out = load(model), Dataset.open(dataset), storage.to_url(out)
    require_match(old.card, data)
    seen = old.seen().of_images() if other_people else old.seen()
    index = data.index()
    rows = _roles(index[~seen_in(seen, data, index)], settings.holdout.seed, data)
    job = [old.card.id, data.manifest.fingerprint, other_people, settings.holdout.seed]
    destination.claim(out, {"command": "calibrate", "job": job})

    subjects = {role: rows[role]["subject"].nunique() for role in ("validation", "calibration")}
    console.info(
        "Calibrating on {calibration:,} subjects, with {validation:,} more for the temperature".format(**subjects)
    )
    fitted = Fitted.of(old.network, data, rows)
    ages, synthetic = rows["calibration"]["age"], old.card.synthetic or data.manifest.synthetic is not None
    changes = {"subjects": old.card.subjects | subjects, "synthetic": synthetic, "made_from": old.card.id}
    card = old.card.changed(**fitted.for_card(), **changes, calibration_ages=(ages.min(), ages.max()))
    weights, url = store.read_weights(old.url, old.card), storage.join(out, "model")
    store.save(url, card, weights, fitted.familiarity, adding_used(seen, data, rows))
    return assess_new(url, None, data, rows["test"], out, settings.report)


def _roles(unseen: pd.DataFrame, seed: int, data: Dataset) -> dict[str, pd.DataFrame]:
    """The training side calibrates. If the model has seen it, half of the test side does, and the rest tests."""
    if unseen["subject"][unseen["side"] == "train"].nunique() < MIN_SUBJECTS:
        tested = shuffled(unseen["subject"][unseen["side"] == "test"], "calibrate", seed)
        moved = tested[: min(len(tested) // 2, MAX_FROM_TEST_SIDE)]
        if len(moved) < MIN_SUBJECTS:
            raise UserError(
                f"Calibration needs {MIN_SUBJECTS} subjects that the model has not seen on the training side of "
                f"{data.url}, or twice as many on its test side. If the same IDs name different people here, pass "
                "--other-people."
            )
        console.info(f"The training side has too few unseen subjects, so {len(moved):,} test subjects take its place.")
        unseen = unseen.assign(side=unseen["side"].mask(isin(unseen["subject"], moved), "train"))
    subjects = shuffled(unseen["subject"][unseen["side"] == "train"], "calibrate", seed)
    count = min(len(subjects), MAX_SUBJECTS)
    unseen = unseen[(unseen["side"] != "train") | isin(unseen["subject"], subjects[:count])]
    validating = int(np.clip(count // 6, 2, 1000))
    shares = HoldoutConfig(validation=validating / count, calibration=(count - validating) / count, seed=seed)
    return holdout.by_role(unseen, shares, least_training=0)


@torch.inference_mode()
def _familiarity(data: Dataset, rows: pd.DataFrame) -> OODDetector:
    familiarity = OODDetector(data.manifest.preprocessing.height, data.manifest.preprocessing.width)
    shards = map(torch.from_numpy, data.pixels(rows))
    batches = (batch for pixels in shards for batch in forward.in_batches(pixels, torch.device("cpu")))
    return familiarity.fit(torch.cat([*map(familiarity.describe, batches)]), rows["subject"].to_numpy(str))
