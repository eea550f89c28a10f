"""The other losses and the heads, against numbers worked out on paper."""

from math import log, nan

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import seeded

from ldlage.config import LOSS_NAMES, NETWORK_NAMES
from ldlage.models import estimator, other_losses
from ldlage.models.heads import HEADS, Targets
from ldlage.models.loss import expected_age, point_estimate

P = torch.tensor([[0.2, 0.5, 0.3]])  # its mean is 1.1, and its variance 0.49
S = torch.tensor([[0.8, 0.3]])  # P(y > k) under P
C = torch.tensor([[0.8, 0.375]])  # P(y > k | y >= k) under P


@pytest.mark.parametrize(
    ("loss", "logits", "ages", "expected"),
    [
        (other_losses.cross_entropy_loss, P.log() + 7, [2.0], -log(0.3)),
        (other_losses.cross_entropy_loss, P.log(), [0.25], -0.75 * log(0.2) - 0.25 * log(0.5)),
        (other_losses.mean_variance_loss, P.log(), [2.0], -log(0.3) + 0.1 * 0.81 + 0.05 * 0.49),
        (other_losses.coral_loss, S.logit(), [0.0, 1.0], -(log(0.2 * 0.7) + log(0.8 * 0.7)) / 2),
        (other_losses.coral_loss, S.logit(), [1.5], -log(0.8) - log(0.3 * 0.7) / 2),
        (other_losses.corn_loss, C.logit(), [0.0, 1.0, 2.0], -(log(0.2) + log(0.8 * 0.625) + log(0.8 * 0.375)) / 5),
        (other_losses.corn_loss, C.logit(), [0.5], -(log(0.8 * 0.2) + log(0.625)) / 2 / 1.5),
    ],
)
def test_a_loss(loss, logits, ages, expected):
    assert loss(logits.expand(len(ages), -1), torch.tensor(ages)).item() == pytest.approx(expected, rel=1e-5)


def test_the_distributions():
    assert torch.allclose(other_losses.coral_distribution(S.logit()).exp(), P)
    assert torch.allclose(other_losses.corn_distribution(C.logit()).exp(), P)
    binomial = other_losses.binomial_distribution(torch.tensor([0.5]), 3).exp()
    assert torch.allclose(binomial, torch.tensor([9, 6, 1]) / 16)


@seeded
@given(st.floats(-20, 120))
def test_a_regression_keeps_its_own_age_within_the_bins(age):
    found = expected_age(other_losses.binomial_distribution(torch.tensor([age]), 101))
    assert found.item() == pytest.approx(min(max(age, 0), 100), abs=2e-3)


@pytest.mark.parametrize("name", ["compact", "multi-task", "multi-stage"])
@pytest.mark.parametrize("loss", LOSS_NAMES)
def test_a_head_starts_in_mid_life_stays_finite_and_is_least_at_the_label(name, loss):
    head, ages = estimator.head_for(name, loss, 101), torch.tensor([3.0, 41.5, 88.0])
    outputs = torch.zeros(3, head.outputs, requires_grad=True)
    assert point_estimate(head(outputs)).tolist() == pytest.approx([40] * 3, abs=10.1)
    assert head(300 * torch.randn(9, head.outputs, generator=torch.Generator().manual_seed(0))).isfinite().all()
    optimizer = torch.optim.Rprop([outputs], 0.1, step_sizes=(1e-6, 1))
    for _ in range(40):
        optimizer.zero_grad()
        head.loss(outputs, Targets(ages, torch.tensor([0, 1, nan]), torch.tensor([1, 0, 1, 0.2]))).backward()
        optimizer.step()
    assert point_estimate(head(outputs)).tolist() == pytest.approx(ages.tolist(), abs=1.5)


def test_multi_task_adds_gender_where_it_is_known():
    head, outputs = estimator.head_for("multi-task", "regression", 101), torch.tensor([[1, log(3)]] * 2)  # 40 years
    loss = head.loss(outputs, Targets(torch.tensor([42.0, 36]), torch.tensor([1, nan]), None))
    assert loss.item() == pytest.approx((2 + 4) / 2 - 2 * log(0.75) / 2)


def test_multi_stage_weights_its_regressors_and_trains_the_true_one():
    head, groups = estimator.head_for("multi-stage", "regression", 101), torch.tensor([[0.2] * 5, [0.6, *[0.1] * 4]])
    years = torch.tensor([[10, 15, 30, 50, 70], [5, 15, 30, 50, 80]])
    outputs = torch.cat([torch.tensor([log(3)]), groups.log().flatten(), (years.flatten() - 30) / 10])[None]
    assert point_estimate(head(outputs)).item() == pytest.approx(0.25 * 35 + 0.75 * 20.5, rel=1e-4)
    known, unknown = (head.loss(outputs, Targets(torch.tensor([66.0]), torch.tensor([g]), None)) for g in (0.0, nan))
    assert known.item() == pytest.approx(-log(0.25) - log(0.2) + 4, rel=1e-4)
    assert unknown.item() == pytest.approx(-0.25 * log(0.2) - 0.75 * log(0.1) + 77.5 - 66, rel=1e-4)


@pytest.mark.parametrize(("name", "loss"), [*zip((*NETWORK_NAMES, "compact"), HEADS, strict=True)])
def test_every_estimator_gives_a_logit_for_each_age_and_nothing_else(name, loss):
    assert estimator.build(name, loss, (32, 37, 3), 91)(torch.rand(2, 3, 32, 37)).shape == (2, 91)


class EveryHead(torch.nn.ModuleList):
    def forward(self, outputs):
        return torch.stack([point_estimate(head(outputs[:, : head.outputs])) for head in self], dim=1)


@pytest.mark.slow
def test_every_head_compiles_as_one_graph_and_exports():
    pairs = [("compact", "coral"), ("multi-task", "corn"), ("multi-stage", "regression"), ("compact", "mean-variance")]
    heads = EveryHead(estimator.head_for(*pair, 101) for pair in pairs).eval()
    outputs = 4 * torch.randn(5, 101, generator=torch.Generator().manual_seed(0))
    targets = Targets(torch.arange(5) * 20.0, torch.tensor([0, 1, nan, 0, 1]), torch.ones(4))
    for head in heads:
        compiled, own = torch.compile(head.loss, backend="aot_eager", fullgraph=True), outputs[:, : head.outputs]
        assert torch.allclose(compiled(own, targets), head.loss(own, targets))
    program = torch.onnx.export(heads, (outputs[:2],), dynamic_shapes=({0: torch.export.Dim("images")},))
    assert torch.allclose(program(outputs)[0], heads(outputs), atol=0.005)
