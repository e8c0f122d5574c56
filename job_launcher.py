"""Run a grid of experiments on Slurm or on this machine; a new launch runs what is missing."""

import argparse
import shlex
import shutil
import signal
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from functools import partial
from itertools import count, product
from pathlib import Path
from typing import Any

from cp4gen import METHODS
from cp4gen.commands.console import note, one_of, print_json, print_table, run_command
from cp4gen.core.chunks import thread_count
from cp4gen.dataset import DATASETS, dataset_name, is_available, is_trained
from cp4gen.experiments.datasets.downloads import data_folder, download, find_file
from cp4gen.experiments.launching.jobs import (
    STATES,
    Job,
    Status,
    failure_cause,
    statuses,
    thread_limits,
)
from cp4gen.experiments.launching.local_pool import run_locally
from cp4gen.experiments.launching.slurm import submit_array
from cp4gen.experiments.results import read_results, write_plan
from cp4gen.main import (
    ENSEMBLE_SIZES,
    GENERATOR_OVERRIDES,
    Settings,
    add_shared_arguments,
    is_done,
    settings_from,
)
from cp4gen.selected_configs import GeneratorSettings


@dataclass(frozen=True)
class ClusterConfig:
    """Your site's settings. Edit them here, or override each with the flag of its name."""

    partition: str | None = None  # None: the cluster's default
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    timeout_min: int = 120
    cpus_per_task: int = 2
    mem_gb: int = 8  # 0: the cluster's default
    gpus: int = 0  # asked only for the jobs that need a generator
    max_array_size: int = 1000  # at most the cluster's MaxArraySize
    array_parallelism: int = 64  # jobs of one array that run at once
    max_requeues: int = 5  # times that a job which runs out of time is started again
    setup: str | None = None  # a shell command to run first, such as "module load cuda"

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            least = 0 if name in ("mem_gb", "gpus", "max_requeues") else 1
            if isinstance(value, int) and value < least:
                raise ValueError(f"--{name} must be at least {least}, not {value}")
            if isinstance(value, str) and name != "setup" and not value.isprintable():
                raise ValueError(f"--{name} must be one line of text, not {value!r}")

    def parameters(self, gpus: int) -> dict[str, Any]:
        """These settings as submitit takes them."""
        limits = " ".join(f"{name}={n}" for name, n in thread_limits(self.cpus_per_task).items())
        return {
            **{name: getattr(self, name) for name in ("partition", "account", "qos", "constraint")},
            "time": self.timeout_min,
            "signal_delay_s": min(90, 15 * self.timeout_min),
            "cpus_per_task": self.cpus_per_task,
            # In some versions of Slurm, srun does not inherit the cores from sbatch. It does
            # inherit SBATCH_EXPORT=NONE, which would drop all that `setup` exports.
            "srun_args": [f"--cpus-per-task={self.cpus_per_task}", "--export=ALL"],
            "mem": f"{self.mem_gb}G" if self.mem_gb else None,
            "gres": f"gpu:{gpus}" if gpus else None,
            "array_parallelism": self.array_parallelism,
            "additional_parameters": {"requeue": True},
            "setup": [f"export {limits} PYTHONUNBUFFERED=1", *filter(None, [self.setup])],
        }


# The kinds of dataset in each grid.
GRIDS = {
    "climate": ("climate",),
    "synthetic": ("synthetic",),
    "real_world": ("tabular",),
    "all": ("climate", "synthetic", "tabular"),
    "ensemble_size": ("simulated", "synthetic"),
}


def build_grid(args: argparse.Namespace) -> list[Settings]:
    """Datasets x methods x ensemble sizes x seeds; HD-PCP only where members have a confidence."""
    given = {name: getattr(args, name) for name in (*GENERATOR_OVERRIDES, "device")}
    # Refuse a bad value once, here, and not in every job.
    GeneratorSettings(**{name: value for name, value in given.items() if value is not None})
    sizes, n_samples = args.n_ens or [None], args.n_samples
    if args.grid == "ensemble_size":
        sizes = args.n_ens or [size for size in ENSEMBLE_SIZES if size <= (n_samples or size)]
        sizes = sizes or [n_samples]
        if n_samples is None:  # one cached ensemble serves every size
            n_samples = max(*sizes, *ENSEMBLE_SIZES)
    cells = product(args.seeds, _datasets(args), args.methods, sizes)
    grid = [
        settings_from(args, dataset=name, method=method, seed=seed, n_ens=size, n_samples=n_samples)
        for seed, name, method, size in cells
        if method != "HD-PCP" or is_trained(name)
    ]
    if not grid:
        raise ValueError("the grid is empty; note that HD-PCP needs a dataset with a generator")
    return list(dict.fromkeys(grid))


