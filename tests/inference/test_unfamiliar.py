import dataclasses
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from support import a_gei, a_photo

from ldlage.images.pixels import Preprocessing
from ldlage.inference import ood_fit
from ldlage.inference.onnx import to_onnx
from ldlage.inference.ood import SIZES, OODDetector, PixelDescriber
from ldlage.io import migrations
from ldlage.models import networks

RNG = np.random.default_rng(0)
SHAPE = (40, 32, 3)
STRANGE = {
    "a photo": lambda n: a_photo(n, (128, 88)),
    "inverted": lambda n: 255 - a_gei(n),
    "upside down": lambda n: a_gei(n)[::-1],
    "facing the other way": lambda n: a_gei(n)[:, ::-1],
    "noise": lambda n: RNG.integers(256, size=(128, 88), dtype=np.uint8),
    "faint noise": lambda n: RNG.integers(20, size=(128, 88), dtype=np.uint8),
}


def portraits(seeds):
    """Random colours under two dark eyes and a mouth."""
    pixels = np.stack([a_photo(seed, SHAPE[:2]) for seed in seeds])
    pixels[:, 8:14, 5:12] //= 3
    pixels[:, 8:14, 20:27] //= 3
    pixels[:, 28:32, 10:22] //= 3
    return pixels


def fitted(network, subjects, each=1):
    rows = pd.DataFrame({"subject": np.arange(subjects).repeat(each)}).eval("age = subject * 7 % 80")
    return ood_fit.fit(network, portraits(rows["subject"]), rows, "photo", fp16=False)


def flags(ood, network, pixels):
    return ood.outputs(network, [np.ascontiguousarray(pixels)], fp16=False).unfamiliar


@pytest.fixture(scope="module", params=["compact", "geinet", "mirrored ensemble"])
def photo_flag(request):
    if request.param in networks.NETWORKS:
        network = networks.build(request.param, SHAPE, 101)
    else:
        network = networks.Average([networks.build("compact", SHAPE, 101, seed) for seed in range(2)], mirror=True)
    return fitted(network.eval(), 300), network


@pytest.mark.parametrize("kind", STRANGE)
def test_a_strange_image_is_flagged_and_gets_an_age_but_no_interval(model, kind):
    for answer in model.predict([STRANGE[kind](n) for n in range(20)]):
        assert answer.unfamiliar and answer.age is not None and answer.lower is answer.upper is None


def test_few_ordinary_test_images_are_flagged(run):
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["unfamiliar"] <= 0.02 * metrics["n"] and metrics["n"] == 300


def test_the_flag_does_not_fall_on_a_rare_age_whose_scores_run_higher():
    rng = np.random.default_rng(0)

    def people(ages):
        return rng.normal(size=(len(ages), 2)) + 3 * (ages[:, None] >= 60), ages + rng.normal(0, 3, len(ages))

    ages = np.concatenate([rng.uniform(20, 50, 1000), rng.uniform(70, 80, 20)])
    limits = ood_fit._limits(*people(ages), ages, np.arange(len(ages)), min_subjects=20, bins=101)
    for low, high in ((20, 40), (70, 80)):
        scores, estimates = people(rng.uniform(low, high, 2000))
        at = limits[estimates.round().astype(int)]
        assert (scores > at).any(1).mean() <= 0.02 and (scores + 5 > at).any(1).mean() >= 0.9


def test_corrupted_photos_are_flagged_and_so_are_kinds_that_were_not_fitted(photo_flag):
    new = portraits(range(1000, 1300))
    assert flags(*photo_flag, new).mean() <= 0.02
    small = new[:50, ::2, ::2]
    faults = {
        "negative": 255 - new[:50],
        "upside down": new[:50, ::-1, ::-1],
        "loose, on grey": np.pad(small, ((0, 0), (10, 10), (8, 8), (0, 0)), constant_values=128),
        "loose, reflected": np.pad(small, ((0, 0), (10, 10), (8, 8), (0, 0)), "reflect"),
        "off centre": np.roll(new[:50], 10, axis=1),
        "noise": RNG.integers(256, size=(50, *SHAPE), dtype=np.uint8),
    }
    caught = {name: flags(*photo_flag, pixels).mean() for name, pixels in faults.items()}
    assert min(caught.values()) >= 0.9, caught


def test_two_threads_get_their_own_flags_and_the_network_s_own_ages(photo_flag):
    ood, network = photo_flag
    batches = [portraits(range(20)), 255 - portraits(range(30))]
    with ThreadPoolExecutor(2) as threads:
        found = list(threads.map(lambda pixels: ood.outputs(network, [pixels], False), batches * 4))
    for outputs, pixels in zip(found, batches * 4, strict=True):
        assert np.array_equal(outputs.unfamiliar, flags(ood, network, pixels))
        assert outputs.logits == pytest.approx(network(networks.as_input(torch.from_numpy(pixels))).detach(), abs=1e-4)


@pytest.mark.parametrize("photo_flag", ["mirrored ensemble"], indirect=True)
def test_onnx_gives_a_photo_the_same_flag(model, photo_flag):
    ood, network = photo_flag
    card = model.card.changed(preprocessing=Preprocessing.of("photo", SHAPE[:2]))
    session = onnxruntime.InferenceSession(
        to_onnx(dataclasses.replace(model, card=card, network=network, ood=ood), 0.9)
    )
    usual = portraits(range(1000, 1020))
    pixels = np.concatenate([usual, usual[:, ::-1], np.roll(usual, 2, axis=1)])
    (exported,) = session.run(["unfamiliar"], {"pixels": pixels})
    assert np.array_equal(exported, flags(ood, network, pixels)) and 0 < exported.mean() < 1


@pytest.mark.parametrize(("subjects", "each"), [(1, 2), (2, 1), (2, 201), (12, 1), (40, 10)])
def test_the_limit_holds_for_new_subjects_however_few_there_were(subjects, each):
    network = networks.build("compact", SHAPE, 101)
    ood = fitted(network, subjects, each)
    assert all(tensor.isfinite().all() for tensor in ood.state_dict().values())
    if subjects >= 12:
        assert flags(ood, network, portraits(range(1000, 1500))).mean() <= 0.02
        assert flags(ood, network, RNG.integers(256, size=(20, *SHAPE), dtype=np.uint8)).all()


@pytest.mark.parametrize(("known", "calibrating", "joins"), [(30, 9, False), (60, 300, False), (10, 50, True)])
def test_calibration_subjects_shape_the_flag_only_where_the_others_are_too_few(known, calibrating, joins):
    rows = pd.DataFrame({"subject": range(known + calibrating), "age": 30.0})
    assert len(ood_fit.sample(rows[:known], rows[known:])) == known + calibrating * joins


def test_a_flag_of_format_2_keeps_its_limit_of_1_at_every_age():
    describe, pixels = PixelDescriber(*SHAPE[:2]), portraits(range(50))
    distances = torch.stack([part.norm(dim=1) for part in describe.in_batches(pixels).split(SIZES, dim=1)]).amax(0)
    limit = distances.quantile(0.5)
    ood = OODDetector(
        describe, migrations.ood_tensors({"mean": torch.zeros(260), "whitening": torch.eye(260) / limit}, 2)
    )
    assert np.array_equal(flags(ood, networks.build("compact", SHAPE, 101), pixels), distances > limit)
