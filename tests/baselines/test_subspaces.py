"""MLG, OPLDA, OPMFA and AGDMLR, against their definitions written out pair by pair."""

import itertools

import numpy as np
import pytest
import scipy.linalg
import torch
from sklearn.svm import SVR, LinearSVC
from torch.overrides import TorchFunctionMode

from ldlage.baselines import agdmlr, graphs, subspaces, svr
from ldlage.baselines.methods import METHODS

NAMES = ("mlg", "oplda", "opmfa", "agdmlr")


def people(seed, count=70, features=5):
    """Features that follow age, one of them in a bend, with noise. Ages have decimals."""
    rng = np.random.default_rng(seed)
    ages = rng.uniform(2, 60, 2 * count)
    x = 0.15 * rng.normal(size=(2 * count, features))
    x[:, :2] += np.c_[ages / 30, np.sqrt(ages) / 3]
    x, ages = (torch.from_numpy(each).float() for each in (x @ np.linalg.qr(rng.normal(size=(features,) * 2))[0], ages))
    return x[:count], ages[:count], x[count:]


def years_apart(ages):
    whole = np.floor(np.asarray(ages, float) + 0.5)
    return abs(whole[:, None] - whole)


def scatter(x, weights):
    gaps = np.asarray(x[:, None] - x, float)
    return np.einsum("ij,ijk,ijl->kl", weights, gaps, gaps) / weights.sum()


def ridged(matrix, ridge):
    return matrix + ridge * np.trace(matrix) / len(matrix) * np.eye(len(matrix))


def best_axes(apart, together, dimensions, ridge):
    """By whitening, and so not as the product does it."""
    white = np.linalg.inv(scipy.linalg.sqrtm(ridged(together, ridge)))
    return white @ np.linalg.eigh(white @ apart @ white)[1][:, -dimensions:]


def only_nearest(x, weights, k):
    kept = np.zeros_like(weights)
    for i, order in enumerate(torch.cdist(x, x).argsort(1).tolist()):
        nearest = [j for j in order if j != i and weights[i, j]][:k]
        kept[i, nearest] = weights[i, nearest]
    return kept


@pytest.mark.parametrize("seed", range(3))
def test_mlg_votes_on_each_label_in_the_subspace_that_the_labels_guide(seed):
    x, ages, at = people(seed)
    labels = np.floor(ages.numpy() + 0.5)[:, None] > np.arange(100)
    differing = (labels[:, None] != labels).sum(2)
    axes = best_axes(scatter(x, np.ones(differing.shape)), scatter(x, np.exp(-differing / 3)), 2, 0.1)
    nearest = np.linalg.norm((at[:, None] - x).numpy() @ axes, axis=2).argsort(1)[:, :5]
    expected = (labels[nearest].mean(1) > 0.5).sum(1)
    assert subspaces.mlg(x, ages, at, dimensions=2, ridge=0.1, k=5)[0].tolist() == expected.tolist()


@pytest.mark.parametrize(("name", "seed"), [*itertools.product(("oplda", "opmfa"), range(3))])
def test_the_ordinal_methods_regress_on_the_axes_of_their_two_graphs(name, seed, monkeypatch):
    monkeypatch.setattr(graphs, "SEARCHES_AT_ONCE", 2)
    x, ages, at = people(seed)
    apart, together = (gap := years_apart(ages)), np.exp(-gap / 3)
    if name == "opmfa":
        apart, together = only_nearest(x, apart * (gap > 3), 10), only_nearest(x, together * (gap <= 3), 10)
    axes = best_axes(scatter(x, apart), scatter(x, together), 2, 0.1)
    known, asked = (np.c_[np.ones(len(z)), z, z**2] for z in (x.numpy() @ axes, at.numpy() @ axes))
    expected = (asked @ np.linalg.lstsq(known, ages.numpy())[0]).clip(float(ages.min()), float(ages.max()))
    assert METHODS[name].predict(x, ages, at, dimensions=2, ridge=0.1)[0].numpy() == pytest.approx(expected, abs=0.01)


def ward_groups(x, ages, most):
    spans = (ages // 5).numpy()
    groups = [spans == span for span in np.unique(spans)]
    while len(groups) > most:
        merges = ([*groups[:n], groups[n] | groups[n + 1], *groups[n + 2 :]] for n in range(len(groups) - 1))
        groups = min(merges, key=lambda merged: sum(((x[g] - x[g].mean(0)) ** 2).sum() for g in merged))
    return groups


def olpp(x, ages, dimensions, ridge):
    """Each axis is the leading eigenvector once Lagrange multipliers have removed the axes before it."""
    apart = scatter(x, np.ones((len(x), len(x))))
    inverse, found = np.linalg.inv(ridged(scatter(x, np.exp(-years_apart(ages) / 3)), ridge)), apart[:, :0]
    for _ in range(dimensions):
        removed = inverse @ found @ np.linalg.inv(found.T @ inverse @ found) @ found.T
        values, vectors = np.linalg.eig((np.eye(len(apart)) - removed) @ inverse @ apart)
        found = np.c_[found, vectors[:, values.real.argmax()].real]
    return found


@pytest.mark.parametrize(("seed", "most"), [(0, 2), (1, 3), (2, 5)])
def test_agdmlr_answers_each_image_by_the_regressor_of_the_group_that_survives(seed, most):
    x, ages, at = people(seed, count=150, features=10)
    groups, at = ward_groups(x, ages, most), at[:40]
    svms = {
        (a, b): LinearSVC(C=10, dual=False).fit(x[groups[a] | groups[b]], groups[b][groups[a] | groups[b]])
        for a, b in itertools.combinations(range(most), 2)
    }
    regressors = []
    for group in groups:
        axes, y = olpp(x[group], ages[group], 8, 0.1), ages[group].numpy()
        z = x[group].numpy() @ axes
        gamma = 0.5 / np.square(z[:, None] - z).sum(2).mean()
        fitted = SVR(C=10, epsilon=svr.EPSILON, gamma=gamma).fit(z, (y - y.mean()) / y.std())
        regressors.append(y.mean() + y.std() * fitted.predict(at.numpy() @ axes))
    expected = []
    for row, point in enumerate(at):
        left = list(range(most))
        while len(left) > 1:
            left.pop(0 if svms[left[0], left[-1]].predict(point[None])[0] else -1)
        expected.append(regressors[left[0]][row])
    assert agdmlr.predict(x, ages, at, groups=most, ridge=0.1, c=10)[0].numpy() == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("ages", [[30.0], [30.0, 30, 30], [5.0, 70], [20.0, 21, 22]])
def test_a_handful_of_images_give_an_age_among_theirs(name, ages):
    x, _, at = people(0, count=len(ages))
    for points in (x, torch.zeros_like(x)):
        found = METHODS[name].predict(points, torch.tensor(ages), at, **METHODS[name].grid[-1])[0]
        assert ((min(ages) - 0.5 <= found) & (found <= max(ages) + 0.5)).all()


@pytest.mark.parametrize("name", NAMES)
def test_no_tensor_has_a_value_for_every_pair(name):
    class Largest(TorchFunctionMode):
        values = 0

        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            self.values = max(self.values, result.numel() if torch.is_tensor(result) else 0)
            return result

    x, ages, at = people(0, count=2048)
    with Largest() as largest:
        METHODS[name].predict(x, ages, at, **METHODS[name].grid[0])
    assert 2048 < largest.values <= 2048 * 512
