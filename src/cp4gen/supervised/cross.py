"""Cross-conformal intervals from arrays: CV+, the jackknife+ and its bootstrap form."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cp4gen import conformal_quantile
from cp4gen.conformal.rank import conformal_rank
from cp4gen.core.checks import as_floats
from cp4gen.supervised.cross_bounds import Indices, aggregate, minmax_bounds, plus_bounds
from cp4gen.supervised.regression import (
    Floats,
    Levels,
    as_levels,
    as_vector,
    check_choice,
    check_finite,
    check_row_order,
    regression_scores,
)

METHODS = ("plus", "minmax")
AGGREGATIONS = ("mean", "median")


def out_of_sample(predictions: ArrayLike, held_out: ArrayLike, aggregation: str = "mean") -> Floats:
    """Return each training row's prediction by the models that were not trained on it.

    Parameters
    ----------
    predictions : array (n, models)
        Every model's predictions. Those for rows that it was trained on are ignored and may be NaN.
    held_out : boolean array (n, models), or whole numbers (n,)
        Which models were not trained on each row; for folds, the number of its one model.
    aggregation : "mean" or "median"
        How the predictions of several models are combined.

    Returns
    -------
    array (n,)
        The predictions, for `cross_conformal_intervals`; NaN where no model held the row out.

    Examples
    --------
    >>> out_of_sample([[1, 2, 6], [4, 5, 9], [7, 8, 9]], [[1, 1, 1], [0, 1, 1], [0, 0, 0]]).tolist()
    [3.0, 7.0, nan]
    """
    check_choice("aggregation", aggregation, AGGREGATIONS)
    check_row_order(predictions, held_out)
    matrix = _as_matrix(predictions, "predictions")
    models = _held_out_models(held_out, *matrix.shape)
    values = np.take_along_axis(matrix, models, axis=1)
    check_finite(np.where(models >= 0, values, 0), "held-out predictions")
    return aggregate(values, models >= 0, aggregation)


def cross_conformal_intervals(
    predictions: ArrayLike,
    y: ArrayLike,
    held_out: ArrayLike,
    test_predictions: ArrayLike,
    alpha: Levels = 0.1,
    *,
    method: str = "plus",
    aggregation: str = "mean",
) -> Floats:
    """Return CV+, jackknife+ or bootstrap intervals from the predictions of fitted models.

    Let R_i be row i's absolute residual, c_i the aggregated test prediction of the models that
    held it out, and k = ceil((n + 1)(1 - alpha)). Rows that no model held out are skipped.

    Parameters
    ----------
    predictions : array (n,)
        The training rows' predictions, from `out_of_sample`.
    y : array (n,)
        Their true targets.
    held_out : boolean array (n, models), or whole numbers (n,)
        Which models were not trained on each row; for folds, the number of its one model.
    test_predictions : array (m, models)
        Every model's predictions of the new rows.
    alpha : float or list of floats
        The chance of a miss that is aimed at; the jackknife+ guarantees at most 2 alpha.
    method : "plus" or "minmax"
        "plus" runs from the k-th largest c_i - R_i to the k-th smallest c_i + R_i; the wider
        "minmax" from min c_i - R_(k) to max c_i + R_(k).
    aggregation : "mean" or "median"
        The one that `out_of_sample` was given.

    Returns
    -------
    array (m, 2), or (levels, m, 2) for several alphas
        The lower and upper bounds. With too few scores they are infinite, with a warning.

    Examples
    --------
    >>> cross_conformal_intervals([0, 0, 0], [1, 2, 3], [0, 0, 1], [[10, 20]], alpha=0.25).tolist()
    [[8.0, 23.0]]
    """
    check_row_order(predictions, y, held_out)
    targets = as_vector(y, "y")
    matrix = _as_matrix(test_predictions, "test_predictions")
    models = _held_out_models(held_out, len(targets), matrix.shape[1])
    residuals = Residuals.of(as_floats(predictions, "predictions"), targets, models, aggregation)
    intervals = residuals.intervals(matrix, residuals.ranks(alpha), method)
    return intervals if np.ndim(alpha) else intervals[0]


@dataclass(frozen=True)
class Residuals:
    """Out-of-sample residuals in rising order, and for each the models that held its row out.

    `models` is (n, most models of any row), padded with -1, so the jackknife+ stores n numbers
    and not n x n.
    """

    values: Floats
    models: Indices
    aggregation: str

    @classmethod
    def of(cls, predictions: Floats, y: Floats, models: Indices, aggregation: str) -> Residuals:
        """Score the rows that some model held out."""
        check_choice("aggregation", aggregation, AGGREGATIONS)
        if predictions.shape != y.shape:
            raise ValueError(
                f"`predictions` has shape {predictions.shape} and `y` {y.shape}; "
                "out_of_sample gives one prediction for each row"
            )
        rows = np.flatnonzero(models[:, 0] >= 0)
        if not len(rows):
            raise ValueError("no row was held out by any model")
        if skipped := len(y) - len(rows):
            logging.getLogger("cp4gen").info(f"skipped {skipped} rows that no model held out")
        scores = regression_scores(np.where(models[:, 0] >= 0, predictions, y), y)
        rows = rows[np.argsort(scores[rows], kind="stable")]
        return cls(scores[rows], models[rows], aggregation)

    def ranks(self, alpha: Levels) -> list[int]:
        """The conformal rank of each level."""
        conformal_quantile(self.values, as_levels(alpha))  # warns of too few rows
        return [conformal_rank(len(self.values), level) for level in as_levels(alpha)]

    def intervals(self, test_predictions: Floats, ranks: Sequence[int], method: str) -> Floats:
        """The interval of each rank and test row, shape (ranks, m, 2)."""
        check_choice("method", method, METHODS)
        check_finite(test_predictions, "test predictions")
        bounds = plus_bounds if method == "plus" else minmax_bounds
        intervals = np.full((len(ranks), len(test_predictions), 2), [-np.inf, np.inf])
        for level, rank in enumerate(ranks):
            if rank <= len(self.values):
                intervals[level] = bounds(
                    test_predictions, self.values, self.models, rank, self.aggregation
                )
        return intervals


def pack_by_row(
    n: int, rows_by_model: Sequence[Indices], values_by_model: Sequence[Any], dtype: type
) -> NDArray[Any]:
    """Gather what each model says of its held-out rows into one line per row, padded with -1."""
    width = np.bincount(np.concatenate(rows_by_model)).max(initial=1)
    packed: NDArray[Any] = np.full((n, width), -1, dtype=dtype)
    filled = np.zeros(n, dtype=np.intp)
    for rows, values in zip(rows_by_model, values_by_model, strict=True):
        packed[rows, filled[rows]] = values
        filled[rows] += 1
    return packed


def _held_out_models(held_out: ArrayLike, n: int, n_models: int) -> Indices:
    marks = np.asarray(held_out)
    if marks.shape == (n,):
        if marks.dtype.kind not in "iu" or ((marks < 0) | (marks >= n_models)).any():
            raise ValueError(f"`held_out` of shape (n,) must name models, 0 to {n_models - 1}")
        return marks.astype(np.int32)[:, None]
    if marks.shape != (n, n_models):
        raise ValueError(
            f"`held_out` has shape {marks.shape}; expected (samples, models) = {(n, n_models)}"
        )
    if marks.dtype != bool and not np.isin(marks, (0, 1)).all():
        raise ValueError("`held_out` must hold only True and False, or 1 and 0")
    return pack_by_row(n, [np.flatnonzero(column) for column in marks.T], range(n_models), np.int32)


def _as_matrix(values: ArrayLike, name: str) -> Floats:
    matrix = as_floats(values, name)
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        raise ValueError(f"{name} must have shape (samples, models), not {matrix.shape}")
    return matrix
