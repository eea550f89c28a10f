"""Whom a model has seen, as salted hashes, so that evaluation can leave them out."""

import hashlib
import secrets
from collections.abc import Iterable
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import BaseModel

from ldlage.data.subjects import subject_key

if TYPE_CHECKING:
    import pandas as pd

    from ldlage.data.dataset import Manifest


class Seen(BaseModel):
    salt: str = ""
    subjects: list[str] = []
    images: list[str] = []
    # For each data set that was declared to show other people, by fingerprint: the only subjects that count there.
    subjects_by_dataset: dict[str, list[str]] = {}

    def adding(self, rows: "pd.DataFrame", data: "Manifest", other_people: bool = False) -> Self:
        """Adds rows of a data set's index. Nobody is forgotten: a model has seen all that its parent has."""
        salt = self.salt or secrets.token_hex(16)
        new = _hashes(salt, map(subject_key, rows["subject"])) if data.has_subject_ids else []
        by_dataset: dict[str, list[str]] = ({data.fingerprint: []} if other_people else {}) | self.subjects_by_dataset
        for fingerprint, known in by_dataset.items():
            if fingerprint == data.fingerprint or not other_people:
                by_dataset[fingerprint] = sorted({*known, *new})
        images = sorted({*self.images, *_hashes(salt, {*rows["digest"], *rows["copy_group"]})})
        return type(self)(
            salt=salt, subjects=sorted({*self.subjects, *new}), images=images, subjects_by_dataset=by_dataset
        )

    def knows(self, rows: "pd.DataFrame", data: "Manifest", other_people: bool = False) -> np.ndarray:
        """Marks the rows of a data set's index whose subject, image or near copy was seen. -> (N,) bool."""
        subjects = self.subjects_by_dataset.get(data.fingerprint, [] if other_people else self.subjects)
        by_subject = self._among(map(subject_key, rows["subject"]), subjects if data.has_subject_ids else [])
        return np.logical_or.reduce([by_subject, *(self.knows_images(rows[name]) for name in ("digest", "copy_group"))])

    def knows_subjects(self, subjects: Iterable[str]) -> list[bool]:
        return self._among(map(subject_key, subjects), self.subjects)

    def knows_images(self, digests: Iterable[str]) -> list[bool]:
        return self._among(digests, self.images)

    def _among(self, names: Iterable[str], hashes: list[str]) -> list[bool]:
        return list(map(set(hashes).__contains__, _hashes(self.salt, names)))


def _hashes(salt: str, names: Iterable[str]) -> list[str]:
    return [hashlib.blake2b(name.encode(), key=salt.encode(), digest_size=8).hexdigest() for name in names]
