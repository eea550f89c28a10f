"""The step for GPUs: bf16, compiled, replayed as a CUDA graph, and trusted only after a comparison."""

import copy
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ldlage.models.estimator import body_of
from ldlage.models.fallback import first_verified
from ldlage.models.networks import GEINet, has_rewrite
from ldlage.training.step import Batch, Objective, Step, gradients, step_of

REWRITE_MAX_IMAGES = 4096  # the kernels index with 32 bits

_capturing = threading.RLock()  # of trials on threads, one at a time may compile or capture


def tuned_step(network: nn.Module, objective: Objective, first: Batch, log: Callable[[str], None]) -> Step:
    """The fastest step that agrees with the plain network on the first batch. Says which that is, and why."""
    if torch.cuda.get_device_capability() < (8, 0):
        log(f"Using the plain fp32 step: the {torch.cuda.get_device_name()} has no bf16 tensor cores.")
        return step_of(network, objective.loss)
    torch.backends.cudnn.benchmark = True
    body = body_of(network)

    def graphed(forward: Callable[[Tensor], Tensor]) -> Step:
        loss = torch.compile(dataclasses.replace(objective, forward=forward, bf16=True).loss, dynamic=False)
        return _Graphed(network, step_of(network, loss), first)

    def rewritten() -> Step:
        from ldlage.models import fast_geinet  # needs Triton, which only torch's GPU builds bring

        assert isinstance(body, GEINet)
        return graphed(functools.partial(fast_geinet.forward, body))

    candidates = {"the tuned step (bf16, compiled, CUDA graph)": lambda: graphed(body)}
    if isinstance(body, GEINet):
        if has_rewrite(body, first.pixels) and len(first.pixels) <= REWRITE_MAX_IMAGES:
            candidates = {"the tuned step with the GEINet rewrite": rewritten} | candidates
        else:
            log(f"Using plain GEINet: its rewrite takes up to {REWRITE_MAX_IMAGES:,} grey 128x88 images a worker.")
    log("Compiling the step for this GPU")
    with _capturing:
        return first_that_agrees(candidates, network, objective, first, log)


def first_that_agrees(
    candidates: dict[str, Callable[[], Step]],
    network: nn.Module,
    objective: Objective,
    batch: Batch,
    log: Callable[[str], None],
) -> Step:
    """Picks the first step whose gradients are about as close to fp32's as the plain network's are in bf16."""

    def outcome(step: Step) -> list[Tensor]:
        return [step(batch).clone(), *(gradient.clone() for gradient in gradients(network) if gradient.ndim > 1)]

    def errors(step: Step) -> Tensor:
        return torch.stack([(a - b).norm() / (b.norm() + 1e-12) for a, b in zip(outcome(step), exact, strict=True)])

    def find_fault(step: Step) -> str | None:
        found = errors(step)
        return (
            None
            if (found <= allowed).all()
            else f"on the first batch it is {found.max():.0%} away from the plain network."
        )

    plain = step_of(network, objective.loss)
    with _keeping_statistics(network):
        exact = outcome(plain)
        allowed = 1.5 * errors(step_of(network, dataclasses.replace(objective, bf16=True).loss)) + 0.02
        verified = first_verified(candidates, find_fault, log)
    log(
        f"Using {verified[0]}; it agrees with the plain network on the first batch."
        if verified
        else "Using the plain fp32 step."
    )
    return verified[1] if verified else plain


@contextmanager
def _keeping_statistics(network: nn.Module) -> Iterator[None]:
    """Restores BatchNorm's running statistics, so that the comparison leaves no trace."""
    before = [buffer.clone() for buffer in network.buffers()]
    yield
    for buffer, value in zip(network.buffers(), before, strict=True):
        buffer.copy_(value)


class _Graphed:
    """A step as a CUDA graph. A replay uses the memory that the capture did: these inputs, the loss and each `grad`."""

    def __init__(self, network: nn.Module, step: Step, example: Batch) -> None:
        self._step = step  # keeps the loss's settings from being freed
        self._inputs = copy.deepcopy(example)
        torch.cuda.synchronize()
        with torch.cuda.stream(_side_stream()):  # compiling and autotuning cannot be captured
            for _ in range(3):
                step(self._inputs)
        torch.cuda.synchronize()
        network.zero_grad()
        self._replay, self._loss = _capture(lambda: step(self._inputs))

    def __call__(self, batch: Batch) -> Tensor:
        for fixed, tensor in zip(self._inputs, batch, strict=True):
            if fixed is not None and tensor is not None:
                fixed.copy_(tensor)
        self._replay()
        return self._loss


def update_for(step: Step, update: Callable[[], None], log: Callable[[str], None]) -> Callable[[], None]:
    """Wraps the optimiser's update in a CUDA graph, if the step is one and so leaves its gradients in one place."""
    return _GraphedUpdate(update, log) if isinstance(step, _Graphed) else update


class _GraphedUpdate:
    """The optimiser's update as a second graph, since ranks sum their gradients between the two.

    The first update runs eagerly, since a capture cannot load kernels.
    """

    def __init__(self, update: Callable[[], None], log: Callable[[str], None]) -> None:
        self._update, self._log = update, log
        self._replay: Callable[[], None] | None = None

    def __call__(self) -> None:
        if self._replay:
            self._replay()
            return
        self._update()
        graph = {"a CUDA graph for the optimiser": lambda: _capture(self._update)[0]}
        captured = first_verified(graph, lambda replay: None, self._log)
        self._replay = captured[1] if captured else self._update


def _capture[Result](job: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
    """Records a job's kernels without running them. Gives what replays them, and the tensors that a replay fills."""
    graph = torch.cuda.CUDAGraph()
    # Only this thread's calls count, since NCCL's watchdog and other trials may call CUDA too.
    with _capturing, torch.cuda.graph(graph, stream=_side_stream(), capture_error_mode="thread_local"):
        return graph.replay, job()


def _side_stream() -> torch.cuda.Stream:
    """The default stream cannot capture. A trial with its own keeps to it, since graphs share a stream's workspace."""
    current = torch.cuda.current_stream()
    return torch.cuda.Stream() if current == torch.cuda.default_stream() else current
