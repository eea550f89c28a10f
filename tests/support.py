"""Builders of test input, and the command line as a user runs it."""

import contextlib
import io
import os
import random
import re
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import psutil
from hypothesis import settings
from PIL import Image

from ldlage.commands.gei import gei
from ldlage.config import DataConfig
from ldlage.data import walkers
from ldlage.data.dataset import Dataset
from ldlage.ingest.catalog import read_catalog
from ldlage.ingest.hints import Hints
from ldlage.io import storage

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
PORTS = iter(range(random.SystemRandom().randrange(20_000, 31_000), 32_000))  # SeaweedFS names files in /tmp by port
API_KEY = "a-key-for-these-tests"
LDLAGE = [sys.executable, "-m", "ldlage"]


def cli(*words, env=None, status=0):
    result = subprocess.run([*LDLAGE, *map(str, words)], capture_output=True, text=True, env=os.environ | (env or {}))
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == status, result.stderr
    return result


def start(*words, env=None):
    """As from a terminal: a background job, such as CI, would hand down an ignored Ctrl-C."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(
            [*LDLAGE, *map(str, words)], stderr=subprocess.PIPE, text=True, env=os.environ | (env or {})
        )
    finally:
        signal.signal(signal.SIGINT, inherited)


def free_ports(count):
    """Takes them from between Ray's worker ports and the ephemeral ones, where no process takes one meanwhile."""
    ports = []
    while len(ports) < count:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", next(PORTS))) as server:
            ports.append(server.getsockname()[1])
    return ports


def processes_named(pattern, below):
    """Returns the descendants of a process whose names match. Any of them may end meanwhile."""
    found = []
    for process in psutil.Process(below.pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [process] if re.search(pattern, process.name()) else []
    return found


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return found


def walker(seed):
    return walkers.Walker.draw(np.random.default_rng(seed))


def a_gei(seed=0):
    return gei(walkers.film(walker(seed))).image


def a_photo(seed=0, size=(40, 40)):
    blocks = np.random.default_rng(seed).integers(30, 256, (5, 5, 3), np.uint8)
    return np.asarray(Image.fromarray(blocks).resize(size[::-1], Image.Resampling.BILINEAR))


def encoded(image, file_format="PNG", **options):
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(out := io.BytesIO(), file_format, **options)
    return out.getvalue()


def a_gif(seed=0):
    first, *others = map(Image.fromarray, walkers.film(walker(seed), fps=15))
    return encoded(first, "GIF", save_all=True, append_images=others)


def npy(array):
    np.save(out := io.BytesIO(), array)
    return out.getvalue()


def write(folder, files):
    """From name: text, bytes, or an array to save in the format of the name's suffix."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            Image.fromarray(content).save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def photos(names):
    return {name: a_photo(seed) for seed, name in enumerate(names)}


def frames(folder, seed=0, name="{}.png"):
    return {f"{folder}/{name.format(n)}": frame for n, frame in enumerate(walkers.film(walker(seed), fps=15), start=1)}


def catalog_of(folder, data=None, **hints):
    return read_catalog(str(folder), storage.files(str(folder)), Hints(**hints), DataConfig(**data or {}))


def rows_of(dataset):
    return Dataset.open(dataset).index().set_index("source").sort_index()


def catalog_of_names(folder, names, tables=None, data=None, **hints):
    """Reads the labels of images that exist only as names, which is far quicker than writing them."""
    write(folder, tables or {})
    settings = DataConfig(**{"kind": "photo"} | (data or {}))
    return read_catalog(str(folder), sorted([*names, *(tables or {})]), Hints(**hints), settings)


def workbook(sheets, hidden=(), merged=()):
    """From each sheet's name and rows. `merged` are ranges of the first sheet."""
    import openpyxl

    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    for cells in merged:
        book.worksheets[0].merge_cells(cells)
    book.save(out := io.BytesIO())
    return out.getvalue()
