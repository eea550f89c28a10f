"""From a fixed camera's video to one person's GEI."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ldlage.errors import BadInput
from ldlage.images import foreground, silhouettes, tracks
from ldlage.images.background import MOVING, Background
from ldlage.images.bodies import HEIGHT, Body
from ldlage.images.sheet import ContactSheet
from ldlage.images.silhouettes import MIN_FRAMES, Gait
from ldlage.images.video import Video

SAMPLES = 40  # frames, for the background
MIN_SPEED = 0.15  # statures a second; a usual walk has 0.8
MAX_APPROACH = 0.22  # growth in log height for each stature of travel: about 40 degrees off the side, at 4 statures
MAX_STRIDE = 1.2  # statures in a gait period: a brisk walk has 1, and a figure without its legs twice its own
MAX_WALKS = 32
CLEAR_LEAD = 1.15  # of the main walker's prominence over anyone else's
MIN_SECONDS = 0.8  # a pass that is shorter, and gives no GEI, is not counted as somebody's walk
NOBODY = (
    "nobody crosses the view: someone stands still, walks on the spot or is followed by the camera, or they are too "
    "small, too like the background, or sideways in the picture"
)


@dataclass(frozen=True)
class Walk:
    """One pass of one person across the view."""

    gait: Gait | str  # or why there is none
    start: float
    end: float
    rightward: bool
    soles: float  # in pixels from the top, which is more for someone nearer
    colours: np.ndarray
    prominence: float  # the square of their height in pixels, times seconds in view

    def may_be_of(self, other: "Walk") -> bool:
        """Tells whether two passes may be one person's."""
        apart = self.end < other.start or other.end < self.start
        return apart and tracks.colour_distance(self.colours, other.colours) < tracks.SAME_COLOUR

    def may_be_before(self, other: "Walk") -> bool:
        """Tells whether this walker, of whom only a part is made out, is nearer than another and about as long in view.

        What keeps pace with the other is their reflection in the floor.
        """
        keeps_pace = self.rightward == other.rightward and abs(self.start - other.start) < 1
        as_long = self.end - self.start > 0.5 * (other.end - other.start)
        return isinstance(self.gait, str) and self.soles > other.soles and as_long and not keeps_pace

    def __str__(self) -> str:
        return f"walks {'right' if self.rightward else 'left'} from {self.start:.1f} s"


def gait_of(video: Video, walker: int | None = None, sheet: ContactSheet | None = None) -> Gait:
    """Returns the GEI of the person who is largest and longest in view, or of the `walker`th to appear."""
    samples = video.sample(SAMPLES)
    if all(np.mean((sample[::4, ::4] < 32) | (sample[::4, ::4] > 223)) > 0.97 for sample in samples):
        return silhouettes.gait_energy(((time, frame[..., 1]) for time, frame in video.frames()), sheet)
    background = Background.of(samples)
    del samples

    walks: list[Walk] = []
    cause = NOBODY
    for track in tracks.follow(_figures(video, background, sheet)):
        walks = sorted([*walks, *_walks(track)], key=lambda walk: -walk.prominence)[:MAX_WALKS]
        if track.seen - track.bodies[0].time > MIN_SECONDS:
            cause = _why_no_pass(track.bodies) or cause
    if not walks:
        raise BadInput(cause)
    return _choose(walks, walker)


def _figures(
    video: Video, background: Background, sheet: ContactSheet | None
) -> Iterator[tuple[float, list[foreground.Figure]]]:
    moved = frames = 0
    for frames, (time, frame) in enumerate(video.frames(), start=1):  # noqa: B007
        aligned = background.view.align(frame) if frame.shape == background.view.picture.shape else None
        figures = [] if aligned is None else foreground.find_figures(time, aligned, background)
        moved += aligned is None
        if sheet:
            sheet.add(frame if aligned is None else aligned, [figure.body for figure in figures])
        yield time, figures
    if moved > 0.4 * frames:
        raise BadInput(MOVING)


def _walks(track: tracks.Track) -> Iterator[Walk]:
    within = [body for body in track.bodies if not body.cut_at_side]
    for bodies in _passes(within) if len(within) >= MIN_FRAMES else []:
        first, last = bodies[0], bodies[-1]
        try:
            gait: Gait | str = _gait(bodies)
        except BadInput as error:
            gait = str(error)
        prominence = float(np.median([body.height for body in bodies])) ** 2 * (last.time - first.time)
        soles = float(np.median([body.top + body.height for body in bodies]))
        if isinstance(gait, Gait) or last.time - first.time >= MIN_SECONDS or len(bodies) > len(within) / 2:
            yield Walk(gait, first.time, last.time, last.centre > first.centre, soles, track.colours, prominence)


def _why_no_pass(bodies: Sequence[Body]) -> str | None:
    if 2 * sum(body.cut_at_side for body in bodies) > len(bodies) and np.ptp([body.centre for body in bodies]) > 50:
        return silhouettes.CUT_OFF
    first, last = (np.median([body.height for body in part]) for part in (bodies[:5], bodies[-5:]))
    return silhouettes.FRONTAL if abs(np.log(first / last)) > 0.15 else None


