"""Defaults that depend on the data set or on the network."""

from ldlage.config import Settings
from ldlage.io.recipes import load_settings
from ldlage.training.defaults import suited_to_data
from ldlage.training.run_folder import Run

CONVNEXT = {"model.name": "timm/convnext_tiny"}


def suited(folder, kind="gei", images=5000, recipe=None, **overrides):
    return suited_to_data(load_settings(recipe, overrides, ["train", "model"]), kind, images, str(folder))


def test_small_data_gets_enough_steps_unless_epochs_are_set(tmp_path):
    found = suited(tmp_path, images=30), suited(tmp_path), suited(tmp_path, images=30, train={"epochs": 50})
    assert [each.train.epochs for each in found] == [100, 50, 50]


def test_photos_get_more_decay_and_their_mirror_image_unless_the_user_says_otherwise(tmp_path):
    def values(*args, **overrides):
        settings = suited(tmp_path, *args, **overrides)
        return settings.train.weight_decay, settings.model.mirror

    assert values("photo") == (0.2, True)
    assert values("photo", model={"mirror": False}, train={"weight_decay": 0.05}) == (0.05, False)
    assert values("photo", train={"augment": False}) == values("gei") == (0.05, False)
    assert values("photo", recipe="paper") == (0, False)


def test_a_run_resumes_with_the_defaults_that_it_began_with(tmp_path):
    for name, begun in (("usual", Settings()), ("suited", suited(tmp_path, "photo", 30))):
        Run.of("train", begun, "").write(str(tmp_path / name))
        Run.of("train", suited(tmp_path / name, "photo", 30), "").check(str(tmp_path / name))
    assert suited(tmp_path / "usual", "photo", 30).train.epochs == 50


def test_published_weights_get_a_gentler_recipe_which_follows_the_network(tmp_path):
    def values(settings):
        return settings.train.optimizer, settings.train.learning_rate, settings.train.layer_decay, settings.train.epochs

    settings = suited(tmp_path, "photo").changed(CONVNEXT)
    assert values(settings) == values(settings.changed({"train.seed": 1})) == ("adam", 1e-3, 0.85, 5)
    assert values(settings.changed({"model.name": "timm/vit_small_patch14_dinov2"})) == ("adam", 2e-4, 0.8, 5)
    assert values(settings.changed({"train.learning_rate": 3e-3})) == ("adam", 3e-3, 0.85, 5)
    for change in ({"model.name": "compact"}, {"model.pretrained": False}):
        assert values(settings.changed(change)) == values(Settings())
