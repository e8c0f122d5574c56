"""Conformal prediction sets from class probabilities."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cp4gen import conformal_quantile
from cp4gen.conformal.rank import cases_needed
from cp4gen.core.checks import as_floats, check_whole
from cp4gen.supervised.regression import (
    Floats,
    Levels,
    as_levels,
    as_vector,
    check_choice,
    check_finite,
    check_row_order,
)

Seed = int | np.random.Generator | None
Membership = NDArray[np.bool_]
SCORES = ("lac", "aps")
_SUM_TOLERANCE = 0.05  # room for probabilities saved with two decimals


def lac_scores(
    probabilities: ArrayLike, labels: ArrayLike, classes: ArrayLike | None = None
) -> Floats:
    """Score calibration rows by LAC: 1 - the probability of the row's label.

    Parameters
    ----------
    probabilities : array or DataFrame (n, classes)
        From a model that was not trained on these rows.
    labels : array (n,)
        The true class of each row.
    classes : list, optional
        The columns' classes, in order; by default a DataFrame's column names, or 0, 1, 2, ...

    Returns
    -------
    array (n,)
        The scores, from which `conformal_quantile` makes the threshold of `prediction_set`.

    Examples
    --------
    >>> lac_scores([[0.75, 0.25], [0.5, 0.5]], ["cat", "dog"], classes=["dog", "cat"]).tolist()
    [0.75, 0.5]
    """
    return _at_labels(class_scores(probabilities, "lac"), probabilities, labels, classes)


def prediction_set(
    probabilities: ArrayLike, threshold: ArrayLike, *, by_class: bool = False
) -> Membership:
    """Return the LAC set of each row, {c : 1 - p_c <= threshold}.

    Parameters
    ----------
    probabilities : array (m, classes)
        The new rows' probabilities, with the columns in the order of calibration.
    threshold : float or array (levels,)
        The `conformal_quantile` of the calibration scores.
    by_class : bool
        The last axis of `threshold` holds one for each class, as from `class_thresholds`.

    Returns
    -------
    boolean array (m, classes), or (levels, m, classes) for several levels
        True where the class is in the row's set. A set may be empty.

    Examples
    --------
    >>> prediction_set([[0.75, 0.15, 0.10], [0.40, 0.35, 0.25]], 0.5).tolist()
    [[True, False, False], [False, False, False]]
    """
    return within(class_scores(probabilities, "lac"), threshold, by_class)


def aps_scores(
    probabilities: ArrayLike, labels: ArrayLike, classes: ArrayLike | None = None, *, seed: Seed = 0
) -> Floats:
    """Score calibration rows by randomised APS, whose sets adapt more to hard rows than LAC's.

        score = the sum of p_c over the classes ranked above the label + u p_label,  u ~ U(0, 1)

    Parameters
    ----------
    probabilities : array or DataFrame (n, classes)
        From a model that was not trained on these rows.
    labels : array (n,)
        The true class of each row.
    classes : list, optional
        The columns' classes, in order; by default a DataFrame's column names, or 0, 1, 2, ...
    seed : int, numpy Generator or None
        With a whole number, u is a hash of the seed and the row's probabilities. The score is then
        one fixed function of the row, valid however rows are batched or repeated; give
        `aps_prediction_set` the same seed. A Generator, or None, gives fresh draws.

    Returns
    -------
    array (n,)
        The scores. A row whose probabilities do not sum to 1, within 0.05, is refused.

    Examples
    --------
    >>> (score,) = aps_scores([[0.5, 0.3, 0.2]], [1])
    >>> bool(0.5 <= score <= 0.8)
    True
    """
    return _at_labels(class_scores(probabilities, "aps", seed), probabilities, labels, classes)


def aps_prediction_set(
    probabilities: ArrayLike, threshold: ArrayLike, *, by_class: bool = False, seed: Seed = 0
) -> Membership:
    """Return the APS set of each row: the classes whose `aps_scores` are at most the threshold.

    Parameters
    ----------
    probabilities : array (m, classes)
        The new rows' probabilities, with the columns in the order of calibration.
    threshold : float or array (levels,)
        The `conformal_quantile` of the calibration scores.
    by_class : bool
        The last axis of `threshold` holds one for each class, as from `class_thresholds`.
    seed : int, numpy Generator or None
        The one that `aps_scores` was given.

    Returns
    -------
    boolean array (m, classes), or (levels, m, classes) for several levels
        True where the class is in the row's set. A set may be empty.

    Examples
    --------
    >>> aps_prediction_set([[0.25, 0.5, 0.25]], 0.75).tolist()
    [[True, True, False]]
    """
    return within(class_scores(probabilities, "aps", seed), threshold, by_class)


def class_thresholds(
    scores: ArrayLike, labels: ArrayLike, classes: ArrayLike, alpha: Levels = 0.1
) -> Floats:
    """Return a threshold for each class: the `conformal_quantile` of that class's own scores.

    Sets made from them with `by_class=True` cover at least 1 - alpha whichever class is true.

    Parameters
    ----------
    scores : array (n,)
        From `lac_scores` or `aps_scores`.
    labels : array (n,)
        The true class of each row.
    classes : list
        The classes, in the order of the probabilities' columns.
    alpha : float or list of floats
        The chance of a miss; 0.1 asks for 90% coverage.

    Returns
    -------
    array (classes,), or (levels, classes) for several alphas
        A class with too few rows gets infinity, which puts it in every set, and a warning.

    Examples
    --------
    >>> class_thresholds([0.1, 0.2, 0.7], ["a", "a", "b"], ["a", "b"], alpha=0.5).tolist()
    [0.2, 0.7]
    """
    check_row_order(scores, labels)
    names = _as_list(classes)
    columns = label_columns(labels, names)
    values = as_vector(scores, "scores", len(columns))
    counts = np.bincount(columns, minlength=len(names))
    levels = as_levels(alpha)
    thresholds = np.full((len(levels), len(names)), np.inf)
    for line, level in zip(thresholds, levels, strict=True):
        needed = cases_needed(level)
        for column in np.flatnonzero(counts >= needed):
            line[column] = conformal_quantile(values[columns == column], level)
        if rare := [names[column] for column in np.flatnonzero(counts < needed)]:
            warnings.warn(
                f"`alpha={level:g}` needs {needed} calibration rows of each class; those with "
                f"fewer are in every set: {_listed(rare)}",
                stacklevel=2,
            )
    return thresholds if np.ndim(alpha) else thresholds[0]


def set_summary(
    sets: Membership, probabilities: Floats, columns: NDArray[np.intp]
) -> dict[str, float]:
    """The coverage and size of sets, beside the top class's. A column of -1 is an unknown label."""
    summary = {"mean_size": float(sets.sum(axis=1).mean())}
    known = np.flatnonzero(columns >= 0)
    if not len(known):
        return summary
    return {
        "coverage": float(sets[known, columns[known]].mean()),
        **summary,
        "top_class_coverage": float((probabilities.argmax(axis=1) == columns)[known].mean()),
        "top_class_size": 1.0,
    }


