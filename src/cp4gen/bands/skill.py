"""How bands did, value by value, beside the raw ensemble: proper scores, widths and bias."""

import math
from typing import Any, NamedTuple

import numpy as np

from cp4gen.bands.band import Band
from cp4gen.bands.raw import raw_bias, raw_quantiles
from cp4gen.conformal.predictor import Predictor
from cp4gen.core.cases import Cases, coordinate_names
from cp4gen.core.sets import Sets
from cp4gen.core.summaries import Coordinate, Scores

CRPS_LEVELS = np.arange(1, 20) / 20


class Skill(NamedTuple):
    """Each is (cases, d), in the data's units, and a score is NaN with no observation."""

    interval_score: np.ndarray
    raw_interval_score: np.ndarray
    crps: np.ndarray
    raw_crps: np.ndarray
    raw_coverage: np.ndarray
    raw_width: np.ndarray
    lower_quartile: np.ndarray
    upper_quartile: np.ndarray


def pinball(quantiles: np.ndarray, levels: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Return the pinball loss of quantiles (cases, levels, d), in their shape."""
    errors = observed[:, None] - quantiles
    return errors * (levels[:, None] - (errors < 0))


def crps(quantiles: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Return twice the mean pinball loss of the quantiles at `CRPS_LEVELS`."""
    return 2 * pinball(quantiles, CRPS_LEVELS, observed).mean(axis=1)


def interval_score(
    ends: np.ndarray, levels: np.ndarray, observed: np.ndarray, alpha: float
) -> np.ndarray:
    """Return the width plus 2 / alpha times the distance outside, for two ends (cases, 2, d).

    That is the sum of the ends' pinball losses, each over its share of alpha. One end alone is
    scored in the same way.

    >>> interval_score(np.array([[[1.0], [3.0]]]), np.array([0.05, 0.95]), np.array([[4.0]]), 0.1)
    array([[22.]])
    """
    return pinball(ends, levels, observed).sum(axis=1) * len(levels) / alpha


def skill_of(model: Predictor, cases: Cases, bands: Sets) -> Skill | None:
    """Score the bands that the model has just issued for these cases; other sets have no scores.

    Bands that hold several values at once are wider by design, so the model's quantiles are
    scored in their place.
    """
    if not isinstance(model, Band):
        return None
    alpha, observed = model.alpha, cases.observed
    tail = alpha / 2 if model.side == "both" else alpha
    sides = {"both": [0, 1], "lower": [0], "upper": [1]}[model.side]
    tails = np.array([tail, 1 - tail])[sides]
    levels, count = np.concatenate([tails, CRPS_LEVELS]), len(tails)
    parts = []
    for rows in cases.blocks():
        some, truth = cases[rows], observed[rows]
        ours = model.quantiles(some, levels)
        raw = raw_quantiles(some.ensembles, levels, some.levels).swapaxes(0, 1)
        if model.cover == "each":
            ours[:, :count] = np.stack(bands[rows].bounds(), axis=1)[:, sides]
        ends = np.tile([[-np.inf], [np.inf]], (len(some), 1, some.dimension))
        ends[:, sides] = raw[:, :count]
        inside = (ends[:, 0] <= truth) & (truth <= ends[:, 1])
        parts.append(
            [
                *(interval_score(each[:, :count], tails, truth, alpha) for each in (ours, raw)),
                *(crps(each[:, count:], truth) for each in (ours, raw)),
                np.where(np.isnan(truth), np.nan, inside),
                ends[:, 1] - ends[:, 0],
                *ours[:, count:][:, np.isin(CRPS_LEVELS, (0.25, 0.75))].swapaxes(0, 1),
            ]
        )
    return Skill(*np.concatenate(parts, axis=1))


def mean_scores(skill: Skill | None, column: Any = slice(None)) -> Scores:
    """Average over the observed values, of all coordinates or of one."""
    if skill is None:
        return Scores()
    return Scores(**{name: _mean(getattr(skill, name)[:, column]) for name in vars(Scores())})


def by_coordinate(cases: Cases, sets: Sets, skill: Skill | None) -> list[Coordinate]:
    """Measure each coordinate, by the bounds of any kind of set."""
    (lower, upper), observed, bias = sets.bounds(), cases.observed, raw_bias(cases)
    inside = np.where(np.isnan(observed), np.nan, (lower <= observed) & (observed <= upper))
    widths = np.median((upper - lower).clip(0), axis=0)
    return [
        Coordinate(
            **vars(mean_scores(skill, j)),
            name=name,
            coverage=_mean(inside[:, j]),
            median_width=float(widths[j]),
            bias=float(bias[j]),
            raw_median_width=None if skill is None else float(np.median(skill.raw_width[:, j])),
        )
        for j, name in enumerate(coordinate_names(cases))
    ]


def _mean(values: np.ndarray) -> float:
    return math.nan if np.isnan(values).all() else float(np.nanmean(values))