def make_job(settings: Settings, args: argparse.Namespace) -> Job:
    """The job for one cell. Its paths are absolute, so its command runs from any folder."""
    output = Path(args.output_saving_path).absolute()
    # main.py lies beside this file both in a checkout and when installed.
    command = [sys.executable, str(Path(__file__).absolute().with_name("main.py"))]
    command += [*settings.arguments(), "--output_saving_path", str(output)]
    if DATASETS[settings.dataset].files:
        command += ["--data_path", str(data_folder(args.data_path).absolute())]
    generator = None
    if is_trained(settings.dataset):
        generator = f"{settings.dataset} {settings.seed}"
        command += ["--model_path", str(Path(args.model_path).absolute())]
        command += ["--device", args.device] if args.device else []
    finished = partial(is_done, settings, output)
    return Job(settings.name, tuple(command), output / "jobs", finished, generator)


def trainers_first(jobs: Sequence[Job]) -> list[Job]:
    """One job for each generator, then the jobs that need none, then those that reuse one."""
    first = {job.generator: job for job in reversed(jobs) if job.generator}
    return sorted(
        jobs, key=lambda job: 1 if not job.generator else 0 if first[job.generator] is job else 2
    )


def submit(jobs: Sequence[Job], config: ClusterConfig) -> list[tuple[str, int]]:
    """Submit the jobs as Slurm arrays, and return the id and the size of each."""
    by_gpus: dict[int, list[Job]] = {}
    for job in jobs:
        by_gpus.setdefault(config.gpus if job.generator else 0, []).append(job)
    arrays = []
    for gpus, group in by_gpus.items():
        for start in range(0, len(group), config.max_array_size):
            array = group[start : start + config.max_array_size]
            array_id = submit_array(array, config.parameters(gpus), config.max_requeues)
            note(f"submitted Slurm job {array_id}, an array of {len(array)}")
            arrays.append((array_id, len(array)))
    return arrays


def _datasets(args: argparse.Namespace) -> list[str]:
    names = [name for name, entry in DATASETS.items() if entry.kind in GRIDS[args.grid]]
    chosen = [dataset_name(name) for name in args.datasets or names]
    if outside := [name for name in chosen if name not in names]:
        raise ValueError(f"{outside[0]} is not in the {args.grid} grid: {', '.join(names)}")
    if args.no_download:
        absent = [name for name in chosen if not is_available(name, args.data_path)]
        if absent == chosen:
            raise ValueError(f"none of these datasets is in {data_folder(args.data_path)}")
        if absent:
            note(f"left out, since their files are not on disk: {', '.join(absent)}")
        return [name for name in chosen if name not in absent]
    return chosen


def _fetch(dataset: str, data_path: str | None) -> bool:
    """Download here and once: compute nodes are often offline."""
    try:
        for file in DATASETS[dataset].files:
            if find_file(file, data_path) is None:
                download(file, data_folder(data_path))
    except OSError as error:
        note(f"warning: {dataset} is not run: {error}")
        return False
    return True


def _still_to_run(jobs: Sequence[Job]) -> list[Job]:
    states = [status.state for status in statuses(jobs)]
    todo = [job for job, state in zip(jobs, states, strict=True) if state in ("failed", "missing")]
    active = states.count("running") + states.count("queued")
    note(f"jobs: {len(todo)} to run, {states.count('done')} done, {active} running or queued")
    return trainers_first(todo)


def _run_here(jobs: Sequence[Job], workers: int) -> None:
    ended = count(1)

    def report(job: Job, seconds: float) -> None:
        outcome = "done" if job.is_done() else f"FAILED ({failure_cause(job.local_log)})"
        note(f"[{next(ended)}/{len(jobs)}] {job.name}: {outcome}, {seconds:.0f} s")

    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop as Ctrl-C does
    try:
        run_locally(jobs, workers, report)
    finally:
        signal.signal(signal.SIGTERM, previous)


