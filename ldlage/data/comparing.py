"""Gives images, in a data set or in files, the digests and signatures by which their copies are found."""

import contextlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

from ldlage import console
from ldlage.data.dataset import Dataset, image_digest
from ldlage.errors import BadInput
from ldlage.images import formats, inputs, near_copies, pixels
from ldlage.io import storage


def of_dataset(data: Dataset) -> pd.DataFrame:
    """Returns the `digest` and `signature` of each image, by its source. Only photos have a signature."""
    index = data.index()
    signatures = None
    if data.manifest.preprocessing.kind == "photo":
        signatures = [near_copies.signature(image) for shard in data.pixels(index) for image in shard]
    return index.assign(signature=signatures).set_index("source")[["digest", "signature"]]


def of_files(root: str, names: Sequence[str]) -> pd.DataFrame:
    """Returns the same for files below `root`, by name. An unreadable one has neither."""
    urls = [storage.join(root, name) for name in names]
    sample = urls[:: len(urls) // inputs.KIND_SAMPLE + 1]
    are_photos = inputs.guess_kind(inputs.Item(url, url) for url in sample) == "photo"

    def describe(url: str) -> tuple[str | None, bytes | None]:
        digest = signature = None
        with contextlib.suppress(BadInput):
            if (walk := inputs.Item(url, url)).is_video:
                return image_digest(walk.gait().image), None
            image = formats.flatten(formats.open_image(storage.read(url, formats.MAX_FILE_BYTES)), color=True)
            digest = image_digest(np.asarray(image))
            if are_photos:
                signature = near_copies.signature(pixels.fit(image, pixels.Preprocessing.of("photo")))
        return digest, signature

    found = []
    threads = storage.DOWNLOADS if storage.in_bucket(root) else inputs.CORES
    with ThreadPoolExecutor(threads) as pool, console.progress("Comparing") as show:
        for described in pool.map(describe, urls):
            found.append(described)
            show(len(found) / len(urls), f"{len(found):,} of {len(urls):,} images")
    return pd.DataFrame(found, names, ["digest", "signature"])


def find_near_copies(images: pd.DataFrame) -> dict[str, str]:
    """Maps the `digest` of each row that has near copies, by its `signature`, to the first digest of their group."""
    photos = images.dropna(subset="signature")
    return near_copies.find(dict(zip(photos["digest"].tolist(), photos["signature"].tolist(), strict=True)))
