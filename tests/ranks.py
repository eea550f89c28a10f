"""One rank of a two-rank run without Ray, for a process of its own."""

import json
from pathlib import Path

import torch
import torch.distributed as dist

from ldlage.config import HoldoutConfig, Settings
from ldlage.data.dataset import Dataset
from ldlage.splits import holdout
from ldlage.training.plan import train_spec
from ldlage.training.samples import read_samples
from ldlage.training.trainer import Trainer


def run_rank(rank, backend, device, dataset, folder):
    if device == "cuda":
        torch.cuda.set_device(rank % torch.cuda.device_count())
    dist.init_process_group(backend, f"file://{folder}/rendezvous", rank=rank, world_size=2)
    data, events = Dataset.open(dataset), []
    rows = holdout.by_role(data.index(), HoldoutConfig())
    spec = train_spec(data, rows, Settings(train={"epochs": 8, "workers": 2}), folder)
    own = rows["train"][spec.batch_plan.first_image(rank) : spec.batch_plan.first_image(rank + 1)]
    trainer = Trainer(spec, rank, torch.device(device), events.append)
    trainer.fit(read_samples(data, own), None)
    losses = [epoch.loss for epoch in trainer.state.progress.history]
    messages = "\n".join(event for event in events if isinstance(event, str))
    Path(folder, f"{rank}.json").write_text(json.dumps({"losses": losses, "messages": messages}))
    dist.destroy_process_group()