def class_scores(
    probabilities: ArrayLike, score: str, seed: Seed = 0, features: Floats | None = None
) -> Floats:
    """The score of every class, (n, classes). `features` (n, f) also go into the APS hash."""
    check_choice("score", score, SCORES)
    matrix = as_probabilities(probabilities)
    if score == "lac":
        return 1 - matrix
    totals = matrix.sum(axis=1)
    if (off := np.abs(totals - 1) > _SUM_TOLERANCE).any():
        row = int(off.argmax())
        raise ValueError(
            f"APS needs probabilities that sum to 1; row {row} sums to {totals[row]:g}"
        )
    if seed is None or isinstance(seed, np.random.Generator):
        draws = np.random.default_rng(seed).random(len(matrix))
    else:
        rows = matrix if features is None else np.hstack([matrix, features])
        draws = _hashed_uniforms(rows, check_whole("`seed`", seed, 0))
    order = np.argsort(-matrix, axis=1, kind="stable")
    falling = np.take_along_axis(matrix, order, axis=1)
    scores = np.empty_like(matrix)
    np.put_along_axis(
        scores, order, falling.cumsum(axis=1) - (1 - draws[:, None]) * falling, axis=1
    )
    return scores


def _hashed_uniforms(rows: Floats, seed: int) -> Floats:
    """One uniform number for each row, fixed by the seed and the row's values."""
    # Keep 14 bits of each value: a model's last digits change with the size of the batch.
    with np.errstate(over="ignore"):
        words = (rows.astype(np.float32).view(np.uint32) + 256) >> 9
    keys = np.random.default_rng(seed).integers(2**64, size=rows.shape[1], dtype=np.uint64)
    # Zeros add nothing, so a missing feature, -0.0 and an absent column all hash alike.
    state = _scramble((_scramble(words + keys) * (rows != 0)).sum(axis=1))
    return (state >> np.uint64(11)) / 2.0**53