def _launch(grid: list[Settings], args: argparse.Namespace, config: ClusterConfig) -> int:
    from filelock import FileLock

    if not args.local and shutil.which("sbatch") is None:
        raise OSError("sbatch was not found; add --local to run on this machine, or --dry_run")
    write_plan(args.output_saving_path, [asdict(settings) for settings in grid])
    pending = dict.fromkeys(s.dataset for s in grid if not is_done(s, args.output_saving_path))
    absent = {name for name in pending if not _fetch(name, args.data_path)}
    jobs = [make_job(settings, args) for settings in grid if settings.dataset not in absent]
    if args.local:
        _run_here(_still_to_run(jobs), args.workers or thread_count())
    elif jobs:
        jobs[0].folder.mkdir(exist_ok=True)
        with FileLock(jobs[0].folder / "submit.lock"):  # a second launch waits, then sees these
            submit(_still_to_run(jobs), config)
    failed = any(status.state == "failed" for status in _show_status(grid, args))
    return int(failed or bool(absent))


def _show_status(grid: list[Settings], args: argparse.Namespace) -> list[Status]:
    found = statuses([make_job(settings, args) for settings in grid])
    cells = list(zip(grid, found, strict=True))
    if args.json:
        rows = [
            {**asdict(settings), **status._asdict(), "log": status.log and str(status.log)}
            for settings, status in cells
        ]
        print_json(
            {**{state: sum(s.state == state for s in found) for state in STATES}, "jobs": rows}
        )
        return found
    counts: dict[str, Counter[str]] = {}
    for settings, status in cells:
        counts.setdefault(settings.dataset, Counter())[status.state] += 1
    counts["total"] = Counter(status.state for status in found)
    print_table([{"dataset": name, **{s: n[s] for s in STATES}} for name, n in counts.items()])
    for settings, status in cells:
        if status.state == "failed":
            print(f"\nfailed: {settings.name}\n  cause: {status.cause}\n  log: {status.log}")
    return found


def _planned(output_path: str) -> list[Settings]:
    grid = list(dict.fromkeys(Settings(**run) for run in read_results(output_path)[1]))
    if not grid:
        raise ValueError(f"nothing was launched into {output_path}; check --output_saving_path")
    return grid


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--grid", **one_of(GRIDS), help="all is the first three together")
    add("--seeds", type=int, nargs="+", default=[0], help="such as 0 1 2 (default 0)")
    add("--datasets", nargs="+", help="only these of the grid's datasets")
    add("--methods", nargs="+", **one_of(METHODS), default=list(METHODS))
    add("--n_ens", type=int, nargs="+", help="members used (default 30; ensemble_size: 10 to 300)")
    add("--no_download", action="store_true", help="leave out the datasets that are not on disk")
    add("--local", action="store_true", help="run on this machine, not on Slurm")
    add("--workers", type=int, help="with --local: jobs at once (default: one for each core)")
    add("--json", action="store_true", help="print the jobs' states as one JSON object")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--dry_run", action="store_true", help="print the commands of the jobs still to run")
    add("--status", action="store_true", help="show the grid's jobs, or with no grid all launched")
    add_shared_arguments(parser)
    add = parser.add_argument_group("cluster").add_argument
    for field in fields(ClusterConfig):
        default = "the cluster's" if field.default is None else str(field.default)
        text = "a shell command run before each job" if field.name == "setup" else None
        add(
            f"--{field.name}",
            type=int if field.type is int else str,
            default=field.default,
            help=text or f"default: {default}".replace("%", "%%"),
        )


def run(args: argparse.Namespace) -> int:
    config = ClusterConfig(**{f.name: getattr(args, f.name) for f in fields(ClusterConfig)})
    if args.workers is not None and args.workers < 1:
        raise ValueError(f"--workers must be at least 1, not {args.workers}")
    if args.status:
        _show_status(build_grid(args) if args.grid else _planned(args.output_saving_path), args)
        return 0
    if not args.grid:
        raise ValueError(f"choose a --grid: {', '.join(GRIDS)}")
    grid = build_grid(args)
    if not args.dry_run:
        return _launch(grid, args, config)
    commands = [shlex.join(job.command) for job in _still_to_run([make_job(s, args) for s in grid])]
    if args.json:
        print_json({"commands": commands})
    elif commands:
        print("\n".join(commands))
    return 0


if __name__ == "__main__":
    sys.exit(run_command(add_arguments, run, description=__doc__))
