"""The step for GPUs: bf16, compiled, replayed as a CUDA graph, and trusted only after a comparison."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor, nn

from ldlage.errors import first_line
from ldlage.models.networks import GEINet, has_rewrite
from ldlage.training.step import Batch, Objective, Step, gradients, step_of

Result = TypeVar("Result")
REWRITE_MAX_IMAGES = 4096  # the kernels index with 32 bits


def tuned_step(network: nn.Module, objective: Objective, first: Batch, tell: Callable[[str], None]) -> Step:
    """The fastest step that agrees with the plain network on the first batch. Says which that is, and why."""
    if torch.cuda.get_device_capability() < (8, 0):
        tell(f"Using the plain fp32 step: the {torch.cuda.get_device_name()} has no bf16 tensor cores.")
        return step_of(network, objective.loss)
    torch.backends.cudnn.benchmark = True

    def graphed(forward: Callable[[Tensor], Tensor]) -> Step:
        loss = torch.compile(dataclasses.replace(objective, forward=forward, bf16=True).loss, dynamic=False)
        return _Graphed(network, step_of(network, loss), first)

    def rewritten() -> Step:
        from ldlage.models import fast_geinet  # needs Triton, which only torch's GPU builds bring

        assert isinstance(network, GEINet)
        return graphed(functools.partial(fast_geinet.forward, network))

    candidates = {"the tuned step (bf16, compiled, CUDA graph)": lambda: graphed(network)}
    if isinstance(network, GEINet):
        if has_rewrite(network, first.pixels) and len(first.pixels) <= REWRITE_MAX_IMAGES:
            candidates = {"the tuned step with the GEINet rewrite": rewritten} | candidates
        else:
            tell(f"Using plain GEINet: its rewrite takes up to {REWRITE_MAX_IMAGES:,} grey 128x88 images a worker.")
    tell("Compiling the step for this GPU")
    return first_that_agrees(candidates, network, objective, first, tell)


def first_that_agrees(
    candidates: dict[str, Callable[[], Step]],
    network: nn.Module,
    objective: Objective,
    batch: Batch,
    tell: Callable[[str], None],
) -> Step:
    """bf16 itself moves the gradients, so a candidate is held to the plain network's own error in bf16."""

    def outcome(step: Step) -> list[Tensor]:
        return [step(batch).clone(), *(gradient.clone() for gradient in gradients(network) if gradient.ndim > 1)]

    def errors(step: Step) -> Tensor:
        return torch.stack([(a - b).norm() / (b.norm() + 1e-12) for a, b in zip(outcome(step), exact, strict=True)])

    plain = step_of(network, objective.loss)
    with _keeping_statistics(network):
        exact = outcome(plain)
        allowed = 1.5 * errors(step_of(network, dataclasses.replace(objective, bf16=True).loss)) + 0.02
        for name, build in candidates.items():
            try:
                step = build()
                found = errors(step)
            except Exception as error:  # no C compiler, too little shared memory, an old driver
                tell(f"Not using {name}: {first_line(error)}")
                continue
            if (found <= allowed).all():
                tell(f"Using {name}; it agrees with the plain network on the first batch.")
                return step
            tell(f"Not using {name}: on the first batch it is {found.max():.0%} away from the plain network.")
    tell("Using the plain fp32 step.")
    return plain


@contextmanager
def _keeping_statistics(network: nn.Module) -> Iterator[None]:
    """Trial steps leave no trace in BatchNorm's running statistics."""
    before = [buffer.clone() for buffer in network.buffers()]
    yield
    for buffer, value in zip(network.buffers(), before, strict=True):
        buffer.copy_(value)


class _Graphed:
    """A replay uses the memory that the capture did: these inputs, the loss, each `grad`, and what the step holds."""

    def __init__(self, network: nn.Module, step: Step, example: Batch) -> None:
        self._step = step  # keeps the loss's settings from being freed
        self._inputs = Batch(*(tensor.clone() for tensor in example))
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):  # compiling and autotuning cannot be captured
            for _ in range(3):
                step(self._inputs)
        torch.cuda.synchronize()
        network.zero_grad()
        self._replay, self._loss = _capture(lambda: step(self._inputs))

    def __call__(self, batch: Batch) -> Tensor:
        for fixed, tensor in zip(self._inputs, batch, strict=True):
            fixed.copy_(tensor)
        self._replay()
        return self._loss


def update_for(step: Step, update: Callable[[], None], tell: Callable[[str], None]) -> Callable[[], None]:
    """The optimiser's update as a graph too, where the step leaves its gradients in one place."""
    return _GraphedUpdate(update, tell) if isinstance(step, _Graphed) else update


class _GraphedUpdate:
    """A graph of its own, since workers sum their gradients between the two. The first update makes Adam's state."""

    def __init__(self, update: Callable[[], None], tell: Callable[[str], None]) -> None:
        self._update, self._tell = update, tell
        self._replay: Callable[[], None] | None = None

    def __call__(self) -> None:
        if self._replay:
            return self._replay()
        self._update()
        try:
            self._replay, _ = _capture(self._update)
        except RuntimeError as error:
            self._tell(f"Not using a CUDA graph for the optimiser: {first_line(error)}")
            self._replay = self._update


def _capture(job: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
    """Records a job's kernels without running them. Gives what replays them, and the tensors that a replay fills."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):  # NCCL's watchdog may call CUDA too
        return graph.replay, job()
