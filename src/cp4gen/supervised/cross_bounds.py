"""The order statistics behind cross-conformal bounds, without a (test, training) matrix.

Throughout, `predictions` is (test rows, models), `residuals` (n,) is in rising order, and row i of
`models` lists the models that held training row i out, padded with -1. A "center" is their
aggregated prediction for a test row.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cp4gen.supervised.regression import Floats

Indices = NDArray[Any]  # integers: 32 bits where they are stored
_BLOCK_VALUES = 1 << 18  # 2 MB, which stays in cache


def aggregate(values: Floats, used: NDArray[np.bool_], aggregation: str) -> Floats:
    """The mean or median of each row's used values; NaN where there are none."""
    counts = used.sum(axis=1)
    if aggregation == "median":
        middle = _median(np.where(used, values, np.inf)[None], counts)[0]
    else:
        # Averaging differences from the first value keeps equal predictions exact.
        differences = np.subtract(values, values[:, :1], out=np.zeros(values.shape), where=used)
        middle = values[:, 0] + differences.sum(axis=1) / np.maximum(counts, 1)
    return np.where(counts > 0, middle, np.nan)


def plus_bounds(
    predictions: Floats, residuals: Floats, models: Indices, rank: int, aggregation: str
) -> Floats:
    """The rank-th largest center - residual and the rank-th smallest center + residual."""
    n, n_models = len(residuals), predictions.shape[1]
    # Merging folds takes some 20 models^2 steps for a test row; ranking the centers up to n.
    if models.shape[1] == 1 and 20 * n_models**2 < n:
        return _merge_folds(predictions, residuals, models[:, 0], rank)
    return _rank_centers(predictions, residuals, models, rank, aggregation)


def minmax_bounds(
    predictions: Floats, residuals: Floats, models: Indices, rank: int, aggregation: str
) -> Floats:
    """The smallest center less, and the largest plus, the residual of this rank."""
    distinct = np.unique(models)[:, None] if models.shape[1] == 1 else models
    centers_of = _Centers(distinct, predictions.shape[1], aggregation)
    bounds = np.empty((len(predictions), 2))
    for block in _blocks(len(predictions), len(distinct)):
        centers = centers_of(predictions[block], slice(0, len(distinct)))
        bounds[block, 0], bounds[block, 1] = centers.min(axis=1), centers.max(axis=1)
    return bounds + residuals[rank - 1] * np.array([-1, 1])


def _merge_folds(predictions: Floats, residuals: Floats, folds: Indices, rank: int) -> Floats:
    """CV+: a fold's candidates are its sorted residuals plus one number, so they stay sorted."""
    from_top = len(residuals) + 1 - rank
    falling = np.full((predictions.shape[1], from_top), -np.inf)
    for fold, line in enumerate(falling):
        largest = residuals[folds == fold][::-1][:from_top]
        line[: len(largest)] = largest
    bounds = np.empty((len(predictions), 2))
    for block in _blocks(len(predictions), 16 * len(falling)):
        bounds[block, 0] = -_kth_largest(-predictions[block], falling, from_top)
        bounds[block, 1] = _kth_largest(predictions[block], falling, from_top)
    return bounds


