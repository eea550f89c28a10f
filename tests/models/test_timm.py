"""Networks from timm. `make test-timm` runs these; without timm or its weights they fail."""

import pytest
import torch
from support import a_photo, write

import ldlage
from ldlage import UserError
from ldlage.config import TrainConfig
from ldlage.inference import forward
from ldlage.models import networks
from ldlage.training.optimizers import Optimizer

pytestmark = pytest.mark.timm


@pytest.mark.parametrize("name", ["densenet121", "resnet18.a1_in1k", "convnext_atto", "vit_tiny_patch16_224"])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_backbone_takes_any_image_size(name, channels):
    network = networks.build(f"timm/{name}", (128, 88, channels), 101)
    assert forward.logits(network, [torch.randint(256, (2, 128, 88, channels), dtype=torch.uint8)]).shape == (2, 101)


@pytest.mark.parametrize("name", ["resnet19", "resnet18.nothing"])
def test_an_unknown_name_is_refused(name):
    with pytest.raises(UserError, match="timm has no"):
        networks.check(f"timm/{name}")


def test_the_best_recipe_for_photos_starts_from_published_weights_and_loads_without_them(ray_session, tmp_path):
    published = networks.build("timm/convnext_tiny.fb_in22k_ft_in1k", (32, 32, 3), 101, pretrained=True)
    for name, people in (("data", range(40)), ("others", range(40, 80))):
        files = {f"{n}.png": a_photo(n) for n in people}
        files["ages.csv"] = "ID,Age\n" + "".join(f"{n},{20 + n % 40}\n" for n in people)
        ldlage.prepare(write(tmp_path / f"{name}-source", files), tmp_path / name, overrides={"data.size": [32, 32]})
    brief = {"train.epochs": 1, "model.members": 2, "train.learning_rate": 1e-6}
    ldlage.train(tmp_path / "data", tmp_path / "run", config="best", overrides=brief)
    model = ldlage.load(tmp_path / "run")
    assert torch.allclose(model.network.members[1].body.stem[0].weight, published.body.stem[0].weight, atol=1e-4)
    photo = a_photo(0)
    straight, mirrored = model.predict([photo, photo[:, ::-1]])
    assert straight.age == pytest.approx(mirrored.age, abs=1e-3)
    ldlage.export(tmp_path / "run", tmp_path / "model.onnx")

    ldlage.train(tmp_path / "others", tmp_path / "again", start_from=tmp_path / "run", overrides={"train.epochs": 1})
    settings = ldlage.load(tmp_path / "again").card.settings
    assert (settings["train.optimizer"], settings["train.layer_decay"]) == ("adam", 0.85)


def test_each_layer_moves_less_than_the_one_after_it():
    network = networks.build("timm/vit_tiny_patch16_224", (32, 32, 3), 101)
    settings = TrainConfig(optimizer="adam", schedule="constant", learning_rate=0.01, layer_decay=0.5, weight_decay=0)
    optimizer, body = Optimizer(network, settings, 1), network.body
    for weight in network.parameters():
        weight.detach().zero_()
        weight.grad = torch.ones_like(weight)
    optimizer.set_rate(0)
    optimizer.update()
    moved = [-layer.weight.mean().item() for layer in (body.head, body.blocks[-1].mlp.fc1, body.blocks[-2].mlp.fc1)]
    assert moved == pytest.approx([0.01, 0.005, 0.0025], rel=1e-4)


@pytest.mark.parametrize("name", ["resnet18", "vit_tiny_patch16_224", "swin_tiny_patch4_window7_224"])
def test_a_backbone_gives_its_features_with_the_same_logits(name):
    network, x = networks.build(f"timm/{name}", (64, 64, 3), 101).eval(), torch.rand(2, 3, 64, 64)
    logits, (features,) = networks.with_maps(network, x)
    assert torch.equal(logits, network(x)) and features.ndim == 4 and features.shape[1] == network.body.num_features
