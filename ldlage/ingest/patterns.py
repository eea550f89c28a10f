"""Labels from the end of a path, by a pattern such as `{age}/*/{subject}-*.png`."""

import re
import string
from collections.abc import Iterable

from ldlage.errors import UserError
from ldlage.images.inputs import SUFFIXES

TEXT = "[^/]+?"
FIELDS = {
    "subject": TEXT,
    "age": r"(?<!\d)\d{1,3}(?:\.\d+)?(?!\d)",
    "gender": r"female|male|wom[ae]n|m[ae]n|[mfw]|\d+",
    "race": TEXT,
    "view": r"(?<!\d)\d{1,3}(?!\d)",
}
WILDCARDS = {"*": "[^/]*?", "#": r"(?<!\d)\d+"}
MAX_PARTS = 12  # fields and wildcards within one name: each multiplies the ways to divide it

Fields = dict[str, str]


def stem(path: str) -> str:
    """Returns a path without its image suffix, if it has one."""
    start, dot, suffix = path.rpartition(".")
    return start if dot + suffix.lower() in SUFFIXES else path


def match(pattern: str, paths: Iterable[str]) -> dict[str, Fields]:
    """Returns the fields of each path that fits. A path may lack its suffix, as in many published lists.

    A built-in layout may narrow a field by a regular expression after a colon, and leave out its name.
    """
    search, suffix = _compile(stem(pattern)).search, pattern.removeprefix(stem(pattern)).lower()
    return {
        path: found.groupdict()
        for path in paths
        if (found := search(bare := stem(path))) and (not suffix or path[len(bare) :].lower() in ("", suffix))
    }


def check(pattern: str, paths: Iterable[str]) -> None:
    """Refuses a user's pattern that is malformed, or that leaves open where a subject's name ends."""
    try:
        fields = [(name, spec) for _, name, spec, _ in string.Formatter().parse(pattern) if name is not None]
    except ValueError as error:
        raise UserError(f"Cannot read --pattern {pattern!r}: {error}.") from error
    if len(set(fields)) < len(fields) or any(spec or name not in FIELDS for name, spec in fields):
        known = ", ".join(f"{{{name}}}" for name in FIELDS)
        raise UserError(f"--pattern {pattern!r} may hold each of {known} once, * for any text and # for a number.")
    if any(len(re.findall(r"\*+|#|\{", name)) > MAX_PARTS for name in pattern.split("/")):
        raise UserError(f"--pattern is past the limit of {MAX_PARTS} fields and wildcards in one name.")
    longest = _compile(stem(pattern), subject="[^/]+").search
    for path, found in match(pattern, paths).items():
        short, other = found.get("subject"), longest(stem(path))
        if short and other and other["subject"] != short and not short[-1].isdigit():
            raise UserError(
                f"By --pattern {pattern!r}, the subject of {path} could be {short} or {other['subject']}. "
                "Write # for a number, or one * for each word that is not the subject's."
            )


def _compile(pattern: str, **narrowed: str) -> re.Pattern[str]:
    parts = []
    for text, name, spec, _ in string.Formatter().parse(re.sub(r"\*+", "*", pattern).removeprefix("./")):
        parts += [WILDCARDS.get(character) or re.escape(character) for character in text]
        if name is not None:
            parts.append(f"(?P<{name}>{spec or (FIELDS | narrowed)[name]})" if name else f"(?:{spec})")
    return re.compile(f"(?:^|/){''.join(parts)}$", re.IGNORECASE)


def spelled(pattern: str) -> str:
    """Returns a built-in pattern as a user would write it."""
    parts = string.Formatter().parse(pattern)
    return "".join(
        text + ("" if name is None else f"{{{name}}}" if name in FIELDS else "*") for text, name, *_ in parts
    )
