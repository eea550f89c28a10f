"""The whole predictor, from pixels to intervals, as an ONNX graph."""

import io
import warnings
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ldlage import console
from ldlage.errors import UserError
from ldlage.inference.estimates import Estimates
from ldlage.inference.forward import pooled
from ldlage.inference.predictor import Model
from ldlage.models.networks import as_input, with_maps

OUTPUTS = ("age", "std", "lower", "upper", "distribution", "unfamiliar")
TOLERANCE = 0.01  # years


class TracedPredictor(nn.Module):
    """Stored pixels (N, H, W, C) uint8 -> OUTPUTS. A missing bound is NaN."""

    def __init__(self, model: Model, level: float) -> None:
        super().__init__()
        self.network, self.ood, self.calibration = model.network, model.ood, model.card.calibration
        self.level = level

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        logits, maps = with_maps(self.network, as_input(pixels.float()))
        found: Any = Estimates.of(logits, self.calibration, torch)
        unfamiliar = self.ood(self.ood.describe(pixels), logits, *pooled(maps)) if self.ood else found.age < 0
        nothing = found.age * torch.nan
        bounds = self.calibration.interval(found.p, found.age, self.level, torch) if self.calibration else [nothing] * 2
        lower, upper = (torch.where(unfamiliar, nothing, bound) for bound in bounds)
        return *(each.float() for each in (found.age, found.std, lower, upper, found.p)), unfamiliar


def to_onnx(model: Model, level: float) -> bytes:
    """Exports a model on the CPU, and refuses unless ONNX Runtime gives the model's own ages from the result."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401 - torch's exporter needs it
    except ImportError as error:
        raise UserError("To export, install ldlage with its `onnx` extra.") from error
    card = model.card
    pixels = np.random.default_rng(0).integers(256, size=(3, *card.preprocessing.shape), dtype=np.uint8)
    with (
        warnings.catch_warnings(action="ignore"),
        redirect_stdout(io.StringIO()),
        console.without_logging(),
    ):
        program = torch.onnx.export(
            TracedPredictor(model, level).eval(),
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
    if not (gap := np.abs(ages - [answer.age for answer in model.predict([*pixels])]).max()) <= TOLERANCE:
        raise UserError(f"{card.architecture.name} does not export faithfully: its ages move by {gap:.2g} years.")
    return data
