"""A pattern to offer when no ages are found, drawn from the user's own paths. It is never used unasked."""

import re
from collections import Counter
from collections.abc import Sequence

from ldlage.ingest import patterns
from ldlage.ingest.attributes import GENDERS

SAMPLE = 2000  # paths
BREAK = r"([/_ -])"
NUMBER_IN_WORD = r"([^\d{}*#]*)(\d+)([^\d{}*#]*)"
OLDEST = 120


def advice(paths: Sequence[str]) -> str:
    """Returns a sentence with a pattern and what it reads from one path; empty if there are no paths."""
    if not paths:
        return ""
    pattern = _pattern(paths[:: len(paths) // SAMPLE + 1])
    if not pattern or not (found := patterns.match(pattern, paths[:SAMPLE])):
        return f"If paths such as {paths[0]} hold the ages, say where, as in --pattern '{{age}}/{{subject}}_*'."
    path, fields = next(iter(found.items()))
    said = ", ".join(f"{name} {value}" for name, value in fields.items())
    return f"If {path} means {said}, pass --pattern '{pattern}'."


def _pattern(paths: Sequence[str]) -> str | None:
    divided = [re.split(BREAK, patterns.stem(path)) for path in paths]
    breaks = Counter(tuple(parts[1::2]) for parts in divided).most_common(1)[0][0]
    words = list(zip(*(parts[::2] for parts in divided if tuple(parts[1::2]) == breaks), strict=True))
    merits = [_age_merit(column) for column in words]
    if max(merits) < 2:
        return None
    age = merits.index(max(merits))
    varying = [at for at, column in enumerate(words) if at != age and len(set(column)) > 1]
    genders = [at for at in varying if {word.lower() for word in words[at]} <= GENDERS.keys()]
    people = [at for at in varying if at not in genders]
    names = {age: re.sub(r"\d+", "{age}", words[age][0]), **dict.fromkeys(genders[:1], "{gender}")}
    if repeating := [at for at in people if len(set(words[at])) < len(words[at])]:
        names[max(repeating, key=lambda at: (merits[at] != 1, len(set(words[at]))))] = "{subject}"
    parts = [names.get(at, "*") + after for at, after in enumerate([*breaks, ""])]
    return re.sub(r"^([*_ -]+/)+", "", "".join(parts))


def _age_merit(words: Sequence[str]) -> int:
    """Ranks one word of the paths as the age: 0 if it cannot be, and 1 if it more likely counts images or people."""
    found = [match for word in set(words) if (match := re.fullmatch(NUMBER_IN_WORD, word))]
    if len(found) < max(2, len(set(words))) or len({match.group(1, 3) for match in found}) > 1:
        return 0
    numbers, unit = {int(match[2]) for match in found}, (found[0][1] + found[0][3]).lower()
    if max(numbers) > OLDEST:
        return 0
    if unit in ("a", "age", "y", "yo", "yr", "yrs", "years"):
        return 3
    if unit:
        return 0
    counts = min(numbers) <= 1 and len(numbers) > 0.9 * max(numbers)
    return 1 if counts or any(re.match(r"0\d\d", word) for word in words) else 2
