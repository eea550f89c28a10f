"""Synthetic walkers: jointed figures seen from the side, whose shape and gait follow an apparent age.

Apparent age scatters around true age, and nothing else in a figure depends on true age. So no model can beat one
that reads the apparent age exactly, and `best_possible_mae` is that model's error.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

# OULP-Age's share of subjects in each range of ages.
AGE_SHARES = {
    (2, 5): 2.5, (6, 12): 21.7, (13, 19): 13.5, (20, 29): 24.1, (30, 39): 15.4,
    (40, 49): 15.4, (50, 59): 4.3, (60, 69): 2.1, (70, 90): 1.0,
}  # fmt: skip
AGES = np.arange(2, 91)
PRIOR = np.concatenate([np.full(b - a + 1, share / (b - a + 1)) for (a, b), share in AGE_SHARES.items()]) / 100
FRAME = (176, 144)  # height, width
SUBPIXEL_BITS = 4


def scatter(age: ArrayLike) -> np.ndarray:
    """Returns the standard deviation of log(apparent age / age): about half a year at 6, and eight years at 40."""
    return np.interp(np.asarray(age, float), [12, 25], [0.09, 0.2])


def best_possible_mae() -> float:
    """Returns the expected error of the posterior median of age, given the apparent age."""
    log_apparent = np.linspace(0, 5.5, 2000)[:, None]
    joint = PRIOR * np.exp(-0.5 * ((log_apparent - np.log(AGES)) / scatter(AGES)) ** 2) / scatter(AGES)
    error_of_each_answer = joint @ np.abs(AGES[:, None] - AGES) / joint.sum()
    return float(error_of_each_answer.min(axis=1).sum())


@dataclass(frozen=True)
class Walker:
    """One synthetic person's age, build and way of walking."""

    age: int
    apparent_age: float
    female: bool
    girth: float
    arm_swing: float
    hair: float  # length, in heads
    bag: float  # depth, in statures
    stature: float  # pixels
    phase: float
    faces_right: bool

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Walker":
        age, female = int(rng.choice(AGES, p=PRIOR)), bool(rng.random() < 0.5)
        return cls(
            age=age,
            apparent_age=float(age * np.exp(scatter(age) * rng.normal())),
            female=female,
            girth=float(np.exp(0.07 * rng.normal())),
            arm_swing=rng.uniform(0.15, 0.42),
            hair=rng.uniform(0.3, 1.0) if female else 0.0,
            bag=rng.uniform(0.03, 0.06) if rng.random() < 0.12 else 0.0,
            stature=rng.uniform(140, 164),
            phase=rng.random(),
            faces_right=bool(rng.random() < 0.5),
        )

    def by_age(self, curve: dict[float, float]) -> float:
        """Reads a curve of age against some measure at this walker's apparent age."""
        return float(np.interp(self.apparent_age, list(curve), list(curve.values())))

    @property
    def period_seconds(self) -> float:
        return self.by_age({2: 0.7, 10: 0.92, 18: 1.04, 90: 1.16})


def film(walker: Walker, fps: float = 25, periods: float = 1.4) -> np.ndarray:
    """Draws (frames, 176, 144) masks of 0 and 255, from a camera that follows the walker."""
    period = fps * walker.period_seconds
    parts = _pose(walker, walker.phase + np.arange(round(periods * period)) / period)
    ground = np.min([part.imag.min(axis=1) for part in parts], axis=0)[:, None]
    outlines = []
    for part in parts:
        x = FRAME[1] / 2 + part.real * walker.stature * (1 if walker.faces_right else -1)
        y = FRAME[0] - 6 - (part.imag - ground) * walker.stature
        outlines.append(np.rint(np.stack([x, y], axis=-1) * 2**SUBPIXEL_BITS).astype(np.int32))
    frames = np.zeros((len(ground), *FRAME), np.uint8)
    for number, frame in enumerate(frames):
        for outline in outlines:
            cv2.fillPoly(frame, [outline[number]], (255,), shift=SUBPIXEL_BITS)
    return frames


