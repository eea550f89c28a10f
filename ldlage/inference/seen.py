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


class Seen(BaseModel):
    salt: str = ""
    subjects: list[str] = []
    images: list[str] = []

    def adding(self, subjects: Iterable[str], digests: Iterable[str]) -> Self:
        """A model that is made from another has seen what that one has, so it keeps the salt."""
        salt = self.salt or secrets.token_hex(16)
        return type(self)(
            salt=salt,
            subjects=sorted({*self.subjects, *_hashes(salt, map(subject_key, subjects))}),
            images=sorted({*self.images, *_hashes(salt, digests)}),
        )

    def of_images(self) -> Self:
        """For data whose IDs name other people."""
        return self.model_copy(update={"subjects": []})

    def knows(self, rows: "pd.DataFrame") -> np.ndarray:
        """For rows of a data set's index."""
        return np.logical_or(self.knows_subjects(rows["subject"]), self.knows_images(rows["digest"]))

    def knows_subjects(self, subjects: Iterable[str]) -> list[bool]:
        return list(map(set(self.subjects).__contains__, _hashes(self.salt, map(subject_key, subjects))))

    def knows_images(self, digests: Iterable[str]) -> list[bool]:
        return list(map(set(self.images).__contains__, _hashes(self.salt, digests)))


def _hashes(salt: str, names: Iterable[str]) -> list[str]:
    return [hashlib.blake2b(name.encode(), key=salt.encode(), digest_size=8).hexdigest() for name in names]
