"""`Limits`: the values that a coordinate cannot pass, given by the user or inferred."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cp4gen.core.cases import Cases
from cp4gen.core.checks import as_floats

# Fewer observations than this say too little about what a coordinate can never be.
_FEWEST_OBSERVED = 10


@dataclass(frozen=True, eq=False)
class Limits:
    """The least and greatest value of each coordinate, (d,), infinite where it is open.

    A method makes them part of its score, which is infinite outside them. The guarantee then
    holds whether or not they are right.
    """

    lower: np.ndarray
    upper: np.ndarray
    inferred: bool = False

    def of(self, ensembles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each case's limits, (cases, d); members below an inferred floor lift it."""
        shape = (len(ensembles), len(self.lower))
        lower = np.broadcast_to(self.lower, shape)
        if self.inferred and np.isfinite(self.lower).any():
            lower = np.where(np.fmin.reduce(ensembles, axis=1) < lower, -np.inf, lower)
        return lower, np.broadcast_to(self.upper, shape)


def limits_from(setting: Any, tuning: Cases) -> Limits:
    """Return the limits that `limits=setting` means, for these tuning cases.

    >>> rain = Cases(np.ones((20, 3, 2)), np.tile([-1.0, 4.0], (20, 1)))
    >>> limits_from("auto", rain).lower, limits_from((None, [5, 9]), rain).upper
    (array([-inf,   0.]), array([5., 9.]))
    """
    d = tuning.dimension
    if isinstance(setting, str) and setting == "auto":
        floored = always(tuning.observed >= 0, tuning.observed)
        return Limits(np.where(floored, 0.0, -np.inf), np.full(d, np.inf), inferred=True)
    pair = (None, None) if setting is None else setting
    if isinstance(pair, str) or not np.iterable(pair) or len(sides := list(pair)) != 2:
        raise ValueError(f'`limits` must be (lower, upper), None or "auto", not {setting!r}')
    lower, upper = _side(sides[0], -np.inf, d), _side(sides[1], np.inf, d)
    if not (lower < upper).all():
        raise ValueError(f"each lower one of the `limits` must be below its upper one: {setting!r}")
    return Limits(lower, upper)


def always(holds: np.ndarray, observations: np.ndarray) -> np.ndarray:
    """Whether something holds of every observation of each coordinate, and there are enough."""
    present = ~np.isnan(observations)
    return (holds | ~present).all(axis=0) & (present.sum(axis=0) >= _FEWEST_OBSERVED)


def _side(given: Any, open_end: float, d: int) -> np.ndarray:
    values = np.array(given, dtype=object)
    if values.shape not in ((), (1,), (d,)):
        raise ValueError(
            f"`limits` needs one number a side, or one for each of the {d} coordinates, "
            f"not {values.size}"
        )
    numbers = [open_end if value is None else value for value in values.flat]
    return np.broadcast_to(as_floats(numbers, "`limits`"), d).copy()
