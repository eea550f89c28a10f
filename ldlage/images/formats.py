"""Opens image files as cameras, phones and scanners write them, and gives upright pixels of eight bits."""

import contextlib
import functools
import io
import warnings
from collections.abc import Iterator

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile

from ldlage.errors import BadInput
from ldlage.images import arrays

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
PHONE_FORMATS = ("AVIF", "HEIF")  # their files begin with an `ftyp` box
SUFFIXES = frozenset({
    ".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".heic", ".heif", ".avif", ".bmp", ".gif", ".tif", ".tiff",
    ".webp", ".pgm", ".ppm", ".pbm",
})  # fmt: skip
MAX_PIXELS = 64_000_000
MAX_FILE_BYTES = 512 << 20
MAX_THUMBNAILS = 8  # a TIFF with more pages than these and one picture is a sequence
UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow warns of each odd EXIF tag. `catch_warnings` cannot silence that, because images are decoded in threads.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")


@contextlib.contextmanager
def decoding() -> Iterator[None]:
    """Turns whatever Pillow raises on a damaged file, which may be almost any exception, into BadInput."""
    try:
        yield
    except (BadInput, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise BadInput(f"the image is past the limit of {MAX_PIXELS:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        raise BadInput(f"not an image in a known format ({', '.join(FORMATS + PHONE_FORMATS)})") from error
    except Exception as error:
        raise BadInput(f"the image is damaged: {str(error).strip()}") from error


def open_image(data: bytes) -> Image.Image:
    """Reads only the headers, and turns to the picture in a file that also holds thumbnails."""
    formats = _load_phone_formats() if data[4:8] == b"ftyp" else FORMATS
    with decoding(), warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        try:
            image = Image.open(io.BytesIO(data), formats=formats)
        except Image.UnidentifiedImageError:
            image = _open_jpeg_before_its_exif(data)
        if (page := _only_picture(image)) is not None:
            image.seek(page)
        return image


def is_animation(image: Image.Image) -> bool:
    """Tells whether a file's further images are frames. In a phone's MPO or HEIF file they are previews and maps."""
    with decoding():
        several = getattr(image, "is_animated", False)
        return several and image.format not in ("MPO", "HEIF") and _only_picture(image) is None


def stated_pixels(image: Image.Image, max_frames: int) -> int:
    """Counts by the headers how many pixels would be decoded: none of a frame that is past the limit."""
    with decoding():
        frames = min(getattr(image, "n_frames", 1), max_frames + 1) if is_animation(image) else 1
        sizes = _page_sizes(image, frames) if image.format == "TIFF" and frames > 1 else [image.size] * frames
    return sum(width * height for width, height in sizes if width * height <= MAX_PIXELS)


def flatten(image: Image.Image, color: bool = False) -> Image.Image:
    """Decodes an image: upright, with eight bits a channel, and with black behind anything transparent."""
    if image.width * image.height > MAX_PIXELS:
        raise BadInput(f"the image is {image.width}x{image.height}, past the limit of {MAX_PIXELS:,} pixels")
    with decoding():
        flat = _load_8_bits(image)
        if (turn := _turn_upright(image)) is not None:
            flat = flat.transpose(turn)
        if flat.has_transparency_data:
            clear, flat = flat if flat.mode == "RGBA" else flat.convert("RGBA"), Image.new("RGB", flat.size)
            flat.paste(clear, mask=clear)
        mode = "RGB" if color else "L"
        return flat if flat.mode == mode else flat.convert(mode)


@functools.cache
def _load_phone_formats() -> tuple[str, ...]:
    import pillow_heif  # only for a file that may need it, so that other predictions start sooner

    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    return PHONE_FORMATS


def _open_jpeg_before_its_exif(data: bytes) -> ImageFile.ImageFile:
    """Opens a JPEG with its EXIF disguised, since Pillow takes one with an odd resolution tag for no image at all."""
    image = Image.open(io.BytesIO(data.replace(b"Exif\0\0", b"Hide\0\0", 1)), formats=["JPEG"])
    for _, segment in getattr(image, "applist", ()):
        if segment.startswith(b"Hide\0\0"):
            image.info["exif"] = segment.replace(b"Hide", b"Exif", 1)
    return image


def _only_picture(image: Image.Image) -> int | None:
    """Returns the page of a TIFF whose other pages are all smaller in both directions, and None for any other file."""
    if image.format != "TIFF" or not 1 < (pages := getattr(image, "n_frames", 1)) <= MAX_THUMBNAILS + 1:
        return None
    sizes = _page_sizes(image, pages)
    width, height = largest = max(sizes)
    thumbnails = sum(across < width and down < height for across, down in sizes)
    return sizes.index(largest) if thumbnails == pages - 1 else None


def _page_sizes(image: Image.Image, pages: int) -> list[tuple[int, int]]:
    current, sizes = image.tell(), []
    for page in range(pages):
        image.seek(page)
        sizes.append(image.size)
    image.seek(current)
    return sizes


def _load_8_bits(image: Image.Image) -> Image.Image:
    file, tiles = getattr(image, "fp", None), getattr(image, "tile", ())
    if file and image.mode in ("RGB", "RGBA") and any(";16" in str(tile.args) for tile in tiles):
        file.seek(0)
        data = np.frombuffer(file.read(), np.uint8)
        image.load()  # refuses a damaged file; but it keeps only the high bytes, which are dark for 12-bit values
        deep = cv2.imdecode(data, cv2.IMREAD_UNCHANGED)
        if deep is None or deep.dtype != np.uint16 or deep.ndim != 3:  # as in a BMP of 16 bits a pixel
            return image
        return arrays.to_image(np.dstack([deep[..., 2::-1], deep[..., 3:]]))  # OpenCV's order is BGR
    image.load()
    if image.mode == "F":
        return arrays.to_image(np.asarray(image))
    if image.mode.startswith("I"):
        values = np.asarray(image)
        return arrays.to_image(values.astype(np.uint16) if 0 <= values.min() <= values.max() <= 65535 else values)
    return image


def _turn_upright(image: Image.Image) -> Image.Transpose | None:
    """Reads the orientation alone. `ImageOps.exif_transpose` writes every tag anew, and fails on an odd one."""
    try:
        return UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # a viewer shows a photo whose EXIF is unreadable as it is stored
        return None
