"""From the positions of observed values to scores, and from thresholds to bounds."""

import math
from fractions import Fraction

import numpy as np

from cp4gen.bands.curves import Curves, within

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


def values_needed(cover: str | float, d: int) -> int:
    """Return how many of d values must be inside for a case to count as covered.

    >>> values_needed("all", 100), values_needed(0.07, 100), values_needed(0.5, 3)
    (100, 7, 2)
    """
    return d if isinstance(cover, str) else math.ceil(Fraction(str(cover)) * d)


def case_scores(scores: np.ndarray, cover: str | float) -> np.ndarray:
    """Return the scores that are calibrated: (cases, d) for "each", and otherwise (cases,)."""
    if cover == "each":
        return scores
    place = values_needed(cover, scores.shape[1]) - 1
    return np.partition(scores, place, axis=1)[:, place]
