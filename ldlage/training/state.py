"""Everything that training changes, as one object that is saved and restored whole."""

from dataclasses import dataclass, field

from torch import Tensor, nn

from ldlage.inference.card import Epoch
from ldlage.training.checkpoints import Checkpoint, Progress
from ldlage.training.optimizers import Optimizer


@dataclass
class TrainState:
    network: nn.Module
    optimizer: Optimizer
    progress: Progress = field(default_factory=Progress)
    best_weights: dict[str, Tensor] = field(default_factory=dict)  # empty without validation subjects

    def end_epoch(self, epoch: Epoch) -> None:
        """Adds the epoch to the history, and keeps its weights if they validate best so far."""
        if epoch.validation_mae is not None and all(epoch.validation_mae < mae for mae in self.progress.curve):
            self.progress.best = epoch
            self.best_weights = {name: tensor.clone() for name, tensor in self.network.state_dict().items()}
        self.progress.history.append(epoch)
        self.progress.epoch_loss = 0.0

    def snapshot(self) -> Checkpoint:
        """Copies the state to the CPU, so that training can go on while the copy is saved."""
        parts = self.network.state_dict(), self.optimizer.state_dict(), self.best_weights
        copies = ({name: tensor.detach().to("cpu", copy=True) for name, tensor in part.items()} for part in parts)
        return Checkpoint(self.progress.model_copy(deep=True), *copies)

    def restore(self, checkpoint: Checkpoint) -> None:
        self.network.load_state_dict(checkpoint.weights)
        self.optimizer.load_state_dict(checkpoint.optimizer)
        self.progress, self.best_weights = checkpoint.progress, checkpoint.best_weights
