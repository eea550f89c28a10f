"""Whom a model has seen, as salted hashes, so that evaluation can leave them out."""

import hashlib
import secrets
from collections.abc import Iterable
from typing import Self

from pydantic import BaseModel

from ldlage.data.subjects import subject_key


class Seen(BaseModel):
    salt: str
    subjects: list[str]
    images: list[str]

    @classmethod
    def of(cls, subjects: Iterable[str], digests: Iterable[str]) -> Self:
        salt = secrets.token_hex(16)
        keys = map(subject_key, subjects)
        return cls(salt=salt, subjects=sorted(set(_hashes(salt, keys))), images=sorted(set(_hashes(salt, digests))))

    def knows_subjects(self, subjects: Iterable[str]) -> list[bool]:
        return list(map(set(self.subjects).__contains__, _hashes(self.salt, map(subject_key, subjects))))

    def knows_images(self, digests: Iterable[str]) -> list[bool]:
        return list(map(set(self.images).__contains__, _hashes(self.salt, digests)))


def _hashes(salt: str, names: Iterable[str]) -> list[str]:
    return [hashlib.blake2b(name.encode(), key=salt.encode(), digest_size=8).hexdigest() for name in names]
