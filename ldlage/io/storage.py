"""Files by path or fsspec URL. What is written appears whole or not at all."""

import os
import posixpath
import re
import threading
import time
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache, wraps
from typing import IO, Any, Concatenate, ParamSpec, TypeVar

import fsspec
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.zip import ZipFileSystem

from ldlage.errors import BadInput, Unreachable, UserError

PathLike = str | os.PathLike[str]
Rest = ParamSpec("Rest")
Result = TypeVar("Result")
STRAY = re.compile(r"(^|/)(\.|~\$|__MACOSX/|@eaDir/|Thumbs\.db$|desktop\.ini$)", re.IGNORECASE)
SMALL_FILE = 2**16
EXTRAS = {"s3": "s3", "gs": "gcs", "gcs": "gcs"}
OUTAGE_SECONDS = 120
DOWNLOADS = 16  # at once in a process, from a bucket

_LOCAL = LocalFileSystem()
_in_an_archive = threading.Lock()  # its members share one position in one file
_answered: set[str] = set()  # protocols


def to_url(path: PathLike) -> str:
    """The form of a user's path that means the same in every process: absolute, or a URL."""
    text = os.fspath(path).removeprefix("file://")
    if is_local(text):
        return os.path.abspath(os.path.expanduser(text))
    if re.search(r"://([^/:]*:(?!:)[^@]*|[^/]*)@|[?&](x-amz-|x-goog-|sig=|signature=|token=)", text, re.IGNORECASE):
        raise UserError("A URL holds credentials, which would reach logs. Give them in the environment instead.")
    inner, chained, outer = text.partition("::")
    return f"{inner}::{to_url(outer)}" if chained else text.rstrip("/")


def is_local(url: str) -> bool:
    return "://" not in url


def in_bucket(url: str) -> bool:
    """Each read then waits on a network, and several can wait at once."""
    return not is_local(url) and "::" not in url


def join(url: str, *names: str) -> str:
    inner, chained, outer = (url, "", "") if is_local(url) else url.partition("::")
    return posixpath.join(inner, *names) + chained + outer


def suffix(url: str) -> str:
    return posixpath.splitext(url if is_local(url) else url.partition("::")[0])[1].lower()


def filesystem(url: str) -> tuple[AbstractFileSystem, str]:
    if is_local(url):
        return _LOCAL, url
    inner, _, archive = url.partition("::")
    protocol, _, path = inner.partition("://")
    if protocol == "zip" and archive:
        return _zip(archive), path.strip("/")
    try:
        return fsspec.url_to_fs(url, use_listings_cache=False)
    except ImportError as error:
        way_out = f"Install ldlage with its `{EXTRAS[protocol]}` extra." if protocol in EXTRAS else error
        raise UserError(f"Cannot open {url}. {way_out}") from error


@lru_cache(maxsize=2)
def _zip(archive: str) -> ZipFileSystem:
    """Opening reads the whole directory, so a process does it once. Members are small: so are the reads."""
    fs, path = filesystem(archive)
    return ZipFileSystem(fs.open(path, block_size=2**16))


@lru_cache(maxsize=1)
def begin_job(job: object) -> None:
    """Forgets open archives when the job changes: one may have been replaced since this process last read it."""
    _zip.cache_clear()


@contextmanager
def _reaching(verb: str, url: str) -> Iterator[tuple[Any, str]]:
    """Each file system has exceptions of its own; users get one sentence for all of them."""
    try:
        yield filesystem(url)
    except UserError:
        raise
    except FileNotFoundError as error:
        raise BadInput(f"Cannot {verb} {url}: no such file, folder or bucket.") from error
    except Exception as error:
        lasting = isinstance(error, PermissionError) or is_local(url.rpartition("::")[2])
        cause = getattr(error, "strerror", None) or error
        raise (UserError if lasting else Unreachable)(f"Cannot {verb} {url}: {cause}") from error


def _patient(access: Callable[Concatenate[str, Rest], Result]) -> Callable[Concatenate[str, Rest], Result]:
    """Waits out an outage of storage that has answered before. A wrong address still fails at once."""

    @wraps(access)
    def retrying(url: str, /, *args: Rest.args, **options: Rest.kwargs) -> Result:
        protocol, deadline = url.rpartition("://")[0], time.monotonic() + OUTAGE_SECONDS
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


