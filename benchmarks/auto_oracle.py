"""Sets from a perfect sampler, over the true highest-density set at equal coverage.

python benchmarks/auto_oracle.py                      # Auto, at 30, 300 and 3,000 members
python benchmarks/auto_oracle.py --method CP4Gen      # takes minutes

A case's law is y = mu + A z, with its own mu, rotation and scales. 500 cases calibrate.
"""

import argparse
import functools
import math
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np

from cp4gen import Predictor, Regions
from cp4gen.commands.console import print_table, run_command
from cp4gen.files.tables import Cells
from cp4gen.registry.loading import METHODS

ALPHA = 0.1


class Law(NamedTuple):
    """`draw(rng, shape)` gives z of shape (..., d), and `log_density` takes points (n, d)."""

    d: int
    draw: Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
    log_density: Callable[[np.ndarray], np.ndarray]


def _log_normal(z: np.ndarray, width: float = 1.0) -> np.ndarray:
    return -((z / width) ** 2 / 2 + math.log(width * math.sqrt(2 * math.pi))).sum(axis=-1)


def lognormal(d: int) -> Law:
    return Law(
        d,
        lambda rng, shape: np.exp(0.8 * rng.normal(size=shape)),
        lambda z: _log_normal(np.log(z), 0.8) - np.log(z).sum(axis=1),
    )


def modes(centers: np.ndarray, width: float) -> Law:
    def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return width * rng.normal(size=shape) + centers[rng.integers(len(centers), size=shape[:-1])]

    def log_density(z: np.ndarray) -> np.ndarray:
        each = [_log_normal(z - center, width) for center in centers]
        return np.logaddexp.reduce(each) - math.log(len(centers))

    return Law(centers.shape[1], draw, log_density)


_TURNS = np.arange(8) * np.pi / 4
LAWS = {
    "Gaussian, d = 5": Law(5, lambda rng, shape: rng.normal(size=shape), _log_normal),
    "3 modes, d = 2": modes(np.array([[-3.0, 0], [3, 0], [0, 4]]), 0.7),
    "lognormal, d = 2": lognormal(2),
    "lognormal, d = 5": lognormal(5),
    "8 modes, d = 2": modes(np.column_stack([np.cos(_TURNS), np.sin(_TURNS)]), 0.04),
}


@functools.cache
def least_log_volume(law: Law) -> float:
    """The volume of {z : p(z) >= t} is the mean of 1 / p over the draws that it holds."""
    logs = law.log_density(law.draw(np.random.default_rng(0), (400_000, law.d)))
    return math.log(np.mean(np.exp(-logs) * (logs >= np.quantile(logs, ALPHA))))


def over_oracle(model: Predictor, law: Law, members: int, seed: int) -> float:
    """The median ratio of volumes, at the threshold that covers 90% of many true draws."""
    rng, d = np.random.default_rng([seed, law.d, members]), law.d

    def cases(n: int, truths: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        maps = np.linalg.qr(rng.normal(size=(n, d, d)))[0] * np.exp(
            0.4 * rng.normal(size=(n, 1, d))
        )
        y = 3 * rng.normal(size=(n, 1, d)) + law.draw(
            rng, (n, members + truths, d)
        ) @ maps.swapaxes(1, 2)
        return y[:, truths:], y[:, :truths], np.linalg.slogdet(maps)[1] + least_log_volume(law)

    (past, observed, _), (new, truths, least) = cases(500, 1), cases(60, 150)
    mixture = model.calibrate(past, observed[:, 0]).predict(new).mixture
    regions = Regions(mixture, np.full(len(new), np.quantile(mixture.score(truths), 1 - ALPHA)))
    return math.exp(np.median(regions.log_volume(tolerance=0.05) - least))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--method", default="Auto", choices=["Auto", "CP4Gen", "PCP"])
    parser.add_argument("--members", type=int, nargs="+", default=[30, 300, 3000])
    parser.add_argument("--seeds", type=int, default=3)


def run(args: argparse.Namespace) -> None:
    rows: list[Cells] = [
        {"z": name}
        | {
            f"M = {members:,}": geometric_mean(
                over_oracle(METHODS[args.method](), law, members, seed)
                for seed in range(args.seeds)
            )
            for members in args.members
        }
        for name, law in LAWS.items()
    ]
    print_table(rows, f"{args.method}'s volume over the oracle's")


if __name__ == "__main__":
    sys.exit(run_command(add_arguments, run, None, "benchmarks/auto_oracle.py", __doc__))
