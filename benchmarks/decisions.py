"""How the time to optimise over a prediction set grows with its number of pieces."""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np

from cp4gen import PCP, CP4Gen
from cp4gen.commands.console import print_table, run_command
from cp4gen.core.cases import Cases
from cp4gen.core.extras import require
from cp4gen.geometry.regions import Regions
from cp4gen.reading.given import as_cases
from figures.paper_sets import load_climate


def correlated_cases(n: int, members: int, d: int, seed: int) -> Cases:
    """Gaussian ensembles whose neighbouring coordinates have correlation 0.8."""
    factor = np.linalg.cholesky(0.8 ** np.abs(np.subtract.outer(np.arange(d), np.arange(d))))
    draws = np.random.default_rng(seed).standard_normal((n, members + 1, d)) @ factor.T
    return as_cases(draws[:, 1:], draws[:, 0])


def solve(region: Regions) -> np.ndarray:
    """Minimise the worst y'x over weights x: its value, and seconds in all and in the solver."""
    import cvxpy as cp

    start = time.perf_counter()
    x, worst = cp.Variable(region.dimension, nonneg=True), cp.Variable()
    constraints = [cp.sum(x) == 1, *region.robust_constraints(x, worst)]
    problem = cp.Problem(cp.Minimize(worst), constraints)
    problem.solve(solver="CLARABEL")
    return np.array([problem.value, time.perf_counter() - start, problem.solver_stats.solve_time])


def best_seconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(regions: Regions, solves: int) -> dict[str, object]:
    regions = regions[~regions.is_empty]
    values, totals, solver = np.array([solve(region) for region in regions[:solves]]).T
    ones, beyond = np.ones(regions.dimension), regions.bounds()[1]
    per_case = 1e6 / len(regions)
    return {
        "pieces": round(float(regions.complexity.mean()), 1),
        "worst case": round(float(values.mean()), 2),
        "solver ms": round(1e3 * float(np.median(solver)), 3),
        "with cvxpy ms": round(1e3 * float(np.median(totals)), 1),
        "maximize µs": round(per_case * best_seconds(lambda: regions.maximize(ones)), 1),
        "nearest µs": round(per_case * best_seconds(lambda: regions.nearest(beyond)), 1),
    }


def compare(title: str, calibration: Cases, test: Cases, solves: int) -> None:
    models = {f"CP4Gen, K = {k}": CP4Gen(k=k) for k in (1, 3, 10)} | {"PCP": PCP()}
    rows = [
        {"method": name, **measure(model.calibrate(calibration).predict(test), solves)}
        for name, model in models.items()
    ]
    print_table(rows, f"{title}: time for one case")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data_path", help="the datasets' folder (default: $CP4GEN_DATA, data/)")
    parser.add_argument("--solves", type=int, default=40, help="cases given to the solver")


def run(args: argparse.Namespace) -> None:
    require("cvxpy", "cvxpy")
    if args.solves < 1:
        raise ValueError(f"--solves must be at least 1, not {args.solves}")
    rain = load_climate("precip_2n", args.data_path)
    compare("Precip-2-N, d = 2, M = 30", rain.calibration, rain.test, args.solves)
    for members in (300, 3000):
        calibration, test = (correlated_cases(100, members, 10, seed) for seed in (0, 1))
        compare(f"Gaussian, d = 10, M = {members:,}", calibration, test, args.solves)


if __name__ == "__main__":
    sys.exit(run_command(add_arguments, run, None, "decisions.py", __doc__))
