"""Predictions for any number of inputs: a few in this process, and many on Ray Data."""

import functools
import itertools
import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch

from ldlage import console
from ldlage.errors import UserError
from ldlage.images.inputs import CORES, SUFFIXES, Input, Item, as_list
from ldlage.inference.calibration import DEFAULT_LEVEL
from ldlage.inference.estimates import Prediction
from ldlage.inference.predictor import Model, load
from ldlage.io import storage

if TYPE_CHECKING:
    import pyarrow as pa

    from ldlage.data.dataset import Dataset

MAX_WITHOUT_RAY = 30_000  # files: this process answers them in the time that Ray would need to catch up
ACTORS_PER_GPU = 8  # decoding, not the network, is what takes the time


@dataclass(frozen=True)
class Shard:
    """Of a prepared data set."""

    data: "Dataset"
    number: int

    def __len__(self) -> int:
        return self.data.manifest.shards[self.number].rows


Work = list[Item] | Shard


def predict(
    model: storage.PathLike | Model,
    images: Input | Iterable[Input],
    level: float = DEFAULT_LEVEL,
    *,
    address: str | None = None,
) -> list[Prediction]:
    """As `load(model).predict(images, level)`; but it takes prepared data sets too, and uses Ray for many inputs."""
    return list(stream(model if isinstance(model, Model) else load(model), images, level, address))


def stream(
    model: Model,
    images: Input | Iterable[Input],
    level: float,
    address: str | None,
    before_ray: Callable[[], None] = lambda: None,
) -> Iterator[Prediction]:
    """In the order of the inputs."""
    model.card.check_level(level)
    work = [*_divide(model, images)]
    total, files = sum(map(len, work)), sum(map(_files, work))
    if work and (address or files > MAX_WITHOUT_RAY):
        before_ray()
        answers = _on_ray(model, work, level, address)
    else:
        answers = (_answer(model, part, level, CORES) for part in work)
    if len(work) < 2:
        yield from itertools.chain.from_iterable(answers)
        return
    with console.progress("Predicting") as show:
        done = 0
        for some in answers:
            yield from some
            done += len(some)
            show(done / total, f"{done:,} of {total:,}")


def _divide(model: Model, images: Input | Iterable[Input]) -> Iterator[Work]:
    """A folder that is a prepared data set is its shards."""
    if isinstance(images, np.ndarray):  # one stack, whose images are named by their place in it
        yield from model.chunks(images)
        return
    rest: list[Input] = []
    for given in as_list(images):
        if isinstance(given, str | os.PathLike) and (data := _dataset(storage.to_url(given), model)):
            yield from model.chunks(rest)
            yield from (Shard(data, number) for number in range(len(data.manifest.shards)))
            rest = []
        else:
            rest.append(given)
    yield from model.chunks(rest)


def _dataset(url: str, model: Model) -> "Dataset | None":
    if storage.suffix(url) in (*SUFFIXES, ".zip") or not storage.exists(storage.join(url, "shards/00000.parquet")):
        return None
    from ldlage.data.dataset import Dataset  # with pandas, which other inputs do without

    data = Dataset.open(url)
    data.require_images(model.card.preprocessing)
    return data


def _files(work: Work) -> int:
    return len(work) if isinstance(work, Shard) else sum(item.files for item in work)


def _answer(model: Model, work: Work, level: float, cores: int = 1) -> list[Prediction]:
    decoded = work.data.named_pixels(work.number) if isinstance(work, Shard) else model.decode(work, cores)
    return model.answer(decoded, level)


def _on_ray(model: Model, work: Sequence[Work], level: float, address: str | None) -> Iterator[list[Prediction]]:
    import pyarrow as pa

    from ldlage.config import TrainConfig
    from ldlage.runtime import cluster
    from ldlage.runtime.capacity import Capacity

    reads = {part.data.url if isinstance(part, Shard) else part[0].url for part in work}
    with cluster.session(address, reads=[model.url, *filter(None, reads)]):
        capacity = Capacity.of(TrainConfig()).await_workers()
        a_gpu = max(1, min(ACTORS_PER_GPU, capacity.cpus_a_gpu)) if capacity.on_gpu else 1
        resources = {"num_gpus": 100 // a_gpu / 100, "num_cpus": 0} if capacity.on_gpu else {"num_cpus": 1}
        tables = [pa.table({"work": [pickle.dumps(part)]}) for part in work]
        build = functools.partial(_Predictor, model.url, model.card.id, level, "cuda" if capacity.on_gpu else "cpu")
        for table in cluster.map_on_actors(build, tables, capacity.units * a_gpu, resources):
            yield from (pickle.loads(answers) for answers in table["answers"].to_pylist())


class _Predictor:
    def __init__(self, url: str, model_id: str, level: float, device: str) -> None:
        torch.set_num_threads(1)
        self._model, self._id, self._level = load(url, device), model_id, level

    def __call__(self, table: "pa.Table") -> "pa.Table":
        if self._model.card.id != self._id:
            raise UserError(f"{self._model.url} was replaced while it was in use.")
        found = [_answer(self._model, pickle.loads(work), self._level) for work in table["work"].to_pylist()]
        return type(table).from_pydict({"answers": [*map(pickle.dumps, found)]})
