"""Which image a path in a table or list means."""

from collections.abc import Collection
from functools import cached_property

from ldlage.data.subjects import subject_key
from ldlage.ingest.patterns import stem


def _parts(path: str) -> tuple[str, ...]:
    return tuple(subject_key(part) for part in stem(path).split("/") if part not in ("", "."))


class FileFinder:
    """A table's path and an image's agree if one ends with the other, whatever the case, zeros and suffix."""

    def __init__(self, sources: Collection[str]) -> None:
        self._sources = set(sources)

    def find(self, path: str) -> list[str]:
        if path in self._sources:
            return [path]
        parts = _parts(path)
        found = self._by_ending.get(parts, [])
        for start in range(1, len(parts)):
            found = found or self._by_ending.get(("/", *parts[start:]), [])
        whole = self._by_ending.get(("/", *parts)) or found
        return [source for source in whole if source.lower().endswith(path[path.rfind(".") :].lower())] or whole

    @cached_property
    def _by_ending(self) -> dict[tuple[str, ...], list[str]]:
        endings: dict[tuple[str, ...], list[str]] = {}
        for source in sorted(self._sources):
            parts = ("/", *_parts(source))
            for start in range(len(parts)):
                if len(same := endings.setdefault(parts[start:], [])) < 3:  # enough to show that it is ambiguous
                    same.append(source)
        return endings
