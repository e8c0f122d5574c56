"""Simulated forecasts of the kinds that bands are for."""

import numpy as np

import cp4gen


def forecasts(kind, n, seed=0, d=3, members=15):
    """Ensembles and observations. All but "perfect" are biased or too narrow."""
    rng = np.random.default_rng(seed)
    signal = 0.8 * rng.normal(size=(n, 1, 1)) + 0.6 * rng.normal(size=(n, 1, d))
    noise = rng.normal(size=(n, members + 1, d))
    drawn, own = noise[:, 1:], noise[:, :1]
    if kind == "perfect":
        spread = np.exp(0.4 * rng.normal(size=(n, 1, d)))
        ensembles, truth = 3 * signal + spread * drawn, 3 * signal + spread * own
    elif kind == "biased":
        ensembles, truth = 4 + 3.5 * signal + 0.3 * drawn, 3 * signal + own
    elif kind == "rain":
        latent = 1.3 * signal - 0.5 + 0.45 * drawn, 1.2 * signal - 0.6 + 0.8 * own
        ensembles, truth = (np.round(each.clip(0) ** 2, 1) for each in latent)
    else:
        rates = 2.1 + 2 * signal + 0.2 * drawn, 2 + 2 * signal + 0.4 * own
        ensembles, truth = (rng.poisson(np.exp(each)).astype(float) for each in rates)
    return ensembles, truth[:, 0]


def stations(days, count=20, seed=0, first="2020-01-01", seasonal=0.0):
    """Daily cases whose errors are a bias for each station (sd 3), the season, and noise (sd 1)."""
    rng = np.random.default_rng(seed)
    biases = 3 * np.random.default_rng(99).normal(size=count)
    day, station = np.divmod(np.arange(days * count), count)
    time = np.datetime64(first) + day
    season = seasonal * np.sin(
        2 * np.pi * (time - np.datetime64("2020-01-01")).astype(int) / 365.25
    )
    signal = 5 * rng.normal(size=len(day))
    ensembles = signal[:, None, None] + 0.5 * rng.normal(size=(len(day), 8, 1))
    truth = signal + biases[station] + season + rng.normal(size=len(day))
    labels = {"time": time, "station": np.char.add("s", station.astype(str))}
    return cp4gen.Cases(ensembles, truth[:, None], labels=labels)


def interval_score(lower, upper, truth, alpha=0.1):
    outside = (lower - truth).clip(0) + (truth - upper).clip(0)
    return np.nanmean(upper - lower + 2 / alpha * outside)
