"""One prediction from several images of one person at one age."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ldlage.inference.card import ModelCard
from ldlage.inference.estimates import Outputs, Prediction
from ldlage.inference.options import PredictOptions


def name(sources: Sequence[str]) -> str:
    return f"{sources[0]} and {len(sources) - 1:,} more" if len(sources) > 1 else sources[0]


def predict(card: ModelCard, sources: Sequence[str], outputs: Outputs, options: PredictOptions) -> Prediction:
    """Pools the images' distributions. The `note` says why there is no interval, or where it promises less."""
    several = len(sources) > 1
    calibration = card.calibration_together if several else card.calibration
    (answer,) = options.predictions([name(sources)], outputs.pooled(np.zeros(len(sources), int)), calibration)
    if calibration and answer.unfamiliar:
        flagged = [source for source, familiar in zip(sources, outputs.familiar, strict=True) if not familiar]
        return replace(answer, note=f"Unlike the model's data, so that no interval holds: {name(flagged)}.")
    return replace(answer, note=card.caveat(options.level, several))
