"""Films synthetic walkers in a textured room, with shadows, sensor noise and drifting light."""

import io
from dataclasses import dataclass, replace
from fractions import Fraction

import av
import cv2
import numpy as np

from ldlage.data import walkers

CODECS = {"mp4": "libx264", "mov": "libx264", "avi": "mjpeg", "webm": "libvpx"}
QUICKLY = {"libx264": {"preset": "ultrafast"}, "libvpx": {"deadline": "realtime"}}


@dataclass(frozen=True)
class Actor:
    """A walker who enters at `start`. `size` scales them, and `floor` is where their feet are, in frame heights."""

    walker: walkers.Walker
    size: float = 1.0
    floor: float = 0.9
    start: float = 0.0
    speed: float = 0.8  # statures in a gait period
    entry: float = 0.0  # of the way across, at `start`
    growth: float = 0.0  # in size each second, as for one who comes closer

    def mask(self, time, shape):
        """Returns how much of each pixel they cover, from 0 to 255."""
        walker, (height, width) = self.walker, shape
        periods = (time - self.start) / walker.period_seconds
        pose = replace(walker, phase=walker.phase + periods * (self.speed > 0))
        figure = walkers.film(pose, fps=1 / walker.period_seconds, periods=1)[0]
        scale = self.size * (1 + self.growth * time) * height / 270
        way = self.entry * width + periods * self.speed * walker.stature * scale
        x = way if walker.faces_right else width - way
        place = np.array([[scale, 0, x - 72 * scale], [0, scale, self.floor * height - 170 * scale]])
        return cv2.warpAffine(figure, place, (width, height))


def room(rng, shape):
    """A wall with pictures and a tiled floor, (H, W, 3) float32."""
    height, width = shape
    scene = np.zeros((*shape, 3), np.float32) + rng.uniform(135, 190) + rng.uniform(-18, 18, 3).astype(np.float32)
    for cells, depth in ((4, 12), (24, 7), (110, 6)):
        scene += cv2.resize(rng.normal(0, depth, (cells, 2 * cells, 1)).repeat(3, 2).astype("f4"), (width, height))
    for left, top in rng.uniform(0, (0.9 * width, 0.45 * height), (7, 2)).astype(int):
        scene[top : top + height // 6, left : left + width // 12] += rng.uniform(-45, 45, 3).astype(np.float32)
    scene[3 * height // 4 :] *= rng.uniform(0.7, 0.95, 3).astype(np.float32)
    scene[3 * height // 4 :, :: width // 16] *= 0.7
    return scene


def frames(actors, times, shape=(270, 480), seed=0, pan=0.0, shake=0.0):
    """Yields (H, W, 3) uint8. Later actors are nearer. `pan` is in pixels a second, and `shake` in pixels."""
    rng = np.random.default_rng(seed)
    scene, height, width = room(rng, shape), *shape
    wardrobe = [cv2.cvtColor(rng.uniform((0, 0, 25), (180, 220, 130), (1, 2, 3)).astype("u1"), cv2.COLOR_HSV2RGB)[0]]
    wardrobe += [(wardrobe[0][::-1] + 70 * n).astype("u1") % 150 for n in range(1, len(actors))]
    noise = rng.normal(0, 4, (height + 64, width, 3)).astype(np.float32)
    side = np.linspace(-1, 1, width, dtype=np.float32)[:, None]
    for time in times:
        picture = scene.copy()
        for actor, (shirt, trousers) in zip(actors, wardrobe, strict=False):
            mask, floor = actor.mask(time, shape), actor.floor * height
            if not (rows := np.flatnonzero(mask.any(axis=1))).size:
                continue
            cast = cv2.warpAffine(mask, np.array([[1, -0.7, 0.7 * floor], [0, 0.14, 0.86 * floor]]), (width, height))
            picture *= (1 - 0.4 / 255 * cv2.blur(cast, (3, 3)).astype(np.float32))[..., None]
            part = np.interp(np.arange(height), rows[[0, -1]], [0, 1])[:, None, None]
            colour = np.where(part < 0.14, (105, 70, 50), np.where(part < 0.52, shirt, trousers)).astype(np.float32)
            picture += (colour - picture) * (mask.astype(np.float32) / 255)[..., None]
        picture *= np.float32(1 + 0.15 * np.sin(0.9 * time + seed)) + np.float32(0.05 * np.sin(0.6 * time)) * side
        if pan or shake:
            moved = np.array([[1, 0, pan * time + shake * np.sin(3 * time)], [0, 1, shake * np.cos(2 * time)]])
            picture = cv2.warpAffine(picture, moved, (width, height), borderMode=cv2.BORDER_REFLECT)
        yield (picture + noise[(at := rng.integers(64)) : at + height]).clip(0, 255).astype(np.uint8)


def encode(pictures, times, container="mp4", turn=0, options=None):
    """Returns a video file. With `turn`, frames are stored turned by so many degrees, as a phone stores them."""
    with av.open(out := io.BytesIO(), "w", format=container) as clip:
        stream = clip.add_stream(CODECS[container], 30, options=options or QUICKLY.get(CODECS[container]))
        stream.time_base = stream.codec_context.time_base = Fraction(1, 30 if container == "avi" else 600)
        if turn:
            stream.set_display_rotation(turn)
        for number, (picture, time) in enumerate(zip(pictures, times, strict=True)):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(np.rot90(picture, -turn // 90)), "rgb24")
            if not number:
                codec = stream.codec_context
                codec.width, codec.height = frame.width, frame.height
                codec.pix_fmt = "yuvj420p" if container == "avi" else "yuv420p"
                codec.bit_rate = 8 * frame.width * frame.height  # a phone's 16 Mbit/s at 1080p
            frame.time_base = stream.codec_context.time_base
            frame.pts = round(time / frame.time_base)
            clip.mux(stream.encode(frame))
        clip.mux(stream.encode())
    return out.getvalue()


def video(actors, seconds=4.0, container="mp4", **scene):
    times = np.arange(round(30 * seconds)) / 30
    return encode(frames(actors, times, **scene), times, container)


def crossing(actor, seed):
    """Somebody else, further back, who comes the other way and passes behind the actor."""
    other = replace(walkers.Walker.draw(np.random.default_rng([seed, 1])), faces_right=not actor.walker.faces_right)
    return Actor(other, size=0.75 * actor.size, floor=actor.floor - 0.06, start=0.5)
