"""One command at a time in a folder, on a disk or in a bucket.

The holder rewrites a file every few seconds. Another command watches that file: if it changes, the folder is in use,
and if it does not, the holder has died. No two clocks are compared. A holder that was only suspended finds another name
in the file, and is cancelled: it writes nothing more, and its next report of progress ends its workers.
"""

import itertools
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ldlage import console
from ldlage.errors import BadInput, Cancellation, UserError, cancellation
from ldlage.io import storage

BEAT_SECONDS, SILENCE_SECONDS = 2, 12


@contextmanager
def hold(folder: str) -> Iterator[None]:
    """Keeps other commands out of `folder`, and clears away what a killed one left half-written there."""
    url, name = storage.join(folder, ".lease"), uuid.uuid4().hex.encode()
    while not storage.create(url, name):
        _outlast(folder, url)
    ended, command = threading.Event(), Cancellation()

    def renew() -> None:
        for beat in itertools.count():
            if ended.wait(BEAT_SECONDS):
                return
            with suppress(UserError):  # if storage is away, the command itself will say so
                if not (_read(url) or name).startswith(name):  # taken while this process was suspended
                    command.reason = f"Another command has taken over {folder}, so this one stops."
                    return
                storage.write(url, b"%s %d" % (name, beat))

    (renewing := threading.Thread(target=renew, daemon=True)).start()
    outer = cancellation.set(command)
    try:
        storage.remove_partial_files(folder)
        yield
    finally:
        cancellation.reset(outer)
        ended.set()
        renewing.join()
        command.check()  # whatever Ray has made of the first error; and the file is now the other command's
        storage.remove(url)


def _outlast(folder: str, url: str) -> None:
    """Returns once the file is gone, and removes it if its holder stays silent."""
    first, deadline = _read(url), time.monotonic() + SILENCE_SECONDS
    console.info(f"Waiting up to {SILENCE_SECONDS} s to see whether another command still works in {folder}")
    while (now := _read(url)) is not None:
        if now != first:
            raise UserError(f"Another command is working in {folder}. Wait for it to end, or name another folder.")
        if time.monotonic() > deadline:
            storage.remove(url)
            return
        time.sleep(0.25)


def _read(url: str) -> bytes | None:
    try:
        return storage.read(url)
    except BadInput:
        return None
