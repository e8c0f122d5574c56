"""Responses with few distinct values, each of which stands for the cell of points nearest to it.

A density has no finite value at an atom. So a generator learns from points spread over the cells,
and a set takes or leaves each cell whole. `values` is (d, k): each response's values in rising
order, padded with NaN, and none for a continuous response.
"""

from collections.abc import Iterator

import numpy as np

_FEW_VALUES, _LEAST_REPEATS = 20, 3


def repeated_values(y: np.ndarray) -> np.ndarray | None:
    """Return the values of the responses that have at most 20, or one in a third of the rows."""
    found = []
    for column in y.T:
        values, counts = np.unique(column, return_counts=True)
        are_few = len(values) <= min(_FEW_VALUES, len(y) / _LEAST_REPEATS)
        has_atom = counts.max() >= max(len(y) / 3, _LEAST_REPEATS)
        found.append(values if are_few or has_atom else values[:0])
    most = max(map(len, found))
    padded = [np.pad(each, (0, most - len(each)), constant_values=np.nan) for each in found]
    return np.array(padded) if most else None


def spread_over_cells(y: np.ndarray, values: np.ndarray | None, seed: int) -> np.ndarray:
    rng, spread = np.random.default_rng([seed, 4]), y.copy()
    for j, own, edges in _cells(values):
        cell = own.searchsorted(y[:, j])
        spread[:, j] = rng.uniform(edges[cell], edges[cell + 1])
    return spread


def rounded(points: np.ndarray, values: np.ndarray | None) -> np.ndarray:
    """Move each point to its cell's value; one beyond the outermost cells stays where it is."""
    points = points.copy()
    for j, own, edges in _cells(values):
        cell = edges.searchsorted(points[..., j]) - 1
        is_in_cell = (cell >= 0) & (cell < len(own))
        points[..., j] = np.where(is_in_cell, own.take(cell, mode="clip"), points[..., j])
    return points


def _cells(values: np.ndarray | None) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield each discrete response's position, its values, and the edges round them."""
    for j, padded in enumerate(() if values is None else values):
        own = padded[~np.isnan(padded)]
        if len(own) > 1:
            extended = np.r_[2 * own[0] - own[1], own, 2 * own[-1] - own[-2]]
            yield j, own, (extended[1:] + extended[:-1]) / 2
