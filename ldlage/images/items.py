"""One image or walk, in whatever form it was given, and the way from there to its pixels."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from ldlage.console import plural
from ldlage.errors import BadInput, cancellation
from ldlage.images import arrays, footage, formats, frames, pixels, silhouettes, video
from ldlage.images.frames import Frames, only_masks
from ldlage.images.pixels import Box, Preprocessing
from ldlage.images.sheet import ContactSheet
from ldlage.images.silhouettes import Gait
from ldlage.images.video import Video
from ldlage.io import filesystems, storage

FILES_IN_A_VIDEO = 256  # for sharing out work


class Decoded(NamedTuple):
    source: str
    pixels: np.ndarray | str  # (H, W, C) uint8, or what is wrong with the item
    note: str | None = None  # what was left out of a walk


@dataclass(frozen=True)
class Item:
    """One image, or one walk. Its content is a URL, a walk's frames (URLs, or files by name), or the data."""

    source: str
    content: str | list[str] | dict[str, bytes] | bytes | np.ndarray | Image.Image
    box: Box | None = None  # the part of a photo to take
    any_view: bool = False  # whether silhouettes may show the walker from the front

    @property
    def url(self) -> str | None:
        """The URL of its file, or of its first frame; None for content in memory."""
        first = self.content[0] if isinstance(self.content, list) else self.content
        return first if isinstance(first, str) else None

    @property
    def is_video(self) -> bool:
        if isinstance(self.content, str):
            return video.has_suffix(storage.basename(self.content))
        return isinstance(self.content, bytes) and video.is_video(self.content)

    @property
    def files(self) -> int:
        """Counts the image files that it is, or that take as long."""
        return len(self.content) if isinstance(self.content, list) else FILES_IN_A_VIDEO if self.is_video else 1

    def stated_pixels(self) -> int:
        """Counts the pixels that the headers of images in memory state; 0 for what will be refused unread."""
        if isinstance(self.content, dict):
            return sum(Item(name, data).stated_pixels() for name, data in self.content.items())
        if not isinstance(self.content, bytes):
            return 0  # an array is no larger than the bytes that it came from
        try:
            return formats.stated_pixels(formats.open_image(self.content), silhouettes.MAX_FRAMES)
        except BadInput:
            return 0

    def decode(self, to: Preprocessing) -> Decoded:
        cancellation.get().check()
        try:
            return Decoded(self.source, *self._fit(to))
        except BadInput as error:
            return Decoded(self.source, str(error))

    def pixels(self, to: Preprocessing) -> np.ndarray:
        """Returns (H, W, C) uint8, as a network takes it. A walk gives its GEI."""
        return self._fit(to)[0]

    def gait(self, walker: int | None = None, sheet: ContactSheet | None = None) -> Gait:
        picture = self._open(skipped := list[str]())
        if isinstance(picture, Image.Image):
            raise BadInput("it is one image; a GEI needs a video, a folder of frames, an animated GIF or an .npy stack")
        return self._gait(picture, skipped, walker, sheet)

    def looks_like_gait(self) -> bool:
        picture = self._open([])
        return not isinstance(picture, Image.Image) or pixels.looks_like_gei(picture)

    def _fit(self, to: Preprocessing) -> tuple[np.ndarray, str | None]:
        if not to.color and isinstance(self.content, np.ndarray) and arrays.has_three_planes(self.content):
            raise BadInput(
                f"an array of shape {self.content.shape} could be one colour image or three grey ones: "
                "give (H, W, 3) or (3, H, W, 1)"
            )
        picture = self._open(skipped := list[str]())
        if isinstance(picture, Image.Image):
            return pixels.fit(picture, to, self.box), None
        if to.kind != "gei":
            raise BadInput("it is a video or a sequence of frames, where one photo is needed")
        gait = self._gait(picture, skipped)
        return pixels.fit(Image.fromarray(gait.image), to), gait.note

    def _gait(
        self, walk: Video | Frames, skipped: list[str], walker: int | None = None, sheet: ContactSheet | None = None
    ) -> Gait:
        if isinstance(walk, Video):
            return footage.gait_of(walk, walker, sheet)
        if walker not in (None, 1):
            raise BadInput("only a video has several walkers to choose from")

        def note() -> str:
            return f"skipped {plural(len(skipped), 'unreadable frame')}, such as {skipped[0]}"

        try:
            gait = silhouettes.gait_energy(walk, sheet, self.any_view)
        except BadInput as error:
            raise BadInput(f"{error}; {note()}") if skipped else error from None
        return replace(gait, note=note()) if skipped else gait

    def _open(self, skipped: list[str]) -> Image.Image | Video | Frames:
        content = self.content
        if isinstance(content, list):
            return frames.of_files(content, frames.read_file, skipped)
        if isinstance(content, dict):
            return only_masks(frames.of_files([*content], content.__getitem__, skipped))
        if isinstance(content, str):
            if self.is_video and not filesystems.split_archive(content)[1]:  # in an archive, each seek starts over
                return Video(content)
            content = frames.read_file(content)
        if isinstance(content, bytes):
            if video.is_video(content):
                return Video(content)
            content = arrays.load(content) if content.startswith(arrays.NPY_MAGIC) else formats.open_image(content)
        if isinstance(content, np.ndarray):
            if not arrays.is_stack(content):
                return arrays.to_image(content)
            return only_masks((number, frames.as_grey(frame)) for number, frame in enumerate(content))
        return only_masks(frames.of_animation(content)) if formats.is_animation(content) else content
