"""`ldlage gei`: the gait energy image of one walk."""

import os

from ldlage.errors import BadInput, UserError
from ldlage.images import pixels, silhouettes
from ldlage.images.inputs import Input, expand
from ldlage.images.sheet import ContactSheet
from ldlage.io import destination, storage


def gei(
    frames: Input,
    out: storage.PathLike | None = None,
    *,
    walker: int | None = None,
    sheet: storage.PathLike | None = None,
    overwrite: bool = False,
) -> silhouettes.Gait:
    """Returns the gait energy image of one walk: a video, or silhouettes as a folder, an animation or an array.

    `walker` chooses among a video's people, from 1, in the order in which they set off. `sheet` is a PNG file for
    frames with their outlines; it is written even if the walk is refused.
    """
    out, sheet = _png_url(out), _png_url(sheet)
    item, *others = expand(frames, walks=True)
    name = frames if isinstance(frames, str | os.PathLike) else "these frames"
    if others:
        raise UserError(
            f"No GEI from {name}: it holds {len(others) + 1:,} images or walks. Give one video, or the numbered, "
            "two-valued silhouettes of one walk."
        )
    contacts, gait = ContactSheet() if sheet else None, None
    try:
        gait = item.gait(walker, contacts)
    except BadInput as error:
        raise BadInput(f"No GEI from {name}: {error}") from error
    finally:
        if sheet and contacts:
            picture = contacts.draw(gait.image, gait.used) if gait else contacts.draw(None, ())
            if picture is not None:
                destination.write_new(sheet, pixels.png(picture), overwrite)
    if out:
        destination.write_new(out, pixels.png(gait.image), overwrite)
    return gait


def _png_url(path: storage.PathLike | None) -> str | None:
    if path is not None and storage.suffix(storage.to_url(path)) != ".png":
        raise UserError(f"A GEI or a contact sheet is saved as PNG: end {path} in .png.")
    return None if path is None else storage.to_url(path)
