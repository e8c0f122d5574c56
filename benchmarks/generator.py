"""The default generator against the paper's recipe: the size of the sets, and the time to a table.

python benchmarks/generator.py                    # three datasets, one seed
python benchmarks/generator.py --all --seeds 3
python benchmarks/generator.py --protocol paper --datasets spiral temperature --seeds 3
python benchmarks/generator.py --timing           # s_curve from nothing, under both protocols
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from cp4gen import PCP, CP4Gen
from cp4gen.commands.console import print_table, run_command, show_progress
from cp4gen.dataset import EnsembleData, TableData, load_dataset
from cp4gen.generative_models import Progress, generate_ensembles
from cp4gen.mixtures.fits import k_grid
from cp4gen.selected_configs import PROTOCOLS, GeneratorSettings

# The paper's recipe on the same measure, from one seed of a separate implementation.
REFERENCE_VOLUMES = {
    "s_curve": 1.28,
    "spiral": 5.11,
    "circle": 0.476,
    "moon": 0.295,
    "25-Gaussians": 0.713,
    "8-Gaussians": 0.228,
    "bio": 9.35,
    "bike": 126.0,
    "temperature": 2.26,
    "energy": 29.9,
}


def smallest_sets(data: EnsembleData) -> tuple[float, float]:
    """Return the mean whole volume and coverage on the test rows, for PCP or the best K."""
    members = data.test.members
    results = []
    for model in [PCP(), *(CP4Gen(k=k, beta=1e-3) for k in k_grid(members) if k < members)]:
        model.calibrate(data.calibration.ensembles, data.calibration.observed)
        regions = model.predict(data.test.ensembles)
        results.append((regions.volume().mean(), regions.contains(data.test.observed).mean()))
    return min(results)


def measure(name: str, args: argparse.Namespace, progress: Progress) -> dict[str, Any]:
    table = load_dataset(name, args.data_path)
    if not isinstance(table, TableData):
        raise ValueError(f"{name} has ensembles already; it needs no generator")
    results, seconds = [], []
    for seed in range(args.seeds):
        start = time.process_time()
        settings = GeneratorSettings(args.protocol, seed)
        data = generate_ensembles(table, settings, args.model_path, progress)
        seconds.append(time.process_time() - start)
        results.append(smallest_sets(data))
    volumes, coverages = zip(*results, strict=True)
    reference = REFERENCE_VOLUMES.get(table.name)
    return {
        "dataset": table.name,
        "volume": fmean(volumes),
        "lowest": min(volumes),
        "highest": max(volumes),
        "coverage": fmean(coverages),
        "reference": reference,
        "ratio": fmean(volumes) / reference if reference else None,
        "CPU s": fmean(seconds),
    }


def compare_volumes(args: argparse.Namespace) -> None:
    names = [*REFERENCE_VOLUMES, "taxi", "blog_data"] if args.all else args.datasets
    with show_progress() as progress:
        rows = [measure(name, args, progress) for name in names]
    ratios = [row["ratio"] for row in rows if row["ratio"]]
    print_table(rows, f"{args.protocol} recipe, {args.seeds} seed(s)")
    if ratios:
        print(f"ratio: geometric mean {geometric_mean(ratios):.3f}, highest {max(ratios):.3f}")


def seconds_to_table(protocol: str, folder: str) -> float:
    command = [sys.executable, str(ROOT / "main.py"), "--dataset", "s_curve", "--CP_type", "CP4Gen"]
    start = time.perf_counter()
    subprocess.run(
        [*command, "--protocol", protocol], cwd=folder, check=True, stdout=subprocess.DEVNULL
    )
    return time.perf_counter() - start


def compare_times() -> None:
    with tempfile.TemporaryDirectory() as warm_up, tempfile.TemporaryDirectory() as folder:
        # Compiling the kernels happens once for an installation, and belongs to neither recipe.
        seconds_to_table("corrected", warm_up)
        times = {
            "default": seconds_to_table("corrected", folder),
            "default, cached": seconds_to_table("corrected", folder),
            "paper": seconds_to_table("paper", folder),
        }
    rows = [
        {"run": run, "seconds": seconds, "paper / this": times["paper"] / seconds}
        for run, seconds in times.items()
    ]
    print_table(rows, "s_curve, from nothing to its table")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--datasets", nargs="+", default=["s_curve", "spiral", "temperature"])
    add("--all", action="store_true", help="the ten with a reference, taxi and blog_data")
    add("--seeds", type=int, default=1, choices=range(1, 11), metavar="N", help="seeds 0 to N - 1")
    add("--protocol", choices=PROTOCOLS, default="corrected")
    add("--timing", action="store_true", help="time main.py on s_curve instead (some minutes)")
    add("--data_path", help="the folder of the datasets")
    add("--model_path", default="models", help="the cache of generators (default models)")


def run(args: argparse.Namespace) -> None:
    if args.timing:
        compare_times()
    else:
        compare_volumes(args)


if __name__ == "__main__":
    sys.exit(run_command(add_arguments, run, description=__doc__))
