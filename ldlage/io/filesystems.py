"""Finds the fsspec file system behind a URL, and gives its failures one form."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, wraps
from typing import Any, Concatenate

import fsspec
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.zip import ZipFileSystem

from ldlage.errors import BadInput, Unreachable, UserError

EXTRAS = {"s3": "s3", "gs": "gcs", "gcs": "gcs"}
OUTAGE_SECONDS = 120
LOCAL = LocalFileSystem()

_answered: set[str] = set()  # protocols


def is_local(url: str) -> bool:
    return "://" not in url


def split_archive(url: str) -> tuple[str, str]:
    """Splits `zip://member::archive` at its `::`, and gives (url, "") for any other URL, where `::` is only text."""
    if not url.startswith(("zip://", "tar://")):
        return url, ""
    # A member's name may hold `::` too. The archive is an absolute path or a URL, except as a user types it.
    member, *archive = re.split(r"::(?=/|\w+://)", url, maxsplit=1)
    return (member, archive[0]) if archive else url.partition("::")[::2]


def file_of(url: str) -> str:
    """Returns the file that has to be reached to read a URL: its archive, or itself."""
    return split_archive(url)[1] or url


def filesystem(url: str) -> tuple[AbstractFileSystem, str]:
    """Returns the file system of a URL, and the path within it."""
    if is_local(url):
        return LOCAL, url
    inner, archive = split_archive(url)
    protocol, _, path = inner.partition("://")
    if protocol == "zip" and archive:
        return _zip(archive), path.strip("/")
    try:
        # fsspec would take `::` in a key for a chain of file systems.
        fs, path = fsspec.url_to_fs(url.replace("::", "\0"), use_listings_cache=False)
    except ImportError as error:
        way_out = f"Install ldlage with its `{EXTRAS[protocol]}` extra." if protocol in EXTRAS else error
        raise UserError(f"Cannot open {url}. {way_out}") from error
    return fs, path.replace("\0", "::")


@lru_cache(maxsize=2)
def _zip(archive: str) -> ZipFileSystem:
    """Opens an archive once in a process, as that reads its whole directory. Members are small: so are the reads."""
    fs, path = filesystem(archive)
    return ZipFileSystem(fs.open(path, block_size=2**16))


@lru_cache(maxsize=1)
def begin_job(job: object) -> None:
    """Forgets open archives when the job changes: one may have been replaced since this process last read it."""
    _zip.cache_clear()


@contextmanager
def reaching(verb: str, url: str) -> Iterator[tuple[Any, str]]:
    """Gives `filesystem(url)`, and turns the exceptions of each file system into one sentence."""
    try:
        yield filesystem(url)
    except UserError:
        raise
    except FileNotFoundError as error:
        raise BadInput(f"Cannot {verb} {url}: no such file, folder or bucket.") from error
    except Exception as error:
        lasting = isinstance(error, PermissionError) or is_local(file_of(url))
        cause = getattr(error, "strerror", None) or error
        raise (UserError if lasting else Unreachable)(f"Cannot {verb} {url}: {cause}") from error


def patient[**Rest, Result](
    access: Callable[Concatenate[str, Rest], Result],
) -> Callable[Concatenate[str, Rest], Result]:
    """Waits out an outage of storage that has answered before. A wrong address still fails at once."""

    @wraps(access)
    def retrying(url: str, /, *args: Rest.args, **options: Rest.kwargs) -> Result:
        protocol, deadline = file_of(url).rpartition("://")[0], time.monotonic() + OUTAGE_SECONDS
        while True:
            try:
                result = access(url, *args, **options)
            except Unreachable:
                if protocol not in _answered or time.monotonic() > deadline:
                    raise
                time.sleep(2)
            else:
                _answered.add(protocol)
                return result

    return retrying
