"""Ways to spoil photos, as examples of what the unfamiliar flag must catch. Each takes and gives (N, H, W, C) uint8."""

import cv2
import numpy as np

LOOSE_SCALES = (0.5, 0.7)
BORDERS = (cv2.BORDER_CONSTANT, cv2.BORDER_TRANSPARENT, cv2.BORDER_REFLECT, cv2.BORDER_REPLICATE)


def negative(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return 255 - pixels


def upside_down(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return pixels[:, ::-1].copy()


def loose(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shrinks each photo. Around it lies a plain grey, another photo upside down, its reflection or its own edge."""
    frames, size = upside_down(np.roll(pixels, 1, axis=0), rng), pixels.shape[2:0:-1]
    for image, frame in zip(pixels, frames, strict=True):
        scale = rng.uniform(*LOOSE_SCALES)
        corner = (1 - scale) * rng.uniform(0.35, 0.65, 2) * size
        matrix = np.column_stack([scale * np.eye(2), corner])
        image = cv2.GaussianBlur(image, (3, 3), 0.6)  # or aliasing would give the fault away
        cv2.warpAffine(image, matrix, size, frame, cv2.INTER_LINEAR, rng.choice(BORDERS), [rng.uniform(0, 255)] * 3)
    return frames


CORRUPTIONS = (negative, upside_down, loose)
