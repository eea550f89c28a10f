"""The one training loop. It runs on every worker; the first also validates, reports and saves checkpoints."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ldlage import console
from ldlage.config import Settings
from ldlage.errors import UserError
from ldlage.images.pixels import Preprocessing
from ldlage.inference.card import Epoch
from ldlage.inference.forward import logits
from ldlage.models import networks
from ldlage.models.loss import mae_loss, point_estimate
from ldlage.training.batches import Plan, batches
from ldlage.training.checkpoints import Checkpoint, Checkpoints, Progress, Uploader
from ldlage.training.optimizers import Optimizer
from ldlage.training.step import Batch, Objective, Samples, Step, step_of, sum_over_workers
from ldlage.training.stream import Stream
from ldlage.training.tuned import tuned_step, update_for

FIRST_CHECKPOINT_SECONDS = 10
GPU_STEPS_BETWEEN_LOOKS = 64  # reading the loss makes the host wait for the GPU
NO_MEMORY = "The GPU ran out of memory. Use more workers, or a new run with a lower train.batch_size."


class Diverged(UserError):
    pass


@dataclass(frozen=True)
class Status:
    done: float  # share of the run
    epoch: int
    loss: float
    curve: list[float]  # validation MAE after each epoch
    images_per_second: float
    seconds_left: float


Event = str | Status | Epoch


@dataclass(frozen=True)
class Job:
    settings: Settings
    preprocessing: Preprocessing
    plan: Plan
    checkpoints: Checkpoints
    regress_from: float | None = None  # for the paper's regression baseline: one output, which starts at this age
    start_from: Callable[[], dict[str, Tensor]] | None = None  # gives the weights to fine-tune

    def network(self) -> nn.Module:
        """With its first weights."""
        model, outputs = self.settings.model, self.settings.model.bins if self.regress_from is None else 1
        network = networks.build(
            model.name, self.preprocessing.shape, outputs, self.settings.train.seed, model.pretrained
        )
        if self.start_from:
            network.load_state_dict(self.start_from())
        if self.regress_from is not None:
            nn.init.constant_([*network.parameters()][-1], self.regress_from)
        return network

    def final_checkpoint(self) -> Checkpoint:
        final = self.checkpoints.latest(console.info)
        if final is None or len(final.progress.history) < self.settings.train.epochs:
            raise UserError(f"The last checkpoint is not in {self.checkpoints.folder}. All nodes must share it.")
        return final

    @property
    def step_key(self) -> tuple:
        """Jobs that agree in this can share one compiled step."""
        train = self.settings.train
        return self.settings.model, self.preprocessing, self.plan, self.regress_from, train.augment, train.tuned


class Loop:
    def __init__(
        self, job: Job, rank: int, device: torch.device, notify: Callable[[Event], None], after: "Loop | None" = None
    ) -> None:
        """`after` is a loop that has ended in this process. If its step suits, this one takes it over."""
        self.job, self.rank, self.device = job, rank, device
        self.notify = notify if rank == 0 else lambda event: None
        loss, train = job.settings.loss, job.settings.train
        self.steps = train.epochs * job.plan.steps
        share = job.plan.share(rank) / job.plan.batch_size
        terms = [loss.sigma, loss.sigma_growth, share * loss.kl_weight, share * loss.mae_weight]
        self.network: nn.Module = job.network().to(device)
        self._terms: Tensor = torch.tensor(terms, device=device)
        self._step: Step | None = None
        if after and after.job.step_key == job.step_key:  # a compiled step reads these very tensors
            after.network.load_state_dict(self.network.state_dict())
            self.network, self._terms, self._step = after.network.train(), after._terms.copy_(self._terms), after._step
        self.optimizer = Optimizer(self.network, train, self.steps)
        self._update: Callable[[], None] | None = None
        self.progress, self.best_weights = Progress(), dict[str, Tensor]()
        self._uploader = Uploader(job.checkpoints)
        if saved := job.checkpoints.latest(self.notify):
            self.network.load_state_dict(saved.weights)
            self.optimizer.load(saved.optimizer)
            self.progress, self.best_weights = saved.progress, saved.best_weights
            self.notify(f"Resuming after step {self.progress.step:,} of {self.steps:,}")

    def run(self, shard: Samples | Stream, validation: Samples | None) -> None:
        """Trains to the last step, and leaves a checkpoint of it."""
        for _ in self.advance(shard, validation):
            pass

    def advance(self, shard: Samples | Stream, validation: Samples | None) -> Iterator[None]:
        """`run`, with a pause after each report. All workers pause at the same steps."""
        shard = shard.resident(self.device) if isinstance(shard, Samples) else shard
        feed = batches(shard, self.job.plan, self.rank, self.job.settings.train.seed, self.progress.step, self.device)
        self.step_for(first := next(feed))  # before the clock starts
        feed = itertools.chain([first], feed)
        with self._uploader:
            yield from self._steps(feed, validation)

    def _steps(self, feed: Iterator[Batch], validation: Samples | None) -> Iterator[None]:
        plan, train, progress = self.job.plan, self.job.settings.train, self.progress
        between_looks = GPU_STEPS_BETWEEN_LOOKS if self.device.type == "cuda" else 1
        epoch_loss = torch.tensor(progress.epoch_loss, dtype=torch.float64, device=self.device)
        run_pace, epoch_pace = _Pace(progress.step), _Pace(progress.step)
        save_at = time.monotonic() + min(FIRST_CHECKPOINT_SECONDS, train.checkpoint_seconds)

        while progress.step < self.steps:
            epoch_loss += self.learn(next(feed))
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
            yield

    def learn(self, batch: Batch) -> Tensor:
        """One step. Returns the global batch's loss."""
        step = self.step_for(batch)
        self._update = self._update or update_for(step, self.optimizer.update, self.notify)
        loss = step(batch)
        if self.job.plan.workers > 1:
            loss = sum_over_workers(self.network, loss)
        self.optimizer.set_rate(self.progress.step)
        self._update()
        self.progress.step += 1
        return loss

    def step_for(self, first: Batch) -> Step:
        if self._step is None:
            train = self.job.settings.train
            objective = Objective(self.network, self._terms, self.job.preprocessing.kind if train.augment else None)
            if self.device.type == "cuda" and train.tuned:
                self._step = tuned_step(self.network, objective, first, self.notify)
            else:
                self._step = step_of(self.network, objective.loss)
        return self._step

    @property
    def _epoch(self) -> int:
        return math.ceil(self.progress.step / self.job.plan.steps)

    def _end_epoch(self, loss: float, validation: Samples | None, pace: "_Pace") -> None:
        progress, mae = self.progress, None
        if validation:
            mae = mae_loss(point_estimate(logits(self.network, [validation.pixels])), validation.ages).item()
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
        step, curve = self.progress.step, self.progress.curve
        speed = pace.steps_per_second(step)
        images_per_second, seconds_left = speed * self.job.plan.batch_size, (self.steps - step) / speed
        self.notify(Status(step / self.steps, self._epoch, loss, curve, images_per_second, seconds_left))

    def _save(self) -> None:
        weights, optimizer = self.network.state_dict(), self.optimizer.state()
        largest = torch.stack([tensor.abs().max().float() for tensor in (*weights.values(), *optimizer.values())])
        self._require_finite("largest weight or moment", largest.max().item())
        self._uploader.start(Checkpoint(self.progress, weights, optimizer, self.best_weights))

    def _require_finite(self, what: str, value: float) -> None:
        if math.isfinite(value):
            return
        self._uploader.finish()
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
