"""Finds photos that are re-saved, resized or mirrored copies of each other, in about linear time.

This is for photos only: the GEIs of different people are as alike as two copies of a photo.
"""

import math
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from threadpoolctl import threadpool_limits

FREQUENCIES = 16  # of the cosine transform, down and across
SIGNATURE_BYTES = FREQUENCIES**2
MIN_SIMILARITY = (
    0.92  # a cosine; in UTKFace the likeness of different faces ends, and that of copies begins, about here
)
BLACK = 4  # grey levels: a row or column at the edge that is no brighter on average is padding
ROUNDS = 16
BLOCK = 128  # signatures that are compared with each other in one round
CHUNK = 64 * BLOCK  # signatures held as floats at a time

_ACROSS, _DOWN = np.meshgrid(np.arange(FREQUENCIES), np.arange(FREQUENCIES))
_WEIGHTS = np.hypot(_ACROSS, _DOWN).ravel()
_MIRROR = (-1.0) ** _ACROSS.ravel().astype(np.float32)  # mirroring a photo negates its odd frequencies across


def signature(image: np.ndarray) -> bytes:
    """Describes (H, W, C) pixels by their lowest spatial frequencies, as SIGNATURE_BYTES of int8.

    Each is weighted by its frequency. Otherwise the lighting would outweigh the features, and many faces would match.
    """
    grey = image[..., image.shape[2] // 2].astype(np.float32)  # green carries most of the brightness
    grey = grey[_within_padding(grey.mean(axis=1)), _within_padding(grey.mean(axis=0))]
    spectrum = (_cosines(grey.shape[0]) @ grey @ _cosines(grey.shape[1]).T).ravel() * _WEIGHTS
    return np.rint(spectrum * (127 / max(np.abs(spectrum).max(), 1))).astype(np.int8).tobytes()


def find(signatures: Mapping[str, bytes]) -> dict[str, str]:
    """Maps the name of each photo that has near copies to the first name, in sorted order, of its group.

    Each round sorts the photos by a random hash that copies tend to share, and compares only neighbours.
    """
    names = sorted(signatures)
    vectors = np.frombuffer(b"".join(signatures[name] for name in names), np.int8).reshape(-1, SIGNATURE_BYTES)
    groups, rng = np.arange(len(names)), np.random.default_rng(0)
    with threadpool_limits(1, "blas"):  # on a busy machine, threads make these small products many times slower
        for _ in range(ROUNDS if len(names) > 1 else 0):
            order = np.argsort(_hashes(vectors, rng), kind="stable")
            chunks = (order[start : start + CHUNK] for start in range(0, len(order), CHUNK))
            groups = _merge(groups, np.hstack([_matches(vectors[chunk], groups[chunk]) for chunk in chunks]))
    copied = np.bincount(groups)[groups] > 1
    return {names[at]: names[groups[at]] for at in np.flatnonzero(copied)}


def _within_padding(brightness: np.ndarray) -> slice:
    lit = np.flatnonzero(brightness > BLACK)
    return slice(lit[0], lit[-1] + 1) if len(lit) else slice(None)


@lru_cache(maxsize=1024)
def _cosines(size: int) -> np.ndarray:
    """Returns the first rows of the DCT-II matrix, (FREQUENCIES, size)."""
    basis = np.cos(np.pi / size * np.outer(np.arange(FREQUENCIES), np.arange(size) + 0.5))
    basis[0] /= math.sqrt(2)
    return basis.astype(np.float32)


def _unit_length(vectors: np.ndarray) -> np.ndarray:
    floats = vectors.astype(np.float32)
    floats /= np.sqrt(np.einsum("ij,ij->i", floats, floats)).clip(min=1)[:, None]
    return floats


def _hashes(vectors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns (N,) numbers whose bits tell on which side of a random plane each vector lies.

    The planes ignore what mirroring changes. They pass through the median, because aligned faces share a direction.
    """
    planes = rng.standard_normal((SIGNATURE_BYTES, 32), np.float32) * (_MIRROR > 0)[:, None]
    medians = np.median(_unit_length(vectors[:1024]) @ planes, axis=0)
    sides = (_unit_length(vectors[start : start + CHUNK]) @ planes > medians for start in range(0, len(vectors), CHUNK))
    return np.concatenate([np.packbits(bits, axis=1).view(">u4")[:, 0] for bits in sides])


def _matches(vectors: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns (2, M) pairs of groups to join: at most one for each vector, with a match in its own block."""
    found = [np.empty((2, 0), groups.dtype)]
    floats = _unit_length(vectors)
    even, odd = floats[:, _MIRROR > 0], floats[:, _MIRROR < 0]
    for start in range(0, len(vectors), BLOCK):
        block = slice(start, start + BLOCK)
        similarity = even[block] @ even[block].T + np.abs(odd[block] @ odd[block].T)  # the better of plain and mirrored
        new = (similarity > MIN_SIMILARITY) & (groups[block, None] != groups[block])
        matched = new.any(axis=1)
        found.append(np.stack([groups[block][matched], groups[block][new[matched].argmax(axis=1)]]))
    return np.hstack(found)


def _merge(groups: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Joins pairs of groups. A group's number is the position of its first member.

    scipy's `connected_components` would do, but takes as long to import as 10,000 photos take to search.
    """
    while (pairs := pairs[:, pairs[0] != pairs[1]]).size:
        parent = np.arange(len(groups))
        np.minimum.at(parent, pairs.max(axis=0), pairs.min(axis=0))
        while (parent[parent] != parent).any():
            parent = parent[parent]
        groups, pairs = parent[groups], parent[pairs]
    return groups
