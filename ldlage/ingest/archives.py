"""An archive as a folder that workers can read in any order."""

import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

from ldlage.errors import UserError
from ldlage.images import inputs, pixels
from ldlage.io import storage, tables

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


@contextmanager
def as_folder(source: str, scratch: str) -> Iterator[str]:
    """A tar reads only from start to end, so it is copied once into a zip at `scratch`, a file's URL."""
    storage.begin_job(object())
    inner, _, archive = (
        source.removeprefix("tar://").partition("::") if source.startswith("tar://") else ("", "", source)
    )
    if not storage.exists(archive):
        raise UserError(f"{archive} does not exist.")
    if archive.lower().endswith(TAR_SUFFIXES) and not storage.is_folder(archive):
        try:
            _repack(archive, scratch)
            yield f"zip://{inner}::{scratch}"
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
            wanted = member.name.lower().endswith((*inputs.SUFFIXES, *tables.SUFFIXES, ".json"))
            if wanted and member.isfile() and (file := tar.extractfile(member)):
                zipped.writestr(member.name.removeprefix("./").lstrip("/"), file.read(pixels.MAX_FILE_BYTES + 1))
