"""The items of a source: one for each image or walk, with the fields that the layout reads from its path."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from ldlage.config import DataConfig
from ldlage.data import sharding
from ldlage.errors import UserError
from ldlage.images import inputs, video
from ldlage.images.frames import walks_among
from ldlage.images.pixels import Kind
from ldlage.ingest import layouts
from ldlage.ingest.layouts import GENERAL, Layout
from ldlage.io import storage, suffixes

MAX_FILES = 50_000_000
PICKLES = (".pkl", ".pickle")


@dataclass
class Items:
    root: str
    layout: Layout
    pattern: str  # the layout's, in the form that this source has
    rows: pd.DataFrame  # `file`, and the pattern's fields
    frames: dict[str, list[str]] = field(default_factory=dict)  # of each item that is a folder
    left_out: Counter[str] = field(default_factory=Counter)

    def kind(self, files: pd.Series, settings: DataConfig) -> Kind:
        """Returns the kind of image: as the user or the layout says, or else by a look at a few of `files`."""
        if kind := settings.kind or self.layout.kind:
            return kind
        sample = files.sort_values().iloc[:: len(files) // inputs.KIND_SAMPLE + 1]
        return inputs.guess_kind(sharding.item(self.root, name, self.frames.get(name)) for name in sample)

    def in_view(self, views: pd.Series, settings: DataConfig) -> pd.Series:
        """Marks the rows that were filmed from the wanted angle, and counts the others."""
        angles = pd.to_numeric(views, errors="coerce")
        wanted = angles.isna() | (angles == settings.view) | (settings.view == "all")
        if not wanted[angles.notna()].any():
            present = sorted({int(angle) for angle in angles.dropna().unique()})
            raise UserError(f"{self.root} has no view {settings.view}. Set data.view to one of {present}, or to all.")
        self.left_out["in other views (data.view)"] += int((~wanted).sum())
        return wanted


def list_items(root: str, files: Sequence[str], pattern: str | None, settings: DataConfig) -> tuple[Items, list[str]]:
    """Returns the items, and the files that are not images."""
    images = _images_and_videos(root, files, settings)
    others = sorted(set(files).difference(images))
    if not images and any(name.lower().endswith(PICKLES) for name in others):
        raise UserError(
            f"{root} holds pickles, as OpenGait's pretreatment writes them. Loading a pickle can run any code, so none "
            "is loaded. Give the folders of silhouettes that they were made from, or each walk as an .npy stack."
        )
    if not images:
        raise UserError(f"{root} holds no images or videos.")
    if len(images) > MAX_FILES:
        raise UserError(f"{root} is past the limit of {MAX_FILES:,} images. Prepare it in parts.")

    layout = layouts.recognise(images, others, pattern)
    form, found = layout.read(images)
    names = set(next(iter(found.values()), {}))
    if "frame" in names and not layout.tables and not _are_walks(root, inputs.by_folder(found)):
        layout, form, found, names = GENERAL, "", {}, set()  # its folders only happen to be named like views
    items = Items(root, layout, form, pd.DataFrame())
    if strange := [
        storage.suffix(name) or "no suffix" for name in others if not name.lower().endswith(suffixes.TABLES)
    ]:
        commonest = ", ".join(suffix for suffix, _ in Counter(strange).most_common(3))
        items.left_out[f"not an image or a table ({commonest})"] = len(strange)
    if found and "age" not in names:  # where the paths give the ages, one that does not fit is a bad file
        items.left_out["images outside the layout"] = len(images) - len(found)
        images = list(found)

    videos = [*filter(video.has_suffix, images)]
    folders = inputs.by_folder(sorted({*images} - {*videos}) if videos else images)
    may_be_walks = (pattern or not found) and len(folders) > 1 and settings.kind != "photo"
    if "frame" in names or (may_be_walks and _are_walks(root, folders) and _share_fields(folders, found)):
        items.left_out["images outside the walks' folders"] = len(folders.pop("", []))
        items.frames = folders
        fields = {folder: found.get(frames[0], {}) for folder, frames in folders.items()}
        fields |= {name: found.get(name, {}) for name in videos}
    else:
        fields = {name: found.get(name, {}) for name in images}
    columns = {name: [each.get(name) for each in fields.values()] for name in names - {"frame"}}
    items.rows = pd.DataFrame(
        {"file": [name.encode(errors="replace").decode() for name in fields], **columns}, dtype=str
    )
    if "view" in items.rows:
        items.rows = items.rows[items.in_view(items.rows["view"], settings)]
    return items, others


def _images_and_videos(root: str, files: Sequence[str], settings: DataConfig) -> list[str]:
    """Videos are walks. Beside photos they are left out, as a phone's live photos must be, unless they are the most."""
    images, videos = inputs.images(files), [*filter(video.has_suffix, files)]
    if not videos or settings.kind == "photo":
        return images
    sample = images[:: len(images) // inputs.KIND_SAMPLE + 1]
    if inputs.guess_kind(sharding.item(root, name, None) for name in sample) == "gei":
        return sorted(images + videos)
    return videos if len(videos) > len(images) or settings.kind == "gei" else images


def _are_walks(root: str, folders: Mapping[str, list[str]]) -> bool:
    sample = [names for folder, names in folders.items() if folder and len(names) > 1][:: len(folders) // 5 + 1]
    return 2 * sum(bool(walks_among([storage.join(root, name) for name in names])[0]) for names in sample) > len(sample)


def _share_fields(folders: Mapping[str, list[str]], found: Mapping[str, Mapping[str, str]]) -> bool:
    """Whether each folder's frames have the same labels, as those of one walk must."""
    return all(found.get(names[0]) == found.get(names[-1]) for names in folders.values())
