"""Follows each person through a video, and keeps only the frames in which they are seen alone."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ldlage.images.bodies import Body
from ldlage.images.foreground import Figure

LOST_SECONDS = 0.5  # without any sight of a person
HIDDEN_SECONDS = 3.0  # behind or before someone else
MAX_BODIES = 640  # of a track, which is 20 s; a longer one goes on as a new one
MAX_TRACKS = 32
SETTLED = 4  # frames, after which a track is more than a flicker
SAME_COLOUR = 0.2  # mean difference in log brightness


@dataclass(eq=False)
class Track:
    bodies: list[Body]
    colours: np.ndarray
    seen: float  # when last, alone or not

    def misfit(self, figure: Figure) -> float:
        """Measures how far a figure is from this person's expected place, size and colours. Over 1, it is not them."""
        body, last = figure.body, self.bodies[-1]
        slack = 0.25 + 0.35 * (body.time - last.time)
        entering = last.cut_at_side or body.cut_at_side
        return max(
            abs(body.centre - self._centre(body.time)) / (slack * last.height),
            abs(body.top - last.top) / (0.8 * slack * last.height),
            abs(np.log(body.height / last.height)) / (0.6 * slack),
            0 if entering else colour_distance(self.colours, figure.colours) / (1.5 * SAME_COLOUR),
        )

    def may_be_in(self, figure: Figure) -> bool:
        """Tells whether this person's expected place overlaps a figure."""
        body, last = figure.body, self.bodies[-1]
        centre, reach = self._centre(body.time), 0.1 * last.height
        level = body.top < last.top + last.height and last.top < body.top + body.height
        return len(self.bodies) >= SETTLED and level and figure.left - reach < centre < figure.right + reach

    def add(self, figure: Figure) -> None:
        rate = 1 if self.bodies[-1].cut_at_side else max(0.1, 1 / len(self.bodies))
        self.colours = self.colours + rate * (figure.colours - self.colours)
        self.bodies.append(figure.body)

    def _centre(self, time: float) -> float:
        recent = [body for body in self.bodies[-12:] if not body.cut_at_side] or self.bodies[-1:]
        first, last = recent[0], recent[-1]
        speed = (last.centre - first.centre) / (last.time - first.time) if len(recent) > 2 else 0
        return last.centre + speed * (time - last.time)


def colour_distance(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.abs(np.log((one + 30) / (other + 30))).mean())


def follow(frames: Iterable[tuple[float, Sequence[Figure]]]) -> Iterator[Track]:
    """Yields each track when it ends, so that only those in view are held."""
    tracks: list[Track] = []
    for time, figures in frames:
        _extend(tracks, time, figures)
        ended = [
            track
            for track in tracks
            if time - track.seen > LOST_SECONDS
            or time - track.bodies[-1].time > HIDDEN_SECONDS
            or len(track.bodies) >= MAX_BODIES
        ]
        tracks = [track for track in tracks if track not in ended]
        yield from ended
    yield from tracks


def _extend(tracks: list[Track], time: float, figures: Sequence[Figure]) -> None:
    owners: dict[int, Track] = {}
    pairs = [(track.misfit(figure), at, track) for track in tracks for at, figure in enumerate(figures)]
    for misfit, at, track in sorted(pairs, key=lambda pair: (len(pair[2].bodies) < SETTLED, pair[0])):
        if misfit <= 1 and at not in owners and track not in owners.values():
            owners[at] = track
    unseen = [track for track in tracks if track not in owners.values()]
    for at, figure in enumerate(figures):
        owner = owners.get(at)
        inside = [track for track in unseen if track.may_be_in(figure)] + ([owner] if owner else [])
        if len(inside) > 1:  # they overlap, so the figure is nobody's
            for track in inside:
                track.seen = time
        elif owner:
            owner.add(figure)
            owner.seen = time
        elif len(tracks) < MAX_TRACKS:
            tracks.append(Track([figure.body], figure.colours, time))
