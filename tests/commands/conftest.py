"""A data set on which a training takes a fraction of a second."""

import pytest

import ldlage


@pytest.fixture(scope="session")
def small_dataset(ray_session, walkers):
    ldlage.prepare(walkers, walkers.parent / "small", overrides={"data.size": [32, 32]})
    return walkers.parent / "small"
