"""Expectation-maximisation from the K-means clusters, for the study that compares the two."""

import math
from dataclasses import dataclass

import numpy as np

from cp4gen.core.compiled import kernel
from cp4gen.mixtures.gaussians import factorise
from cp4gen.mixtures.kmeans import cluster_labels
from cp4gen.mixtures.mixture import Mixture

# scikit-learn's defaults; the tolerance is on the mean log-likelihood.
_MOST_ITERATIONS = 100
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class EMFit:
    """The maximum-likelihood mixture of k Gaussians, each with beta^2 I added to its covariance."""

    k: int
    beta: float
    seed: int = 0

    def __call__(self, ensembles: np.ndarray, confidence: np.ndarray | None = None) -> Mixture:
        (n, _, d), k = ensembles.shape, self.k
        mixture = Mixture(np.zeros((n, k, d)), np.zeros((n, k, d, d)), np.zeros((n, k)))
        _fit(ensembles, cluster_labels(ensembles, k, self.seed), self.beta**2, *mixture.arrays())
        return mixture


@kernel
def _fit(
    ensembles: np.ndarray,
    labels: np.ndarray,
    floor: float,
    centers: np.ndarray,
    factors: np.ndarray,
    offsets: np.ndarray,
) -> None:
    n, members, d = ensembles.shape
    points, shares = np.empty((members, d)), np.empty((members, centers.shape[1]))
    for case in range(n):
        m = 0
        for i in range(members):
            if labels[case, i] >= 0:
                for j in range(d):
                    points[m, j] = ensembles[case, i, j]
                for c in range(shares.shape[1]):
                    shares[m, c] = labels[case, i] == c
                m += 1
        _maximise(points, m, shares, floor, centers, factors, offsets, case)
        previous = -np.inf
        for _ in range(_MOST_ITERATIONS):
            likelihood = _expect(points, m, shares, centers, factors, offsets, case)
            _maximise(points, m, shares, floor, centers, factors, offsets, case)
            if abs(likelihood - previous) < _TOLERANCE:
                break
            previous = likelihood


@kernel
def _maximise(
    points: np.ndarray,
    m: int,
    shares: np.ndarray,
    floor: float,
    centers: np.ndarray,
    factors: np.ndarray,
    offsets: np.ndarray,
    case: int,
) -> None:
    k, d = centers.shape[1:]
    for c in range(k):
        mass = 0.0
        for i in range(m):
            mass += shares[i, c]
        scale = 1 / mass if mass > 1e-300 else 0.0
        for j in range(d):
            total = 0.0
            for i in range(m):
                total += shares[i, c] * points[i, j]
            centers[case, c, j] = total * scale
            for column in range(j + 1):
                total = 0.0
                for i in range(m):
                    deviation = points[i, j] - centers[case, c, j]
                    total += (
                        shares[i, c] * deviation * (points[i, column] - centers[case, c, column])
                    )
                factors[case, c, j, column] = total
        normaliser = 0.5 * d * math.log(2 * math.pi) + factorise(factors, case, c, scale, floor)
        offsets[case, c] = normaliser - math.log(mass / m) if scale else np.inf


@kernel
def _expect(
    points: np.ndarray,
    m: int,
    shares: np.ndarray,
    centers: np.ndarray,
    factors: np.ndarray,
    offsets: np.ndarray,
    case: int,
) -> float:
    """Share each point among the components, and return the mean log-likelihood."""
    k, d = centers.shape[1:]
    whitened, likelihood = np.empty(d), 0.0
    for i in range(m):
        lowest = np.inf
        for c in range(k):
            score = offsets[case, c]
            for j in range(d):
                residual = points[i, j] - centers[case, c, j]
                for column in range(j):
                    residual -= factors[case, c, j, column] * whitened[column]
                whitened[j] = residual / factors[case, c, j, j]
                score += 0.5 * whitened[j] * whitened[j]
            shares[i, c] = score
            lowest = min(lowest, score)
        total = 0.0
        for c in range(k):
            shares[i, c] = math.exp(lowest - shares[i, c])
            total += shares[i, c]
        for c in range(k):
            shares[i, c] /= total
        likelihood += math.log(total) - lowest
    return likelihood / m
