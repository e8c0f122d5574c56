"""Seeded ensembles that the tests share."""

import numpy as np


def two_modes(n, members=20, d=2, seed=0):
    """Ensembles split between two modes, each with an observation drawn like a member."""
    rng = np.random.default_rng(seed)
    side = rng.choice([-3.0, 3.0], size=(n, members + 1, 1))
    scale = rng.uniform(0.3, 0.6, size=(n, 1, 1))
    draws = rng.normal(size=(n, 1, d)) + side + scale * rng.normal(size=(n, members + 1, d))
    return draws[:, 1:], draws[:, 0]


def mostly_dry(n, members=10, d=2, seed=0):
    """In 95% of the cases every member and the observation are 0."""
    ensembles, observations = two_modes(n, members, d, seed)
    wet = np.random.default_rng(seed + 1).random(n) < 0.05
    return ensembles * wet[:, None, None], observations * wet[:, None]
