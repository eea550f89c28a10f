"""Ensembles, folds, fine-tuning, calibration on new people, and images together."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import a_gei, cli, write

import ldlage
from ldlage import UserError
from ldlage.data import walkers as drawing
from ldlage.data.dataset import Dataset
from ldlage.inference import forward
from ldlage.inference.visits import visits
from ldlage.models import loss


@pytest.fixture(scope="module")
def lab(ray_session, tmp_path_factory):
    """120 synthetic subjects who are 25 years older than they look, with two walks each. Their IDs are the model's."""
    folder, rng, files, lines = tmp_path_factory.mktemp("lab"), np.random.default_rng(1), {}, []
    for number in range(1, 121):
        while not 20 <= (walker := drawing.Walker.draw(rng)).age <= 45:
            pass
        for walk, fps in enumerate((15, 19)):
            files[f"{number}-{walk}.png"] = ldlage.gei(drawing.film(walker, fps)).image
            lines.append(f"{number:08d},{number}-{walk}.png,{walker.age + 25}\n")
    ldlage.prepare(
        write(folder / "source", files | {"t.csv": "id,file,age\n" + "".join(lines)}),
        folder / "data",
        overrides={"data.test_share": 0.4},
    )
    return folder / "data"


def test_sigma_grows_with_age_and_is_the_papers_without_growth():
    ages = torch.tensor([0.0, 30, 61])
    assert loss.sigma_at(ages, 2, 1).flatten().tolist() == pytest.approx([2 / 31, 2, 4])
    assert torch.equal(
        loss.label_distribution(ages, 101, loss.sigma_at(ages, 2, 0)), loss.label_distribution(ages, 101, 2)
    )


def test_calibrate_mends_a_borrowed_models_intervals_and_keeps_its_ages(run, model, dataset, lab, tmp_path):
    before = ldlage.evaluate(run, lab, tmp_path / "before", other_people=True)
    cli("calibrate", run, lab, tmp_path / "out", "--other-people")
    after, mended = json.loads((tmp_path / "out/metrics.json").read_text()), ldlage.load(tmp_path / "out")
    assert before["coverage"] < 0.75 and after["coverage"] > 0.8 and after["mae"] == before["mae"]
    assert (mended.card.weights_sha256, mended.card.made_from) == (model.card.weights_sha256, model.card.id)
    assert ldlage.evaluate(tmp_path / "out", lab, tmp_path / "all", all=True)["n"] == after["n"] == 96

    assert set(mended.seen().subjects) >= set(model.seen().subjects)  # --other-people forgets nobody
    first = Dataset.open(dataset)
    other_images = first.index().query("side == 'train'").assign(digest="", copy_group="")
    assert mended.seen().knows(other_images, first.manifest).all()

    assert after["together"]["n"] == 48 and after["together"]["coverage"] > 0.75
    walks = [lab.parent / "source/1-0.png", lab.parent / "source/1-1.png"]
    together = mended.predict_together(walks)
    assert together.age == pytest.approx(np.mean([answer.age for answer in mended.predict(walks)]), abs=1e-3)
    assert together.lower < together.age < together.upper and model.predict_together(walks).lower is None
    assert "gone.png" in mended.predict_together([*walks, tmp_path / "gone.png"]).error
    assert "too few calibration subjects had several" in model.predict_together(walks).note
    Image.fromarray(255 - np.asarray(Image.open(walks[0]))).save(tmp_path / "negative.png")
    spoilt = mended.predict_together([*walks, tmp_path / "negative.png"], at_least=60, risk=0.5)
    assert (spoilt.lower, spoilt.at_least) == (None, False) and spoilt.note.endswith("negative.png.")

    visits = ldlage.predict(mended, lab, together=True)
    (same,) = (visit for visit in visits if visit.source.startswith(("1-0.png", "1-1.png")))
    assert len(visits) == 120 and (same.lower, same.upper) == (together.lower, together.upper)
    with pytest.raises(UserError, match="one data set by itself"):
        ldlage.predict(mended, [lab, *walks], together=True)


def test_a_model_that_has_seen_the_training_side_calibrates_on_half_of_the_test_side(run, dataset, tmp_path):
    metrics = ldlage.calibrate(run, dataset, tmp_path / "out")
    assert metrics["n"] == 150 and ldlage.load(tmp_path / "out").card.subjects["calibration"] == 125
    assert ldlage.evaluate(tmp_path / "out", dataset, tmp_path / "again")["left_out_as_seen"] == 150


def test_a_large_training_side_calibrates_on_a_sample(run, lab, tmp_path, monkeypatch):
    monkeypatch.setattr("ldlage.commands.calibrate.MAX_SUBJECTS", 30)
    assert ldlage.calibrate(run, lab, tmp_path / "out", other_people=True)["n"] == 96
    assert ldlage.load(tmp_path / "out").card.calibration.subjects == 25
    assert ldlage.evaluate(tmp_path / "out", lab, tmp_path / "all", all=True)["left_out_as_seen"] == 60


@pytest.mark.slow
def test_folds_of_a_fine_tuned_ensemble(run, lab, tmp_path):
    with pytest.raises(UserError, match=r"model\.name comes from"):
        ldlage.train(lab, tmp_path / "no", start_from=run, overrides={"model.name": "geinet"})
    with pytest.raises(UserError, match="--other-people"):
        ldlage.train(lab, tmp_path / "no", start_from=run, overrides={"holdout.calibration": 0.12})
    short = {"train.epochs": 2, "train.batch_size": 16}
    metrics = ldlage.train(lab, tmp_path / "folds", folds=2, overrides=short | {"model.members": 2})
    tested = [pd.read_csv(tmp_path / f"folds/folds/{n}/predictions.csv") for n in (1, 2)]
    assert sorted(pd.concat(tested)["source"]) == sorted(Dataset.open(lab).index()["source"])
    assert not set(tested[0]["subject"]) & set(tested[1]["subject"])
    assert metrics["mae"] == pytest.approx(np.mean([(t["age"] - t["true_age"]).abs().mean() for t in tested]), abs=0.01)

    ensemble, pixels = ldlage.load(tmp_path / "folds"), torch.from_numpy(a_gei())[None, ..., None]
    each = [loss.point_estimate(forward.logits(member, [pixels])).item() for member in ensemble.network.members]
    assert each[0] != each[1] and ensemble.predict(a_gei())[0].age == pytest.approx(np.mean(each), abs=1e-3)

    frozen = short | {"train.learning_rate": 1e-9, "holdout.validation": 0, "holdout.calibration": 0}
    ldlage.train(lab, tmp_path / "tuned", start_from=tmp_path / "folds", other_people=True, overrides=frozen)
    tuned = ldlage.load(tmp_path / "tuned")
    assert tuned.card.made_from == ensemble.card.id and set(tuned.seen().images) >= set(ensemble.seen().images)
    for old, new in zip(ensemble.network.parameters(), tuned.network.parameters(), strict=True):
        assert torch.allclose(old, new, atol=1e-5)


def test_a_visit_is_one_subject_at_one_age():
    rows = pd.DataFrame({"subject": list("aaaabbc"), "age": [20.1, 20.3, 31, 31, 40, 45, 9]})
    several, groups, ages = visits(rows)
    assert (several.index.tolist(), ages.tolist()) in (([0, 1], [pytest.approx(20.2)]), ([2, 3], [31]))
    assert groups.tolist() == [0, 0]
