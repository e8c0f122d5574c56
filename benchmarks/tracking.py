"""Simulated forecasts whose errors persist: Auto's coverage, and backtests at several steps."""

import argparse
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np
from scipy.signal import lfilter

import cp4gen
from cp4gen.commands.console import print_table, run_command

# The dates, the cases of each, the days between them and the delay.
SCHEDULES = {
    "daily": (600, 1, 1, None),
    "daily, 14 d late": (600, 1, 1, "14d"),
    "daily at 50 places, 14 d late": (200, 50, 1, "14d"),
    "weekly at 50 places, 21 d late": (56, 50, 7, "21d"),
}
# The size of the errors, against the share of the record that has passed.
DRIFTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "none": np.ones_like,
    "doubled": lambda passed: 1 + (passed > 0.6),
    "halved": lambda passed: 1 - 0.5 * (passed > 0.6),
}
STEPS = (None, 0.005, 0.02, 0.1)


# The dates, the cases of each, the share of the errors' variance that they share, and its memory.
DEPENDENCE = {
    "30 dates x 20 stations": (30, 20, 0.9, 0.0),
    "a year, AR(1) 0.8": (365, 1, 1.0, 0.8),
    "a year, AR(1) 0.95": (365, 1, 1.0, 0.95),
}


def forecasts(
    seed: int, dates: int, places: int, shared: float = 0.5, memory: float = 0.8, d: int = 2
) -> cp4gen.Cases:
    rng, n = np.random.default_rng(seed), dates * places
    shocks = np.sqrt(1 - memory**2) * rng.normal(size=(dates + 200, d))
    common = lfilter([1], [1, -memory], shocks, axis=0)[200:].repeat(places, axis=0)
    errors = np.sqrt(shared) * common + np.sqrt(1 - shared) * rng.normal(size=(n, d))
    weather = 3 * rng.normal(size=(n, d))
    time = np.datetime64("2020-01-01") + np.arange(dates).repeat(places)
    ensembles = weather[:, None] + rng.normal(size=(n, 20, d))
    return cp4gen.Cases(ensembles, weather + errors, labels={"time": time})


def drifted(cases: cp4gen.Cases, days: int, drift: str) -> cp4gen.Cases:
    first, centers = cases.times()[0], cases.ensembles.mean(axis=1)
    sizes = DRIFTS[drift](np.linspace(0, 1, len(cases)))[:, None]
    time = first + days * (cases.times() - first)
    return cp4gen.Cases(
        cases.ensembles, centers + sizes * (cases.observed - centers), labels={"time": time}
    )


def coverage_of_new_dates(seed: int, shape: tuple[int, int, float, float], dated: bool) -> float:
    past, new = forecasts(seed, *shape, d=4), forecasts(seed + 10**6, 500, 1, shared=0, d=4)
    model = cp4gen.Auto(max_components=1).calibrate(past if dated else replace(past, labels={}))
    return float(model.predict(new).contains(new.observed).mean())


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seeds", type=int, default=10, help="records of each kind (default 10)")


def run(args: argparse.Namespace) -> None:
    rows = []
    for name, shape in DEPENDENCE.items():
        rows.append({"forecasts": name})
        for dated in (True, False):
            each = [coverage_of_new_dates(seed, shape, dated) for seed in range(20 * args.seeds)]
            rows[-1]["with dates" if dated else "without"] = f"{np.mean(each):.3f}"
    print_table(rows, "Auto's coverage of new dates")
    rows = []
    for name, (dates, places, days, delay) in SCHEDULES.items():
        for drift in DRIFTS:
            row = {"forecasts": name, "drift": drift}
            records = [
                drifted(forecasts(seed, dates, places), days, drift) for seed in range(args.seeds)
            ]
            for step in STEPS:
                runs = [
                    cp4gen.backtest(cp4gen.CP4Gen(k=1), each, delay=delay, step=step)
                    for each in records
                ]
                coverage, area = (
                    np.mean([run.summary[key] for run in runs]) for key in ("coverage", "volume")
                )
                row[f"step {step or 'by default'}"] = f"{coverage:.3f} ({area:.0f})"
            rows.append(row)
    print_table(rows, "Coverage (mean area) of CP4Gen with K = 1")


if __name__ == "__main__":
    sys.exit(run_command(add_arguments, run, description=__doc__))