def exists(url: str) -> bool:
    return _type(url) is not None


def is_folder(url: str) -> bool:
    return _type(url) == "directory"


@_patient
def _type(url: str) -> str | None:
    with _reaching("read", url) as (fs, path):
        try:
            return fs.info(os.path.realpath(path) if is_local(url) else path)["type"]
        except (FileNotFoundError, NotADirectoryError):
            return None


@_patient
def files(url: str) -> list[str]:
    """Every file below a folder, by relative name, less hidden files and what file managers leave behind."""
    with _reaching("list", url) as (fs, path):
        found = _walk(path) if is_local(url) else fs.find(path)
        names = (name.removeprefix(path).lstrip("/") for name in found if not name.endswith("/"))
        return sorted(name for name in names if name and not STRAY.search(name))


def _walk(root: str) -> Iterator[str]:
    """Unlike fsspec's walk, follows links to folders and looks up no file's size."""

    def refuse(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    for folder, below, names in os.walk(root, onerror=refuse, followlinks=True):
        here = os.path.realpath(folder) + "/"
        below[:] = [d for d in below if d[0] != "." and not here.startswith(os.path.realpath(f"{folder}/{d}") + "/")]
        yield from (f"{folder}/{name}" for name in names)


@_patient
def read(url: str, limit: int | None = None) -> bytes:
    with _reaching("read", url) as (fs, path), _in_an_archive if isinstance(fs, ZipFileSystem) else nullcontext():
        try:
            data = fs.cat_file(path) if limit is None else _read_up_to(fs, path, limit + 1)
        except (PermissionError, IsADirectoryError, KeyError, zipfile.BadZipFile, zlib.error) as error:
            raise BadInput(f"Cannot read {url}: {getattr(error, 'strerror', None) or error}") from error
    if limit is not None and len(data) > limit:
        raise BadInput(f"{url} is larger than the limit of {limit >> 20} MB.")
    return data


def _read_up_to(fs: AbstractFileSystem, path: str, size: int) -> bytes:
    with open(path, "rb") if fs is _LOCAL else fs.open(path) as file:
        start = file.read(SMALL_FILE)  # asking for `size` at once would allocate that much for every image
        return start if len(start) < SMALL_FILE else start + file.read(size - SMALL_FILE)


@contextmanager
def stream(url: str, mode: str = "rb") -> Iterator[IO[bytes]]:
    """For what is too large to hold, or is read only in part."""
    with _reaching("read" if mode == "rb" else "write", url) as (fs, path):
        if mode == "wb" and is_local(url):
            os.makedirs(os.path.dirname(path), exist_ok=True)
        with fs.open(path, mode, block_size=2**18 if mode == "rb" else None) as file:
            yield file


@_patient
def write(url: str, data: bytes) -> None:
    if not is_local(url):
        with _reaching("write", url) as (fs, path):
            fs.pipe_file(path, data)  # an object appears only when its upload is complete
        return
    partial = f"{os.path.dirname(url)}/.{uuid.uuid4().hex}.partial"
    with _reaching("write", url):
        os.makedirs(os.path.dirname(url), exist_ok=True)
        with open(partial, "wb") as file:
            file.write(data)
        os.replace(partial, url)


def create(url: str, data: bytes) -> bool:
    """Writes a file unless there is one. Of two processes that try at once, one succeeds."""
    with _reaching("write", url) as (fs, path):
        if is_local(url):
            os.makedirs(os.path.dirname(url), exist_ok=True)
        try:
            with fs.open(path, "xb") as file:
                file.write(data)
        except OSError:  # FileExistsError on a disk; each bucket has a failed precondition of its own
            if not fs.exists(path):
                raise
            return False
    return True


@_patient
def remove(url: str) -> None:
    with _reaching("remove", url) as (fs, path):
        if is_local(url) and is_folder(url):
            fs.rm(path, recursive=True)
        elif is_folder(url):
            for name in fs.find(path):
                fs.rm_file(name)
        elif exists(url):
            fs.rm_file(path)
