"""Decodes a video as a stream of small, upright frames, and never opens anything that the file names."""

import contextlib
import functools
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

import cv2
import numpy as np

from ldlage.errors import BadInput, cancellation
from ldlage.io import storage

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".webm", ".mkv"})
CONTAINERS = "mov,avi,matroska"  # FFmpeg's others include playlists, which name files and addresses
STILL_BRANDS = (b"hei", b"hev", b"mif", b"msf", b"avi")  # HEIF and AVIF images share MP4's container
MAX_SECONDS, MAX_FRAMES = 600, 36_000
MAX_FRAME_PIXELS, MAX_PIXELS = 4096 * 2304, 40_000_000_000
LONG_SIDE = 960  # pixels: a walker who fills a quarter of a landscape frame's height is still as tall as a GEI
MIN_GAP = 0.024  # seconds between the frames that are looked at; more than 30 a second add nothing to a mean
MIN_KEY_FRAMES = 10  # for a background; a phone writes about one a second
DECODER = {"max_pixels": str(MAX_FRAME_PIXELS)}
DECODER_THREADS = 4  # each holds frames of its own

Picture = Callable[[], np.ndarray]  # converts a decoded frame, which costs as much as decoding it


def has_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def is_video(data: bytes) -> bool:
    """Tells by a file's first bytes whether it is MP4, MOV, AVI, WebM or Matroska."""
    if data[4:8] == b"ftyp":
        return not data[8:12].startswith(STILL_BRANDS)
    return data[4:8] in (b"moov", b"mdat", b"wide") or data[8:12] == b"AVI " or data[:4] == b"\x1aE\xdf\xa3"


@dataclass(frozen=True)
class Video:
    """A video file, which can be played any number of times."""

    file: str | bytes  # a URL, or the content

    def frames(self) -> Iterator[tuple[float, np.ndarray]]:
        """Yields seconds from the start, and (H, W, 3) RGB frames."""
        return ((time, picture()) for time, picture in self._decode())

    def sample(self, most: int) -> list[np.ndarray]:
        """Returns up to `most` frames, evenly spread: key frames if there are enough, since they decode alone."""
        keys = _evenly(self._decode(keys_only=True), most)
        times = [time for time, _ in keys]
        enough = len(keys) >= MIN_KEY_FRAMES and np.diff(times).max() < times[-1] / 4
        if not (kept := keys if enough else _evenly(self._decode(), most)):
            raise BadInput("the video is damaged: no frame can be decoded")
        return [frame for _, frame in kept]

    def _decode(self, keys_only: bool = False) -> Iterator[tuple[float, Picture]]:
        import av  # only for a video, so that other predictions start sooner

        options = {"format_whitelist": CONTAINERS, "protocol_whitelist": "none"} | DECODER
        with storage.stream(self.file) if isinstance(self.file, str) else io.BytesIO(self.file) as file:
            try:
                with av.open(file, "r", options=options, io_open=_refuse) as clip:
                    stream = clip.streams.best("video")
                    if not isinstance(stream, av.VideoStream) or not stream.codec_context:
                        raise BadInput("the file holds no video that can be decoded")
                    stream.codec_context.skip_frame = "NONKEY" if keys_only else "DEFAULT"
                    yield from _thinned(stream, _frames(clip, stream))
            except av.FFmpegError as error:
                raise BadInput(f"the video is damaged, cut short or of no known format: {error.strerror}") from error


def _evenly(frames: Iterator[tuple[float, Picture]], most: int) -> list[tuple[float, np.ndarray]]:
    """Keeps from half of `most` frames up to `most`. A file need not state its length."""
    kept: list[tuple[float, np.ndarray]] = []
    stride = 1
    for number, (time, picture) in enumerate(frames):
        if number % stride == 0 and len(kept) == most:
            kept, stride = kept[::2], 2 * stride
        if number % stride == 0:
            kept.append((time, picture()))
    return kept


def _frames(clip: "InputContainer", stream: "VideoStream") -> Iterator["VideoFrame"]:
    """Decodes every frame, within the limits: those that the header states, and then those that turn out true."""
    import av

    codec = stream.codec_context
    _check_size((clip.duration or 0) / av.time_base, stream.frames, codec.width * codec.height)
    codec.options, codec.thread_type, codec.thread_count = dict(DECODER), "AUTO", DECODER_THREADS
    for packets, packet in enumerate(clip.demux(stream)):
        cancellation.get().check()
        _check_size(0, packets, codec.width * codec.height)
        with contextlib.suppress(av.InvalidDataError):  # a player goes on after a damaged frame too
            yield from packet.decode()


def _thinned(stream: "VideoStream", frames: Iterator["VideoFrame"]) -> Iterator[tuple[float, Picture]]:
    """Yields the frames that are looked at, each with its own time, since a phone's frame rate varies."""
    aspect, rate = float(stream.sample_aspect_ratio or 1), float(stream.guessed_rate or 30)
    scaler, start, shown = _Scaler(aspect), None, -1.0
    for number, frame in enumerate(frames):
        time = number / rate if frame.time is None else frame.time
        start = time if start is None else start
        if time - start - shown >= MIN_GAP:
            yield (shown := time - start), functools.partial(scaler, frame)


def _refuse(*_: object) -> NoReturn:
    raise BadInput("the video refers to another file, which is not opened")


def _check_size(seconds: float, frames: int, pixels: int) -> None:
    if pixels > MAX_FRAME_PIXELS:
        raise BadInput("the video is past the limit of 4K frames (4096x2304)")
    if seconds > MAX_SECONDS + 1 or frames > MAX_FRAMES or frames * pixels > MAX_PIXELS:
        raise BadInput(
            f"the video is past the limit of {MAX_SECONDS // 60} minutes, {MAX_FRAMES:,} frames or "
            f"{MAX_PIXELS // 10**9} billion pixels: cut it down to the walk"
        )


class _Scaler:
    """Scales frames down, makes their pixels square, and turns them as a player would."""

    def __init__(self, aspect: float) -> None:
        from av.video.reformatter import VideoReformatter

        self._aspect, self._reformatter = float(np.clip(aspect, 0.25, 4)), VideoReformatter()

    def __call__(self, frame: "VideoFrame") -> np.ndarray:
        scale = min(1, LONG_SIDE / max(frame.width * self._aspect, frame.height))
        width, height = max(2, round(frame.width * self._aspect * scale)), max(2, round(frame.height * scale))
        scaled = self._reformatter.reformat(frame, width, height, "rgb24", interpolation="AREA", threads=1)
        picture: np.ndarray = scaled.to_ndarray()
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
            a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()  # x' = ax + cy, and y' = bx + dy
            if abs(b) > abs(a):
                picture, a, d = cv2.transpose(picture), c, b
            if a < 0 or d < 0:
                picture = cv2.flip(picture, -1 if a < 0 and d < 0 else int(a < 0))
        return np.ascontiguousarray(picture)
