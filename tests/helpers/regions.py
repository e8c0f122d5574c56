"""Seeded regions that the tests share."""

import numpy as np

from cp4gen import Regions
from cp4gen.mixtures.mixture import Mixture


def random_ellipsoids(seed, n, k, d):
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(n, k, d, d + 1))
    return rng.normal(size=(n, k, d)), roots @ roots.swapaxes(2, 3) / d


def random_regions(seed, n, k, d):
    return Regions.from_ellipsoids(*random_ellipsoids(seed, n, k, d))


def five_kinds(d):
    """Empty twice over, one point, two unit balls, the whole space; the third piece is unused."""
    centers = np.zeros((5, 3, d))
    centers[:, :, 0] = [1, 10, 50]
    offsets = np.tile([0.0, 0.25, np.inf], (5, 1))
    offsets[3, 1] = 0
    mixture = Mixture(centers, np.tile(np.eye(d), (5, 1, 1, 1)), offsets)
    return Regions(mixture, [-np.inf, -1, 0, 0.5, np.inf], {"kind": list("abcde")})


def balls(centers, radii):
    centers = np.asarray(centers, float)
    n, k, d = centers.shape
    offsets = np.broadcast_to(-np.square(radii) / 2, (n, k))
    return Regions(Mixture(centers, np.tile(np.eye(d), (n, 1, 1, 1)), offsets), np.zeros(n))


def mixed_batch(d):
    """Equal balls, unequal ellipsoids and sets with dead pieces, in one batch."""
    centers, shapes = random_ellipsoids(0, 60, 6, d)
    shapes[::2] = shapes[::2, :1]
    centers, factors, offsets = map(
        np.array, Regions.from_ellipsoids(centers, shapes).mixture.arrays()
    )
    offsets[::3, :2] = np.inf
    return Regions(Mixture(centers, factors, offsets), np.linspace(-0.1, 3, 60))
