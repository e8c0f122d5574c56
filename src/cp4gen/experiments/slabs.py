"""Worst-slab coverage (Cauchois, Gupta and Duchi, 2021): how coverage depends on the features."""

import numpy as np

_SHARE, _DIRECTIONS, _CUTS, _SPLITS = 0.2, 200, 50, 10
_FEWEST_ROWS = 50


def worst_slab(x: np.ndarray, hits: np.ndarray, seed: int = 0) -> float | None:
    """Return the coverage of the worst slab a <= v'x <= b that holds a fifth of the rows or more.

    The slab is found on half of the rows and measured on the others, so that chance alone does not
    make it look bad; the result pools ten such splits. It is None for fewer than 50 rows.

    >>> x = np.random.default_rng(0).normal(size=(2000, 2))
    >>> worst_slab(x, x[:, 0] < 1.3) < 0.6
    True
    """
    if len(x) < _FEWEST_ROWS:
        return None
    rng, spread = np.random.default_rng(seed), x.std(axis=0)
    directions = rng.standard_normal((_DIRECTIONS, x.shape[1]))
    heights = directions @ ((x - x.mean(axis=0)) / np.where(spread > 0, spread, 1)).T
    measured = []
    for _ in range(_SPLITS):
        search, check = np.array_split(rng.permutation(len(x)), 2)
        line, low, high = _lowest_slab(heights[:, search], hits[search])
        measured.append(hits[check][(low <= heights[line, check]) & (heights[line, check] <= high)])
    pooled = np.concatenate(measured)
    return float(pooled.mean()) if len(pooled) else None


def _lowest_slab(heights: np.ndarray, hits: np.ndarray) -> tuple[int, float, float]:
    """Return the direction and the ends of the slab with the least share of hits."""
    order = heights.argsort(axis=1)
    cuts = np.unique(np.linspace(0, len(hits), _CUTS + 1).round().astype(int))
    first, last = np.nonzero(cuts - cuts[:, None] >= _SHARE * len(hits))
    totals = np.pad(hits[order].cumsum(axis=1), ((0, 0), (1, 0)))[:, cuts]
    shares = (totals[:, last] - totals[:, first]) / (cuts[last] - cuts[first])
    line, slab = divmod(int(shares.argmin()), len(first))
    low, high = heights[line, order[line, [cuts[first[slab]], cuts[last[slab]] - 1]]]
    return line, low, high
