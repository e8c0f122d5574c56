"""Scores as weighted counts, which add up exactly over chunks in any order.

A score is rounded up to the next edge, by 0.3% at most in the usual range. That is just another
score, so the guarantee is untouched.
"""

import math
from fractions import Fraction
from typing import Any

import dask.array as da
import numpy as np

from cp4gen.bands.fields.blocks import spread
from cp4gen.conformal.rank import conformal_rank

_RISING = np.concatenate([np.sinh(np.arange(1, 1600) / 320), np.geomspace(75, 1e38, 400), [np.inf]])
EDGES = np.concatenate([-_RISING[::-1], [0], _RISING])
BY_START, BY_LAYER = 0, 1


def tally(scores: da.Array, weights: np.ndarray, by: int) -> da.Array:
    """Return the weight at each edge, by start or layer, of scores (starts, layers, points)."""
    chunks = [
        sizes if axis == by else (1,) * len(sizes) for axis, sizes in enumerate(scores.chunks)
    ]
    counts = da.map_blocks(
        _counted,
        *(scores, spread(weights, scores.chunks), by),
        new_axis=3,
        chunks=(*chunks, len(EDGES)),
        meta=np.empty((0,) * 4, np.int64),
    )
    return counts.sum(axis=(1 - by, 2), split_every=4)


def _counted(scores: np.ndarray, weights: np.ndarray, by: int) -> np.ndarray:
    known, count = ~np.isnan(scores), scores.shape[by]
    owners, weights = (
        np.broadcast_to(x, scores.shape)[known]
        for x in (np.indices(scores.shape, sparse=True)[by], weights)
    )
    places = owners * len(EDGES) + EDGES.searchsorted(scores[known])
    counts = np.bincount(places, weights, count * len(EDGES)).astype(np.int64)
    return np.expand_dims(counts.reshape(count, 1, -1), 1 - by)


def weight_needed(total: int, cover: str | float) -> int:
    """Return how much of a field's weight must be inside for it to count as covered."""
    return total if isinstance(cover, str) else math.ceil(Fraction(str(cover)) * total)


def start_scores(counts: np.ndarray, cover: str | float, alpha: float) -> np.ndarray:
    """Return the least threshold that covers each start; NaN if nothing of it is observed.

    With "each" these only serve to show drift, and are those that hold 1 - alpha of the area.
    """
    totals, cover = counts.sum(axis=1).tolist(), 1 - alpha if cover == "each" else cover
    needs = [weight_needed(total, cover) for total in totals]
    return np.where(totals, _reached(counts, needs), np.nan)


def layer_thresholds(counts: np.ndarray, areas: np.ndarray, alpha: float) -> np.ndarray:
    """Return thresholds that hold 1 - alpha of a layer's area in a new start, on average.

    This is the rank rule in weights, where the new start weighs as much as a whole layer. It
    assumes nothing about how the points of one start depend on each other.
    """
    totals = (counts.sum(axis=1) + np.maximum(areas, 1) - 1).tolist()
    return _reached(counts, [conformal_rank(total, alpha) for total in totals])


def _reached(counts: np.ndarray, needs: Any) -> np.ndarray:
    short = (counts.cumsum(axis=1) < np.array(needs)[:, None]).sum(axis=1)
    return EDGES[short.clip(max=len(EDGES) - 1)]


def position_table(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return rising logits of levels, and the positions that one layer's values had at them."""
    used = np.flatnonzero(counts[1:-1]) + 1
    if not len(used):
        return np.zeros(1), np.zeros(1)
    below = (counts.cumsum() - counts / 2)[used]
    return np.log(below / (counts.sum() - below)), EDGES[used]
