"""Turn each of Auto's devices off in turn, on simulations and the real data that chose them.

python benchmarks/auto_ablation.py                    # about three minutes
python benchmarks/auto_ablation.py --devices tilts

The data are found through CP4GEN_DATA and CP4GEN_ENSEMBLES.
"""

import argparse
import math
import os
import sys
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np

from benchmarks.auto import SEEN, splits
from benchmarks.auto_baselines import run_predictor
from benchmarks.auto_oracle import LAWS, over_oracle
from cp4gen import Auto
from cp4gen.auto import constants
from cp4gen.commands.console import print_table, run_command
from cp4gen.files.tables import Cells
from cp4gen.metrics import worst_fifth

_UNTILTED = constants.OBJECTIVES["log_volume"]._replace(tilts=((0.0, 0.0),) * 2)
# The constants that turn each device off.
DEVICES: dict[str, dict[str, Any]] = {
    "giant damping": {"GIANT": (1, math.inf)},
    "tilts": {"OBJECTIVES": {"log_volume": _UNTILTED}},
    "ramp": {"RAMP_CASES": 1e-9},
    "bump": {"RAMP_CASES": math.inf},
    "tail": {"TAIL": 0},
    "padding": {"PADDING": 0},
    "margins": {"MARGINS": (0, 0)},
    "prices": {"PRICES": (0, 0)},
    "clusters": {"CLUSTERS": ()},
    "neighbourhoods": {"NEIGHBOURHOODS": ()},
    "EM": {"EM_ROUNDS": 0},
}
# The members of each law, and its seeds.
SIMULATIONS = [(name, 30, 4) for name in LAWS] + [("lognormal, d = 2", 300, 2)]


class Figures(NamedTuple):
    """Each dataset's median and mean volume and worst fifth; the mean K; a rare kind's coverage."""

    medians: dict[str, float]
    means: dict[str, float]
    fifths: dict[str, float]
    pieces: float
    rare_coverage: float


def rare_kind(seed: int) -> float:
    """The coverage of the 5% of cases that have ten times the others' spread."""
    rng = np.random.default_rng(seed)
    rare = rng.random(4000) < 0.05
    draws = rng.normal(size=(4000, 16, 2)) * np.where(rare, 10, 1)[:, None, None]
    model = Auto(max_components=1).calibrate(draws[:1000, 1:], draws[:1000, 0])
    return float(model.predict(draws[1000:, 1:]).contains(draws[1000:, 0])[rare[1000:]].mean())


def measure(args: argparse.Namespace) -> Figures:
    medians, means, fifths, pieces = {}, {}, {}, []
    for name, members, seeds in SIMULATIONS:
        ratios = (over_oracle(Auto(), LAWS[name], members, seed) for seed in range(seeds))
        medians[f"{name}, M = {members}"] = geometric_mean(ratios)
    for name in SEEN:
        runs = [(run_predictor(Auto(), *pair), pair[1].spread()) for pair in splits(name, args)]
        medians[name] = geometric_mean(np.median(run.volumes) for run, _ in runs)
        means[name] = geometric_mean(run.volumes.mean() for run, _ in runs)
        fifths[name] = fmean(worst_fifth(run.hits, spread) for run, spread in runs)
        pieces.append(fmean(run.k for run, _ in runs))
    return Figures(medians, means, fifths, fmean(pieces), fmean(map(rare_kind, range(6))))


def compared(name: str, without: Figures, whole: Figures) -> Cells:
    ratios = {key: without.medians[key] / value for key, value in whole.medians.items()}
    worst = max(ratios, key=ratios.__getitem__)
    return {
        "without": name,
        "median volume": geometric_mean(ratios.values()),
        "at worst": f"{ratios[worst]:.2f} on {worst}" * (without is not whole),
        "mean volume": geometric_mean(without.means[key] / v for key, v in whole.means.items()),
        "worst fifth": min(without.fifths.values()),
        "rare kind": without.rare_coverage,
        "K": without.pieces,
    }


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--devices", nargs="+", choices=DEVICES, default=list(DEVICES))
    parser.add_argument("--splits", type=int, default=8, help="halvings of an ensemble file")
    parser.add_argument("--data_path")
    parser.add_argument("--ensembles_path", default=os.environ.get("CP4GEN_ENSEMBLES"))


def run(args: argparse.Namespace) -> None:
    whole = measure(args)
    rows = [compared("nothing", whole, whole)]
    for name in args.devices:
        with patch.multiple(constants, **DEVICES[name]):
            rows.append(compared(name, measure(args), whole))
    print_table(rows, "Volumes as ratios to the whole of Auto's")


if __name__ == "__main__":
    sys.exit(run_command(add_arguments, run, None, "benchmarks/auto_ablation.py", __doc__))
