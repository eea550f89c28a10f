"""Predicts on Ray Data, with a pool of actors that each hold the model."""

import functools
import pickle
from collections.abc import Iterator, Sequence

import pyarrow as pa
import torch

from ldlage.errors import UserError
from ldlage.inference import bulk
from ldlage.inference.estimates import Prediction
from ldlage.inference.options import PredictOptions
from ldlage.inference.predictor import Model, load
from ldlage.models.user_code import UserCode
from ldlage.runtime import cluster, data, resources


def predict_on_ray(
    model: Model, parts: Sequence[bulk.Part], options: PredictOptions, device: str, address: str | None
) -> Iterator[list[Prediction]]:
    """Yields each part's predictions, in order."""
    reads = {
        part.data.url if isinstance(part, bulk.DatasetShard) else next((item.url for item in bulk.items_of(part)), None)
        for part in parts
    }
    with cluster.session(address, reads=[model.url, *filter(None, reads)]) as paths:
        capacity = resources.request(resources.Demand(device), paths)
        device = "cuda" if capacity.on_gpu else "cpu"
        build = functools.partial(_predictor, model.url, model.card.id, model.code, options, device)
        for table in data.map_actors(build, [pa.table({"part": [pickle.dumps(part)]}) for part in parts], capacity):
            yield from map(pickle.loads, table["predictions"].to_pylist())


def _predictor(
    url: str, model_id: str, code: UserCode | None, options: PredictOptions, device: str
) -> data.TableFunction:
    torch.set_num_threads(1)
    if (model := load(url, device, code=code)).card.id != model_id:
        raise UserError(f"{url} was replaced while it was in use.")

    def predict(table: pa.Table) -> pa.Table:
        found = (bulk.answer(model, pickle.loads(part), options) for part in table["part"].to_pylist())
        return pa.table({"predictions": [*map(pickle.dumps, found)]})

    return predict
