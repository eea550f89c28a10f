"""Subjects' IDs, and seeded choices among them that depend on neither row order nor a library's random numbers."""

import hashlib
import unicodedata
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


def subject_key(subject: str) -> str:
    """Reduces an ID to what its spellings share: spreadsheets drop leading zeros, and people vary the letter case."""
    key = unicodedata.normalize("NFKC", subject).casefold()
    return key.lstrip("0") or "0" if key.isdigit() else key


def isin(names: "pd.Series", known: Iterable[object]) -> "pd.Series":
    """Does `names.isin(known)`, which pandas makes slow for many values when it keeps text in Arrow."""
    return names.astype(object).isin(set(known))


def shuffle_key(purpose: str, seed: int, name: str) -> bytes:
    """Returns a key that sorts into a seeded random order."""
    return hashlib.blake2b(f"{purpose}:{seed}:{name}".encode(), digest_size=8).digest()


def shuffled(subjects: Iterable[str], purpose: str, seed: int) -> list[str]:
    return sorted(set(subjects), key=lambda subject: shuffle_key(purpose, seed, subject_key(subject)))
