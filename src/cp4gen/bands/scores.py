"""From the positions of observed values to scores, and from thresholds to bounds."""

from collections.abc import Callable

import numpy as np

from cp4gen.bands.curves import Curves, within
from cp4gen.conformal.tallies import weight_needed
from cp4gen.core.cases import Cases, Tile
from cp4gen.core.fields import FieldCases

SIDES = ("both", "upper", "lower")


def value_scores(
    curves: Curves, observed: np.ndarray, side: str, draws: np.ndarray | None = None
) -> np.ndarray:
    """Return the least threshold whose bounds hold each value, (cases, d); NaN if it is missing.

    With uniform `draws` (cases, 1), a tie such as a dry day takes a random one of its positions
    instead, which is never less. Otherwise a dry climate would need no width on its wet days.
    """
    first, last = curves.first(observed), curves.last(observed)
    if draws is not None:
        drawn = within(first, last, draws)
        first, last = np.maximum(first, drawn), np.minimum(last, drawn)
    scores = {"upper": first, "lower": -last, "both": np.maximum(first, -last).clip(0)}[side]
    return np.where((observed < curves.lower) | (observed > curves.upper), np.inf, scores)


def bounds_at(curves: Curves, thresholds: np.ndarray, side: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the values whose scores are within the thresholds, as (lower, upper)."""
    reach = np.maximum(thresholds, 0) if side == "both" else thresholds
    lower = curves.lower if side == "upper" else curves.at(-reach, outwards=-1)
    upper = curves.upper if side == "lower" else curves.at(reach, outwards=1)
    is_open = thresholds == np.inf  # The score of a value past the limits.
    return np.where(is_open, -np.inf, lower), np.where(is_open, np.inf, upper)


def value_draws(cases: Cases, draws: np.ndarray, apart: bool) -> Callable[[Tile], np.ndarray]:
    """Return what gives a tile the draws (cases, 1) of its cases; `apart`, each point its own."""
    if not (apart and isinstance(cases, FieldCases)):
        return lambda tile: draws[tile.rows]
    offsets = cases.grid.ranks[:, None] * (5**0.5 - 1) / 2 % 1
    return lambda tile: (draws[tile.rows] + offsets[tile.points]) % 1


def case_scores(scores: np.ndarray, cover: str | float) -> np.ndarray:
    """Return the least threshold that covers each case, of its values that are not missing."""
    needed = weight_needed((~np.isnan(scores)).sum(axis=1), cover)
    return np.take_along_axis(np.sort(scores, axis=1), needed[:, None] - 1, axis=1)[:, 0]
