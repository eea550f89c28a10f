"""Gender as a training signal: it stays with its image, and a data set without it is refused."""

import itertools

import numpy as np
import pytest
import torch

from ldlage import UserError
from ldlage.config import Settings
from ldlage.data.dataset import Dataset
from ldlage.training.dataloader import BatchPlan, batches, open_shard
from ldlage.training.plan import train_spec


@pytest.mark.parametrize("max_bytes", [1, 1e9], ids=["streamed", "held"])
def test_each_image_comes_with_its_own_gender(dataset, max_bytes):
    rows = (data := Dataset.open(dataset)).index()
    rows["gender"] = np.select([rows["age"] < 20, rows["age"] < 50], ["F", "M"], "")
    loader = batches(open_shard(data, rows, max_bytes), BatchPlan.of(len(rows), 250, 1), 0, 0, 0, torch.device("cpu"))
    for batch in itertools.islice(loader, 3):
        np.testing.assert_equal(batch.genders.numpy(), np.select([batch.ages < 20, batch.ages < 50], [0, 1], np.nan))


def test_a_data_set_without_both_genders_is_refused(dataset, tmp_path):
    rows, settings = (data := Dataset.open(dataset)).index(), Settings.from_flat({"model.name": "multi-stage"})
    train_spec(data, {"train": rows}, settings, str(tmp_path))
    for changed, cause in (
        (rows.drop(columns="gender"), "no genders"),
        (rows.assign(gender="1"), "only the genders 1"),
    ):
        with pytest.raises(UserError, match=cause):
            train_spec(data, {"train": changed}, settings, str(tmp_path))
