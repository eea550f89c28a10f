"""Mistakes that a user can mend. The command line prints these without a traceback."""

import re
from contextvars import ContextVar
from dataclasses import dataclass

# Control codes other than tab and newline, and the surrogates that stand for a file name's undecodable bytes.
UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class UserError(Exception):
    """A mistake whose message names the cause, the file and the way out."""

    def __str__(self) -> str:
        return printable(super().__str__())


class Unreachable(UserError):
    """Remote storage failed, in a way that may pass."""


class BadInput(UserError):
    """One file, image or row is unusable. The others may be fine."""


@dataclass
class Cancellation:
    """Lets another thread stop a command, at the command's next write or report of progress."""

    reason: str | None = None

    def check(self) -> None:
        if self.reason:
            raise UserError(self.reason)


cancellation = ContextVar("cancellation", default=Cancellation())  # noqa: B039, for nobody cancels the default


def printable(text: str) -> str:
    """Spells out, as in a Python string, each character of a label or name that a terminal would obey or reject."""
    return UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def first_line(error: Exception) -> str:
    """Shortens a library's error, which may go on for pages."""
    return f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0]
