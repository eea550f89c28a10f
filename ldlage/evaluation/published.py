"""Tables 2 and 3 of Sakata et al.: their figures on OULP-Age's official test list."""

from ldlage.data.dataset import Manifest


def _row(mae: float, *percent_within: float) -> dict[str, float]:
    return {"mae": mae} | {f"cs{years}": cs / 100 for years, cs in zip((1, 5, 10), percent_within, strict=False)}


FIGURES = {  # by the names that `reproduce` gives the methods
    "gpr-10": _row(8.83, 9.1, 38.5, 64.7),
    "gpr-100": _row(7.94, 10.5, 43.3, 70.2),
    "gpr-1000": _row(7.30, 10.7, 46.3, 74.2),
    "svr-linear": _row(8.73, 7.9, 38.2, 67.6),
    "svr-gaussian": _row(7.66, 9.4, 44.2, 73.4),
    "regression": _row(6.22, 17.2, 55.9, 79.2),
    "ldl": _row(5.43, 24.8, 62.3, 82.4),
    "sigma-2": _row(5.47),
    "sigma-3": _row(5.51),
    "sigma-5": _row(5.58),
    "sigma-10": _row(5.64),
    "kl-only": _row(5.79),
    "mae-only": _row(5.80),
}
QUOTED = {  # methods of other authors that ldlage does not implement
    "MLG": _row(10.98, 16.7, 43.4, 60.8),
    "OPLDA": _row(8.45, 7.7, 37.9, 67.6),
    "OPMFA": _row(9.08, 7.0, 34.9, 64.1),
    "ADGMLR": _row(6.78, 18.4, 54.0, 76.2),
    "DenseNet": _row(5.79, 22.5, 55.9, 80.4),
    "Multi-task": _row(5.47),
    "Multi-stage": _row(5.48, 25.3, 62.6, 82.0),
}


def apply_to(manifest: Manifest) -> bool:
    return manifest.layout == "OULP-Age" and manifest.official_sides and not manifest.synthetic
