"""Where in the paths a label stands, when no pattern says: a folder, the name, its first word, or a number in one."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from ldlage.errors import UserError
from ldlage.ingest.ids import id_key
from ldlage.ingest.patterns import stem

SAMPLE = 300  # paths, by which the places are found
MAX_NUMBERS = 6  # in one name
NEARLY_ALL = 0.9
FAR_MORE = 4  # times as many IDs as another place holds
NAME = 1000  # the depth of a file's own name, which is below every folder
WHOLE, FIRST_WORD = r"(.*)", r"([^-_ .]*)"


@dataclass(frozen=True, order=True)
class Place:
    depth: int
    number: int = 0  # the label is this number in the name, from 1; or else what `piece` takes from its start
    piece: str = WHOLE

    def read(self, paths: Sequence[str]) -> list[str]:
        """Returns what each path has in this place; empty if nothing."""
        names = [self._name(path) for path in paths]
        if not self.number and self.piece == WHOLE:
            return names
        match = self._regex().match
        return [found[1] if (found := match(name)) else "" for name in names]

    def pattern(self, paths: Sequence[str], label: str = "subject") -> str:
        """Returns a pattern that names this place."""
        path = next(path for path in paths if self.read([path])[0])
        name = self._name(path)
        start, end = found.span(1) if (found := self._regex().match(name)) else (0, len(name))
        before, after = re.sub(r"\d+", "#", name[:start]), name[end : end + 1] + "*" if name[end:] else ""
        return f"{before}{{{label}}}{after}" + "/*" * max(0, path.count("/") - self.depth)

    def _name(self, path: str) -> str:
        if self.depth == NAME:
            return stem(path.rpartition("/")[2])
        parts = path.split("/", self.depth + 1)
        return parts[self.depth] if len(parts) > self.depth + 1 else ""

    def _regex(self) -> re.Pattern[str]:
        return re.compile(rf"\D*(?:\d+\D+){{{self.number - 1}}}(\d+)" if self.number else self.piece)


def find(paths: Sequence[str], numbers: bool = True) -> list[Place]:
    """Returns the places that the paths have, from left to right, less those that only repeat another."""
    sample = paths[:: len(paths) // SAMPLE + 1]
    depths = [*range(max((path.count("/") for path in paths), default=0)), NAME]
    every = [*map(Place, depths), Place(NAME, piece=FIRST_WORD)]
    every += [Place(depth, number) for depth in depths for number in range(1, MAX_NUMBERS + 1) if numbers]
    distinct: dict[tuple[int, tuple[str, ...]], Place] = {}
    for place in every:
        if any(values := place.read(sample)) or not place.number:
            distinct.setdefault((place.depth, tuple(values)), place)
    return sorted(distinct.values())


@dataclass(frozen=True)
class _Reading:
    """How well one place explains a table's IDs."""

    place: Place
    values: list[str]
    keys: list[str]  # of each image; empty where its value is no ID of the table
    ids: int
    images: int
    padded_alike: bool  # it spells IDs with the table's own leading zeros, which rarely happens by chance

    def beats(self, other: "_Reading", listed: int) -> bool:
        """Whether this reading is clearly the better. Subjects' images in numbered folders need more evidence."""
        spelling = self.padded_alike - other.padded_alike
        explains_table = self.ids >= NEARLY_ALL * listed
        if self.place > other.place:
            explains_images = self.images >= NEARLY_ALL * len(self.keys)
            return explains_table and explains_images and self.ids >= (2 if spelling > 0 else FAR_MORE) * other.ids
        if self.ids >= FAR_MORE * other.ids or (spelling > 0 and 2 * self.ids >= listed):
            return True
        better = (self.ids, self.images, not self.place.number) > (other.ids, other.images, not other.place.number)
        return explains_table and better and (spelling >= 0 or self.ids >= 2 * other.ids)


def subjects(paths: Sequence[str], ids: Sequence[str], table: str, walks: bool) -> tuple[list[str], str]:
    """Returns each path's subject and a pattern for its place, if one place explains the IDs better than all others."""
    listed = {id_key(name) for name in ids} - {""}
    padded = {name for name in ids if name[:1] == "0" and len(name) > 1}

    def reading(place: Place) -> _Reading:
        values = place.read(paths)
        known = {value: key for value in set(values) if (key := id_key(value)) in listed}
        keys = [known.get(value, "") for value in values]
        return _Reading(
            place, values, keys, len({*known.values()}), len(keys) - keys.count(""), bool(padded & {*known})
        )

    def option(found: _Reading) -> str:
        return found.place.pattern(paths) + ("/*" if walks else "")

    sample = paths[:: len(paths) // SAMPLE + 1]
    hits = {place: sum(id_key(value) in listed for value in place.read(sample)) for place in find(paths)}
    clear = 2 * max(hits.values()) > len(sample)  # then a place without one ID in the sample is not worth reading
    readings = sorted((reading(place) for place in hits if hits[place] or not clear), key=lambda found: -found.ids)
    whole = [found for found in readings if not found.place.number and found.ids]
    if not whole:
        way_out = f"If it is a part of one, pass --pattern '{option(readings[0])}'. " if readings[0].ids else ""
        raise UserError(
            f"No ID in {table} is the name or folder of an image such as {paths[0]}. {way_out}"
            "Name the column of IDs with --subject-column, or one of file names with --file-column."
        )
    best = whole[0]
    whole = [found for found in whole if 2 * found.ids >= best.ids or 2 * found.images >= best.images]
    # A number within a name, as in visit2, is never taken for the subject, but it may cast doubt on the others.
    rivals = whole + [found for found in readings if found.place.number and found.ids >= max(4, 0.75 * best.ids)]
    doubts = []
    for found in whole:
        unbeaten = (other for other in rivals if other is not found and not found.beats(other, len(listed)))
        if not (doubt := next(((other, at) for other in unbeaten if (at := _clash(found, other)) is not None), None)):
            if found is best or _clash(found, best) is not None:
                return found.values, option(found)
        else:
            doubts.append((found, *doubt))
    one, other, at = doubts[0]
    raise UserError(
        f"{paths[at]} could show subject {one.values[at]} or {other.values[at]} of {table}. "
        f"Choose with --pattern '{option(one)}' or --pattern '{option(other)}'."
    )


def _clash(one: _Reading, other: _Reading) -> int | None:
    """Returns the number of a path to which two readings give different subjects."""
    pairs = enumerate(zip(one.keys, other.keys, strict=True))
    return next((at for at, (key, other_key) in pairs if key and other_key and key != other_key), None)


def are_angles(values: Iterable[str]) -> bool:
    """Whether texts could be camera angles, which are multiples of 15 or 18 degrees."""
    distinct = set(values) - {""}
    if not distinct or not all(re.fullmatch(r"[0-9]{1,3}", value) for value in distinct):
        return False
    return all(int(value) <= 360 and (int(value) % 15 == 0 or int(value) % 18 == 0) for value in distinct)


def are_views(values: pd.Series, subjects: pd.Series) -> bool:
    """Whether the rows' values are camera angles, spelled as gait data sets do, of which one subject has several."""
    stated = values[values != ""]
    spelled_so = (stated == "90").any() or (stated.str.len() == 3).all()
    return are_angles(stated.unique()) and spelled_so and stated.groupby(subjects).nunique().max() > 1
