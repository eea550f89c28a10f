"""Writing where users point, and names that look like something else."""

import os
import resource
import shutil

import fsspec
import pytest
from support import write

from ldlage import UserError
from ldlage.ingest import archives
from ldlage.io import destination, storage


def test_a_link_stays_and_its_target_keeps_its_mode(tmp_path):
    target, link = write(tmp_path, {"store/ages.csv": "old"}) / "store/ages.csv", tmp_path / "latest.csv"
    target.chmod(0o600)
    link.symlink_to("store/ages.csv")
    with pytest.raises(UserError, match="--overwrite"):
        destination.write_new(str(link), b"new", overwrite=False)
    destination.write_new(str(link), b"new", overwrite=True)
    assert (link.is_symlink(), target.read_text(), target.stat().st_mode & 0o777) == (True, "new", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        destination.write_new(str(pipe), b"ages", overwrite=False)
        assert reader.read() == b"ages" and pipe.is_fifo()


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    write(tmp_path, {"file": "old", "folder/other": ""})
    with pytest.raises(UserError, match="Is a directory"):
        storage.write(str(tmp_path / "folder"), b"new")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(UserError, match="too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        try:
            storage.write(str(tmp_path / "file"), bytes(1000))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(os.listdir(tmp_path)) == ["file", "folder"] and (tmp_path / "file").read_text() == "old"


def assert_holds_the_file(root):
    assert storage.files(root) == ["a::b/c::d.png", "notes.doc"]
    url = storage.join(storage.join(root, "a::b"), "c::d.png")
    assert (storage.suffix(url), storage.read(url), storage.read(url, limit=9)) == (".png", b"image", b"image")


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_two_colons_in_an_archive_are_text(tmp_path, kind):
    folder = write(tmp_path / "source", {"a::b/c::d.png": "image", "notes.doc": "text"})
    archive = shutil.make_archive(tmp_path / "x::y", kind, folder)
    with archives.as_folder(storage.to_url(archive), str(tmp_path / "scratch.zip")) as root:
        assert_holds_the_file(root)


def test_two_colons_in_a_key_name_no_archive():
    url = storage.join(storage.to_url("s3://lab/x::y/"), "c::d.png")
    assert (url, storage.suffix(url), storage.in_bucket(url)) == ("s3://lab/x::y/c::d.png", ".png", True)


@pytest.mark.slow
def test_such_a_key_is_written_listed_and_read(seaweed, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", seaweed.client.storage_options)
    for name in ("a::b/c::d.png", "notes.doc"):
        storage.write(f"s3://lab/x::y/{name}", b"image")
    assert seaweed.client.cat_file("lab/x::y/a::b/c::d.png") == b"image"
    assert_holds_the_file("s3://lab/x::y")
