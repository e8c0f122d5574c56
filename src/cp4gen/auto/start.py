"""Where tuning starts: scales measured on the tuning cases, and a first guess at the fit.

Everything here moves with a shift or a rescaling of any coordinate, and is continuous in the data.
"""

from dataclasses import replace

import numpy as np

from cp4gen.auto.fit import LEVEL_KNOTS, SOFTENING, TunedFit, pooled_and_spreads, untuned_fit
from cp4gen.auto.pieces import Pieces

_MEAN_TO_STANDARD_DEVIATION = 1.25
# No width is less than this share of a coordinate's other scales, below which is only rounding.
_THINNEST = 1e-4
_KNOT_GAP = 1e-3
# The first guess: sets grow with the root of the spread, and take a little of the ensemble's shape.
_SPREAD_POWER, _ENSEMBLE_WEIGHT, _FLOOR, _SHARE_POWER = (0.5, 0.3), 0.15, 0.05, 0.2


def standardised_fit(ensembles: np.ndarray, observations: np.ndarray, seed: int) -> TunedFit:
    """Return a fit that knows only each coordinate's location and unit.

    The unit follows the gaps between neighbouring members. Unlike a standard deviation it is the
    width of a mode, so that K-means splits along the coordinates that have several.
    """
    _, members, d = ensembles.shape
    location = np.nanmedian(ensembles, axis=(0, 1))
    roots = np.sqrt(np.diff(np.sort(ensembles, axis=1), axis=1))
    gap = _typical(np.nansum(roots, axis=1) / np.maximum(np.isfinite(roots).sum(axis=1), 1), 0) ** 2
    variation = _typical(np.abs(observations - location), 0)
    distance = np.nanmean(np.abs(ensembles - location), axis=(0, 1))
    unit = _first_positive(members * gap, variation, distance, np.ones(d))
    return replace(untuned_fit(members, d), location=location, unit=unit, seed=seed)


def nearest_errors(pieces: Pieces, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a bias, and what is left of each observation's error from its nearest piece."""
    errors = observations - pieces.mean

    def from_nearest(bias: np.ndarray) -> np.ndarray:
        apart = (errors - bias)[:, None] - pieces.shifts
        distances = np.where(pieces.shares > 0, (apart**2).sum(axis=2), np.inf)
        # The first of those that tie, whatever the rounding.
        nearest = distances <= distances.min(axis=1, keepdims=True) * (1 + 1e-6)
        return apart[np.arange(len(apart)), nearest.argmax(axis=1)]

    # Between thin modes, the error of the whole ensemble's mean is a worse guess than none.
    bias = np.median(errors, axis=0)
    if np.abs(from_nearest(0 * bias)).sum() < 0.9 * np.abs(from_nearest(bias)).sum():
        bias = 0 * bias
    bias = bias + np.median(from_nearest(bias), axis=0)
    return bias, from_nearest(bias)


def starting_fit(fit: TunedFit, pieces: Pieces, observations: np.ndarray) -> TunedFit:
    """Return the first guess, which is also the centre of the prior, for these pieces."""
    n = len(observations)
    bias, errors = nearest_errors(pieces, observations)
    pooled, spreads = pooled_and_spreads(pieces)
    typical = _typical(spreads)
    # One imagined case, whose error is what the ensemble says, steadies a small sample.
    width = (_MEAN_TO_STANDARD_DEVIATION * n * _typical(np.abs(errors)) + typical[0]) / (n + 1)
    width = np.maximum(width, _THINNEST)
    typical = np.maximum(typical, _THINNEST * width)
    level_scale = np.hypot(np.sqrt(_typical(pieces.mean**2)), width)
    knots = np.quantile(pieces.mean / level_scale, np.linspace(0, 1, LEVEL_KNOTS), axis=0).T
    center_weights, scale_weights = fit.center_weights.copy(), fit.scale_weights.copy()
    center_weights[0] = bias / width
    scale_weights[1:3] = np.array(_SPREAD_POWER)[:, None]
    inflation = 1 / max(float(np.mean((typical[0] / width) ** 2)), _THINNEST)
    return replace(
        fit,
        width=width,
        level_scale=level_scale,
        level_knots=knots + _KNOT_GAP * (np.arange(LEVEL_KNOTS) - LEVEL_KNOTS // 2),
        typical_spreads=typical,
        typical_log_spreads=np.log(spreads / typical + SOFTENING).mean(axis=0),
        center_weights=center_weights,
        scale_weights=scale_weights,
        common=_correlation(errors / width, pooled, spreads[:, 0] + _THINNEST * width),
        pooled_weight=_ENSEMBLE_WEIGHT * inflation,
        own_weight=_ENSEMBLE_WEIGHT * inflation,
        floor=_FLOOR,
        share_power=_SHARE_POWER,
        diagonal_weight=1e-6,
    )


def _correlation(errors: np.ndarray, covariances: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """Return the errors' correlation, shrunk towards the members' mean one, and a little to 0."""
    d = errors.shape[1]
    members = (covariances / spreads[:, :, None] / spreads[:, None]).mean(axis=0)
    np.fill_diagonal(members, 1.0)
    errors = np.clip(errors, -3, 3)
    scatter = errors.T @ errors + 5 * d * members + (d / 4) * np.eye(d)
    return scatter / np.sqrt(np.outer(scatter.diagonal(), scatter.diagonal()))


def _typical(sizes: np.ndarray, negligible: float = 1e-9) -> np.ndarray:
    """Return the mean over the cases, capping the largest few unless they are all there is."""
    cap = 2 * np.quantile(sizes, 0.95, axis=0, method="lower")
    return np.minimum(sizes, np.where(cap > negligible, cap, np.inf)).mean(axis=0)


def _first_positive(*options: np.ndarray) -> np.ndarray:
    return np.select([option > 0 for option in options], options)
