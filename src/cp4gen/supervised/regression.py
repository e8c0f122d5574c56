"""Split conformal intervals around point predictions."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cp4gen import conformal_quantile
from cp4gen.conformal.rank import cases_needed, check_alpha, conformal_rank
from cp4gen.core.checks import as_floats

Floats = NDArray[np.float64]
Levels = float | Sequence[float]
SCORES = ("absolute", "normalised", "gamma")


def regression_scores(
    predictions: ArrayLike,
    y: ArrayLike,
    *,
    score: str = "absolute",
    difficulty: ArrayLike | None = None,
) -> Floats:
    """Score calibration rows by the errors of their point predictions.

    Parameters
    ----------
    predictions : array (n,)
        The predictions p of a model that was not trained on these rows.
    y : array (n,)
        The true targets.
    score : "absolute", "normalised" or "gamma"
        |y - p|; |y - p| / difficulty; or the signed (y - p) / p, for positive y and p.
    difficulty : array, only with "normalised"
        A positive number for each row, such as a prediction of the size of its error.

    Returns
    -------
    array (n,)
        The scores, for `regression_intervals`.

    Examples
    --------
    >>> regression_scores([10, 20], [12, 15]).tolist()
    [2.0, 5.0]
    >>> regression_scores([10, 20], [12, 15], score="gamma").tolist()
    [0.2, -0.25]
    """
    check_row_order(predictions, y, difficulty)
    centers = as_vector(predictions, "predictions")
    targets = as_vector(y, "y", len(centers))
    scale = _scale(centers, score, difficulty)
    if score == "gamma":
        return (_positive(targets, "y", score) - centers) / scale
    scores = np.abs(targets - centers) / scale
    # Round up until a row's own interval holds it, so that a tie with the threshold is covered.
    while (
        short := (centers + scores * scale < targets) | (centers - scores * scale > targets)
    ).any():
        scores[short] = np.nextafter(scores[short], np.inf)
    return scores


def regression_intervals(
    predictions: ArrayLike,
    scores: ArrayLike,
    alpha: Levels = 0.1,
    *,
    score: str = "absolute",
    difficulty: ArrayLike | None = None,
) -> Floats:
    """Return split conformal intervals around new predictions p.

    With q the `conformal_quantile` of the scores, the interval is p +- q, or p +- q * difficulty.
    For "gamma" it is p (1 + q_low) to p (1 + q_high), and each side misses with probability at
    most alpha / 2.

    Parameters
    ----------
    predictions : array (m,)
        The model's predictions of the new rows.
    scores : array (n,)
        From `regression_scores`.
    alpha : float or list of floats
        The chance of a miss; 0.1 asks for 90% coverage.
    score : "absolute", "normalised" or "gamma"
        The one that `regression_scores` was given.
    difficulty : array, only with "normalised"
        A positive number for each row, such as a prediction of the size of its error.

    Returns
    -------
    array (m, 2), or (levels, m, 2) for several alphas
        The lower and upper bounds. With too few scores they are infinite, with a warning.

    Examples
    --------
    >>> regression_intervals([100], range(1, 20), alpha=0.1).tolist()
    [[82.0, 118.0]]
    """
    check_row_order(predictions, difficulty)
    centers = as_vector(predictions, "predictions")
    scale = _scale(centers, score, difficulty)[:, None]
    values = as_vector(scores, "scores")
    if not len(values):
        raise ValueError("there are no calibration scores")
    if score == "gamma":
        ordered = np.sort(values)
        limits = np.array([_two_sided(ordered, level) for level in as_levels(alpha)])
        # One signed score cannot be rounded towards both ends, so the ends move out instead.
        limits += 4 * np.finfo(float).eps * (1 + np.abs(limits)) * [-1, 1]
    elif values.min() < 0:
        raise ValueError(f'{score} scores cannot be negative; gamma scores need `score="gamma"`')
    else:
        limits = np.outer(conformal_quantile(values, as_levels(alpha)), [-1, 1])
    intervals = centers[:, None] + scale * limits[:, None, :]
    return intervals if np.ndim(alpha) else intervals[0]


def _two_sided(ordered: Floats, alpha: float) -> tuple[float, float]:
    """The scores of rank floor((n + 1) alpha / 2) from either end."""
    n = len(ordered)
    # Halving the whole number floor((n + 1) alpha) is exact, which halving alpha is not.
    tail = (n + 1 - conformal_rank(n, alpha)) // 2
    if tail == 0:
        needed = 2 * cases_needed(alpha)
        needed += needed + 1 - conformal_rank(needed, alpha) < 2
        warnings.warn(
            f"the intervals are infinite: the gamma score at `alpha={alpha:g}` needs {needed} "
            f"calibration rows and has {n}",
            stacklevel=3,
        )
        return -np.inf, np.inf
    return ordered[tail - 1], ordered[n - tail]


def _scale(centers: Floats, score: str, difficulty: ArrayLike | None) -> Floats:
    """What a row's error is divided by."""
    check_choice("score", score, SCORES)
    if score == "normalised":
        if difficulty is None:
            raise ValueError('the "normalised" score needs `difficulty`, a positive number per row')
        return _positive(as_vector(difficulty, "difficulty", len(centers)), "difficulty", score)
    if difficulty is not None:
        raise ValueError(f'`difficulty` is only used with the "normalised" score, not {score!r}')
    return _positive(centers, "predictions", score) if score == "gamma" else np.ones(len(centers))


def _positive(values: Floats, name: str, score: str) -> Floats:
    if (values <= 0).any():
        row = int(np.argmax(values <= 0))
        raise ValueError(f"the {score} score needs positive {name}; row {row} is {values[row]:g}")
    return values


def as_vector(values: ArrayLike, name: str, length: int | None = None) -> Floats:
    """One finite number for each row; a single column counts as that."""
    vector = as_floats(values, name)
    if vector.ndim == 0 or vector.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must be one number for each row, not shape {vector.shape}")
    if length is not None and len(vector) != length:
        raise ValueError(f"{name} has {len(vector)} rows where {length} are expected")
    check_finite(vector, name)
    return vector.reshape(-1)


def as_levels(alpha: Levels) -> list[float]:
    """One alpha or several, as a list."""
    if np.ndim(alpha) > 1 or np.size(alpha) == 0:
        raise ValueError("`alpha` must be one level or a list of levels")
    return list(np.atleast_1d(alpha))


def check_levels(alpha: Levels) -> None:
    """Refuse a bad alpha before any work is done."""
    for level in as_levels(alpha):
        check_alpha(level)


def check_finite(values: Floats, name: str) -> None:
    """Refuse NaN and infinity, naming the first row that has one."""
    finite = np.isfinite(values)
    if not finite.all():
        row = np.unravel_index(finite.argmin(), finite.shape)[0]
        raise ValueError(f"{name} must be finite; row {row} has NaN or infinity")


def check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    """Refuse a setting that is not one of `choices`."""
    if value not in choices:
        raise ValueError(f"`{name}` must be {' or '.join(map(repr, choices))}, not {value!r}")


def check_row_order(*inputs: object) -> None:
    """Refuse pandas inputs that list the same rows in different orders."""
    indexes = [item.index for item in inputs if hasattr(item, "iloc") and hasattr(item, "index")]
    for first, second in itertools.combinations(indexes, 2):
        if len(first) == len(second) and not first.equals(second) and first.isin(second).all():
            raise ValueError(
                "the pandas inputs have the same index in different orders; align them with "
                ".loc, or pass .to_numpy() to pair rows by position"
            )