def _kth_largest(shifts: Floats, falling: Floats, k: int) -> Floats:
    """For each row of `shifts`, the k-th largest shifts[fold] + falling[fold, j].

    Look k / folds places ahead in every fold. The fold whose value there is largest has all of
    those places before the answer, so they are dropped, and k shrinks by the same step.
    """
    folds, rows = len(falling), np.arange(len(shifts))
    flat = falling.reshape(-1)
    next_place = np.tile(np.arange(folds) * falling.shape[1], (len(shifts), 1))
    while True:
        step = max(1, k // folds)
        ahead = shifts + flat[step - 1 :].take(next_place)
        best = ahead.argmax(axis=1)
        k -= step
        if k == 0:
            return ahead[rows, best]
        next_place[rows, best] += step


def _rank_centers(
    predictions: Floats, residuals: Floats, models: Indices, rank: int, aggregation: str
) -> Floats:
    """Rank only the training rows that can decide the bound.

    A test row's centers differ by at most the spread of its predictions. A residual further than
    that from the residual of this rank is on its own side of the bound, whatever its center.
    """
    centers_of = _Centers(models, predictions.shape[1], aggregation)
    spread = np.ptp(predictions, axis=1)
    first = np.searchsorted(residuals, residuals[rank - 1] - spread, side="left")
    last = np.searchsorted(residuals, residuals[rank - 1] + spread, side="right")
    widest_first = np.argsort(-spread)
    bounds = np.empty((len(predictions), 2))
    done = 0
    while done < len(predictions):
        window = slice(first[widest_first[done]], last[widest_first[done]])
        width = max(window.stop - window.start, predictions.shape[1])
        rows = widest_first[done : done + _block_rows(width)]
        reach = _rank_window(predictions[rows], residuals, centers_of, window, rank)
        bounds[rows] = reach.T * [-1, 1]
        done += len(rows)
    return bounds


def _rank_window(
    predictions: Floats, residuals: Floats, centers_of: _Centers, window: slice, rank: int
) -> Floats:
    """The residual - center and the residual + center of this rank, shape (2, test rows).

    When the models disagree the window is long, and few of its small residuals matter. So the
    large ones are ranked first, and then only those small ones that may pass that first answer.
    """
    k = window.stop + 1 - rank

    def candidates(rows: slice | Indices) -> Floats:
        centers = centers_of(predictions, rows)
        both = np.empty((2, *centers.shape))
        np.subtract(residuals[rows], centers, out=both[0])
        np.add(residuals[rows], centers, out=both[1])
        return both

    def largest(values: Floats) -> Floats:
        values.partition(-k, axis=2)
        return values[..., -k:]

    if window.stop - window.start < 4 * k:
        return largest(candidates(window))[..., 0]
    small = slice(window.start, window.stop - 2 * k)
    leaders = largest(candidates(slice(small.stop, window.stop)))
    needed = _residual_needed(predictions, centers_of, small, leaders[..., 0])
    contenders = small.start + np.flatnonzero(residuals[small] >= needed)
    return largest(np.concatenate([leaders, candidates(contenders)], axis=2))[..., 0]


def _residual_needed(
    predictions: Floats, centers_of: _Centers, rows: slice, reach: Floats
) -> Floats:
    """For each training row, a residual below which it passes `reach` for no test row or side.

    Only a lower bound is needed, so this runs in float32, on deviations scaled to at most 1 and
    with room for their rounding.
    """
    middle = predictions.mean(axis=1)
    deviations = predictions - middle[:, None]
    scale = np.abs(deviations).max() or 1.0
    room = np.minimum(reach[0] + middle, reach[1] - middle)
    least = room.min()
    excess = np.abs(centers_of((deviations / scale).astype(np.float32), rows))
    excess -= np.minimum((room - least) / scale, 2).astype(np.float32)[:, None]
    rounding = 8 * predictions.shape[1] * float(np.finfo(np.float32).eps)
    return least - scale * (excess.max(axis=0).astype(np.float64) + rounding)


class _Centers:
    """From predictions, the centers of some training rows, in the predictions' precision."""

    def __init__(self, models: Indices, n_models: int, aggregation: str) -> None:
        self.models = models
        self.counts = (models >= 0).sum(axis=1)
        self.weights: dict[type, NDArray[Any]] = {}
        if aggregation == "mean" and models.shape[1] > 1:
            # The padding lands in a last line, which then becomes 1 to add the base back.
            weights = np.zeros((n_models + 1, len(models)))
            weights[models, np.arange(len(models))[:, None]] = 1 / self.counts[:, None]
            weights[-1] = 1
            self.weights = {np.float64: weights, np.float32: weights.astype(np.float32)}

    def __call__(self, predictions: NDArray[Any], rows: slice | Indices) -> NDArray[Any]:
        if self.models.shape[1] == 1:
            return predictions.take(self.models[rows, 0], axis=1)
        if not self.weights:
            return _medians(predictions, self.models[rows], self.counts[rows])
        # Averaging differences from a base keeps equal predictions exact.
        base = predictions[:, :1]
        weights = self.weights[predictions.dtype.type][:, rows]
        return np.hstack([predictions - base, base]) @ weights


def _medians(predictions: Floats, models: Indices, counts: Indices) -> Floats:
    padded = np.pad(predictions, ((0, 0), (0, 1)), constant_values=np.inf)
    medians = np.empty((len(predictions), len(models)), dtype=predictions.dtype)
    for block in _blocks(len(models), len(predictions) * models.shape[1]):
        medians[:, block] = _median(padded.take(models[block], axis=1), counts[block])
    return medians


def _median(values: Floats, counts: Indices) -> Floats:
    """Medians along the last axis of (tests, n, width), sorted in place; the padding is +inf."""
    values.sort(axis=2)
    rows = np.arange(len(counts))
    return (values[:, rows, (counts - 1) // 2] + values[:, rows, counts // 2]) / 2


def _block_rows(width: int) -> int:
    return max(16, _BLOCK_VALUES // width)


def _blocks(length: int, width: int) -> Iterator[slice]:
    step = _block_rows(width)
    return (slice(start, start + step) for start in range(0, length, step))
