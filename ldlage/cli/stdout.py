"""Standard output that passes no escape code to the terminal, and fails with a message when it cannot be written."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from ldlage.errors import UserError, printable


class _Guarded(io.FileIO):
    """Sits below both the text and the bytes of standard output, so that every command's results pass through it."""

    failed = False

    def write(self, data: Any) -> int:
        rest = memoryview(printable(bytes(data).decode(errors="surrogateescape")).encode())
        try:
            while rest and not self.failed:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failed = True  # or closing would try the same bytes, and report it, again
            raise UserError(f"Cannot write to standard output: {error.strerror}.") from None
        return len(data)


@contextmanager
def guarded() -> Iterator[None]:
    if sys.stdout is None:  # it was closed before the program began
        yield
        return
    raw = _Guarded(sys.stdout.fileno(), "w", closefd=False)
    text = io.TextIOWrapper(raw, "utf-8", "surrogateescape", line_buffering=True)
    try:
        with redirect_stdout(text):
            yield
    finally:
        text.flush()
