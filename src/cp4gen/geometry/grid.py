"""Counting the points of a square grid that lie in a union of ellipses, a column at a time."""

from __future__ import annotations

import math

import numpy as np

from cp4gen.core.compiled import kernel
from cp4gen.geometry.pieces import Counts, Floats, Pieces


def count_on_grids(pieces: Pieces, middles: Floats, halves: Floats, side: int) -> Floats:
    """How many of the side x side points from middle - half to middle + half each case holds."""
    cells = (2 * halves / (side - 1))[:, None, :]
    centers = (pieces.centers - middles[:, None]) / cells + (side - 1) / 2
    axes = pieces.radii[:, :, None, None] * (pieces.factors / cells[..., None])
    ellipses = np.concatenate([centers, axes[..., 0], axes[..., 1, 1:]], axis=2)
    counts = np.zeros(len(pieces))
    _count(np.ascontiguousarray(ellipses), np.zeros(side, np.int64), counts)
    return counts


@kernel(fastmath=True)
def _count(ellipses: Floats, run_ends: Counts, counts: Floats) -> None:
    """In units of cells, an ellipse (x, y, a, b, c) is the points (x + a u, y + b u + c v)."""
    side = len(run_ends)
    for case in range(len(ellipses)):
        rows, total = ellipses[case], 0
        for column in range(side):
            lowest, highest = side, 0
            for k in range(len(rows)):
                if abs(column - rows[k, 0]) < rows[k, 2]:
                    u = (column - rows[k, 0]) / rows[k, 2]
                    middle = rows[k, 1] + rows[k, 3] * u
                    half = rows[k, 4] * math.sqrt(max(1 - u * u, 0.0))
                    start = math.ceil(min(max(middle - half, 0.0), side))
                    stop = math.floor(max(min(middle + half + 1, side), 0.0))
                    if start < stop:
                        run_ends[start] = max(run_ends[start], stop)
                        lowest, highest = min(lowest, start), max(highest, stop)
            reach = 0
            for row in range(lowest, highest):
                reach = max(reach, run_ends[row])
                total += row < reach
                run_ends[row] = 0
        counts[case] = total
