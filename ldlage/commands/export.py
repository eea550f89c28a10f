"""`ldlage export`: the whole predictor, from pixels to intervals, as one ONNX file."""

import io
import warnings
from contextlib import redirect_stdout

import numpy as np
import torch
from torch import Tensor, nn

from ldlage import console
from ldlage.errors import UserError
from ldlage.inference.calibration import DEFAULT_LEVEL, age_group
from ldlage.inference.predictor import Model, load
from ldlage.io import destination, storage
from ldlage.models.networks import as_input

OUTPUTS = ("age", "std", "lower", "upper", "distribution", "unfamiliar")
TOLERANCE = 0.01  # years


class Graph(nn.Module):
    """`Estimates.of` and `Calibration.interval` in operations that ONNX has. A missing bound is NaN."""

    def __init__(self, model: Model, level: float) -> None:
        super().__init__()
        calibration, bins = model.card.calibration, np.arange(model.card.architecture.bins)
        self.network, self.familiarity = model.network, model.familiarity
        self.temperature = calibration.temperature if calibration else 1.0
        self.ages = torch.from_numpy(bins).double()
        self.thresholds = torch.from_numpy(calibration.thresholds(level)[age_group(bins)]) if calibration else None

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        logits, ages = self.network(as_input(pixels.float())).double(), self.ages
        age, p = (logits.softmax(1) * ages).sum(1), (logits / self.temperature).softmax(1)
        std = (p * (ages - (p * ages).sum(1, keepdim=True)) ** 2).sum(1).sqrt()
        unfamiliar = self.familiarity(pixels) > 1 if self.familiarity else age < 0
        lower = upper = nothing = age * torch.nan
        if self.thresholds is not None:
            own = (age[:, None] + 0.5).floor()
            kept = torch.where((p.cumsum(1) - p / 2 - 0.5).abs() <= self.thresholds, ages, own)
            lower = (torch.minimum(kept, own).amin(1) - 0.5).clamp(min=0)
            upper = torch.maximum(kept, own).amax(1) + 0.5
        bounds = (torch.where(unfamiliar, nothing, bound) for bound in (lower, upper))
        return *(each.float() for each in (age, std, *bounds, p)), unfamiliar


def export(
    model: storage.PathLike, out: storage.PathLike, *, level: float = DEFAULT_LEVEL, overwrite: bool = False
) -> None:
    """Writes ONNX whose intervals are at `level`, once ONNX Runtime has given the model's own ages from it."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401 - torch's exporter needs it
    except ImportError as error:
        raise UserError("To export, install ldlage with its `onnx` extra.") from error
    if storage.suffix(url := storage.to_url(out)) != ".onnx":
        raise UserError(f"End {out} in .onnx.")
    loaded = load(model, "cpu")
    card = loaded.card
    card.check_level(level)
    pixels = np.random.default_rng(0).integers(256, size=(3, *card.preprocessing.shape), dtype=np.uint8)
    with (
        warnings.catch_warnings(action="ignore"),
        redirect_stdout(io.StringIO()),
        console.without_logging(),
    ):
        program = torch.onnx.export(
            Graph(loaded, level).eval(),
            (torch.from_numpy(pixels[:2]),),
            input_names=["pixels"],
            output_names=OUTPUTS,
            dynamic_shapes=({0: torch.export.Dim("images")},),
            verbose=False,
        )
    assert program
    for node in program.model.graph.all_nodes():  # they hold stack traces, with this machine's paths
        node.metadata_props.clear()
    described = card.model_dump_json(include={"preprocessing", "calibration", "age_range", "synthetic"})
    program.model.metadata_props.update({"ldlage.id": card.id, "ldlage.level": str(level), "ldlage.model": described})
    data = program.model_proto.SerializeToString()

    (ages,) = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"]).run(["age"], {"pixels": pixels})
    if not (gap := np.abs(ages - [answer.age for answer in loaded.predict([*pixels])]).max()) <= TOLERANCE:
        raise UserError(f"{card.architecture.name} does not export faithfully: its ages move by {gap:.2g} years.")
    destination.write_new(url, data, overwrite)
