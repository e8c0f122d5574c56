"""The rank rule: the one place where scores and a level become a threshold."""

import math
import numbers
import warnings
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cp4gen.core.checks import as_floats

# Enough digits for any level that is meant, few enough to undo the rounding in `1 - 0.9`.
_DIGITS = 12
_MOST_DOUBLINGS = 200  # so that volumes stay within floating point


def check_alpha(alpha: object) -> float:
    """Return the miscoverage level as a float, or say why it is not one."""
    if not isinstance(alpha, numbers.Real) or not 0 < round(float(alpha), _DIGITS) < 1:
        raise ValueError(
            "alpha must be a number strictly between 0 and 1 "
            f"(0.1 asks for 90% coverage), not {alpha!r}"
        )
    return float(alpha)


def _exact(alpha: float) -> Fraction:
    return Fraction(round(alpha * 10**_DIGITS), 10**_DIGITS)


def running_rank(n: int, level: float) -> int:
    """Return ceil((n + 1)(1 - level)) in exact arithmetic, for any real level."""
    return math.ceil((n + 1) * (1 - _exact(level)))


def conformal_rank(n: int, alpha: float) -> int:
    """Return the rank, from 1, of the threshold among n scores; n + 1 means infinity.

    >>> conformal_rank(99, 0.45)
    55
    """
    return running_rank(n, check_alpha(alpha))


def cases_needed(alpha: float) -> int:
    """Return the fewest calibration cases that give a finite threshold.

    >>> cases_needed(0.1)
    9
    """
    return math.ceil(1 / _exact(check_alpha(alpha))) - 1


def checked_scores(scores: ArrayLike) -> np.ndarray:
    """Return one number for each case, or say why these are not that."""
    values = as_floats(scores, "scores")
    if values.ndim != 1:
        raise ValueError(f"scores must hold one number per case, not have shape {values.shape}")
    if values.size == 0:
        raise ValueError("there are no scores to calibrate on: the array is empty")
    if np.isnan(values).any():
        raise ValueError(f"the score of case {np.isnan(values).argmax()} is NaN")
    return values


def warn_of_too_few(alpha: float, outcome: str) -> None:
    needed = cases_needed(alpha)
    warnings.warn(
        f"alpha = {alpha:g} needs at least {needed} calibration cases {outcome}", stacklevel=3
    )


def running_threshold(sorted_scores: np.ndarray, alpha: float, level: float, span: float) -> Any:
    """Return the threshold of scores (n, ...) at a running level, which may be any real number.

    It is finite if it is so at alpha. It follows the rank rule down to a level of alpha / 2, or as
    far as the scores go, since the largest may be outliers. From there its distance from the
    median doubles with every `span`.

    >>> [float(running_threshold(np.arange(9.0), 0.1, at, 0.1)) for at in (2, 0.5, 0.1, 0, -0.1)]
    [0.0, 4.0, 8.0, 12.0, 20.0]
    """
    n = len(sorted_scores)
    if running_rank(n, alpha) > n:
        return math.inf
    if np.isposinf(sorted_scores[-1]).any():  # Such as the scores of values past a limit.
        largest = np.where(sorted_scores < math.inf, sorted_scores, -math.inf).max(axis=0)
        ceiling = np.maximum(largest, sorted_scores[running_rank(n, alpha) - 1])
        sorted_scores = np.minimum(sorted_scores, ceiling)
    last = min(running_rank(n, alpha / 2), n)
    if (rank := max(running_rank(n, level), 1)) <= last:
        return sorted_scores[rank - 1]
    top, middle = sorted_scores[last - 1], sorted_scores[(n - 1) // 2]
    with np.errstate(invalid="ignore"):
        width = np.where(top > middle, top - middle, np.where(top != 0, np.abs(top), 1.0))
    return top + width * (2 ** min((1 - last / (n + 1) - level) / span, _MOST_DOUBLINGS) - 1)