def _scramble(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The output function of SplitMix64."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def within(scores: Floats, threshold: ArrayLike, by_class: bool) -> Membership:
    """Which of the (n, classes) scores are at most the threshold."""
    limits = as_floats(threshold, "threshold")
    if not (limits >= 0).all():
        raise ValueError(f"`threshold` must be 0 or more, not {limits.min():g}")
    if not by_class:
        limits = limits[..., None]
    elif limits.shape[-1:] != scores.shape[1:]:
        raise ValueError(
            f"`by_class` needs a threshold for each of {scores.shape[1]} classes, "
            f"not shape {limits.shape}"
        )
    return scores <= limits[..., None, :]


def as_probabilities(probabilities: ArrayLike) -> Floats:
    """A checked (n, classes) matrix of numbers from 0 to 1."""
    matrix = as_floats(probabilities, "probabilities")
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        raise ValueError(f"probabilities must have shape (rows, classes), not {matrix.shape}")
    check_finite(matrix, "probabilities")
    if (outside := np.abs(matrix - 0.5) > 0.5 + 1e-6).any():
        row, column = np.argwhere(outside)[0]
        raise ValueError(
            f"probabilities must be from 0 to 1; row {row} has {matrix[row, column]:g}"
        )
    return matrix.clip(0, 1)


def label_columns(labels: ArrayLike, classes: ArrayLike) -> NDArray[np.intp]:
    """The column of each label."""
    names = _as_list(classes)
    columns = {name: column for column, name in enumerate(names)}
    if len(columns) < len(names):
        raise ValueError(f"`classes` has a name twice: {_listed(names)}")
    try:
        return np.array([columns[label] for label in _as_list(labels)], dtype=np.intp)
    except KeyError as error:
        raise ValueError(f"label {error} is not one of the classes {_listed(names)}") from None


def _at_labels(
    scores: Floats, probabilities: ArrayLike, labels: ArrayLike, classes: ArrayLike | None
) -> Floats:
    check_row_order(probabilities, labels)
    headings = list(getattr(probabilities, "columns", range(scores.shape[1])))
    names = headings if classes is None else _as_list(classes)
    if len(names) != scores.shape[1]:
        raise ValueError(f"there are {len(names)} classes for {scores.shape[1]} columns")
    if hasattr(probabilities, "columns") and names != headings and set(names) == set(headings):
        raise ValueError(f"`classes` is in another order than the columns, {_listed(headings)}")
    return label_scores(scores, label_columns(labels, names))


def label_scores(scores: Floats, columns: NDArray[np.intp]) -> Floats:
    """From the scores of every class, that of each row's label."""
    if len(columns) != len(scores):
        raise ValueError(f"there are {len(columns)} labels for {len(scores)} rows of probabilities")
    return scores[np.arange(len(scores)), columns]


def _as_list(labels: ArrayLike) -> list[Any]:
    array = np.asarray(labels, dtype=object)
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise ValueError(f"`labels` and `classes` must be flat lists, not shape {array.shape}")
    return list(array.reshape(-1))


def _listed(names: list[Any]) -> str:
    more = f" and {len(names) - 10} more" if len(names) > 10 else ""
    return ", ".join(map(repr, names[:10])) + more
