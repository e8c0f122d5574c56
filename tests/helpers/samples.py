"""Seeded ensembles that the tests share."""

import numpy as np
from scipy.signal import lfilter

from cp4gen import Cases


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


def dated(dates, places=1, shared=0.0, persistence=0.0, d=2, seed=0, members=10):
    """Daily cases whose errors have unit variance, a share of it common to a date and AR(1)."""
    rng, n = np.random.default_rng(seed), dates * places
    shocks = rng.normal(size=(dates + 200, d))
    common = lfilter([np.sqrt(1 - persistence**2)], [1, -persistence], shocks, axis=0)[200:]
    errors = np.sqrt(shared) * common.repeat(places, axis=0)
    errors += np.sqrt(1 - shared) * rng.normal(size=(n, d))
    weather = 3 * rng.normal(size=(n, d))
    labels = {"time": np.datetime64("2020-01-01") + np.arange(dates).repeat(places)}
    labels |= {"station": np.tile(np.arange(places), dates)} if places > 1 else {}
    ensembles = weather[:, None] + rng.normal(size=(n, members, d))
    return Cases(ensembles, weather + errors, labels=labels)


def save_dated(path, cases, **more):
    np.savez(
        path, ensembles=cases.ensembles, observations=cases.observations, **cases.labels, **more
    )
