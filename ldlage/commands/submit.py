"""`ldlage submit`: hands a job to a cluster through the Ray Jobs API."""

import asyncio
import os
import shlex
import shutil
import sys
import tempfile
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import aiohttp
import yaml
from ray.exceptions import AuthenticationError
from ray.job_submission import JobStatus, JobSubmissionClient

from ldlage import console
from ldlage.cli.job import Job
from ldlage.config import Overrides
from ldlage.errors import UserError
from ldlage.io import storage
from ldlage.io.recipes import shipped
from ldlage.runtime.nodes import NO_SHARED_DISK

DEFAULT_ADDRESS = "http://127.0.0.1:8265"  # where `kubectl port-forward` and `ray dashboard` bring it


@dataclass(frozen=True)
class Submission:
    id: str
    exit_status: int | None  # None if detached


def submit(
    job: storage.PathLike,
    *,
    address: str | None = None,
    overrides: Overrides | None = None,
    detach: bool = False,
    shared_disk: bool = False,
) -> Submission:
    """Runs a job on the cluster whose dashboard is at `address`, and follows its log unless detached.

    It ships this package and the job's recipes, and nothing of the environment. `shared_disk` says that every node
    mounts the job's local paths.
    """
    planned, address = (
        Job.read(job, overrides or {}),
        address or os.environ.get("RAY_API_SERVER_ADDRESS") or DEFAULT_ADDRESS,
    )
    if not address.startswith(("http://", "https://")):
        raise UserError(f"--address is the URL of Ray's dashboard, such as {DEFAULT_ADDRESS}, not {address}.")
    name, variables = f"ldlage-{planned.words[0]}-{uuid.uuid4().hex[:8]}", {} if shared_disk else {NO_SHARED_DISK: "1"}
    try:
        with tempfile.TemporaryDirectory() as folder, console.without_logging():
            _stage(planned, Path(folder))
            with mock.patch.dict(os.environ, RAY_API_SERVER_ADDRESS=address, RAY_ADDRESS=address):  # these would win
                client = JobSubmissionClient(address)
            client.submit_job(
                entrypoint=shlex.join(["python", "-m", "ldlage", *planned.words]),
                submission_id=name,
                runtime_env={"working_dir": folder, "env_vars": variables},
            )
    except AuthenticationError as error:
        raise UserError(f"{address} did not take the token. Put the cluster's in RAY_AUTH_TOKEN.") from error
    except (OSError, RuntimeError) as error:
        raise UserError(f"Cannot submit to {address}: {error}") from error
    later = f"`ray job logs {name} --address {address}` shows its log, and `ray job stop` ends it."
    console.info(f"Submitted {name}. {later if detach else 'It goes on if you stop this command.'}")
    try:
        return Submission(name, None if detach else _follow(client, name))
    except (OSError, RuntimeError, aiohttp.ClientError) as error:
        raise UserError(f"Lost touch with {address}, where the job may still run: {error}. {later}") from error


def _stage(job: Job, folder: Path) -> None:
    """By suffix, so that nothing else that lies in a checkout goes along."""
    package = Path(__file__).parents[1]
    files = {path.relative_to(package): path for kind in ("py", "html", "js") for path in package.rglob(f"*.{kind}")}
    files |= {Path("configs", f"{name}.yaml"): Path(path) for name, path in shipped("configs").items()}
    for name, path in files.items():
        (copy := folder / "ldlage" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    for file, recipe in job.recipes.items():
        (folder / file).write_text(yaml.safe_dump(recipe))


def _follow(client: JobSubmissionClient, name: str) -> int:
    async def show_log() -> None:
        async for text in client.tail_job_logs(name):
            lines = text.splitlines(keepends=True)
            sys.stderr.writelines(
                line
                for line in lines
                if not line.startswith("Running entrypoint for job") and "job_manager.py" not in line
            )
            sys.stderr.flush()

    asyncio.run(show_log())
    while not (job := client.get_job_info(name)).status.is_terminal():
        time.sleep(1)
    if job.status == JobStatus.SUCCEEDED:
        return 0
    if not job.driver_exit_code or job.driver_exit_code < 0:  # its own log cannot have said why
        console.info(f"{name} {job.status.value.lower()}: {(job.message or '').partition(chr(10))[0]}")
        return 1
    return job.driver_exit_code
