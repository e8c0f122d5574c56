import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from cp4gen import job_launcher, main
from cp4gen.commands.console import Parser, run_command
from cp4gen.experiments.launching.jobs import Job, claim, statuses
from cp4gen.experiments.launching.local_pool import run_locally
from cp4gen.experiments.results import read_results
from helpers.slurm_cluster import wait_until
from helpers.terminal import ROOT

AWKWARD = """it's "100%j" $(touch planted) ; #1"""
LORENZ = ["--grid", "ensemble_size", "--datasets", "Lorenz63", "--n_ens", "10"]


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    monkeypatch.setenv("CP4GEN_DATA_URL", "disabled:")
    monkeypatch.setenv("CP4GEN_DATA", str(tmp_path / "no data"))
    monkeypatch.setattr(
        "cp4gen.experiments.datasets.downloads.user_cache", lambda: tmp_path / "cache"
    )
    monkeypatch.setattr("shutil.which", lambda name: None)  # a machine without Slurm
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def launch(capsys):
    def run(*flags):
        status = run_command(job_launcher.add_arguments, job_launcher.run, flags)
        return status, *capsys.readouterr()

    return run


def parse(module, flags):
    parser = Parser()
    module.add_arguments(parser)
    return parser.parse_args(flags)


def grid(*flags):
    return job_launcher.Grid(parse(job_launcher, flags)).runs


def shell_job(folder, name, script, generator=None):
    """A job that is done once its script has succeeded."""
    command = ("sh", "-c", f"set -e; {script}; touch {name}.done")
    return Job(name, command, folder / "jobs", (folder / f"{name}.done").exists, generator)


def states(jobs):
    return [status.state for status in statuses(jobs)]


@pytest.mark.parametrize(
    ("name", "size"),
    [("climate", 12), ("synthetic", 30), ("real_world", 55), ("all", 97), ("ensemble_size", 231)],
)
def test_grids_are_datasets_by_methods_by_seeds(name, size):
    cells = grid("--grid", name, "--seeds", "0", "1", "1", "2")
    assert len({cell.name for cell in cells}) == len(cells) == 3 * size
    assert {cell.protocol for cell in cells} == {"corrected"}
    with_confidence = {cell.dataset for cell in cells if cell.method in ("HD-PCP", "Density")}
    assert not {name for name in with_confidence if name.startswith(("precip", "lorenz"))}


def test_density_joins_the_papers_protocol_only_when_asked_for():
    paper = ("--datasets", "moon", "--protocol", "paper")
    assert "Density" not in {cell.method for cell in grid(*paper)}
    assert [cell.volume_method for cell in grid(*paper, "--methods", "density")] == ["exact"]


def test_every_ensemble_size_shares_one_cached_ensemble():
    cells = grid("--grid", "ensemble-size", "--datasets", "moon", "--methods", "pcp")
    assert [cell.n_ens for cell in cells] == [10, 20, 30, 50, 100, 200, 300]
    assert {cell.n_samples for cell in cells} == {300}
    assert set(grid("--grid", "ensemble_size", "--n_ens", "20")) > {cells[1]}


def test_a_dry_run_prints_commands_that_a_shell_reads_back(launch, tmp_path):
    flags = [
        "--grid",
        "all",
        "--datasets",
        "precip_3",
        "bike",
        "--protocol",
        "paper",
        "--lr",
        "1e-2",
    ]
    paths = ["--output_saving_path", "--model_path", "--data_path"]
    status, out, _ = launch(*flags, *(f"{flag}={AWKWARD}" for flag in paths), "--dry_run")
    asked = []
    for line in out.splitlines():
        words = subprocess.check_output(
            f"printf '%s\\n' {line}", shell=True, text=True
        ).splitlines()
        assert words[:2] == [sys.executable, str(ROOT / "main.py")]
        args = parse(main, words[2:])
        assert args.output_saving_path == args.data_path == str(tmp_path / AWKWARD)
        assert args.dataset != "bike" or (args.model_path, args.lr) == (args.data_path, 0.01)
        asked.append(main.settings_from(args))
    assert (status, len(asked), set(asked)) == (0, 7, set(grid(*flags)))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--grid climate", "sbatch was not found; add --local"),
        ("--local", "choose a --grid"),
        ("--grid climate --datasets moon", "moon is not in the climate grid"),
        ("--grid climate --methods hd-pcp", "the grid is empty"),
        ("--grid climate --no_download --local", "none of these datasets"),
        ("--grid synthetic --local --workers 0", "--workers must be at least 1"),
        ("--grid synthetic --max_array_size 0", "--max_array_size must be at least 1"),
        ("--grid synthetic --partition 'a\nb'", "one line of text"),
        ("--grid synthetic --local --alpha 90", "alpha"),
        ("--grid synthetic --local --n_epochs 0", "n_epochs"),
        ("--status", "no folder output"),
    ],
)
def test_mistakes_are_one_line_and_start_nothing(launch, tmp_path, flags, cause):
    status, out, err = launch(*shlex.split(flags))
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert list(tmp_path.iterdir()) == []


def test_datasets_that_cannot_be_fetched_are_named(launch):
    status, _, err = launch("--grid", "real_world", "--datasets", "bio", "--local")
    assert status == 1
    assert "bio is not run: could not download disabled:/CASP.csv" in err
    assert len(read_results("output")[1]) == 5
    assert len(grid("--grid", "all", "--no_download")) == len(grid("--grid", "synthetic"))


