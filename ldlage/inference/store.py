"""A model on storage: its card, its tensors, and whom it has seen."""

import hashlib
import posixpath

import safetensors.torch
import torch
from torch import nn

from ldlage.errors import UserError
from ldlage.images.pixels import Preprocessing
from ldlage.inference.card import FORMAT_VERSION, Architecture, ModelCard
from ldlage.inference.ood import OODDetector, PixelDescriber
from ldlage.inference.seen import Seen
from ldlage.io import migrations, records, storage
from ldlage.models import estimator, networks
from ldlage.models.user_code import UserCode, using

CARD, WEIGHTS, OOD, SEEN = "model.json", "weights.safetensors", "familiarity.safetensors", "seen.json"


def find(path: storage.PathLike) -> str:
    """Returns the model folder that a path names, or that the run there holds."""
    given = storage.to_url(path)
    for url in (given, storage.join(given, "model")):
        if storage.exists(storage.join(url, CARD)):
            return url
    stopped = (
        " `ldlage calibrate` makes a model of a stopped run." if storage.exists(storage.join(given, "run.json")) else ""
    )
    raise UserError(f"{given} holds no model. Name a model folder, or a finished run of `train` or `tune`.{stopped}")


def find_pinned(path: storage.PathLike, model_id: str) -> str:
    """Returns where a model is that `path` held when it was deployed: set aside, if another has taken its place."""
    given = storage.to_url(path)
    kept = (_aside(url, model_id) for url in (given, storage.join(given, "model")))
    return next((url for url in kept if storage.exists(storage.join(url, CARD))), None) or find(given)


def set_aside(url: str) -> None:
    """Clears a model's folder for another, and keeps the model for deployments whose later replicas will need it."""
    if storage.exists(storage.join(url, CARD)):
        kept = _aside(url, read_card(url).id)
        for name in sorted(storage.files(url), key=CARD.__eq__):
            storage.write(storage.join(kept, name), storage.read(storage.join(url, name)))
        storage.remove(storage.join(url, CARD))


def _aside(url: str, model_id: str) -> str:
    return storage.join(posixpath.dirname(url), "earlier-models", model_id)


def read_card(url: str) -> ModelCard:
    return records.read(storage.join(url, CARD), ModelCard, FORMAT_VERSION)


def read_weights(url: str, card: ModelCard) -> bytes:
    return _verified(storage.join(url, WEIGHTS), card.weights_sha256)


def read_ood(url: str, card: ModelCard) -> OODDetector | None:
    if card.familiarity_sha256 is None:
        return None
    tensors = safetensors.torch.load(_verified(storage.join(url, OOD), card.familiarity_sha256))
    tensors = migrations.ood_tensors(tensors, card.format_version)
    return OODDetector(PixelDescriber(card.preprocessing.height, card.preprocessing.width), tensors)


def read_seen(url: str) -> Seen | None:
    """Reads whom the model has seen. A published model may come without that file."""
    return records.read(file, Seen) if storage.exists(file := storage.join(url, SEEN)) else None


def restore(
    architecture: Architecture, images: Preprocessing, weights: bytes, device: str | None, code: UserCode | None = None
) -> nn.Module:
    name, loss, bins = architecture.name, architecture.loss, architecture.bins
    with using(code):
        members = [estimator.build(name, loss, images.shape, bins) for _ in range(architecture.members)]
    (members[0] if len(members) == 1 else nn.ModuleList(members)).load_state_dict(safetensors.torch.load(weights))
    network = networks.Average(members, architecture.mirror) if members[1:] or architecture.mirror else members[0]
    return network.eval().to(torch_device(device))


def torch_device(device: str | None) -> str:
    if device == "gpu" and not torch.cuda.is_available():
        raise UserError("torch sees no GPU here. Use the device cpu, or --address for a cluster that has one.")
    if device in (None, "auto", "gpu"):
        return "cuda" if torch.cuda.is_available() else "cpu"
    return str(device)


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def save(url: str, card: ModelCard, weights: bytes, ood: OODDetector, seen: Seen, code: UserCode | None = None) -> None:
    tensors = safetensors.torch.save({name: each.contiguous() for name, each in ood.state_dict().items()})
    card = card.changed(format_version=FORMAT_VERSION, familiarity_sha256=checksum(tensors))
    storage.write(storage.join(url, WEIGHTS), weights)
    storage.write(storage.join(url, OOD), tensors)
    records.write(storage.join(url, SEEN), seen.model_dump())
    if code:
        code.copy_to(url)
    records.write(storage.join(url, CARD), card.model_dump(mode="json"))  # last: now it is a model


def _verified(url: str, sha256: str) -> bytes:
    if checksum(data := storage.read(url)) != sha256:
        raise UserError(f"{url} is damaged, or from another model. Restore it from a copy.")
    return data
