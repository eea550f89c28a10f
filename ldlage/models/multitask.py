"""The two methods of the gait paper's Table 2 that also train on gender. No guess at it leaves these heads."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ldlage.models.heads import Head, Targets
from ldlage.models.networks import with_maps

GENDER_WEIGHT = 2.0
GROUP_ENDS = (12.5, 19.5, 39.5, 59.5)  # of the age groups but the last
GROUPS = len(GROUP_ENDS) + 1


def gender_loss(logits: Tensor, genders: Tensor) -> Tensor:
    """The mean over i of the binary cross-entropy, which is 0 where the gender is unknown. (N,), (N,) -> ()."""
    return (
        F.binary_cross_entropy_with_logits(logits, genders.nan_to_num(), reduction="none") * ~genders.isnan()
    ).mean()


class MultiTaskHead(Head):
    """The outputs of another head, and one more that learns gender from the same features."""

    def __init__(self, age: Head) -> None:
        super().__init__(age.bins, age.outputs + 1)
        self.age = age

    def forward(self, outputs: Tensor) -> Tensor:
        return self.age(outputs[:, :-1])

    def loss(self, outputs: Tensor, targets: Targets) -> Tensor:
        return self.age.loss(outputs[:, :-1], targets) + GENDER_WEIGHT * gender_loss(outputs[:, -1], _genders(targets))


class MultiStageHead(Head):
    """Gender g, then age group a for each gender, then another head's outputs r[g, a] for each of both.

    The estimate is that of sum_g sum_a P(g) P(a | g) r[g, a]. In training, each stage learns from the true labels of
    the stages before it, and P(g) stands in for a gender that is unknown.
    """

    def __init__(self, age: Head) -> None:
        widths = [1, 2 * GROUPS, 2 * GROUPS * age.outputs]
        super().__init__(age.bins, sum(widths))
        self.age, self.widths = age, widths

    def forward(self, outputs: Tensor) -> Tensor:
        gender, log_groups, branches = self._stages(outputs)
        return self.age(_weighted(branches, _both(gender.sigmoid()) * log_groups.exp()))

    def loss(self, outputs: Tensor, targets: Targets) -> Tensor:
        (gender, log_groups, branches), genders = self._stages(outputs), _genders(targets)
        group = torch.stack([targets.ages >= end for end in GROUP_ENDS]).sum(0)
        in_group = group[:, None, None] == torch.arange(GROUPS, device=group.device)
        own = _both(torch.where(genders.isnan(), gender.detach().sigmoid(), genders)) * in_group
        group_loss = -(own * log_groups).sum((1, 2)).mean()
        return gender_loss(gender, genders) + group_loss + self.age.loss(_weighted(branches, own), targets)

    def _stages(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """-> gender's logit (N,), log P(a | g) (N, 2, GROUPS), and r (N, 2, GROUPS, outputs)."""
        gender, groups, branches = outputs.split(self.widths, dim=1)
        return gender[:, 0], groups.unflatten(1, (2, GROUPS)).log_softmax(2), branches.unflatten(1, (2, GROUPS, -1))


class Stages(nn.ModuleList):
    """A network for each stage, with their outputs side by side. The maps are the last stage's."""

    def forward(self, x: Tensor) -> Tensor:
        return self.with_maps(x)[0]

    def with_maps(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        outputs, maps = zip(*(with_maps(stage, x) for stage in self), strict=True)
        return torch.cat(outputs, dim=1), maps[-1]


def _genders(targets: Targets) -> Tensor:
    assert targets.genders is not None, "The samples have lost their genders: pass them on whole, as `to_numpy` does."
    return targets.genders


def _both(second: Tensor) -> Tensor:
    """The probability of one gender (N,) -> those of both (N, 2, 1)."""
    return torch.stack([1 - second, second], dim=1)[..., None]


def _weighted(branches: Tensor, weights: Tensor) -> Tensor:
    return (weights[..., None] * branches).sum((1, 2))
