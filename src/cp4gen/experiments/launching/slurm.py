"""Submitting jobs as Slurm arrays, through submitit."""

import io
import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

from cp4gen.experiments.datasets.downloads import user_cache
from cp4gen.experiments.launching.jobs import SLURM_NAME, Attempt, Job, record_attempt
from cp4gen.experiments.results import digest

_SITE_VARIABLES = ("SLURM_CONF", "SLURM_CLUSTERS", "SBATCH_", "SUBMITIT_PREEMPT_SIGNAL")


def submit_array(jobs: Sequence[Job], parameters: dict[str, Any], max_requeues: int) -> str:
    """Submit the jobs as one array with submitit's `parameters`, and return its id."""
    from submitit import SlurmExecutor
    from submitit.core.utils import FailedJobError

    folder = jobs[0].folder / "slurm"
    folder.mkdir(parents=True, exist_ok=True)
    executor = SlurmExecutor(_plain_path(folder), max_num_timeout=max_requeues)
    executor.update_parameters(job_name=SLURM_NAME, stderr_to_stdout=True, wckey=None, **parameters)
    try:
        with _outside_any_job(), redirect_stderr(io.StringIO()):  # submitit prints what it raises
            submitted = executor.submit_array([_task(job) for job in jobs])
    except FailedJobError as error:
        raise OSError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from error
    for job, task in zip(jobs, submitted, strict=True):
        record_attempt(job, Attempt(folder / task.paths.stdout.name, task.job_id))
    return submitted[0].job_id.partition("_")[0]


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """Hide the resources of the job that the launcher may itself be running in."""
    from submitit.helpers import clean_env

    site = {name: value for name, value in os.environ.items() if name.startswith(_SITE_VARIABLES)}
    with clean_env():
        os.environ.update(site)  # clean_env hides these too
        yield


def _task(job: Job) -> Any:
    """What submitit runs. It requeues a FunctionSequence, which needs none of our code to load."""
    from submitit import JobEnvironment
    from submitit.helpers import FunctionSequence

    # Slurm warns every process of the time limit. If the command died of that first, submitit
    # would take the job for failed and not requeue it.
    ignore_warning = ["sh", "-c", f'trap "" {JobEnvironment.USR_SIG}; exec "$@"', "sh"]
    task = FunctionSequence()
    task.add(subprocess.check_call, [*ignore_warning, *job.command])
    return task


def _plain_path(folder: Path) -> Path:
    """The folder, or a link to it if submitit and Slurm would read its path as a pattern."""
    if _is_plain(folder):
        return folder
    link = user_cache().with_name("jobs") / digest(str(folder))
    if not _is_plain(link):
        raise ValueError(f"Slurm cannot keep logs in {folder}; choose a path without % or \\")
    link.parent.mkdir(parents=True, exist_ok=True)
    if not link.is_symlink():
        link.symlink_to(folder)
    return link


def _is_plain(path: Path) -> bool:
    return str(path).isprintable() and not set(str(path)) & set("%\\")
