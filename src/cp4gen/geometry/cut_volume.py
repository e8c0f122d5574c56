"""The volume of a union of ellipsoids within limits, from 3-d up.

A point is drawn in a piece one coordinate at a time, each from the part of its range that the
limits leave, and is weighed by the product of those parts' chances (as Genz, 1992, does for a
Gaussian). So few points are wasted even where little of a piece is left. A point that several
pieces hold counts for its share.
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from cp4gen.core.compiled import kernel
from cp4gen.geometry.pieces import Counts, Floats, Pieces
from cp4gen.mixtures.mixture import kernel_input

_CELLS = 1024
_PILOT_BLOCKS = 8
_AIM = 0.7


def cut_ratios(
    pieces: Pieces, sizes: Floats, seed: int, points: int | None, tolerance: float
) -> tuple[Floats, Floats]:
    """Each case's volume, in the unit of the uncut pieces' `sizes`, and its variance."""
    wanted = 1.3 / tolerance if points is None else points / 4
    d, block = pieces.dimension, 2 ** int(np.clip(math.log2(wanted), 3, 16))
    shapes = pieces.centers, pieces.factors, pieces.radii, sizes.cumsum(axis=1), pieces.limits
    arrays = (*map(kernel_input, shapes), *_marginals(d), _net(d + 1, block))  # type: ignore[arg-type]

    def measure(blocks: Floats, stream: int) -> tuple[Floats, Floats]:
        # Every block is the same evenly spread points, under a random shift of its own.
        counts, results = np.ceil(blocks).astype(np.int64), np.zeros((2, len(pieces)))
        shifts = np.random.default_rng([seed, stream]).random((counts.max(), d + 1))
        _measure(*arrays, shifts, counts, np.empty((2, d)), results)
        return results[0], results[1]

    if points is not None:
        return measure(np.full(len(pieces), max(points / block, 2)), 1)
    ratio, variance = measure(np.full(len(pieces), _PILOT_BLOCKS), 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        needed = _PILOT_BLOCKS * variance / (_AIM * tolerance * ratio) ** 2
    # Hard cases stop at 1 / tolerance^2 points, and report a larger error.
    return measure(np.fmin(needed, tolerance**-2 / block).clip(_PILOT_BLOCKS), 1)


@lru_cache(maxsize=3)
def _marginals(d: int) -> tuple[Floats, Counts]:
    """Row m is the distribution function, on [-1, 1], of a coordinate of a ball in m + 1.

    With it come the cells in which it passes evenly spaced chances, to start a search from.
    """
    from scipy.special import betainc

    shape, even = np.arange(d)[:, None] / 2 + 1, np.linspace(0, 1, _CELLS + 1)
    rows = kernel_input(betainc(shape, shape, even))
    return rows, np.array([row.searchsorted(even[:-1], "right") - 1 for row in rows])


@lru_cache(maxsize=3)
def _net(d: int, size: int) -> Floats:
    from scipy.stats import qmc

    return qmc.Sobol(d, seed=0).random(size)


@kernel(fastmath={"contract", "reassoc", "arcp"})
def _measure(
    centers: Floats,
    factors: Floats,
    radii: Floats,
    cumulative: Floats,
    limits: Floats,
    marginals: Floats,
    guides: Counts,
    net: Floats,
    shifts: Floats,
    blocks: Counts,
    scratch: Floats,
    results: Floats,
) -> None:
    k, d = centers.shape[1:]
    last_factor, step, z = factors.shape[1] - 1, scratch[0], scratch[1]
    for case in range(len(blocks)):
        total, mean, squares = cumulative[case, -1], 0.0, 0.0
        for block in range(blocks[case]):
            estimate = 0.0
            for p in range(len(net)):
                i, place = 0, total * _wrapped(net[p, d] + shifts[block, d])
                while i < k - 1 and cumulative[case, i] <= place:
                    i += 1
                own, weight, left = min(i, last_factor), 1.0, radii[case, i]
                for r in range(d):
                    step[r] = 0.0
                    for c in range(r):
                        step[r] += factors[case, own, r, c] * z[c]
                    middle, reach = centers[case, i, r] + step[r], left * factors[case, own, r, r]
                    m = d - 1 - r
                    low = _chance(marginals, m, (limits[case, 0, r] - middle) / reach)
                    chance = _chance(marginals, m, (limits[case, 1, r] - middle) / reach) - low
                    weight *= chance
                    if weight == 0 or (k == 1 and m == 0):
                        break
                    folded = abs(2 * _wrapped(net[p, r] + shifts[block, r]) - 1)
                    x = _quantile(marginals, guides, m, low + chance * folded)
                    z[r] = left * x
                    step[r] += reach * x
                    left *= math.sqrt(max(1 - x * x, 1e-16))
                holders = 1
                for j in range(k if weight else 0):
                    other, spare = min(j, last_factor), radii[case, j] ** 2 * (j != i)
                    for r in range(d):
                        if spare <= 0:
                            break
                        value = centers[case, i, r] - centers[case, j, r] + step[r]
                        for c in range(r):
                            value -= factors[case, other, r, c] * z[c]
                        z[r] = value / factors[case, other, r, r]
                        spare -= z[r] * z[r]
                    holders += spare > 0
                estimate += weight / holders * total / len(net)
            gap = estimate - mean
            mean += gap / (block + 1)
            squares += gap * (estimate - mean)
        results[0, case], results[1, case] = mean, squares / (blocks[case] * (blocks[case] - 1))


@kernel(inline="always")
def _chance(marginals: Floats, m: int, x: float) -> float:
    if not -1 < x < 1:
        return 1.0 if x > 0 else 0.0
    place = (x + 1) * _CELLS / 2
    cell = min(int(place), _CELLS - 1)
    return marginals[m, cell] + (place - cell) * (marginals[m, cell + 1] - marginals[m, cell])


@kernel(inline="always")
def _quantile(marginals: Floats, guides: Counts, m: int, chance: float) -> float:
    cell = guides[m, min(int(chance * _CELLS), _CELLS - 1)]
    while cell < _CELLS - 1 and marginals[m, cell + 1] < chance:
        cell += 1
    low, high = marginals[m, cell], marginals[m, cell + 1]
    return (cell + min((chance - low) / max(high - low, 1e-300), 1.0)) * 2 / _CELLS - 1


@kernel(inline="always")
def _wrapped(share: float) -> float:
    return share - 1 if share >= 1 else share
