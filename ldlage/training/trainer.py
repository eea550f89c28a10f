"""The one training loop. It runs on every rank; rank 0 also validates, reports and saves checkpoints."""

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from ldlage import console
from ldlage.config import Settings
from ldlage.errors import UserError
from ldlage.images.pixels import Preprocessing
from ldlage.inference.card import Epoch
from ldlage.inference.forward import logits
from ldlage.models import cpu_rewrites, estimator, user_code
from ldlage.models.heads import Head
from ldlage.models.loss import mae_loss, point_estimate
from ldlage.training import distributed
from ldlage.training.checkpoints import AsyncSaver, Checkpoint, CheckpointStore
from ldlage.training.dataloader import BatchPlan, batches
from ldlage.training.optimizers import Optimizer
from ldlage.training.samples import Samples
from ldlage.training.state import TrainState
from ldlage.training.step import Batch, Objective, Step, gains_from_cpu_bf16, step_of
from ldlage.training.stream import ShardStream
from ldlage.training.tuned import tuned_step, update_for

FIRST_CHECKPOINT_SECONDS = 10
GPU_LOG_EVERY = 64  # steps: reading the loss makes the host wait for the GPU
NO_MEMORY = "The GPU ran out of memory. Use more workers, or a new run with a lower train.batch_size."


class Diverged(UserError):
    """The loss or the weights are no longer finite."""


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
class TrainSpec:
    """All that defines the training of one network. It is small, and goes to every worker."""

    settings: Settings
    preprocessing: Preprocessing
    batch_plan: BatchPlan
    checkpoints: CheckpointStore
    start_from: Callable[[], dict[str, Tensor]] | None = None  # gives the weights to fine-tune
    code: user_code.UserCode | None = None  # if the network or the loss is the user's own

    def build_network(self) -> nn.Module:
        """Builds the network, with its first weights."""
        model, shape, seed = self.settings.model, self.preprocessing.shape, self.settings.train.seed
        with user_code.using(self.code):
            network = estimator.build(model.name, self.settings.loss.name, shape, model.bins, seed, model.pretrained)
        if self.start_from:
            network.load_state_dict(self.start_from())
        return network

    def head_of(self, network: nn.Module) -> Head:
        if isinstance(network, estimator.Estimator):
            return network.head
        with user_code.using(self.code):
            return estimator.head_for(self.settings.model.name, self.settings.loss.name, self.settings.model.bins)

    def final_checkpoint(self) -> Checkpoint:
        final = self.checkpoints.latest(console.info)
        if final is None or len(final.progress.history) < self.settings.train.epochs:
            raise UserError(f"The last checkpoint is not in {self.checkpoints.folder}. All nodes must share it.")
        return final

    @property
    def step_key(self) -> tuple:
        """Trainings that agree in this key can share one compiled step."""
        train = self.settings.train
        shapes = self.settings.model, self.settings.loss.name, self.preprocessing, self.batch_plan
        return *shapes, self.code, train.augment, train.tuned


