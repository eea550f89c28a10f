"""One image or walk, in whatever form it was given, and the way from there to its pixels."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ldlage.errors import BadInput
from ldlage.images import arrays, formats, pixels, silhouettes
from ldlage.images.frames import Frames, as_grey, of_animation, of_folder, only_masks
from ldlage.images.pixels import Preprocessing
from ldlage.io import storage

NPY_MAGIC = b"\x93NUMPY"


@dataclass(frozen=True)
class Item:
    """One image, or one walk. Its content is a URL, a walk's frames (URLs, or files by name), or the data."""

    source: str
    content: str | list[str] | dict[str, bytes] | bytes | np.ndarray | Image.Image

    @property
    def url(self) -> str | None:
        """The URL of its file, or of its first frame; None for content in memory."""
        first = self.content[0] if isinstance(self.content, list) else self.content
        return first if isinstance(first, str) else None

    @property
    def files(self) -> int:
        return len(self.content) if isinstance(self.content, list) else 1

    def stated_pixels(self) -> int:
        """Counts the pixels that the headers of content in memory state; 0 for what will be refused unread."""
        if isinstance(self.content, dict):
            return sum(Item(name, data).stated_pixels() for name, data in self.content.items())
        if not isinstance(self.content, bytes):
            return 0  # an array is no larger than the bytes that it came from
        try:
            with formats.decoding():
                image = formats.open_image(self.content)
                area = image.width * image.height
                frames = getattr(image, "n_frames", 1) if formats.is_animation(image) else 1
                return area * min(frames, silhouettes.MAX_FRAMES) if area <= formats.MAX_PIXELS else 0
        except BadInput:
            return 0

    def pixels(self, to: Preprocessing) -> np.ndarray:
        """Returns (H, W, C) uint8, as a network takes it. A walk gives its GEI."""
        if not to.color and isinstance(self.content, np.ndarray) and arrays.has_three_planes(self.content):
            raise BadInput(
                f"an array of shape {self.content.shape} could be one colour image or three grey ones: "
                "give (H, W, 3) or (3, H, W, 1)"
            )
        picture = self._open()
        if isinstance(picture, Image.Image):
            return pixels.fit(picture, to)
        if to.kind != "gei":
            raise BadInput("it is a sequence of frames, where one photo is needed")
        return pixels.fit(Image.fromarray(silhouettes.gait_energy(picture).image), to)

    def gait(self) -> silhouettes.Gait:
        picture = self._open()
        if isinstance(picture, Image.Image):
            raise BadInput("it is one image; a GEI needs a folder of frames, an animated GIF or an .npy stack")
        return silhouettes.gait_energy(picture)

    def looks_like_gait(self) -> bool:
        picture = self._open()
        return not isinstance(picture, Image.Image) or pixels.looks_like_gei(picture)

    def _open(self) -> Image.Image | Frames:
        content = self.content
        if isinstance(content, list):
            return of_folder(content, as_grey)
        if isinstance(content, dict):
            files = content
            return only_masks(of_folder([*files], lambda name: as_grey(files[name])))
        if isinstance(content, str):
            content = storage.read(content, formats.MAX_FILE_BYTES)
        if isinstance(content, bytes):
            content = load_array(content) if content.startswith(NPY_MAGIC) else formats.open_image(content)
        if isinstance(content, np.ndarray):
            if not arrays.is_stack(content):
                return arrays.to_image(content)
            return only_masks((number, as_grey(frame)) for number, frame in enumerate(content))
        return only_masks(of_animation(content)) if formats.is_animation(content) else content


def load_array(data: bytes) -> np.ndarray:
    try:
        return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # NumPy parses the header as Python, which can fail in many ways
        raise BadInput(f"not a readable .npy array: {error}") from error