def _passes(bodies: Sequence[Body]) -> Iterator[list[Body]]:
    """Yields the stretches of steady walking in one direction, without the standing and turning between them."""
    time, centre, height = np.array([(body.time, body.centre, body.height) for body in bodies]).T
    before, after = (np.clip(time + shift, time[0], time[-1]) for shift in (-0.25, 0.25))
    speed = (np.interp(after, time, centre) - np.interp(before, time, centre)) / (after - before) / height
    if not (moving := np.abs(speed) > MIN_SPEED).any():
        return
    heading = np.sign(speed) * (moving & (np.abs(speed) > 0.55 * np.median(np.abs(speed[moving]))))
    for way, run in itertools.groupby(range(len(bodies)), heading.__getitem__):
        if way and len(stretch := [bodies[at] for at in run]) >= MIN_FRAMES:
            yield stretch


def _gait(bodies: list[Body]) -> Gait:
    whole = [body for body in bodies if not (body.meets_top or body.meets_bottom)]
    if 2 * len(whole) < len(bodies):
        raise BadInput(silhouettes.CUT_OFF)
    travel = np.array([body.centre for body in whole]) / np.median([body.height for body in whole])
    if abs(np.polyfit(travel, np.log([body.height for body in whole]), 1)[0]) > MAX_APPROACH:
        raise BadInput(silhouettes.FRONTAL)
    masks = np.stack([body.image for body in whole]) > 127
    if _are_two_people(masks):
        raise BadInput("two people overlap for the whole walk")

    # Head and trunk hardly change in a walk. Where they do, someone or something else is in the way.
    upper = masks[:, : HEIGHT // 2]
    usual = upper.mean(axis=0)
    strays = (upper & (usual < 0.15)) | (~upper & (usual > 0.85))
    clear = strays.sum(axis=(1, 2)) < 0.15 * usual.sum()
    kept = [body if keep else None for body, keep in zip(whole, clear, strict=True)]
    gait = silhouettes.average(kept, [body.time for body in whole], travels=True)
    has_gaps = gait.image[HEIGHT // 5 : round(0.58 * HEIGHT)].max(axis=1).min() < 200  # trunk and hips never move away
    seconds = [body.time for body in whole]
    stride = abs(np.polyfit(seconds, travel, 1)[0]) * gait.period * np.median(np.diff(seconds))
    if has_gaps or stride > MAX_STRIDE:
        raise BadInput("part of the walker is too like the background, or they run; film a walk before another one")
    return gait


def _are_two_people(masks: np.ndarray) -> bool:
    """Tells by (N, 128, 88) silhouettes that often have a third shin or a second head. A stick is too thin to count."""

    def runs(row: int, thickness: int) -> np.ndarray:
        thick = np.lib.stride_tricks.sliding_window_view(masks[:, row], thickness, axis=1).all(axis=2)
        return (np.diff(thick.astype(int), axis=1, prepend=0) == 1).sum(axis=1)

    too_deep = np.median(masks[:, HEIGHT // 4 : HEIGHT // 3].sum(axis=2)) > 0.32 * HEIGHT
    return bool(too_deep or np.mean(runs(round(0.82 * HEIGHT), 4) > 2) > 0.1 or np.mean(runs(9, 6) > 1) > 0.3)


def _choose(walks: Sequence[Walk], walker: int | None) -> Gait:
    """Takes walks by falling prominence. If the main walker gives no GEI, nobody else takes their place."""
    people: list[list[Walk]] = []
    for walk in walks:
        same = next((own for own in people if all(map(walk.may_be_of, own))), None)
        if same:
            same.append(walk)
        else:
            people.append([walk])

    def prominence(own: Sequence[Walk]) -> float:
        return sum(walk.prominence for walk in own)

    main, *others = sorted(people, key=prominence, reverse=True)
    in_order = sorted(people, key=lambda own: min(walk.start for walk in own))
    listed = "; ".join(f"{number} {own[0]}" for number, own in enumerate(in_order[:6], start=1))
    if walker is not None:
        if not 1 <= walker <= len(people):
            raise BadInput(f"it has no walker {walker}: {listed}")
        main = in_order[walker - 1]
    elif any(prominence(main) < CLEAR_LEAD * prominence(own) or own[0].may_be_before(main[0]) for own in others):
        raise BadInput(
            f"{len(people)} people walk in it, and none is clearly the main one ({listed}). "
            "Choose with `ldlage gei --walker N`"
        )
    walk = next((walk for walk in main if isinstance(walk.gait, Gait)), main[0])
    if isinstance(walk.gait, str):
        raise BadInput(f"for the one of {len(people)} people who {walk}, {walk.gait}" if others else walk.gait)
    note = f"{len(people)} people walk in it, and this is the one who {walk}"
    return replace(walk.gait, note=note if others else None)
