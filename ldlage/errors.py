"""Mistakes that a user can mend. The command line prints these without a traceback."""


class UserError(Exception):
    """Names the cause, the file and the way out."""


class Unreachable(UserError):
    """Remote storage failed, in a way that may pass."""


class BadInput(UserError):
    """One file, image or row is unusable. The others may be fine."""


def first_line(error: Exception) -> str:
    """Of a library's error, which may go on for pages."""
    return f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0]
