"""`ldlage export`: the whole predictor, from pixels to intervals, as one ONNX file."""

from ldlage.errors import UserError
from ldlage.inference.calibration import DEFAULT_LEVEL
from ldlage.inference.onnx import to_onnx
from ldlage.inference.predictor import load
from ldlage.io import destination, storage


def export(
    model: storage.PathLike,
    out: storage.PathLike,
    *,
    level: float = DEFAULT_LEVEL,
    code: storage.PathLike | None = None,
    overwrite: bool = False,
) -> None:
    """Writes ONNX whose intervals are at `level`, once ONNX Runtime has given the model's own ages from it."""
    if storage.suffix(url := storage.to_url(out)) != ".onnx":
        raise UserError(f"End {out} in .onnx.")
    loaded = load(model, "cpu", code=code)
    loaded.card.check_level(level)
    destination.write_new(url, to_onnx(loaded, level), overwrite)
