"""A network and a loss, by their names, as one module from images (N, C, H, W) to logits (N, K).

Whatever trained it, the age is the expectation of those logits' softmax. So validation, calibration, the unfamiliar
flag, serving and export know nothing of losses.
"""

from torch import Tensor, nn

from ldlage.errors import UserError
from ldlage.models import networks, user_code
from ldlage.models.heads import HEADS, Head, SoftmaxHead
from ldlage.models.multitask import MultiStageHead, MultiTaskHead, Stages
from ldlage.models.user_network import user_loss

WITH_GENDER = {"multi-task": MultiTaskHead, "multi-stage": MultiStageHead}  # both are built of `compact`


class Estimator(nn.Module):
    """A network whose outputs are not logits, with the head that makes them so."""

    def __init__(self, body: nn.Module, head: Head) -> None:
        super().__init__()
        self.body, self.head = body, head

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(x))

    def with_maps(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        outputs, maps = networks.with_maps(self.body, x)
        return self.head(outputs), maps


def build(name: str, loss: str, shape: networks.Shape, bins: int, seed: int = 0, pretrained: bool = False) -> nn.Module:
    """Builds the estimator with its first weights. A network whose outputs are logits is its own estimator."""
    head = head_for(name, loss, bins)
    if isinstance(head, MultiStageHead):
        return Estimator(Stages(networks.build("compact", shape, width, seed) for width in head.widths), head)
    body = networks.build("compact" if name in WITH_GENDER else name, shape, head.outputs, seed, pretrained)
    return body if takes_logits(loss) and name not in WITH_GENDER else Estimator(body, head)


def head_for(name: str, loss: str, bins: int) -> Head:
    if loss not in HEADS and not user_code.is_own(loss):
        raise UserError(f"The model needs the loss {loss!r}, which this ldlage lacks. Upgrade ldlage.")
    head = HEADS[loss](bins) if loss in HEADS else SoftmaxHead(bins, user_loss(loss))
    return WITH_GENDER[name](head) if name in WITH_GENDER else head


def takes_logits(loss: str) -> bool:
    return loss not in ("regression", "coral", "corn")


def body_of(estimator: nn.Module) -> nn.Module:
    """Returns the part whose outputs a loss takes."""
    return estimator.body if isinstance(estimator, Estimator) else estimator
