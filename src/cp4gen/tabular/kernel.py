"""Gaussian-process regression of several columns at once, with one kernel for them all."""

from dataclasses import dataclass

import numpy as np

# The kernel is learned from so many rows, by so many steps of Adam.
_LEARNING_ROWS, _STEPS = 400, 30
_ROWS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Regression:
    """k(a, b) = Matern 3/2 + linear + 1, on features that each have a length of their own.

    `logs` are those of the two kernels' variances, the noise, and each feature's inverse length.
    """

    logs: np.ndarray
    rows: np.ndarray
    weights: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        # A product for each row keeps its rounding free of the other rows.
        blocks = np.split(
            _stretched(x, self.logs)[:, None], range(_ROWS_AT_ONCE, len(x), _ROWS_AT_ONCE)
        )
        known = _stretched(self.rows, self.logs)
        parts = [_kernel(block, known, self.logs)[0] @ self.weights for block in blocks]
        return np.concatenate(parts)[:, 0]


def regress(x: np.ndarray, y: np.ndarray) -> tuple[Regression, np.ndarray]:
    """Return the regression of y on x, and what it would predict for each row if left out."""
    logs = _learn(x[:_LEARNING_ROWS], y[:_LEARNING_ROWS])
    rows = _stretched(x, logs)
    precision = _precision(_kernel(rows, rows, logs)[0], logs)
    weights = precision @ y
    return Regression(logs, x, weights), y - weights / precision.diagonal()[:, None]


def _stretched(x: np.ndarray, logs: np.ndarray) -> np.ndarray:
    return x * np.exp(logs[3:]) / np.sqrt(x.shape[1])


def _kernel(a: np.ndarray, b: np.ndarray, logs: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the kernel, its linear part, and its Matern part over 1 + r."""
    inner = a @ b.T
    squares = (a**2).sum(axis=-1, keepdims=True) + (b**2).sum(axis=1) - 2 * inner
    r = np.sqrt(3 * squares.clip(min=0))
    linear, decay = np.exp(logs[1]) * inner, np.exp(logs[0] - r)
    return (1 + r) * decay + linear + 1, linear, decay


def _precision(kernel: np.ndarray, logs: np.ndarray) -> np.ndarray:
    from scipy.linalg import lapack

    noisy = kernel + (np.exp(logs[2]) + 1e-5) * np.eye(len(kernel))
    upper = lapack.dpotri(lapack.dpotrf(noisy)[0])[0]
    return upper + np.triu(upper, 1).T


def _gradient(x: np.ndarray, y: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """Of minus the log marginal likelihood, with a prior that pulls the lengths together."""
    rows, d = _stretched(x, logs), y.shape[1]
    kernel, linear, decay = _kernel(rows, rows, logs)
    precision = _precision(kernel, logs)
    weights = precision @ y
    slope = (d * precision - weights @ weights.T) / 2
    near = 3 * slope * decay
    lengths = (rows * ((near + np.exp(logs[1]) * slope) @ rows)).sum(axis=0) - near.sum(0) @ rows**2
    variances = (slope * (kernel - linear - 1)).sum(), (slope * linear).sum()
    prior = np.sqrt(d) * (logs[3:] - logs[3:].mean())
    return np.r_[variances, np.exp(logs[2]) * slope.trace(), 2 * lengths + prior]


def _learn(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    logs = np.r_[-0.5, -1, -1.5, np.full(x.shape[1], -0.5)]
    mean, square = np.zeros_like(logs), np.zeros_like(logs)
    for step in range(1, _STEPS + 1):
        gradient = _gradient(x, y, logs)
        mean, square = 0.7 * mean + 0.3 * gradient, 0.9 * square + 0.1 * gradient**2
        rate = 0.25 * min(1, 2 - 2 * step / (_STEPS + 1))
        logs -= rate * mean / (1 - 0.7**step) / (np.sqrt(square / (1 - 0.9**step)) + 1e-8)
    return logs
