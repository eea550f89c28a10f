"""Messages and progress, on standard error."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from ldlage.errors import cancellation, printable

LOG_LINE_SECONDS = 15  # between progress lines, where there is no terminal to redraw

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def info(message: str) -> None:
    _console.print(printable(message))


def captured[Result](job: Callable[[], Result]) -> tuple[Result, str]:
    """Runs a job in a process that has no user, and returns its result with the messages that it gave."""
    with _console.capture() as said:
        result = job()
    return result, said.get()


def plural(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")


@contextmanager
def without_logging() -> Iterator[None]:
    """Silences a library that logs its own routine. Errors still pass."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING))
    try:
        yield
    finally:
        logging.disable(before)


@contextmanager
def progress(title: str) -> Iterator[Callable[[float, str], None]]:
    """Gives `show(share_done, text)`: a live bar on a terminal, an occasional line in a log.

    `show` raises if the command has been cancelled, which ends the work that it reports on.
    """
    command = cancellation.get()  # now, because `show` may be called from another thread
    command.check()
    columns = TextColumn(title), BarColumn(bar_width=12), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=_console, transient=True, disable=not _console.is_terminal) as bar:
        task, logged = bar.add_task("starting", total=1), time.monotonic()

        def show(done: float, text: str) -> None:
            nonlocal logged
            command.check()
            bar.update(task, completed=done, description=printable(text))
            if bar.disable and time.monotonic() - logged > LOG_LINE_SECONDS:
                logged = time.monotonic()
                info(f"{title} {done:4.0%}  {text}")

        yield show
