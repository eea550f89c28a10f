"""Shows the loop's events to the user: messages, a progress line, and TensorBoard files."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tensorboardX import SummaryWriter

from ldlage import console
from ldlage.inference.card import Epoch
from ldlage.io import storage
from ldlage.training.trainer import Event, Status


@contextmanager
def monitor(run: str, epochs: int) -> Iterator[Callable[[list[Event]], None]]:
    with console.progress("Training") as show:

        def handle(events: list[Event]) -> None:
            for event in events:
                if isinstance(event, str):
                    console.info(event)
            if statuses := [event for event in events if isinstance(event, Status)]:
                show(statuses[-1].done, _line(statuses[-1], epochs))
            if ended := [event for event in events if isinstance(event, Epoch)]:
                to_tensorboard(run, ended)

        yield handle


def _line(status: Status, epochs: int) -> str:
    mae = f"  validation MAE {status.curve[-1]:.2f}" if status.curve else ""
    pace = f"{status.images_per_second:,.0f} images/s  {console.duration(status.seconds_left)} left"
    return f"epoch {status.epoch}/{epochs}  loss {status.loss:.2f}{mae}  {pace}"


def to_tensorboard(run: str, epochs: list[Epoch]) -> None:
    """Writes a new event file, since an object in a bucket cannot grow. TensorBoard reads them in order of name."""
    with tempfile.TemporaryDirectory() as scratch:
        with SummaryWriter(scratch) as writer:
            for epoch in epochs:
                for name, value in epoch.model_dump(exclude={"epoch"}, exclude_none=True).items():
                    writer.add_scalar(name, value, epoch.epoch)
        (file,) = Path(scratch).iterdir()
        storage.write(storage.join(run, f"tensorboard/events.out.tfevents.{epochs[0].epoch:06d}"), file.read_bytes())
