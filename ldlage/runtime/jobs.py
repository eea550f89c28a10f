"""Hands a command to a cluster through the Ray Jobs API, and follows its log."""

import asyncio
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import aiohttp
import yaml
from ray.exceptions import AuthenticationError
from ray.job_submission import JobStatus, JobSubmissionClient

from ldlage import console
from ldlage.errors import UserError
from ldlage.io import storage
from ldlage.io.recipes import shipped
from ldlage.runtime import environment
from ldlage.runtime.paths import NO_SHARED_DISK

OWN_FOLDER = "user-code"  # in the job's working directory; no import can reach into a folder of this name


class JobClient:
    def __init__(self, address: str, name: str) -> None:
        self._address, self._name = address, name
        self.how_to_follow = f"`ray job logs {name} --address {address}` shows its log, and `ray job stop` ends it."

    def submit(self, words: list[str], recipes: Mapping[str, Any], files: Mapping[str, str], shared_disk: bool) -> None:
        """Starts `ldlage WORDS` on the cluster's head, with this package and the user's recipes and other files."""
        address = self._address
        try:
            with tempfile.TemporaryDirectory() as folder, console.without_logging():
                stage(recipes, package := Path(folder, "ldlage"))
                for name, text in files.items():
                    storage.write(str(Path(folder, "job", OWN_FOLDER, name)), text.encode())
                with environment.variables({"RAY_API_SERVER_ADDRESS": address}):  # which beats the argument
                    self._client = JobSubmissionClient(address)
                self._client.submit_job(  # in a directory where no checkout can shadow our package
                    entrypoint=f"{'' if files else 'cd / && '}python -m ldlage {shlex.join(words)}",
                    submission_id=self._name,
                    runtime_env={
                        "py_modules": [str(package)],
                        "env_vars": {} if shared_disk else {NO_SHARED_DISK: "1"},
                        **({"working_dir": str(Path(folder, "job"))} if files else {}),
                    },
                )
        except AuthenticationError as error:
            raise UserError(f"{address} did not take the token. Put the cluster's in RAY_AUTH_TOKEN.") from error
        except (OSError, RuntimeError) as error:
            raise UserError(f"Cannot submit to {address}: {error}") from error

    def follow(self) -> int:
        """Copies the job's log to standard error until it ends, and returns its exit status."""
        try:
            with console.without_logging():
                asyncio.run(self._show_log())
            while not (job := self._client.get_job_info(self._name)).status.is_terminal():
                time.sleep(1)
        except (OSError, RuntimeError, aiohttp.ClientError) as error:
            lost = f"Lost touch with {self._address}, where the job may still run: {error}."
            raise UserError(f"{lost} {self.how_to_follow}") from error
        if job.status == JobStatus.SUCCEEDED:
            return 0
        if not job.driver_exit_code or job.driver_exit_code < 0:  # its own log cannot have said why
            console.info(f"{self._name} {job.status.value.lower()}: {(job.message or '').partition(chr(10))[0]}")
            return 1
        return job.driver_exit_code

    async def _show_log(self) -> None:
        async for text in self._client.tail_job_logs(self._name):
            for line in text.splitlines(keepends=True):
                if not line.startswith("Running entrypoint for job") and "job_manager.py" not in line:
                    sys.stderr.write(line)
            sys.stderr.flush()


def stage(recipes: Mapping[str, Any], folder: Path) -> None:
    """Copies the package, and adds the recipes to its own. Suffixes keep the rest of a checkout from going along."""
    package = Path(__file__).parents[1]
    files = {path.relative_to(package): path for kind in ("py", "html", "js") for path in package.rglob(f"*.{kind}")}
    files |= {Path("configs", f"{name}.yaml"): Path(path) for name, path in shipped("configs").items()}
    for name, path in files.items():
        (copy := folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    for title, recipe in recipes.items():
        (folder / "configs" / f"{title}.yaml").write_text(yaml.safe_dump(recipe))
