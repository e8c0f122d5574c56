"""Band's model of one value's distribution, as plain functions of arrays.

The quantile at level t is

    middle + shift + w (raw quantile - middle) + scale z(t)

With no shift, w = 1 and no scale it is the raw ensemble, and with w = 0 it is EMOS. The shift and
the log of the scale are linear in a few features, and z is a logistic curve that may lean and grow
tails. The last axis of every array is the coordinate, and coordinates do not mix, so any block of
cases or coordinates can be evaluated alone.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

LEVELS = np.array([0.01, 0.025, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.975, 0.99])
# A level's position is its logit. The model is linear in the position between these.
POSITIONS = np.log(LEVELS / (1 - LEVELS))
MEDIAN = len(LEVELS) // 2
_SHARES = np.diff(np.concatenate([[0], (LEVELS[1:] + LEVELS[:-1]) / 2, [1]]))
_HALFWAY = (POSITIONS[1:] + POSITIONS[:-1]) / 2 / POSITIONS[-1]
# The log of z's slope between two levels is a mix of these: a lean, and heavier tails.
SHAPES = np.column_stack([np.tanh(3 * _HALFWAY), np.abs(_HALFWAY) - 0.35])
# z is the sum of its rises, outwards from the median.
_steps = np.arange(len(LEVELS) - 1)
RISES = np.diff(POSITIONS) * (
    (_steps < np.arange(len(LEVELS))[:, None]).astype(float) - (_steps < MEDIAN)
)

# The rows of the parameters (rows, d), in the order of `features`. w is the square of its row.
SHIFT, SCALE, WEIGHT, SHAPE = slice(0, 6), slice(6, 10), 10, slice(11, 13)
CONTEXT_SHIFT, LEVEL_POWER = 5, 7
# Where the prior stands: the raw ensemble, with a little noise in proportion to its spread.
RAW = np.array([0, 0, 0, 0, 0, 1, -1.2, 0, 0, 1, 1, 0, 0])[:, None]


@dataclass(frozen=True, eq=False)
class Range:
    """Where the tuning cases lay: a small error `unit` (d,), and (2, d) of middle and spread."""

    unit: np.ndarray
    low: np.ndarray
    typical: np.ndarray
    high: np.ndarray


class Features(NamedTuple):
    """What the model knows of each value; every array ends in (cases, d)."""

    middle: np.ndarray
    deviations: np.ndarray
    shift: np.ndarray
    base: np.ndarray
    scale: np.ndarray
    beyond: np.ndarray


def middle_and_spread(raw: np.ndarray) -> np.ndarray:
    """Return the mean and the mean absolute deviation, from the raw quantiles at `LEVELS`."""
    middle = raw[MEDIAN] + np.einsum("k,k...", _SHARES, raw - raw[MEDIAN])
    return np.stack([middle, np.einsum("k,k...", _SHARES, np.abs(raw - middle))])


def features(raw: np.ndarray, frame: Range, effects: np.ndarray) -> Features:
    """Describe values by their raw quantiles (levels, cases, d) and context (cases, 2, d).

    The features stop at the edge of the range that was learned on. `beyond` is the log of the
    factors by which the middle and the spread have passed it.
    """
    summary = middle_and_spread(raw)
    inside, typical = summary.clip(frame.low[:, None], frame.high[:, None]), frame.typical[:, None]
    logs, inside_logs, typical_logs = (
        np.log(np.abs(each) + frame.unit) for each in (summary, inside, typical)
    )
    one, ratios = np.ones_like(summary[0]), inside_logs - typical_logs
    return Features(
        middle=summary[0],
        deviations=raw - summary[0],
        shift=np.stack([one, *(inside - typical), *ratios, effects[:, 0]]),
        base=inside_logs[1],
        scale=np.stack([one, *ratios, effects[:, 1]]),
        beyond=(logs - inside_logs).clip(0),
    )


def parts(x: Features, parameters: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the centre, the scale and w, each (cases, d), and z's slopes (levels - 1, d).

    Past the learned range the shift stays as it was, the scale grows in step with the forecast,
    and w returns to 1. A flood after dry years is thus the raw ensemble, somewhat widened.
    """
    centre = x.middle + np.einsum("pnd,pd->nd", x.shift, parameters[SHIFT])
    log_scale = np.einsum("pnd,pd->nd", x.scale, parameters[SCALE]).clip(-30, 30)
    growth = np.maximum(parameters[LEVEL_POWER].clip(0, 1) * x.beyond[0], x.beyond[1])
    weight = 1 + (parameters[WEIGHT] ** 2 - 1) * np.exp(-x.beyond[1])
    slopes = np.exp((SHAPES @ parameters[SHAPE]).clip(-5, 5))
    return centre, np.exp(x.base + log_scale + growth), weight, slopes


def knots(x: Features, parameters: np.ndarray) -> np.ndarray:
    """Return the model's quantiles at `LEVELS`, (levels, cases, d), before any limits."""
    centre, scale, weight, slopes = parts(x, parameters)
    return centre + weight * x.deviations + scale * (RISES @ slopes)[:, None]