def test_40_jobs_run_two_at_a_time_on_one_thread_each(tmp_path):
    script = (
        "echo 1 >> trace; sleep 0.03; test $OMP_NUM_THREADS$CP4GEN_THREADS = 11; echo -1 >> trace"
    )
    jobs = [shell_job(tmp_path, f"job{number}", script) for number in range(40)]
    run_locally(jobs, workers=2)
    steps = [int(step) for step in (tmp_path / "trace").read_text().split()]
    assert max(sum(steps[:end]) for end in range(80)) == 2
    assert states(jobs) == ["done"] * 40


def test_no_worker_waits_for_a_generator_in_training(tmp_path):
    train = "timeout 30 sh -c 'until test -e b.done; do sleep 0.01; done'"
    jobs = [
        shell_job(tmp_path, "a", train, generator="first"),
        shell_job(tmp_path, "reuse", "test -e a.done", generator="first"),
        shell_job(tmp_path, "b", "true", generator="second"),
    ]
    run_locally(jobs, workers=2)
    assert states(jobs) == ["done"] * 3
    assert [job.name for job in job_launcher.trainers_first(jobs)] == ["a", "b", "reuse"]


def test_failed_and_killed_jobs_stop_no_others_and_alone_run_again(tmp_path):
    jobs = [
        shell_job(tmp_path, "fails", "test -e fixed || { echo error: no luck; exit 2; }", "shared"),
        shell_job(tmp_path, "killed", "test -e fixed || kill -9 $$", "shared"),
        shell_job(tmp_path, "works", "echo ran >> runs", "shared"),
    ]
    assert states(jobs) == ["missing"] * 3
    run_locally(jobs, workers=1)
    assert states(jobs) == ["failed", "failed", "done"]
    assert statuses(jobs)[0] == ("failed", tmp_path / "jobs" / "fails.log", "no luck")
    (tmp_path / "fixed").touch()
    run_locally(jobs, workers=1)
    assert states(jobs) == ["done"] * 3
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_a_later_record_is_refused(tmp_path):
    job = shell_job(tmp_path, "job", "true")
    run_locally([job], workers=1)
    job.record.write_text(job.record.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(ValueError, match="version 2"):
        statuses([job])


@pytest.fixture
def background_launch(tmp_path):
    """Start the launcher on a grid of one job, whose command is replaced by a long sleep."""
    code = f"""
import dataclasses, signal, sys, job_launcher as j
signal.signal(signal.SIGINT, signal.default_int_handler)
make, sleep = j.Grid.job, ("sh", "-c", "echo $$ >> pids; exec sleep 600")
j.Grid.job = lambda *args: dataclasses.replace(make(*args), command=sleep)
sys.exit(j.run_command(j.add_arguments, j.run, {[*LORENZ, "--methods", "PCP", "--local"]}))
"""
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    with subprocess.Popen([sys.executable, "-c", code], env=environment) as launcher:
        pids = tmp_path / "pids"
        try:
            wait_until(lambda: launcher.poll() is not None or (pids.exists() and pids.read_text()))
            yield launcher, int(pids.read_text())
        finally:
            launcher.terminate()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_stops_the_jobs(background_launch, launch, stop):
    launcher, job_pid = background_launch
    assert json.loads(launch("--status", "--json")[1])["running"] == 1
    launcher.send_signal(stop)
    assert launcher.wait(60) == 130
    with pytest.raises(ProcessLookupError):
        os.kill(job_pid, 0)
    assert json.loads(launch("--status", "--json")[1])["missing"] == 1


def test_a_job_that_outlives_its_launcher_is_not_started_twice(background_launch, launch):
    launcher, job_pid = background_launch
    launcher.kill()
    launcher.wait()
    try:
        assert "0 to run, 0 done, 1 running" in launch(*LORENZ, "--methods", "PCP", "--local")[2]
    finally:
        os.kill(job_pid, signal.SIGKILL)
    wait_until(lambda: json.loads(launch("--status", "--json")[1])["failed"] == 1)


def test_a_job_has_one_owner_at_a_time(tmp_path):
    job = shell_job(tmp_path, "job", "true")
    with claim(job):
        assert claim(job) is None
    with claim(job) as log:
        assert log.name == str(job.local_log)


@pytest.mark.slow
def test_a_real_grid_runs_once_and_reports_its_failure(launch, tmp_path):
    flags = [*LORENZ, "--methods", "PCP", "--local", "--output_saving_path", AWKWARD]
    assert launch(*flags)[0] == 0
    (result,), planned = read_results(AWKWARD)
    assert planned == [result.settings]
    assert "0 to run, 1 done" in launch(*flags)[2]

    (tmp_path / "CASP.csv").write_text("a,b\n1,2\n")
    broken = ["--grid", "real_world", "--datasets", "bio", "--data_path", "."]
    assert launch(*broken, *flags[len(LORENZ) :])[0] == 1
    out = launch("--status", "--output_saving_path", AWKWARD)[1]
    assert "cause: cannot read" in out
    assert "no column RMSD" in Path(out.split("log: ")[1].strip()).read_text()
    assert not (tmp_path / "planted").exists()


@pytest.mark.slow
def test_jobs_that_share_a_generator_train_it_once(launch, tmp_path):
    flags = ["--grid", "synthetic", "--datasets", "moon", "--methods", "PCP", "HD-PCP"]
    assert launch(*flags, "--n_epochs", "2", "--n_ens", "5", "--local")[0] == 0
    logs = [log.read_text().lower() for log in (tmp_path / "output" / "jobs").glob("*.log")]
    assert sorted("training" in log for log in logs) == [False, True]
