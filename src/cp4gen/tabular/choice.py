"""Which generator and which score serve a table, judged on rows that will not calibrate."""

import logging
import math
from typing import Any, NamedTuple

import numpy as np

from cp4gen.conformal.choice import TUNING_TOLERANCE, choose
from cp4gen.conformal.holdout import holdout_mask, holdout_size
from cp4gen.conformal.predictor import Predictor
from cp4gen.conformal.rank import cases_needed
from cp4gen.core.cases import Cases
from cp4gen.dataset import Rows
from cp4gen.density.blend import Blend
from cp4gen.density.cells import repeated_values, spread_over_cells
from cp4gen.density.method import Density
from cp4gen.generative_models import FlowMatching
from cp4gen.tabular.process import GaussianProcess

_DENSITY_MEMBERS, _AUTO_MEMBERS = 8, (30, 120)
# The rows that can tell two generators apart, and those that can tune Auto and then judge it.
_FEWEST_TO_CHOOSE, _FEWEST_FOR_AUTO = 10, 100
# Past so many responses the flow's divergence costs too much.
_MOST_FLOW_DIMENSIONS = 24
# A blend is slower to measure, so it must gain so many nats a row.
_FLOW_SHARES, _BLEND_PRICE = (0.0, 1.0, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9), 0.02
_SETS_MEASURED = 48
_log = logging.getLogger("cp4gen")


class Method(NamedTuple):
    """A predictor, and the generator whose members it takes."""

    predictor: Predictor
    generator: Any
    members: int

    def cases(self, x: np.ndarray, y: np.ndarray | None = None) -> Cases:
        if isinstance(self.predictor, Density):
            return self.predictor.cases(x, y)
        return Cases(self.generator.sample(x, self.members, shared_noise=True), y)


def calibrated_method(train: Rows, calibration: Rows, auto: Predictor, seed: int) -> Method:
    """Train the generators, choose a method on a share of the calibration rows, and calibrate."""
    alpha, (n, d) = auto.alpha, calibration.y.shape
    spare = n - _FEWEST_TO_CHOOSE >= 2 * cases_needed(alpha)
    held_out = _held_out(
        calibration, holdout_size(n, alpha) or _FEWEST_TO_CHOOSE * spare, alpha, seed
    )
    tuning, values = _some(calibration, held_out), repeated_values(train.y)
    # Auto's ellipsoids would shrink onto the values of a discrete response.
    tries_auto = len(tuning.y) >= _FEWEST_FOR_AUTO and values is None
    tries_flow = held_out.any() and d <= _MOST_FLOW_DIMENSIONS
    y = spread_over_cells(train.y, values, seed)
    generator: Any = GaussianProcess(seed=seed).fit(train.x, y)
    if tries_flow or tries_auto:
        _log.info("training a flow on %s rows", f"{len(y):,}")
        flow = FlowMatching(seed=seed).fit(train.x, y)
    else:
        held_out[:] = False
    if tries_flow:
        generator = _likeliest(generator, flow, tuning)
    density = Density(generator, alpha=alpha, members=_DENSITY_MEMBERS, seed=seed, values=values)
    method = Method(density, generator, density.members)
    if tries_auto:
        method = _smallest([method, *(Method(auto, flow, m) for m in _AUTO_MEMBERS)], tuning, seed)
    cases = method.cases(calibration.x, calibration.y)
    (fit,) = method.predictor.candidates(cases[held_out])
    predictor = method.predictor.with_fit(fit, cases, held_out)
    scores = predictor.calibration_.by_group
    scores.warn_if_too_few(list(scores.sorted), alpha)
    return method._replace(predictor=predictor)


def _held_out(rows: Rows, size: int, alpha: float, seed: int) -> np.ndarray:
    labels = {} if rows.times is None else {"time": rows.times}
    return holdout_mask(Cases(rows.y[:, None], labels=labels), size, alpha, seed)


def _some(rows: Rows, mask: np.ndarray) -> Rows:
    return Rows(rows.x[mask], rows.y[mask], None if rows.times is None else rows.times[mask])


def _likeliest(process: GaussianProcess, flow: FlowMatching, tuning: Rows) -> Any:
    """Return one of the generators or a blend of them, whichever makes the rows likeliest."""
    found = np.array([each.log_prob(tuning.x, tuning.y) for each in (process, flow)])
    # A row far outside a set costs it no more than one just outside.
    ratios = np.exp((found - found.max(axis=0)).clip(min=-5 - tuning.y.shape[1]))

    def loss(position: int) -> float:
        share = _FLOW_SHARES[position]
        return -np.log([1 - share, share] @ ratios).mean() + _BLEND_PRICE * (0 < share < 1)

    share = _FLOW_SHARES[choose([1] * len(_FLOW_SHARES), loss)]
    return {0.0: process, 1.0: flow}.get(share) or Blend([process, flow], [1 - share, share])


def _smallest(methods: list[Method], tuning: Rows, seed: int) -> Method:
    """Tune each method on half of the rows, and compare their typical volumes on the others.

    A threshold from so few rows is noisy, and the more so in many dimensions. So each later
    method pays a price of that size, and is tried only if the one before it came near.
    """
    first = _held_out(tuning, len(tuning.y) // 2, methods[0].predictor.alpha, seed)
    price = 2 * math.sqrt(tuning.y.shape[1] / (~first).sum())
    sizes: list[float] = []

    def log_size(position: int) -> float:
        if position > 1 and sizes[-1] > sizes[0]:
            return math.inf
        predictor, cases = methods[position].predictor, methods[position].cases(tuning.x, tuning.y)
        (fit,) = predictor.candidates(cases[first])
        sets = predictor.tuning_sets(fit, cases[~first])
        sets = sets[:: -(-len(sets) // _SETS_MEASURED)]
        logs = sets.log_volume(tolerance=TUNING_TOLERANCE)
        sizes.append(float(np.maximum(logs, np.median(logs) - 10).mean()))  # Some may be empty.
        return sizes[-1] + price * (position > 0)

    return methods[choose([1] * len(methods), log_size)]