class Trainer:
    def __init__(
        self,
        spec: TrainSpec,
        rank: int,
        device: torch.device,
        notify: Callable[[Event], None],
        previous: "Trainer | None" = None,
    ) -> None:
        """Resumes from the newest checkpoint, if any. A `previous` trainer of this process lends its compiled step."""
        self.spec, self.rank, self.device = spec, rank, device
        self.notify = notify if rank == 0 else lambda event: None
        loss, train, plan = spec.settings.loss, spec.settings.train, spec.batch_plan
        self.steps, self._distributed = train.epochs * plan.steps, plan.workers > 1
        terms = [plan.share(rank) / plan.batch_size, loss.sigma, loss.sigma_growth, loss.kl_weight, loss.mae_weight]
        network = spec.build_network().to(device)
        self._terms: Tensor = torch.tensor(terms, device=device)
        self._step: Step | None = None
        self._update: Callable[[], None] | None = None
        if previous and previous.spec.step_key == spec.step_key:  # a compiled step reads these very tensors
            previous.state.network.load_state_dict(network.state_dict())
            network, self._step = previous.state.network.train(), previous._step
            self._terms = previous._terms.copy_(self._terms)
        self.state: TrainState = TrainState(network, Optimizer(network, train, self.steps))
        self._saver = AsyncSaver(spec.checkpoints)
        if rank == 0 and (saved := spec.checkpoints.latest(self.notify)):
            self.state.restore(saved)
            self.notify(f"Resuming after step {saved.progress.step:,} of {self.steps:,}")
        if self._distributed:
            distributed.broadcast_state(self.state)

    def fit(self, shard: Samples | ShardStream, validation: Samples | None) -> None:
        """Trains to the last step, and leaves a checkpoint of it."""
        for _ in self.iterate(shard, validation):
            pass

    def iterate(self, shard: Samples | ShardStream, validation: Samples | None) -> Iterator[None]:
        """Trains as `fit` does, and yields after each progress report. All ranks yield at the same steps."""
        shard, spec = shard.resident(self.device) if isinstance(shard, Samples) else shard, self.spec
        loader = batches(
            shard, spec.batch_plan, self.rank, spec.settings.train.seed, self.state.progress.step, self.device
        )
        self.build_step(first := next(loader))  # before the clock starts
        try:
            yield from self._loop(itertools.chain([first], loader), validation)
        finally:
            self._saver.wait()

    def _loop(self, loader: Iterator[Batch], validation: Samples | None) -> Iterator[None]:
        plan, train, progress = self.spec.batch_plan, self.spec.settings.train, self.state.progress
        log_every = GPU_LOG_EVERY if self.device.type == "cuda" else 1
        epoch_loss = torch.tensor(progress.epoch_loss, dtype=torch.float64, device=self.device)
        run_timer, epoch_timer = _Timer(progress.step), _Timer(progress.step)
        save_at = time.monotonic() + min(FIRST_CHECKPOINT_SECONDS, train.checkpoint_seconds)

        while progress.step < self.steps:
            epoch_loss += self.train_step(next(loader))
            into_epoch = (progress.step - 1) % plan.steps + 1
            if into_epoch % log_every and into_epoch < plan.steps:
                continue

            progress.epoch_loss = epoch_loss.item()
            mean_loss = progress.epoch_loss / into_epoch
            self._require_finite("loss", mean_loss)
            if into_epoch == plan.steps:
                self._end_epoch(mean_loss, validation, epoch_timer)
                epoch_loss.zero_()
                epoch_timer = _Timer(progress.step)
            self._report(mean_loss, run_timer)
            if self.rank == 0 and (time.monotonic() >= save_at or progress.step == self.steps):
                self._save()
                save_at = time.monotonic() + train.checkpoint_seconds
            yield

    def train_step(self, batch: Batch) -> Tensor:
        """Updates the weights from one batch, and returns the global batch's loss."""
        step, state = self.build_step(batch), self.state
        self._update = self._update or update_for(step, state.optimizer.update, self.notify)
        if self.spec.code:  # it may draw random numbers, as dropout does, and a run must still resume exactly
            torch.manual_seed(hash((self.spec.settings.train.seed, self.rank, state.progress.step)))
        loss = step(batch)
        if self._distributed:
            loss = distributed.all_reduce_gradients(state.network, loss)
        state.optimizer.set_rate(state.progress.step)
        self._update()
        state.progress.step += 1
        return loss

    def build_step(self, first: Batch) -> Step:
        """Returns the forward and backward pass, which a GPU compiles for the first batch."""
        if self._step is None:
            train, network = self.spec.settings.train, self.state.network
            augment_as = self.spec.preprocessing.kind if train.augment else None
            objective = Objective(estimator.body_of(network), self.spec.head_of(network), self._terms, augment_as)
            if self.device.type == "cuda" and train.tuned:
                self._step = tuned_step(network, objective, first, self.notify)
            elif train.tuned:
                forward = functools.partial(cpu_rewrites.forward, estimator.body_of(network))
                bf16 = gains_from_cpu_bf16(self.spec.settings.model.name)
                self._step = step_of(network, replace(objective, forward=forward, bf16=bf16).loss)
            else:
                self._step = step_of(network, objective.loss)
        return self._step

    @property
    def _epoch(self) -> int:
        return math.ceil(self.state.progress.step / self.spec.batch_plan.steps)

    def _end_epoch(self, loss: float, validation: Samples | None, timer: "_Timer") -> None:
        state, mae = self.state, None
        if self._distributed:
            distributed.require_in_step(state)
        if validation:
            outputs = logits(state.network, [validation.pixels], fp16=self.spec.settings.train.tuned)
            mae = mae_loss(point_estimate(outputs), validation.ages).item()
            self._require_finite("validation error", mae)
            state.network.train()
        speed = timer.steps_per_second(state.progress.step) * self.spec.batch_plan.batch_size
        state.end_epoch(epoch := Epoch(epoch=self._epoch, loss=loss, validation_mae=mae, images_per_second=speed))
        self.notify(epoch)

    def _report(self, loss: float, timer: "_Timer") -> None:
        step, curve = self.state.progress.step, self.state.progress.curve
        speed = timer.steps_per_second(step)
        images_per_second, seconds_left = speed * self.spec.batch_plan.batch_size, (self.steps - step) / speed
        self.notify(Status(step / self.steps, self._epoch, loss, curve, images_per_second, seconds_left))

    def _save(self) -> None:
        self._saver.wait()  # so that only one copy is in memory
        checkpoint = self.state.snapshot()
        tensors = *checkpoint.weights.values(), *checkpoint.optimizer.values()
        self._require_finite(
            "largest weight or moment", torch.stack([t.abs().max().float() for t in tensors]).max().item()
        )
        self._saver.save(checkpoint)

    def _require_finite(self, what: str, value: float) -> None:
        if math.isfinite(value):
            return
        self._saver.wait()
        kept = next((f"The last good checkpoint is {url}." for url in self.spec.checkpoints.urls()), "")
        raise Diverged(
            f"Training diverged: the {what} became {'NaN' if math.isnan(value) else 'infinite'} by step "
            f"{self.state.progress.step:,} (epoch {self._epoch}), at a learning rate of "
            f"{self.state.optimizer.rate(self.state.progress.step - 1):.3g}. "
            f"Train into a new folder with a lower train.learning_rate or lower loss weights. {kept}".strip()
        )


class _Timer:
    def __init__(self, step: int) -> None:
        self._step, self._began = step, time.perf_counter()

    def steps_per_second(self, step: int) -> float:
        return (step - self._step) / (time.perf_counter() - self._began)
