"""Cross-conformal intervals: CPU time against MAPIE, and peak memory at 50,000 x 50,000."""

import argparse
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from cp4gen.commands.console import print_table, run_command, show_progress
from cp4gen.supervised.cross_estimator import CrossConformalRegressor


class Timed(RegressorMixin, BaseEstimator):
    """A model that adds up its own predict time, so that it can be left out."""

    seconds = 0.0

    def __init__(self, model: Any) -> None:
        self.model = model

    def fit(self, X: np.ndarray, y: np.ndarray) -> "Timed":
        self.model_ = self.model.fit(X, y)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        start = time.process_time()
        predictions = self.model_.predict(X)
        Timed.seconds += time.process_time() - start
        return predictions


class Slope(RegressorMixin, BaseEstimator):
    """Least squares on the first feature: cheap enough to fit 50,000 times."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> "Slope":
        self.slope_ = X[:, 0] @ y / (X[:, 0] @ X[:, 0])
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.slope_ * X[:, 0]


def problem(n: int, m: int, features: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    X = random.normal(size=(n + m, features))
    return X[:n], X[:n].sum(axis=1) + random.normal(size=n), X[n:]


def own_time(predict: Callable[[], np.ndarray], repeats: int) -> tuple[float, np.ndarray]:
    """The least CPU time of `predict` outside the models, and its result."""
    times = []
    for _ in range(repeats):
        Timed.seconds, start = 0.0, time.process_time()
        intervals = predict()
        times.append(time.process_time() - start - Timed.seconds)
    return min(times), intervals


def against_mapie(rule: str, model: Any) -> dict[str, object]:
    from mapie import regression
    from mapie.subsample import Subsample

    X, y, X_new = problem(10_000, 5_000, features=5)
    aggregation = "median" if "median" in rule else "mean"
    if rule.startswith("CV+"):
        cv = KFold(int(rule.split()[1]), shuffle=True, random_state=0)
        theirs = regression.CrossConformalRegressor(Timed(model), cv=cv)
    else:
        cv = Subsample(30, random_state=0)
        theirs = regression.JackknifeAfterBootstrapRegressor(
            Timed(model), resampling=cv, aggregation_method=aggregation
        )
    theirs.fit_conformalize(X, y)
    ours = CrossConformalRegressor(Timed(model), cv, aggregation=aggregation).fit(X, y)
    repeats = 1 if aggregation == "median" else 3
    our_time, intervals = own_time(lambda: ours.predict_interval(X_new), repeats)
    their_time, expected = own_time(lambda: theirs.predict_interval(X_new)[1][..., 0], repeats)
    return {
        "rule": rule,
        "model": type(model).__name__,
        "cp4gen (s)": our_time,
        "MAPIE (s)": their_time,
        "speed-up": their_time / our_time,
        "largest difference": float(np.abs(intervals - expected).max()),
    }


def at_scale(cv: int | str) -> dict[str, object]:
    X, y, X_new = problem(50_000, 50_000, features=1)
    # Trees disagree, so no training row can be ruled out early; 50,000 of them would not fit.
    model = Slope() if cv == "jackknife" else DecisionTreeRegressor(min_samples_leaf=5)
    start = time.process_time()
    CrossConformalRegressor(model, cv).fit(X, y).predict_interval(X_new)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "cv": str(cv),
        "model": type(model).__name__,
        "fit and predict (s)": time.process_time() - start,
        "peak (MB)": peak / 1e6 * (1 if sys.platform == "darwin" else 1024),
    }


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--full", action="store_true", help="add the median and the jackknife+ (several minutes)"
    )


def run(args: argparse.Namespace) -> None:
    rules = ["CV+ 5 folds", "CV+ 10 folds", "30 bags, mean"] + ["30 bags, median"] * args.full
    splits: list[int | str] = [10, "bootstrap", *["jackknife"] * args.full]
    memory: list[dict[str, object]] = []
    speed: list[dict[str, object]] = []
    # Idle BLAS threads spin, which would count as CPU time.
    with show_progress() as progress, threadpool_limits(1):
        # Fresh processes, and before MAPIE has run: a child starts from its parent's peak.
        for cv in splits:
            progress("memory", len(memory), len(splits))
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                memory.append(pool.submit(at_scale, cv).result())
        for rule in rules:
            for model in (LinearRegression(), DecisionTreeRegressor(random_state=0)):
                progress("speed", len(speed), 2 * len(rules))
                speed.append(against_mapie(rule, model))
    print_table(speed, "10,000 training x 5,000 test rows, the models' own time left out")
    print_table(memory, "50,000 training x 50,000 test rows, the whole process")


if __name__ == "__main__":
    sys.exit(run_command(add_arguments, run, description=__doc__))
