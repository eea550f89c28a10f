import json

import numpy as np
import pytest
import torch
from support import a_gei, a_photo

from ldlage.inference.ood import OODDetector

RNG = np.random.default_rng(0)
STRANGE = {
    "a photo": lambda n: a_photo(n, (128, 88)),
    "inverted": lambda n: 255 - a_gei(n),
    "upside down": lambda n: a_gei(n)[::-1],
    "noise": lambda n: RNG.integers(256, size=(128, 88), dtype=np.uint8),
    "faint noise": lambda n: RNG.integers(20, size=(128, 88), dtype=np.uint8),
}


@pytest.mark.parametrize("kind", STRANGE)
def test_a_strange_image_is_flagged_and_gets_an_age_but_no_interval(model, kind):
    for answer in model.predict([STRANGE[kind](n) for n in range(20)]):
        assert answer.unfamiliar and answer.age is not None and answer.lower is answer.upper is None


def test_few_ordinary_test_images_are_flagged(run):
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["unfamiliar"] <= 0.02 * metrics["n"] and metrics["n"] == 300


@pytest.mark.parametrize(("subjects", "each"), [(1, 2), (12, 1), (40, 10), (1500, 1)])
def test_the_limit_holds_for_new_subjects_however_few_there_were(subjects, each):
    familiarity = OODDetector(32, 32)
    known, new = (
        np.stack([a_photo(seed, (32, 32)) for seed in seeds]) for seeds in (range(subjects), range(2000, 3000))
    )
    familiarity.fit(familiarity.describe(torch.from_numpy(known.repeat(each, 0))), np.arange(subjects).repeat(each))
    ood_scores = familiarity(torch.from_numpy(new))
    assert ood_scores.isfinite().all() and (subjects == 1 or (ood_scores > 1).float().mean() <= 0.02)
