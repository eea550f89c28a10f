"""Which image a table's row means, whether the row names a file or only a subject."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import cached_property

from ldlage.data.subjects import subject_key
from ldlage.errors import UserError
from ldlage.images.inputs import SUFFIXES


def _parts(path: str) -> tuple[str, ...]:
    stem, dot, suffix = path.rpartition(".")
    bare = stem if dot + suffix.lower() in SUFFIXES else path
    return tuple(subject_key(part) for part in bare.split("/") if part not in ("", "."))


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


def subjects_in_paths(sources: Sequence[str], keys: Collection[str], table: str) -> list[str]:
    """Each image's subject, from the place in the paths that holds the most IDs of the table."""

    def folder(depth: int) -> Callable[[list[str]], str]:
        return lambda parts: parts[depth] if depth < len(parts) - 1 else ""

    def stem(parts: list[str]) -> str:
        name, dot, suffix = parts[-1].rpartition(".")
        return name if dot + suffix.lower() in SUFFIXES else parts[-1]

    depth = max(source.count("/") for source in sources)
    places = [stem, lambda parts: re.split(r"[-_ .]", parts[-1])[0], *map(folder, range(depth))]
    readings = [[place(source.split("/")) for source in sources] for place in places]
    found = [{subject_key(name) for name in set(reading)} & set(keys) for reading in readings]
    best = max(range(len(places)), key=lambda at: len(found[at]))
    if not found[best]:
        raise UserError(
            f"No ID in {table} is in the name or folder of an image such as {sources[0]}. "
            "Name the column of IDs with --subject-column, or one of file names with --file-column."
        )
    for reading, ids in zip(readings, found, strict=True):
        if len(ids) == len(found[best]):
            for source, one, other in zip(sources, readings[best], reading, strict=True):
                if subject_key(one) != subject_key(other) and {subject_key(one), subject_key(other)} <= ids:
                    raise UserError(f"{source} could show subject {one} or {other}. Add a file column to {table}.")
    return readings[best]
