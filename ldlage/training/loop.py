"""The one training loop. It runs on every worker; the first also validates, reports and saves checkpoints."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ldlage.config import Settings
from ldlage.data.pixels import Preprocessing
from ldlage.errors import UserError
from ldlage.models import networks
from ldlage.models.card import Epoch
from ldlage.models.loss import expected_age, mae_loss
from ldlage.training.batches import Plan, Samples, batches
from ldlage.training.checkpoints import Checkpoint, Checkpoints, Progress
from ldlage.training.optimizers import Optimizer
from ldlage.training.step import Batch, Objective, Step, step_of, sum_over_workers
from ldlage.training.tuned import tuned_step

FIRST_CHECKPOINT_SECONDS = 10
GPU_STEPS_BETWEEN_LOOKS = 64  # reading the loss makes the host wait for the GPU


class Diverged(UserError):
    pass


@dataclass(frozen=True)
class Status:
    done: float  # share of the run
    epoch: int
    loss: float
    validation_mae: float | None
    images_per_second: float
    seconds_left: float


Event = str | Status | Epoch


@dataclass(frozen=True)
class Job:
    settings: Settings
    preprocessing: Preprocessing
    plan: Plan
    checkpoints: Checkpoints


class Loop:
    def __init__(self, job: Job, rank: int, device: torch.device, notify: Callable[[Event], None]) -> None:
        self.job, self.rank, self.device = job, rank, device
        self.notify = notify if rank == 0 else lambda event: None
        model, train = job.settings.model, job.settings.train
        self.steps = train.epochs * job.plan.steps
        self.network = networks.build(model.name, job.preprocessing.shape, model.bins, train.seed).to(device)
        self.optimizer = Optimizer(self.network, train, self.steps)
        self.progress, self.best_weights = Progress(), dict[str, Tensor]()
        if saved := job.checkpoints.latest(self.notify):
            self.network.load_state_dict(saved.weights)
            self.optimizer.load(saved.optimizer)
            self.progress, self.best_weights = saved.progress, saved.best_weights
            self.notify(f"Resuming after step {self.progress.step:,} of {self.steps:,}")

    def run(self, shard: Samples, validation: Samples | None) -> None:
        """Trains to the last step, and leaves a checkpoint of it."""
        plan, train, progress = self.job.plan, self.job.settings.train, self.progress
        shard = shard.resident(self.device)
        step = self.step_for(next(batches(shard, plan, self.rank, train.seed, progress.step, self.device)))
        feed = batches(shard, plan, self.rank, train.seed, progress.step, self.device)
        between_looks = GPU_STEPS_BETWEEN_LOOKS if self.device.type == "cuda" else 1
        epoch_loss = torch.tensor(progress.epoch_loss, dtype=torch.float64, device=self.device)
        run_pace, epoch_pace = _Pace(progress.step), _Pace(progress.step)
        save_at = time.monotonic() + min(FIRST_CHECKPOINT_SECONDS, train.checkpoint_seconds)

        while progress.step < self.steps:
            loss = step(next(feed))
            epoch_loss += sum_over_workers(self.network, loss) if plan.workers > 1 else loss
            self.optimizer.update(progress.step)
            progress.step += 1
            into_epoch = (progress.step - 1) % plan.steps + 1
            if into_epoch % between_looks and into_epoch < plan.steps:
                continue

            progress.epoch_loss = epoch_loss.item()
            mean_loss = progress.epoch_loss / into_epoch
            self._require_finite("loss", mean_loss)
            if into_epoch == plan.steps:
                self._end_epoch(mean_loss, validation, epoch_pace)
                epoch_loss.zero_()
                epoch_pace = _Pace(progress.step)
            self._report(mean_loss, run_pace)
            if self.rank == 0 and (time.monotonic() >= save_at or progress.step == self.steps):
                self._save()
                save_at = time.monotonic() + train.checkpoint_seconds

    def step_for(self, first: Batch) -> Step:
        settings, plan = self.job.settings, self.job.plan
        share = plan.share(self.rank) / plan.batch_size
        terms = [settings.loss.sigma, share * settings.loss.kl_weight, share * settings.loss.mae_weight]
        augment_as = self.job.preprocessing.kind if settings.train.augment else None
        objective = Objective(self.network, torch.tensor(terms, device=self.device), augment_as)
        if self.device.type != "cuda" or not settings.train.tuned:
            return step_of(self.network, objective.loss)
        return tuned_step(self.network, objective, first, self.notify)

    @property
    def _epoch(self) -> int:
        return math.ceil(self.progress.step / self.job.plan.steps)

    def _end_epoch(self, loss: float, validation: Samples | None, pace: "_Pace") -> None:
        progress, mae = self.progress, None
        if validation:
            estimates = expected_age(networks.logits(self.network, validation.pixels).log_softmax(1))
            mae = mae_loss(estimates, validation.ages).item()
            self._require_finite("validation error", mae)
            self.network.train()
        speed = pace.steps_per_second(progress.step) * self.job.plan.batch_size
        epoch = Epoch(epoch=self._epoch, loss=loss, validation_mae=mae, images_per_second=speed)
        if mae is not None and all(mae < (past.validation_mae or 0) for past in progress.history):
            progress.best = epoch
            self.best_weights = {name: tensor.clone() for name, tensor in self.network.state_dict().items()}
        progress.history.append(epoch)
        progress.epoch_loss = 0.0
        self.notify(epoch)

    def _report(self, loss: float, pace: "_Pace") -> None:
        step, history = self.progress.step, self.progress.history
        speed, mae = pace.steps_per_second(step), history[-1].validation_mae if history else None
        images_per_second, seconds_left = speed * self.job.plan.batch_size, (self.steps - step) / speed
        self.notify(Status(step / self.steps, self._epoch, loss, mae, images_per_second, seconds_left))

    def _save(self) -> None:
        weights, optimizer = self.network.state_dict(), self.optimizer.state()
        largest = torch.stack([tensor.abs().max().float() for tensor in (*weights.values(), *optimizer.values())])
        self._require_finite("largest weight or moment", largest.max().item())
        self.job.checkpoints.save(Checkpoint(self.progress, weights, optimizer, self.best_weights))

    def _require_finite(self, what: str, value: float) -> None:
        if math.isfinite(value):
            return
        kept = next((f"The last good checkpoint is {url}." for url in self.job.checkpoints.urls()), "")
        raise Diverged(
            f"Training diverged: the {what} became {'NaN' if math.isnan(value) else 'infinite'} by step "
            f"{self.progress.step:,} (epoch {self._epoch}), at a learning rate of "
            f"{self.optimizer.rate(self.progress.step - 1):.3g}. "
            f"Train into a new folder with a lower train.learning_rate or lower loss weights. {kept}".strip()
        )


class _Pace:
    def __init__(self, step: int) -> None:
        self._step, self._began = step, time.perf_counter()

    def steps_per_second(self, step: int) -> float:
        return (step - self._step) / (time.perf_counter() - self._began)
