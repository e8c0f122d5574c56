"""Users' models whose densities, and so whose level sets, are known in closed form."""

import numpy as np
from scipy.stats import multivariate_normal, norm


class Normal:
    """y ~ N(x, exp(x)^2 S), with correlations of 0.6 in S."""

    def __init__(self, d):
        self.shape = 0.4 * np.eye(d) + 0.6
        self.standard = multivariate_normal(np.zeros(d), self.shape)

    def sample(self, X, n_samples, seed=None):
        d = len(self.shape)
        noise = np.random.default_rng(seed).normal(size=(len(X), n_samples, d))
        return X[:, None] + np.exp(X)[:, None] * (noise @ np.linalg.cholesky(self.shape).T)

    def log_prob(self, X, Y):
        return self.standard.logpdf((Y - X) / np.exp(X)) - len(self.shape) * X[:, 0]

    def rows(self, n, seed=0):
        X = np.random.default_rng([seed, 1]).uniform(-1, 1, (n, 1))
        return X, self.sample(X, 1, seed + 1)[:, 0]


class TwoModes:
    """y = x - 5 or x + 5, plus N(0, 0.1^2). It keeps its own random numbers, and takes no seed."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def sample(self, X, n_samples):
        shape = len(X), n_samples
        return X + self.rng.choice([-5, 5], shape) + 0.1 * self.rng.normal(size=shape)

    def log_prob(self, X, Y):
        return np.logaddexp(*(norm.logpdf(Y - X, mode, 0.1) for mode in (-5, 5)))[:, 0] - np.log(2)


def banana(n, seed=0):
    """Return rows whose two responses bend round each other, in units far from 1."""
    rng = np.random.default_rng(seed)
    X, z = rng.uniform(-1, 1, (n, 1)), rng.normal(size=(n, 2))
    return X, np.column_stack([100 * (X[:, 0] + z[:, 0]), 7 + 0.1 * (z[:, 0] ** 2 + z[:, 1]) / 2])


def banana_log_prob(X, Y):
    first = Y[:, 0] / 100 - X[:, 0]
    return norm.logpdf(first) + norm.logpdf(20 * (Y[:, 1] - 7) - first**2) + np.log(20 / 100)