def _pose(walker: Walker, phase: np.ndarray) -> list[np.ndarray]:
    """Returns outlines, each (frames, points), as complex numbers: forward + up * i from the hip, in statures."""
    head = 1 / walker.by_age({1: 5.0, 3: 5.8, 10: 6.8, 14: 7.6, 20: 7.9})
    leg = walker.by_age({1: 0.40, 6: 0.46, 14: 0.51, 20: 0.52})
    stoop = walker.by_age({1: -0.02, 16: 0.01, 40: 0.09, 65: 0.2, 120: 0.5})
    belly = walker.by_age({1: 0.016, 8: 0.004, 16: 0.0, 30: 0.008, 55: 0.024, 120: 0.034})
    stride = walker.by_age({1: 0.38, 16: 0.41, 45: 0.35, 70: 0.28, 120: 0.17})
    girth, trunk = walker.girth * walker.by_age({1: 1.2, 12: 1.0}), 1 - leg - head

    phase = phase[:, None]
    sway = 0.012 * np.sin(4 * np.pi * phase)
    rise = np.array([-0.14, 0.0, 0.18, 0.38, 0.62, 0.8, 0.91, 1.0, 1.15])  # seat to nape, in trunks
    spine = 1j * trunk * rise * np.exp(-1j * (stoop * (0.4 + 0.6 * rise**2) + sway))
    front = np.array([0.04, 0.056, 0.06, 0.06, 0.064, 0.054, 0.035, 0.024, 0.024]) * girth
    front += belly * np.array([0, 0.5, 1.1, 1, 0.4, 0, 0, 0, 0]) + 0.008 * walker.female * (rise == 0.62)
    back = np.array([0.045, 0.07, 0.064, 0.056, 0.066, 0.064, 0.048, 0.03, 0.03]) * girth
    neck, shoulder = spine[:, 7:8], spine[:, 5:6] - 0.012
    skull = neck + (0.04 + 0.5j) * head * np.exp(-1.5j * stoop)
    parts = [np.hstack([spine + front, (spine - back)[:, ::-1]]), _oval(skull, 0.43 * head, 0.52 * head)]
    if walker.hair:
        parts.append(_oval(skull - head * (0.28 + 0.3j * walker.hair), 0.24 * head, head * (0.3 + 0.35 * walker.hair)))
    if walker.bag:
        parts.append(_oval(spine[:, 4:5] - 0.075 - 0.02j, walker.bag, 0.11))
    for side in (phase, phase + 0.5):  # phase 0 is heel strike
        parts += _leg(side % 1, leg, stride, girth)
        swing = -walker.arm_swing * np.cos(2 * np.pi * side) - 0.03
        forearm = 1.35 * swing + 0.38
        parts.append(_limb(shoulder, [(0.17, swing), (0.14, forearm), (0.08, forearm)], [30, 26, 17, 12], girth))
    return parts


def _leg(phase: np.ndarray, length: float, stride: float, girth: float) -> list[np.ndarray]:
    def bump(at: float, width: float) -> np.ndarray:
        return np.exp((np.cos(2 * np.pi * (phase - at)) - 1) / (2 * np.pi * width) ** 2)

    thigh = stride * (0.85 * np.cos(2 * np.pi * (phase - 0.01)) + 0.15 + 0.45 * bump(0.82, 0.09))
    shin = thigh - 0.05 - stride * (0.55 * bump(0.15, 0.08) + 2.5 * bump(0.72, 0.11))
    pitch = stride * (0.8 * bump(0.98, 0.06) - 2.6 * bump(0.66, 0.09))
    bone = (length - 0.04) / 2
    ankle = -1j * bone * (np.exp(1j * thigh) + np.exp(1j * shin))
    shoe = np.array([-0.025 + 0.015j, -0.036 - 0.04j, 0.1 - 0.04j, 0.104 - 0.02j, 0.05 - 0.004j, 0.02 + 0.02j])
    bones = [(bone, thigh), (0.4 * bone, shin), (0.6 * bone, shin)]
    return [_limb(np.zeros_like(ankle), bones, [58, 38, 37, 23], girth), ankle + shoe * np.exp(1j * pitch)]


def _limb(root: np.ndarray, bones: list[tuple[float, np.ndarray]], radii: list[int], girth: float) -> np.ndarray:
    """Returns the outline of a limb, (frames, points).

    Bones are (length, angle forward of straight down); radii are at the joints, in thousandths of a stature.
    """
    turns = np.hstack([np.exp(1j * angle) for _, angle in bones])
    joints = np.hstack([root, root - 1j * np.cumsum(turns * [length for length, _ in bones], axis=1)])
    across = (np.hstack([turns[:, :1], turns]) + np.hstack([turns, turns[:, -1:]])) / 2 * radii * girth / 1000
    return np.hstack([joints + across, (joints - across)[:, ::-1]])


def _oval(centre: np.ndarray, half_width: float, half_height: float) -> np.ndarray:
    around = np.linspace(0, 2 * np.pi, 18, endpoint=False)
    return centre + half_width * np.cos(around) + 1j * half_height * np.sin(around)
