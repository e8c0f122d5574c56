"""Stage 2, features: what the learned numbers know of a case, free of units and of order 1."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cp4gen.auto import constants
from cp4gen.auto.pieces import Pieces, typical, weighted_sum

# The features of the centre, and of the log of the scale.
CENTER = ("one", "level", "bend", "context")
SCALE = ("one", "spread", "unusual spread", "others' spread", "split", "rank", "context")


class Features(NamedTuple):
    """Lengths are in widths. `center` and `scale` are (cases, features, d).

    `pooled` is the mean of the scatters, and `log_shares` are relative to the case's largest.
    """

    mean: np.ndarray
    center: np.ndarray
    scale: np.ndarray
    shifts: np.ndarray
    scatters: np.ndarray
    pooled: np.ndarray
    log_shares: np.ndarray
    owned: np.ndarray

    def rows(self, rows: np.ndarray | slice) -> "Features":
        return Features(*(array[rows] for array in self))


@dataclass(frozen=True, eq=False)
class Frame:
    """The typical error, `width`, and what was usual among the tuning cases, in a splitter's units.

    The pieces' variances are raised by the share `diagonal_weight`.
    """

    width: np.ndarray
    level_scale: np.ndarray
    level_knots: np.ndarray
    typical_spreads: np.ndarray
    typical_log_spreads: np.ndarray
    diagonal_weight: float = 1e-6

    def __call__(self, pieces: Pieces, shift: np.ndarray, log_scale: np.ndarray) -> Features:
        """Describe pieces, and the `shift` and `log_scale` (cases, d) that their context gives."""
        level = pieces.mean / self.level_scale
        ladder = np.linspace(-1.7, 1.7, self.level_knots.shape[1])
        ranks = [np.interp(*pair, ladder) for pair in zip(level.T, self.level_knots, strict=True)]
        pooled, spreads = pooled_and_spreads(pieces)
        logs = _softened_logs(spreads, self.typical_spreads) - self.typical_log_spreads
        within, whole, one = logs[:, 0], logs[:, 1], np.ones_like(level)
        others = within.mean(axis=1, keepdims=True) - within
        # Small differences in spread are mostly sampling noise; large ones are real.
        unusual = within - constants.USUAL * np.tanh(within / constants.USUAL)
        scale = [one, within, unusual, others, whole - within, np.stack(ranks, axis=1), log_scale]
        areas = np.outer(self.width, self.width)
        boost = 1 + self.diagonal_weight * np.eye(len(self.width))
        largest = pieces.shares.max(axis=1, keepdims=True)
        return Features(
            mean=pieces.mean / self.width,
            center=np.stack([one, level, np.hypot(1, level) - 1.3, shift / self.width], axis=1),
            scale=np.stack(scale, axis=1),
            shifts=pieces.shifts / self.width,
            scatters=pieces.scatters / areas * boost,
            pooled=pooled / areas * boost,
            log_shares=np.log(np.where(pieces.shares > 0, pieces.shares / largest, 1.0)),
            owned=pieces.owned,
        )


def frame_for(pieces: Pieces, errors: np.ndarray) -> Frame:
    """Return the frame of the tuning cases, from their errors as `nearest_errors` gives them."""
    n, spreads = len(errors), pooled_and_spreads(pieces)[1]
    usual = typical(spreads)
    # One pseudo-observation, whose error is the ensemble's spread, regularises a small sample.
    width = (np.sqrt(np.pi / 2) * n * typical(np.abs(errors)) + usual[0]) / (n + 1)
    width = np.maximum(width, constants.TINY)
    usual = np.maximum(usual, constants.TINY * width)
    level_scale = np.hypot(np.sqrt(typical(pieces.mean**2)), width)
    eighths = np.linspace(0, 1, 9)
    knots = np.quantile(pieces.mean / level_scale, eighths, axis=0).T + (eighths - 0.5) / 125
    return Frame(width, level_scale, knots, usual, _softened_logs(spreads, usual).mean(axis=0))


def plain_frame(d: int, diagonal_weight: float) -> Frame:
    """Return the frame that knows nothing of the cases."""
    knots = np.tile([0.0, 1.0], (d, 1))
    return Frame(np.ones(d), np.ones(d), knots, np.ones((2, d)), np.zeros((2, d)), diagonal_weight)


def nearest_errors(pieces: Pieces, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a bias, and what is left of each observation's error from its nearest piece."""
    errors = observations - pieces.mean

    def from_nearest(bias: np.ndarray) -> np.ndarray:
        apart = (errors - bias)[:, None] - pieces.shifts
        distances = np.where(pieces.shares > 0, (apart**2).sum(axis=2), np.inf)
        # The first of those that tie, whatever the rounding.
        nearest = distances <= distances.min(axis=1, keepdims=True) * (1 + 1e-6)
        return apart[np.arange(len(apart)), nearest.argmax(axis=1)]

    # With narrow, separate modes, the median error of the ensemble mean may fit worse than 0.
    bias = np.median(errors, axis=0)
    if np.abs(from_nearest(0 * bias)).sum() < 0.9 * np.abs(from_nearest(bias)).sum():
        bias = 0 * bias
    bias = bias + np.median(from_nearest(bias), axis=0)
    return bias, from_nearest(bias)


def pooled_and_spreads(pieces: Pieces) -> tuple[np.ndarray, np.ndarray]:
    """Return the pooled covariance, and (cases, 2, d) spreads: within the pieces and overall."""
    pooled = weighted_sum(pieces.shares * pieces.owned, pieces.scatters)
    return pooled, np.stack([np.sqrt(np.einsum("nii->ni", pooled)), pieces.spread], axis=1)


def _softened_logs(spreads: np.ndarray, usual: np.ndarray) -> np.ndarray:
    return np.log(spreads / usual + constants.SOFTENING)
