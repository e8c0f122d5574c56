"""Seeded tables of points in the unit ball and on its surface.

A table is a row of independent blocks. Each block is one evenly spread set under a uniformly
random rotation: every point is uniform, which makes estimates unbiased; a block's mean varies far
less than that of independent points; and the scatter between blocks gives the standard error.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from cp4gen.geometry.pieces import Floats

Singles = NDArray[np.float32]

BLOCKS = 256
DIRECTIONS_PER_BLOCK = 32  # each also serves reversed
POINTS_PER_BLOCK = 256
_SPREAD_UP_TO = 8  # dimensions; above, so few points are as even as they can be


@lru_cache(maxsize=3)
def direction_table(d: int, seed: int, stream: int) -> Floats:
    """Unit vectors, (d, BLOCKS * DIRECTIONS_PER_BLOCK)."""
    rng = np.random.default_rng([seed, stream])
    directions = _turned_blocks(d, DIRECTIONS_PER_BLOCK, False, rng)
    return np.ascontiguousarray(directions.reshape(d, -1), np.float64)


@lru_cache(maxsize=3)
def point_table(d: int, seed: int, stream: int) -> Singles:
    """Points in the unit ball, (max(d, 4), BLOCKS * POINTS_PER_BLOCK), padded with zeros."""
    rng = np.random.default_rng([seed, stream])
    shares = np.arange(POINTS_PER_BLOCK) + rng.random((BLOCKS, POINTS_PER_BLOCK))
    points = _turned_blocks(d, POINTS_PER_BLOCK, True, rng)
    points *= (shares / POINTS_PER_BLOCK) ** (1 / d)
    return padded_table(points.reshape(d, -1))


def padded_table(points: np.ndarray) -> Singles:
    """The float32 layout that the kernels read: a row per coordinate, and at least four rows."""
    if len(points) < 4:
        points = np.pad(points, ((0, 4 - len(points)), (0, 0)))
    return np.ascontiguousarray(points, np.float32)


def _turned_blocks(d: int, size: int, solid: bool, rng: np.random.Generator) -> np.ndarray:
    """Unit vectors, (d, BLOCKS, size)."""
    if d > _SPREAD_UP_TO:
        normals = rng.standard_normal((d, BLOCKS, size), np.float32)
        normals /= np.sqrt(np.einsum("ibp,ibp->bp", normals, normals, dtype=float))
        return normals
    rotations, triangles = np.linalg.qr(rng.standard_normal((BLOCKS, d, d)))
    rotations *= np.sign(np.einsum("bii->bi", triangles))[:, None, :]  # makes them uniform
    return (rotations @ _spread_directions(d, size, solid)).transpose(1, 0, 2)


@lru_cache
def _spread_directions(d: int, size: int, solid: bool) -> Floats:
    """(d, size) directions, pushed apart as points on shells of equal volume or as diameters."""
    radii = ((np.arange(size) + 0.5) / size) ** (1 / d) if solid else np.ones(size)
    directions = np.random.default_rng(0).standard_normal((d, size))
    directions /= np.linalg.norm(directions, axis=0)
    for step in np.geomspace(0.5, 0.01, 40):
        points = directions * radii
        others = points if solid else np.hstack([points, -points])
        squared = radii[:, None] ** 2 + (others**2).sum(axis=0) - 2 * points.T @ others
        np.fill_diagonal(squared, np.inf)
        push = -others @ (1 / (squared * np.sqrt(squared))).T
        push -= directions * (push * directions).sum(axis=0)
        directions += step * size ** (-1 / d) * push / np.linalg.norm(push, axis=0)
        directions /= np.linalg.norm(directions, axis=0)
    return directions
