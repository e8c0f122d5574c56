"""The one rule for choosing among candidates."""

import math
from collections.abc import Callable, Sequence

import numpy as np

# The relative error of each estimated volume; the mean over the cases is far more precise.
TUNING_TOLERANCE = 0.05
# Past this K the search ends once so many in a row have failed to improve on the best.
_ALWAYS_TRIED, _PATIENCE = 15, 3


def log_mean(log_values: np.ndarray) -> float:
    """Return the log of the mean of exp(log_values), which may be beyond floating point."""
    with np.errstate(invalid="ignore"):
        return float(np.logaddexp.reduce(log_values) - math.log(len(log_values)))


def choose(ks: Sequence[int], size: Callable[[int], float], *, exhaustive: bool = False) -> int:
    """Return the position of the first candidate whose sets are smallest.

    `ks` are the candidates' numbers of pieces, and `size` measures the one at a position. Unless
    the search is exhaustive, a run of rising K that has stopped gaining is cut short, which saves
    most of the time with many members. The last candidate is always tried.

    >>> choose([1, 2, 3], [5.0, 4.0, 4.0].__getitem__)
    1
    """
    best, smallest = 0, math.inf
    for position, k in enumerate(ks if len(ks) > 1 else ()):
        stalled = best + _PATIENCE < position < len(ks) - 1 and k > max(_ALWAYS_TRIED, ks[best])
        if (exhaustive or not stalled) and (measured := size(position)) < smallest:
            best, smallest = position, measured
    return best
