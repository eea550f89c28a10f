"""An archive as a folder that workers can read in any order."""

import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

from ldlage.errors import UserError
from ldlage.images import formats, inputs
from ldlage.io import filesystems, storage, suffixes

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


@contextmanager
def as_folder(source: str, scratch: str) -> Iterator[str]:
    """Gives a folder's URL. A tar reads only from start to end, so it is copied once into a zip file at `scratch`."""
    filesystems.begin_job(object())
    inner, archive = filesystems.split_archive(source) if source.startswith("tar://") else ("", source)
    if not storage.exists(archive):
        raise UserError(f"{archive} does not exist.")
    if archive.lower().endswith(TAR_SUFFIXES) and not storage.is_folder(archive):
        try:
            _repack(archive, scratch)
            yield f"zip://{inner.removeprefix('tar://')}::{scratch}"
        finally:
            storage.remove(scratch)
    elif storage.is_folder(source):
        yield source
    elif storage.suffix(source) == ".zip":
        yield f"zip://::{source}"
    else:
        raise UserError(f"{source} is not a folder, or a zip or tar archive. A label table goes after --labels.")


def _repack(archive: str, to: str) -> None:
    with (
        storage.stream(to, "wb") as out,
        zipfile.ZipFile(out, "w") as zipped,
        storage.stream(archive) as packed,
        tarfile.open(fileobj=packed, mode="r|*") as tar,
    ):
        for member in tar:
            wanted = member.name.lower().endswith((*inputs.SUFFIXES, *suffixes.TABLES, ".json"))
            if member.isfile() and (file := tar.extractfile(member)):
                data = file.read(formats.MAX_FILE_BYTES + 1) if wanted else b""  # its name is kept, to be counted
                zipped.writestr(member.name.removeprefix("./").lstrip("/"), data)
