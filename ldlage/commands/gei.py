"""`ldlage gei`: the gait energy image of one walk."""

import os

from ldlage.errors import BadInput, UserError
from ldlage.images import pixels, silhouettes
from ldlage.images.inputs import Input, expand
from ldlage.io import destination, storage


def gei(frames: Input, out: storage.PathLike | None = None, *, overwrite: bool = False) -> silhouettes.Gait:
    """Returns the gait energy image of one walk: a folder of frames, an animated GIF, an array or an .npy stack."""
    item, *others = expand(frames, walks=True)
    name = frames if isinstance(frames, str | os.PathLike) else "these frames"
    if others:
        raise UserError(f"No GEI from {name}: it must hold the numbered, two-valued silhouettes of one walk.")
    try:
        gait = item.gait()
    except BadInput as error:
        raise BadInput(f"No GEI from {name}: {error}") from error
    if out is not None:
        if storage.suffix(url := storage.to_url(out)) != ".png":
            raise UserError(f"A GEI is saved as PNG: end {out} in .png.")
        destination.write_new(url, pixels.png(gait.image), overwrite)
    return gait
