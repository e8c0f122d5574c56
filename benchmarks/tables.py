"""GenerativeRegressor beside Auto on a flow, a mixture network and a forest ellipsoid.

python benchmarks/tables.py                      # five tables, three seeds: about ten minutes
python benchmarks/tables.py --tables jura --seeds 1

CP4GEN_TABLES names a folder of npz files with X and Y, from the benchmark of Dheur et al. (2025).
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np
import torch
from sklearn.ensemble import ExtraTreesRegressor

from cp4gen import (
    Auto,
    Density,
    FlowMatching,
    GenerativeRegressor,
    Regions,
    Sets,
    conformal_quantile,
)
from cp4gen.commands.console import print_table, run_command
from cp4gen.dataset import Rows
from cp4gen.metrics import worst_slab

ALPHA, MEASURED_ROWS = 0.1, 150
# The median volume^(1/d) that the regressor must stay below.
GOALS = {"ansur2": 2.36, "house": 0.545, "jura": 1.98, "air": 2.24, "oes10": 1.15}


class Outcome(NamedTuple):
    sets: Sets
    chosen: str = ""
    # When the time that counts ended, if it was before the sets were made.
    finished: float | None = None


def split(path: Path, seed: int) -> list[Rows]:
    """50% train, 30% calibrate and 20% test; calibration rows past 2,048 go 2 : 1 to the others."""
    with np.load(path) as table:
        x, y = table["X"], table["Y"]
    n = len(x)
    calibrating = min(int(0.3 * n), 2048)
    training = int(0.5 * n) + (int(0.3 * n) - calibrating) * 2 // 3
    parts = np.split(np.random.default_rng(seed).permutation(n), [training, training + calibrating])

    def standard(values: np.ndarray) -> np.ndarray:
        scale = values[parts[0]].std(axis=0)
        return (values - values[parts[0]].mean(axis=0)) / np.where(scale > 0, scale, 1)

    return [Rows(standard(x)[rows], standard(y)[rows]) for rows in parts]


def flow_and_auto(train: Rows, calibration: Rows, test: Rows, seed: int) -> Outcome:
    flow = FlowMatching(seed=seed).fit(train.x, train.y)
    past, new, sampled = flow.sample(calibration.x), flow.sample(test.x), time.process_time()
    model = Auto(alpha=ALPHA, seed=seed).calibrate(past, calibration.y)
    return Outcome(model.predict(new), finished=sampled)


def regressor(train: Rows, calibration: Rows, test: Rows, seed: int) -> Outcome:
    model = GenerativeRegressor(alpha=ALPHA, seed=seed)
    model.fit(train.x, train.y, calibration=(calibration.x, calibration.y))
    return Outcome(model.predict(test.x), "{method} on {generator}".format(**model.summary_))


class MixtureNetwork:
    """A perceptron that gives five full Gaussians, stopped early on a fifth of the rows."""

    def __init__(self, train: Rows, seed: int) -> None:
        torch.manual_seed(seed)
        x, y = (torch.tensor(part, dtype=torch.float32) for part in (train.x, train.y))
        self.d, held = y.shape[1], len(y) // 5
        sizes = ((x.shape[1], 100), (100, 100), (100, 5 * (1 + self.d + self.d**2)))
        layers = [part for size in sizes for part in (torch.nn.Linear(*size), torch.nn.ReLU())]
        self.network = torch.nn.Sequential(*layers[:-1])
        optimiser, best, waited = torch.optim.Adam(self.network.parameters(), 1e-3), np.inf, 0
        for _ in range(200):
            for rows in (held + torch.randperm(len(y) - held)).split(128):
                optimiser.zero_grad()
                (-self._law(x[rows]).log_prob(y[rows]).mean()).backward()
                optimiser.step()
            loss, waited = -self._law(x[:held]).log_prob(y[:held]).mean().item(), waited + 1
            if loss < best:
                kept = {name: value.clone() for name, value in self.network.state_dict().items()}
                best, waited = loss, 0
            elif waited == 10:
                break
        self.network.load_state_dict(kept)
        self.network.requires_grad_(False)

    def _law(self, x: Any) -> Any:
        d, laws = self.d, torch.distributions
        outputs = self.network(torch.as_tensor(x, dtype=torch.float32)).view(len(x), 5, -1)
        square = outputs[..., 1 + d :].view(len(x), 5, d, d)
        diagonal = torch.nn.functional.softplus(square.diagonal(0, 2, 3)) + 1e-3
        root = square.tril(-1) + diagonal.diag_embed()
        parts = laws.MultivariateNormal(outputs[..., 1 : 1 + d], None, None, root, False)
        return laws.MixtureSameFamily(laws.Categorical(logits=outputs[..., 0]), parts, False)

    def sample(self, X: np.ndarray, n_samples: int) -> torch.Tensor:
        return self._law(X).sample((n_samples,)).swapaxes(0, 1)

    def log_prob(self, X: np.ndarray, Y: np.ndarray) -> torch.Tensor:
        return self._law(X).log_prob(torch.tensor(Y, dtype=torch.float32))


def mixture_network(train: Rows, calibration: Rows, test: Rows, seed: int) -> Outcome:
    model = Density(MixtureNetwork(train, seed), alpha=ALPHA)
    return Outcome(model.calibrate(calibration.x, calibration.y).predict(test.x))


def forest_ellipsoid(train: Rows, calibration: Rows, test: Rows, seed: int) -> Outcome:
    """One forest gives the centre and another the size; their errors out of bag give the shape."""

    def forest(target: np.ndarray, leaf: int) -> ExtraTreesRegressor:
        options = {"max_features": 0.33, "bootstrap": True, "oob_score": True}
        trees = ExtraTreesRegressor(min_samples_leaf=leaf, random_state=seed, **options)
        return trees.fit(train.x, target)

    centre = forest(train.y, 2)
    errors = train.y - centre.oob_prediction_
    size = forest(np.linalg.norm(errors / errors.std(axis=0), axis=1), 10)
    shape = np.cov((errors / size.oob_prediction_[:, None]).T)
    gaps = (calibration.y - centre.predict(calibration.x)) / size.predict(calibration.x)[:, None]
    square = conformal_quantile((gaps @ np.linalg.inv(shape) * gaps).sum(axis=1), ALPHA)
    shapes = square * size.predict(test.x)[:, None, None, None] ** 2 * shape
    return Outcome(Regions.from_ellipsoids(centre.predict(test.x)[:, None], shapes))


METHODS: dict[str, Callable[[Rows, Rows, Rows, int], Outcome]] = {
    "flow+Auto": flow_and_auto,
    "mixture": mixture_network,
    "forest": forest_ellipsoid,
    "regressor": regressor,
}


def measure(path: Path, method: str, seeds: int) -> dict[str, Any]:
    runs = []
    for seed in range(seeds):
        (train, calibration, test), start = split(path, seed), time.process_time()
        sets, chosen, finished = METHODS[method](train, calibration, test, seed)
        hits = sets.contains(test.y)
        seconds = (finished or time.process_time()) - start
        size = np.median(np.exp(sets[:MEASURED_ROWS].log_volume() / sets.dimension))
        runs.append((size, hits.mean(), worst_slab(test.x, hits) or np.nan, seconds, chosen))
    sizes, coverages, slabs, times, choices = zip(*runs, strict=True)
    return {
        "method": method,
        "size": geometric_mean(sizes),
        "coverage": fmean(coverages),
        "worst slab": fmean(slabs),
        "CPU s": fmean(times),
        "chosen": ", ".join(dict.fromkeys(choices)),
    }


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tables", nargs="+", default=list(GOALS))
    parser.add_argument("--methods", nargs="+", default=list(METHODS), choices=METHODS)
    parser.add_argument("--seeds", type=int, default=3, help="seeds 0 to N - 1")


def run(args: argparse.Namespace) -> None:
    if not (folder := os.environ.get("CP4GEN_TABLES")):
        raise ValueError("set CP4GEN_TABLES to the folder of the tables")
    torch.set_num_threads(1)
    for name in args.tables:
        rows = [measure(Path(folder, f"{name}.npz"), each, args.seeds) for each in args.methods]
        print_table(rows, f"{name}, goal {GOALS.get(name)}")
    print("The size is the median volume^(1/d). flow+Auto's time is its training and sampling.")


if __name__ == "__main__":
    sys.exit(run_command(add_arguments, run, description=__doc__))
