"""Files by path or fsspec URL. What is written appears whole or not at all."""

import os
import posixpath
import re
import shutil
import threading
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO

from fsspec import AbstractFileSystem
from fsspec.implementations.zip import ZipFileSystem

from ldlage.errors import BadInput, UserError, cancellation
from ldlage.io.filesystems import LOCAL, is_local, patient, reaching, split_archive

PathLike = str | os.PathLike[str]
STRAY = re.compile(r"(^|/)(\.|~\$|__MACOSX/|@eaDir/|Thumbs\.db$|desktop\.ini$)", re.IGNORECASE)
SMALL_FILE = 2**16
DOWNLOADS = 16  # at once in a process, from a bucket

_in_an_archive = threading.Lock()  # its members share one position in one file


def to_url(path: PathLike) -> str:
    """Returns the form of a user's path that means the same in every process: absolute, or a URL."""
    text = os.fspath(path).removeprefix("file://")
    if is_local(text):
        return os.path.abspath(os.path.expanduser(text))
    if re.search(r"://([^/:]*:(?!:)[^@]*|[^/]*)@|[?&](x-amz-|x-goog-|sig=|signature=|token=)", text, re.IGNORECASE):
        raise UserError("A URL holds credentials, which would reach logs. Give them in the environment instead.")
    inner, archive = split_archive(text)
    return f"{inner}::{to_url(archive)}" if archive else text.rstrip("/")


def in_bucket(url: str) -> bool:
    """Tells whether each read waits on a network, so that several can wait at once."""
    return not is_local(url) and not split_archive(url)[1]


def is_device(url: str) -> bool:
    """Tells whether a path names a pipe or a device, such as /dev/stdout, which is written to and never replaced."""
    return is_local(url) and os.path.exists(url) and not (os.path.isfile(url) or os.path.isdir(url))


def join(url: str, *names: str) -> str:
    inner, archive = split_archive(url)
    joined = posixpath.join(inner, *names)
    return f"{joined}::{archive}" if archive else joined


def basename(url: str) -> str:
    return posixpath.basename(split_archive(url)[0])


def suffix(url: str) -> str:
    return posixpath.splitext(basename(url))[1].lower()


def exists(url: str) -> bool:
    return _type(url) is not None


def is_folder(url: str) -> bool:
    return _type(url) == "directory"


@patient
def _type(url: str) -> str | None:
    with reaching("read", url) as (fs, path):
        try:
            return fs.info(os.path.realpath(path) if is_local(url) else path)["type"]
        except (FileNotFoundError, NotADirectoryError):
            return None


@patient
def files(url: str) -> list[str]:
    """Lists every file below a folder by its relative name, less hidden files and what file managers leave behind."""
    with reaching("list", url) as (fs, path):
        found = _walk(path) if is_local(url) else fs.find(path)
        names = (name.removeprefix(path).lstrip("/") for name in found if not name.endswith("/"))
        return sorted(name for name in names if name and not STRAY.search(name))


def _walk(root: str) -> Iterator[str]:
    """Lists files as fsspec's walk does, but follows links to folders and looks up no file's size."""

    def refuse(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    for folder, below, names in os.walk(root, onerror=refuse, followlinks=True):
        here = os.path.realpath(folder) + "/"
        below[:] = [d for d in below if d[0] != "." and not here.startswith(os.path.realpath(f"{folder}/{d}") + "/")]
        yield from (f"{folder}/{name}" for name in names)


@patient
def read(url: str, limit: int | None = None) -> bytes:
    with reaching("read", url) as (fs, path), _in_an_archive if isinstance(fs, ZipFileSystem) else nullcontext():
        try:
            data = fs.cat_file(path) if limit is None else _read_up_to(fs, path, limit + 1)
        except (PermissionError, IsADirectoryError, KeyError, zipfile.BadZipFile, zlib.error) as error:
            raise BadInput(f"Cannot read {url}: {getattr(error, 'strerror', None) or error}") from error
    if limit is not None and len(data) > limit:
        raise BadInput(f"{url} is larger than the limit of {limit >> 20} MB.")
    return data


def _read_up_to(fs: AbstractFileSystem, path: str, size: int) -> bytes:
    with open(path, "rb") if fs is LOCAL else fs.open(path) as file:
        start = file.read(SMALL_FILE)  # asking for `size` at once would allocate that much for every image
        return start if len(start) < SMALL_FILE else start + file.read(size - SMALL_FILE)


@contextmanager
def stream(url: str, mode: str = "rb") -> Iterator[IO[bytes]]:
    """Opens a file that is too large to hold, or is read only in part."""
    cancellation.get().check()
    with reaching("read" if mode == "rb" else "write", url) as (fs, path):
        if mode == "wb" and is_local(url):
            os.makedirs(os.path.dirname(path), exist_ok=True)
        with fs.open(path, mode, block_size=2**18 if mode == "rb" else None) as file:
            yield file


@patient
def write(url: str, data: bytes) -> None:
    """Writes a whole file. A symbolic link stays, and its target gets the data."""
    cancellation.get().check()
    if not is_local(url):
        with reaching("write", url) as (fs, path):
            fs.pipe_file(path, data)  # an object appears only when its upload is complete
        return
    with reaching("write", url):
        if is_device(url):
            Path(url).write_bytes(data)
        else:
            _replace(Path(os.path.realpath(url) if os.path.islink(url) else url), data)


def _replace(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(data)
        with suppress(OSError):  # a private file stays private, where there is one and the disk has modes
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: str) -> None:
    """Removes what killed writers left below a folder. Nobody may be writing there."""
    if is_local(folder):
        with reaching("clear", folder):
            for partial in Path(folder).rglob(f".{'[0-9a-f]' * 32}.partial"):
                partial.unlink(missing_ok=True)


def create(url: str, data: bytes) -> bool:
    """Writes a file unless there is one. Of two processes that try at once, one succeeds."""
    cancellation.get().check()
    with reaching("write", url) as (fs, path):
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


@patient
def remove(url: str) -> None:
    if cancellation.get().reason:
        return  # a cancelled command cleans up as it stops, but the files are no longer its own
    with reaching("remove", url) as (fs, path):
        if is_local(url) and is_folder(url):
            fs.rm(path, recursive=True)
        elif is_folder(url):
            for name in fs.find(path):
                fs.rm_file(name)
        elif exists(url):
            fs.rm_file(path)
