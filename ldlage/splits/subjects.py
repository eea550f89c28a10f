"""Seeded choices of whole subjects, which depend on neither the order of rows nor a library's random numbers."""

import hashlib
import unicodedata
from collections.abc import Iterable


def subject_key(subject: str) -> str:
    """What two spellings of one ID share: spreadsheets drop leading zeros, and people vary the letter case."""
    key = unicodedata.normalize("NFKC", subject).casefold()
    return key.lstrip("0") or "0" if key.isdigit() else key


def lot(purpose: str, seed: int, name: str) -> bytes:
    """Sorting by this shuffles."""
    return hashlib.blake2b(f"{purpose}:{seed}:{name}".encode(), digest_size=8).digest()


def shuffled(subjects: Iterable[str], purpose: str, seed: int) -> list[str]:
    return sorted(set(subjects), key=lambda subject: lot(purpose, seed, subject_key(subject)))
