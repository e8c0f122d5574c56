"""The launcher against a real Slurm."""

import json
import subprocess
import sys

import pytest

from cp4gen.experiments.launching.jobs import Job, last_attempt, statuses
from cp4gen.experiments.launching.local_pool import run_locally
from cp4gen.experiments.results import read_results
from cp4gen.job_launcher import ClusterConfig, submit
from helpers.slurm_cluster import cancel_everything, queued, running_cluster, slurm, wait_until
from helpers.terminal import ROOT

pytestmark = pytest.mark.slow

LAUNCHER = [sys.executable, str(ROOT / "job_launcher.py")]
LORENZ = ["--grid", "ensemble_size", "--datasets", "lorenz63", "--methods", "PCP", "--n_ens", "10"]
SMALL = {"cpus_per_task": 1, "mem_gb": 0}


@pytest.fixture(scope="module")
def cluster():
    with running_cluster():
        yield


@pytest.fixture(autouse=True)
def empty_queue(cluster, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    yield
    cancel_everything()


def launch(*flags):
    return subprocess.run([*LAUNCHER, *flags], capture_output=True, text=True, check=False)


def shell_job(folder, name, script, generator=None):
    """A job that is done once its script has succeeded."""
    command = ("sh", "-c", f'set -e; {script}; touch "$0"', str(folder / f"{name}.done"))
    return Job(name, command, folder / "jobs", (folder / f"{name}.done").exists, generator)


def states(jobs):
    return [status.state for status in statuses(jobs)]


def test_a_grid_is_submitted_once_and_followed_without_accounting(tmp_path):
    assert subprocess.run(["sacct"], capture_output=True, check=False).returncode != 0
    output = ["--output_saving_path", "my results"]
    flags = [*LORENZ, *output, "--seeds", "0", "1", "--partition", "closed"]
    with subprocess.Popen([*LAUNCHER, *flags]) as first:
        assert launch(*flags).returncode == 0
    assert (first.returncode, len(queued())) == (0, 2)
    assert json.loads(launch("--status", "--json", *output).stdout)["queued"] == 2

    slurm("scontrol", "update", f"JobId={queued()[0].partition('_')[0]}", "Partition=main")
    wait_until(lambda: not queued())
    assert json.loads(launch("--status", "--json", *output).stdout)["done"] == 2
    assert sorted(result["settings"]["seed"] for result in read_results("my results")[0]) == [0, 1]
    assert "0 to run, 2 done" in launch(*flags).stderr


def test_a_refused_submission_is_one_line_and_leaves_the_jobs_missing():
    refused = launch(*LORENZ, "--partition", "absent")
    assert refused.returncode == 2
    _, error = refused.stderr.splitlines()
    assert "invalid partition" in error
    assert json.loads(launch("--status", "--json").stdout)["missing"] == 1


def test_1200_jobs_make_arrays_of_500_500_and_200(tmp_path):
    jobs = [shell_job(tmp_path, f"job{number}", "true") for number in range(1200)]
    arrays = submit(jobs, ClusterConfig(partition="closed", max_array_size=500))
    in_queue = [task.partition("_")[0] for task in queued()]
    assert [in_queue.count(array) for array, _ in arrays] == [500, 500, 200]
    assert states(jobs) == ["queued"] * 1200


def test_site_settings_reach_slurm_and_the_job(tmp_path):
    job = shell_job(tmp_path, "job", 'test "$CP4GEN_THREADS $SITE" = "3 ready"')
    config = ClusterConfig(timeout_min=7, cpus_per_task=3, mem_gb=2, setup="export SITE=ready")
    ((job_id, _),) = submit([job], config)
    assert {"TimeLimit=00:07:00", "CPUs/Task=3", "MinMemoryNode=2G", "Requeue=1"} <= set(
        slurm("scontrol", "show", "job", job_id).split()
    )
    wait_until(lambda: not queued())
    assert states([job]) == ["done"]


def test_only_jobs_with_a_generator_ask_for_a_gpu(tmp_path):
    jobs = [shell_job(tmp_path, "climate", "true"), shell_job(tmp_path, "moon", "true", "moon")]
    with pytest.raises(OSError, match=r"Slurm refused.*gres"):  # this cluster has none
        submit(jobs, ClusterConfig(partition="closed", gpus=1))
    assert states(jobs) == ["queued", "missing"]


@pytest.mark.parametrize("name", ["""it's "a" $(touch planted) ; #1""", "100%j %a %x\\"])
def test_paths_stay_text_and_a_failure_shows_its_log(tmp_path, name):
    folder = tmp_path / name
    jobs = [
        shell_job(folder, "works", "true"),
        shell_job(folder, "fails", "echo error: why; false"),
    ]
    submit(jobs, ClusterConfig(**SMALL))
    wait_until(lambda: not queued())
    works, fails = statuses(jobs)
    assert (works.state, fails.state, fails.cause) == ("done", "failed", "why")
    assert folder in fails.log.parents
    assert {path.name for path in tmp_path.iterdir()} <= {name, "cache"}


def test_a_running_job_is_not_duplicated_and_a_cancelled_one_has_failed(tmp_path):
    job = shell_job(tmp_path, "job", "echo ran >> runs; exec sleep 600")
    submit([job], ClusterConfig(**SMALL))
    wait_until((tmp_path / "runs").exists)
    run_locally([job], workers=1)
    assert (states([job]), (tmp_path / "runs").read_text()) == (["running"], "ran\n")
    cancel_everything()
    assert statuses([job]) == [("failed", last_attempt(job).log, "Slurm reports CANCELLED")]


def test_a_job_that_times_out_is_requeued_and_resumes(tmp_path):
    script = "test -e checkpoint || { touch checkpoint; exec sleep 600; }; echo resumed"
    jobs = [shell_job(tmp_path, f"job{n}", f"mkdir -p {n}; cd {n}; {script}") for n in range(2)]
    submit(jobs, ClusterConfig(timeout_min=1, **SMALL))
    seen = set()
    wait_until(lambda: seen.update(states(jobs)) or not queued(), 300)
    assert states(jobs) == ["done", "done"]
    assert "failed" not in seen
    log = last_attempt(jobs[0]).log.read_text()
    assert log.index("timed-out") < log.index("Requeued") < log.index("resumed")
