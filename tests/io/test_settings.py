import re
from pathlib import Path

import pytest
from support import write

from ldlage import UserError
from ldlage.config import Settings
from ldlage.io.recipes import load_settings, parse_overrides

ALL = Settings.model_fields


def test_overrides_beat_the_recipe_which_beats_the_defaults(tmp_path):
    recipe = "train:\n  epochs: 7\n  learning_rate: 1e-4\nloss.sigma: 3\nholdout:\n"
    write(tmp_path, {"mine.yaml": recipe.replace("\n", "\r\n").encode("utf-16")})
    words = ["train.epochs=9", "data.view=045", "data.size=[64, 44]", "data.color=false", "data.date_format=%d/%m/%Y"]
    settings = load_settings(tmp_path / "mine.yaml", parse_overrides(words), ALL)
    assert (settings.train.epochs, settings.train.learning_rate, settings.loss.sigma) == (9, 1e-4, 3)
    assert (settings.data.view, settings.data.size, settings.data.color) == (45, (64, 44), False)
    assert load_settings("paper", parse_overrides(["holdout.calibration=null"]), ALL).holdout.calibration is None


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("train.epoch=3", "Did you mean train.epochs"),
        ("epochs=3", "Unknown setting epochs"),
        ("train.epochs", "such as train.epochs=10"),
        ("train.epochs=0", "train.epochs=0"),
        ("loss.sigma=nan", "finite"),
        ("model.name=vgg", "compact, geinet, .* timm/"),
        ("loss.name=mse", "ldl, regression, "),
        ("data.seed=1", "no effect"),
    ],
)
def test_a_bad_setting_is_refused_by_name(word, cause):
    with pytest.raises(UserError, match=cause):
        load_settings(None, parse_overrides([word]), ["model", "loss", "train"])


def test_a_setting_that_the_loss_ignores_is_refused_unless_the_loss_was_laid_over_it(tmp_path):
    write(tmp_path, {"both.yaml": "loss: {name: corn, sigma: 3}", "run.yaml": "loss: {name: corn, sigma: 2.0}"})
    for config, words in [(None, ["loss.name=corn", "loss.sigma=2"]), (tmp_path / "both.yaml", [])]:
        with pytest.raises(UserError, match=r"loss\.sigma is a setting of loss\.name=ldl, and corn"):
            load_settings(config, parse_overrides(words), ALL)
    corn = {"loss.name": "corn"}
    assert load_settings("paper", corn, ALL).loss == load_settings(tmp_path / "run.yaml", None, ALL).loss
    assert load_settings("paper", corn, ALL) == load_settings("paper", None, ALL).changed(corn)


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        ("train:\n  epochs: 1\n  epochs: 2", "epochs is given twice, on lines 2 and 3"),
        ("train: {epochs: 1}\ntrain: {seed: 2}", "train is given twice"),
        ("train: {epochs: 1}\ntrain.epochs: 2", "gives train.epochs twice"),
        (ALIASES, "aliases written out"),
        ("train: " + "[" * 100_000, "20 levels"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2000)), "20 levels"),
        ("train: &a {epochs: *a}", "recursive"),
    ],
    ids=lambda value: value[:20],
)
def test_an_ambiguous_or_endless_recipe_is_refused(tmp_path, recipe, cause):
    with pytest.raises(UserError, match=cause):
        load_settings(write(tmp_path, {"mine.yaml": recipe}) / "mine.yaml", None, ALL)


def test_an_ordinary_alias_works(tmp_path):
    write(tmp_path, {"mine.yaml": "train: {seed: &seed 7}\nholdout: {seed: *seed}"})
    assert load_settings(tmp_path / "mine.yaml", None, ALL).holdout.seed == 7


def test_an_unknown_recipe_lists_the_known_ones():
    with pytest.raises(UserError, match=r"demo, .*paper, sweep-loss"):
        load_settings("papre", None, ALL)


def test_the_docs_give_every_setting_with_its_default():
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    documented = dict(re.findall(r"^\| `(\w+\.\w+)` \| `(.+?)` \|", page, re.MULTILINE))
    assert documented.keys() == Settings().flat(ALL).keys()
    assert load_settings(None, documented, ALL) == Settings()


def test_a_password_in_the_mlflow_uri_is_refused_and_not_repeated():
    with pytest.raises(UserError, match="holds a password") as refusal:
        Settings.from_flat({"report.mlflow": "postgresql://ann:secret@localhost/runs"})
    assert "secret" not in str(refusal.value)
    assert Settings.from_flat({"report.mlflow": "http://localhost:5000/a@b"}).report.mlflow
