"""The launcher against a real Slurm."""

import json
import os
import subprocess
import sys

import pytest

from cp4gen.experiments.launching.jobs import Job, last_attempt, statuses
from cp4gen.experiments.launching.local_pool import run_locally
from cp4gen.experiments.launching.slurm import _sbatch_environment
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


def set_all(monkeypatch, prefix, **variables):
    for name, value in variables.items():
        monkeypatch.setenv(prefix + name, value)


def record(job):
    words = slurm("scontrol", "show", "job", last_attempt(job).slurm_id).split()
    return dict(word.split("=", 1) for word in words if "=" in word)


def runs(folder):
    """How often each job that notes its starts has started."""
    return [len(path.read_text().split()) for path in sorted(folder.glob("*.runs"))]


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
    assert sorted(result.settings.seed for result in read_results("my results")[0]) == [0, 1]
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


def test_sbatch_variables_lose_to_the_settings_and_to_what_jobs_rely_on(tmp_path, monkeypatch):
    set_all(monkeypatch, "SBATCH_", ACCOUNT="site", PARTITION="closed", CONSTRAINT="absent")
    set_all(monkeypatch, "SBATCH_", JOB_NAME="other", ARRAY_INX="5-9", WAIT="1", NO_REQUEUE="1")
    set_all(monkeypatch, "SBATCH_", OUTPUT="elsewhere", ERROR="elsewhere", OPEN_MODE="truncate")
    set_all(monkeypatch, "SBATCH_", SIGNAL="KILL@60", TIMELIMIT="1", MEM_PER_CPU="5M")
    set_all(monkeypatch, "SBATCH_", MEM_PER_NODE="5M", CPUS_PER_GPU="4", EXPORT="NONE")
    job = shell_job(tmp_path, "job", 'test "$CP4GEN_THREADS" = 2')
    submit([job], ClusterConfig(account="mine", partition="main", constraint="fast", mem_gb=1))
    assert states([job]) in (["queued"], ["running"])
    wait_until(lambda: not queued())
    assert states([job]) == ["done"]
    expected = {"Account": "mine", "JobName": "cp4gen", "Requeue": "1", "TimeLimit": "02:00:00"}
    assert record(job).items() >= {**expected, "MinMemoryNode": "1G"}.items()
    assert "ArrayTaskId" not in record(job)
    assert not (tmp_path / "elsewhere").exists()


def test_sbatch_variables_apply_where_nothing_is_set(tmp_path, monkeypatch):
    set_all(monkeypatch, "SBATCH_", ACCOUNT="site", PARTITION="closed", MEM_PER_CPU="5M")
    job = shell_job(tmp_path, "job", "true")
    submit([job], ClusterConfig(**SMALL))
    expected = {"Account": "site", "Partition": "closed", "MinMemoryCPU": "5M"}
    assert record(job).items() >= expected.items()


@pytest.mark.parametrize("given", [False, True])
def test_variables_for_what_this_cluster_lacks_yield_only_to_a_setting(monkeypatch, given):
    variables = {"QOS": "low", "GRES": "gpu:4", "GPUS": "4", "GPUS_PER_NODE": "4"}
    set_all(monkeypatch, "SBATCH_", **variables)
    with _sbatch_environment(ClusterConfig(qos="high" if given else None).parameters(int(given))):
        assert [f"SBATCH_{name}" in os.environ for name in variables] == [not given] * 4
    assert os.environ["SBATCH_QOS"] == "low"


def test_squeue_variables_hide_no_live_job(tmp_path, monkeypatch):
    jobs = [shell_job(tmp_path, f"job{number}", "true") for number in range(2)]
    submit(jobs, ClusterConfig(partition="closed"))
    with monkeypatch.context() as shell:
        set_all(shell, "SQUEUE_", PARTITION="main", ACCOUNT="other", USERS="nobody", NAMES="other")
        set_all(shell, "SQUEUE_", STATES="RUNNING", LICENSES="other", FORMAT="%j", FORMAT2="name")
        assert not queued()
        assert states(jobs) == ["queued", "queued"]


def test_a_job_runs_in_the_folder_of_the_launch(tmp_path):
    (tmp_path / "mine.py").touch()
    job = shell_job(tmp_path / "output", "job", "test -e mine.py")
    submit([job], ClusterConfig(setup="cd /", **SMALL))
    wait_until(lambda: not queued())
    assert states([job]) == ["done"]


def test_a_preempted_job_is_requeued_and_can_still_be_cancelled(tmp_path):
    partitions = ["cancel", "cancel_grace", "requeue", "requeue_grace"]
    jobs = [shell_job(tmp_path, p, f"echo ran >> {p}.runs; exec sleep 600") for p in partitions]
    for job in jobs:
        submit([job], ClusterConfig(partition=job.name, **SMALL))
    wait_until(lambda: runs(tmp_path) == [1] * 4)
    slurm("sbatch", "--cpus-per-task=4", "--mem=1", "--wrap=true")
    seen = set()
    wait_until(lambda: seen.update(states(jobs)) or runs(tmp_path) == [2] * 4, 50)
    assert "failed" not in seen
    cancel_everything()
    assert [status.cause for status in statuses(jobs)] == ["Slurm reports CANCELLED"] * 4


def test_sigterm_requeues_only_its_task_and_only_so_often(tmp_path):
    scripts = {"a": "true", "b": "kill -TERM $$"}
    jobs = [shell_job(tmp_path, n, f"echo ran >> {n}.runs; {end}") for n, end in scripts.items()]
    submit(jobs, ClusterConfig(max_requeues=1, **SMALL))
    wait_until(lambda: not queued())
    assert (states(jobs), runs(tmp_path)) == (["done", "failed"], [1, 2])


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
