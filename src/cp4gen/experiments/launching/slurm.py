"""Submitting jobs as Slurm arrays, through submitit."""

import io
import os
import re
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

from cp4gen.experiments.datasets.downloads import user_cache
from cp4gen.experiments.launching.jobs import SLURM_NAME, Attempt, Job, record_attempt
from cp4gen.files.digest import digest

_SITE_VARIABLES = ("SLURM_CONF", "SLURM_CLUSTERS", "SBATCH_", "SUBMITIT_PREEMPT_SIGNAL")
# An SBATCH_ variable beats the job's script. These would undo what every job relies on,
_RELIED_ON = (
    *("JOB_NAME", "ARRAY_INX", "OUTPUT", "ERROR", "OPEN_MODE", "WAIT"),
    *("REQUEUE", "NO_REQUEUE", "SIGNAL", "TIMELIMIT", "CPUS_PER_GPU", "TRES_PER_TASK"),
)
# and these a parameter that may be left to the site.
_RIVALS = {
    **{name: (name.upper(),) for name in ("partition", "account", "qos", "constraint")},
    "mem": ("MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU"),
    "gres": ("GRES", "GPUS", "GPUS_PER_NODE", "GPUS_PER_SOCKET", "GPUS_PER_TASK"),
}


def submit_array(jobs: Sequence[Job], parameters: dict[str, Any], max_requeues: int) -> str:
    """Submit the jobs as one array with submitit's `parameters`, and return its id."""
    from submitit import SlurmExecutor
    from submitit.core.utils import FailedJobError

    folder = jobs[0].folder / "slurm"
    folder.mkdir(parents=True, exist_ok=True)
    executor = SlurmExecutor(_plain_path(folder), max_num_timeout=max_requeues)
    executor.update_parameters(job_name=SLURM_NAME, stderr_to_stdout=True, wckey=None, **parameters)
    try:
        # submitit prints what it raises.
        with _sbatch_environment(parameters), redirect_stderr(io.StringIO()):
            submitted = executor.submit_array([_task(job, max_requeues) for job in jobs])
    except FailedJobError as error:
        raise OSError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from error
    for job, task in zip(jobs, submitted, strict=True):
        record_attempt(job, Attempt(folder / task.paths.stdout.name, task.job_id))
    return submitted[0].job_id.partition("_")[0]


@contextmanager
def _sbatch_environment(parameters: dict[str, Any]) -> Iterator[None]:
    """Hide what would beat the parameters, and the job that the launcher may be running in."""
    from submitit.helpers import clean_env

    rivals = [rival for name in _RIVALS if parameters.get(name) for rival in _RIVALS[name]]
    hidden = {f"SBATCH_{name}" for name in (*_RELIED_ON, *rivals)}
    site = {name: value for name, value in os.environ.items() if name.startswith(_SITE_VARIABLES)}
    with clean_env():  # which hides the site's variables too
        os.environ.update({name: site[name] for name in site.keys() - hidden})
        yield


def _task(job: Job, max_requeues: int) -> Any:
    """What submitit runs. It requeues a FunctionSequence that reaches its time limit."""
    from submitit import JobEnvironment
    from submitit.helpers import FunctionSequence

    # Slurm warns every process of the time limit. If the command died of that first, submitit
    # would take the job for failed and not requeue it.
    command = ["sh", "-c", f'trap "" {JobEnvironment.USR_SIG}; exec "$@"', "sh", *job.command]
    folder = Path.cwd()

    def run() -> None:  # nested, so that it is pickled whole and needs none of our code to load
        ended = subprocess.run(command, cwd=folder, check=False)
        restarts = int(os.environ.get("SLURM_RESTART_COUNT", "0"))
        if ended.returncode == -signal.SIGTERM and restarts < max_requeues:
            # Slurm signals a job more than once; scontrol inherits this, and so outlives the next.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            # scancel sends the same signal, but ends the job first and marks no preemption.
            job_id = JobEnvironment().job_id
            record = subprocess.check_output(["scontrol", "show", "job", job_id])
            if re.search(rb"\sJobState=RUNNING|\sPreemptTime=(?!None)", record):
                subprocess.call(["scontrol", "requeue", job_id])
        ended.check_returncode()

    task = FunctionSequence()
    task.add(run)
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
