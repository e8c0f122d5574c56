"""Band beside the raw ensemble and EMOS, on real forecasts.

python benchmarks/bands.py               # calibrate on the earlier half, and test on the later
python benchmarks/bands.py --backtests   # refit and track, as the observations arrive

The data are found through CP4GEN_ENSEMBLES.
"""

import argparse
import os
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np
from scipy.optimize import minimize
from scipy.stats import norm

from cp4gen import Auto, Band, Cases, Predictor, backtest, evaluate, read_ensembles
from cp4gen.bands.skill import CRPS_LEVELS, crps, interval_score
from cp4gen.commands.console import print_table, run_command
from cp4gen.files.tables import Cells

ALPHA = 0.1
ENDS = np.array([ALPHA / 2, 1 - ALPHA / 2])
# The goals for the interval score, the CRPS and the width of a band that covers all values.
GOALS = {
    "innsbruck_temp_rain": (13.8, 1.68, 8.8),
    "uwme_stations": (13.3, 1.75, None),
    "flusight_baseline": (1720, 182, 470),
    "mjo_netcdf": (3.55, 0.495, 5.6),
    "hefs_precip": (4.8, 0.345, 2.2),
    "folsom_inflow": (None, None, None),
}
# The first date tested, the delay, and the goal for the interval score.
BACKTESTS = {
    "folsom_inflow": ("2016-06-01", "14d", 86),
    "flusight_baseline": ("2025-11-01", "21d", 1900),
}


def load(folder: Path, name: str) -> Cases:
    if (folder / name).is_dir():
        return read_ensembles(*sorted((folder / name).glob("*.nc")))
    return read_ensembles(folder / f"{name}.npz")


def forward_split(cases: Cases) -> tuple[Cases, Cases]:
    times = cases.times()
    earlier = times < np.sort(times)[len(times) // 2]
    return cases[earlier], cases[~earlier]


def emos(past: Cases, new: Cases, levels: np.ndarray) -> np.ndarray:
    """Quantiles of N(a + b mean + station's bias, c^2 + d^2 variance), fitted by its CRPS.

    It is the model of Gneiting, Raftery, Westveld and Goldman (2005), one for each coordinate,
    fitted on all the past cases and cut at 0 where they are never negative.
    """
    biases = np.zeros((2, max(len(past), len(new)), past.dimension))
    if "station" in past.labels:
        errors = past.observed - past.ensembles.mean(axis=1)
        for station in np.unique(past.labels["station"]):
            own = errors[past.labels["station"] == station]
            for bias, cases in zip(biases, (past, new), strict=True):
                bias[: len(cases)][cases.labels["station"] == station] = own.sum(0) / (len(own) + 1)
    quantiles = np.empty((len(new), len(levels), new.dimension))
    for j, truth in enumerate(past.observed.T):
        centre, unit = truth.mean(), truth.std()
        before, after = (
            (cases.ensembles[:, :, j] + bias[: len(cases), [j]] - centre) / unit
            for cases, bias in zip((past, new), biases, strict=True)
        )
        best = minimize(_normal_crps, [0, 1, 0.3, 1], (before, (truth - centre) / unit)).x
        mean, sd = _normal(best, after)
        found = centre + unit * (mean[:, None] + sd[:, None] * norm.ppf(levels))
        quantiles[:, :, j] = found.clip(0) if truth.min() >= 0 else found
    return quantiles


def _normal(p: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    variance = p[2] ** 2 + p[3] ** 2 * members.var(axis=1)
    return p[0] + p[1] * members.mean(axis=1), np.sqrt(variance + 1e-12)


def _normal_crps(p: np.ndarray, members: np.ndarray, truth: np.ndarray) -> float:
    mean, sd = _normal(p, members)
    z = (truth - mean) / sd
    return float((sd * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)).mean())


def seconds_to_calibrate(model: Predictor, cases: Cases) -> float:
    """The faster of two runs, since the first may load kernels."""
    runs = []
    for _ in range(2):
        start = time.process_time()
        model.calibrate(cases)
        runs.append(time.process_time() - start)
    return min(runs)


def forward(name: str, cases: Cases) -> list[Cells]:
    past, new = forward_split(cases)
    each, whole = Band(cover="each"), Band().calibrate(past)
    ratio = seconds_to_calibrate(each, past) / seconds_to_calibrate(Auto(), past)
    values, bands = evaluate(each, new).summary, evaluate(whole, new).summary
    theirs = emos(past, new, np.concatenate([ENDS, CRPS_LEVELS]))
    others = {
        "interval_score": interval_score(theirs[:, :2], ENDS, new.observed, ALPHA).mean(),
        "crps": crps(theirs[:, 2:], new.observed).mean(),
    }
    rows = [
        {"measure": measure, "raw": values[f"raw_{measure}"], "EMOS": float(other)}
        | {"Band": values[measure], "coverage": values["coverage"], "goal": goal}
        for (measure, other), goal in zip(others.items(), GOALS[name], strict=False)
    ]
    width = {"Band": bands["median_width"], "coverage": bands["coverage"], "goal": GOALS[name][2]}
    rows += [{"measure": "band width"} | width]
    rows += [{"measure": "time over Auto's", "Band": ratio, "goal": 1}]
    return [{"data": name} | row for row in rows]


def replayed(name: str, cases: Cases) -> Cells:
    start, delay, goal = BACKTESTS[name]
    each, whole = (
        backtest(Band(cover=cover), cases, start=start, delay=delay).summary
        for cover in ("each", "all")
    )
    return {
        **{"data": name, "raw interval score": each["raw_interval_score"]},
        **{"Band's": each["interval_score"], "goal": goal, "coverage": each["coverage"]},
        **{"coverage of all": whole["coverage"], "band width": whole["median_width"]},
    }


def run(args: argparse.Namespace) -> None:
    if "CP4GEN_ENSEMBLES" not in os.environ:
        raise ValueError("set CP4GEN_ENSEMBLES to the folder of the real ensembles")
    folder = Path(os.environ["CP4GEN_ENSEMBLES"])
    if args.backtests:
        print_table([replayed(name, load(folder, name)) for name in BACKTESTS])
    else:
        print_table([row for name in GOALS for row in forward(name, load(folder, name))])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backtests", action="store_true")


if __name__ == "__main__":
    sys.exit(run_command(add_arguments, run, None, "benchmarks/bands.py", __doc__))
