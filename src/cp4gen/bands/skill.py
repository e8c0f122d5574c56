"""Proper scores of a value's interval and of its quantiles."""

import numpy as np

CRPS_LEVELS = np.arange(1, 20) / 20


def pinball(quantiles: np.ndarray, levels: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Return the pinball loss of quantiles (cases, levels, d), in their shape."""
    errors = observed[:, None] - quantiles
    errors *= levels[:, None] - (errors < 0)
    return errors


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
