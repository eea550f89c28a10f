import numpy as np
import pytest
from PIL import Image
from support import walker

import ldlage
from ldlage import UserError
from ldlage.data import walkers as figures


def test_the_best_possible_mae_is_that_of_an_oracle_by_simulation():
    people = sorted((person.apparent_age, person.age) for person in map(walker, range(30_000)))
    alike = np.array(people)[:, 1].reshape(100, -1)
    assert np.abs(alike - np.median(alike, axis=1, keepdims=True)).mean() == pytest.approx(
        figures.best_possible_mae(), rel=0.03
    )
    assert np.abs(alike - np.median(alike)).mean() == pytest.approx(12.7, abs=0.3)  # as on OULP-Age


def test_a_walker_depends_only_on_the_seed_and_their_number(walkers, tmp_path):
    ldlage.synth(tmp_path, 3, silhouettes=True)
    assert (tmp_path / "GEI/00000003.png").read_bytes() == (walkers / "GEI/00000003.png").read_bytes()
    assert np.array_equal(
        ldlage.gei(tmp_path / "Silhouettes/00000003").image, Image.open(tmp_path / "GEI/00000003.png")
    )
    with pytest.raises(UserError, match="already holds"):
        ldlage.synth(tmp_path, 3, seed=1)
