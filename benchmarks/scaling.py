"""Time and peak memory as cases, members and dimensions grow, each size in a process of its own."""

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np

from cp4gen.commands.console import print_table, run_command, show_progress
from cp4gen.commands.methods import build_predictor
from cp4gen.files.tables import Cells

VOLUME_CASES = 100
# Cases, members and dimensions: the usual size, and then ten times each.
TENFOLD = [(4300, 30, 3), (43_000, 30, 3), (4300, 300, 3), (4300, 30, 30)]
RUNS: list[tuple[str, int | None, int, int, int]] = []
RUNS += [(method, None, *size) for size in TENFOLD for method in ("PCP", "CP4Gen", "Auto")]
RUNS += [("CP4Gen", 3, cases, 30, 2) for cases in (10_000, 100_000, 1_000_000)]
RUNS += [(method, k, 100, 5000, 50) for method, k in (("CP4Gen", 3), ("Auto", None))]


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(method: str, k: int | None, cases: int, members: int, d: int) -> Cells:
    rng, model = np.random.default_rng(0), build_predictor(method, alpha=0.1, seed=0, k=k)
    warm_up = rng.normal(size=(100, 11, d))
    model.calibrate(warm_up[:, 1:], warm_up[:, 0]).predict(warm_up[:2, 1:]).volume()
    ensembles, observations = rng.normal(size=(cases, members, d)), rng.normal(size=(cases, d))
    before, clock = peak_megabytes(), [time.perf_counter()]
    model.calibrate(ensembles, observations)
    clock.append(time.perf_counter())
    regions = model.predict(ensembles)
    clock.append(time.perf_counter())
    regions[:VOLUME_CASES].log_volume()
    clock.append(time.perf_counter())
    calibrate, predict, volume = np.diff(clock).tolist()
    output = sum(array.nbytes for array in regions.mixture.arrays()) / 1e6
    return {
        **{"cases": cases, "members": members, "d": d, "method": method, "K": model.k_},
        **{"calibrate (s)": round(calibrate, 2), "predict (s)": round(predict, 2)},
        "volume (ms a case)": round(1e3 * volume / VOLUME_CASES, 2),
        **{"input (MB)": round(ensembles.nbytes / 1e6), "sets (MB)": round(output)},
        "other memory (MB)": round(max(peak_megabytes() - before - output, 0)),
    }


def run(args: argparse.Namespace) -> None:
    rows: list[Cells] = []
    with show_progress() as progress:
        for settings in RUNS:
            progress("measuring", len(rows), len(RUNS))
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                rows.append(pool.submit(measure, *settings).result())
    print_table(rows)


if __name__ == "__main__":
    sys.exit(run_command(lambda parser: None, run, description=__doc__))
