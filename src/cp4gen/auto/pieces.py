"""The moments of each ensemble and of the pieces that Auto splits it into."""

import math
from typing import NamedTuple

import numpy as np

from cp4gen.core.compiled import kernel
from cp4gen.mixtures.kmeans import cluster_labels

# Blended pieces whose means are closer than this share of the reach become one.
_SAME_PIECE = 1 / math.e


class Pieces(NamedTuple):
    """At most K pieces for each case. One with a share of 0 is unused.

    `mean` and `spread` (cases, d) describe the whole ensemble. `shifts` (cases, K, d) lead from
    its mean to those of the pieces, and `scatters` (cases, K, d, d) are their covariances.
    `shares` (cases, K) is the share of the members in a piece, and `owned` the part of those that
    it does not share with overlapping pieces.
    """

    mean: np.ndarray
    spread: np.ndarray
    shifts: np.ndarray
    scatters: np.ndarray
    shares: np.ndarray
    owned: np.ndarray


def split_ensembles(ensembles: np.ndarray, k: int, reach: float, seed: int) -> Pieces:
    """Split each ensemble into k K-means clusters, or into its members if there are no more.

    With a positive `reach`, each cluster is then blended with its neighbours, with weights
    exp(-distance^2 / (2 reach^2)). Its share becomes a local density, and the clusters of one
    mode merge, so that each case finds its own number of pieces.
    """
    n, members, d = ensembles.shape
    if 1 < k < members:
        labels = cluster_labels(ensembles, k, seed)
    else:
        labels = np.where(np.isnan(ensembles.sum(axis=2)), -1, np.arange(members) % k)
    origin = ensembles[np.arange(n), (labels >= 0).argmax(axis=1)]
    shares, means, scatters = np.zeros((n, k)), np.zeros((n, k, d)), np.zeros((n, k, d, d))
    # Measured from a member, a constant coordinate has no spread at all, whatever the rounding.
    _cluster_moments(ensembles - origin[:, None], labels, shares, means, scatters)
    mean = weighted_sum(shares, means)
    shifts = means - mean[:, None]
    spread = np.sqrt(weighted_sum(shares, shifts**2 + np.diagonal(scatters, axis1=2, axis2=3)))
    pieces = Pieces(origin + mean, spread, shifts, scatters, shares, (shares > 0).astype(float))
    if reach == 0:
        return pieces
    blended = Pieces(pieces.mean, spread, *map(np.zeros_like, pieces[2:]))
    _blend(shifts, scatters, shares, float(reach), *blended[2:])
    return blended


def weighted_sum(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sum weights times values over axis 1, in an order that does not depend on the batch."""
    weights = weights.reshape(weights.shape + (1,) * (values.ndim - weights.ndim))
    total = weights[:, 0] * values[:, 0]
    for column in range(1, values.shape[1]):
        total += weights[:, column] * values[:, column]
    return total


@kernel
def _cluster_moments(
    members: np.ndarray,
    labels: np.ndarray,
    shares: np.ndarray,
    means: np.ndarray,
    scatters: np.ndarray,
) -> None:
    n, k, d = means.shape
    for case in range(n):
        present = 0
        for member in range(members.shape[1]):
            c = labels[case, member]
            if c >= 0:
                present += 1
                shares[case, c] += 1
                for i in range(d):
                    means[case, c, i] += members[case, member, i]
        for c in range(k):
            for i in range(d):
                means[case, c, i] /= max(shares[case, c], 1.0)
        for member in range(members.shape[1]):
            c = labels[case, member]
            if c >= 0:
                for i in range(d):
                    step = (members[case, member, i] - means[case, c, i]) / shares[case, c]
                    for j in range(d):
                        scatters[case, c, i, j] += step * (
                            members[case, member, j] - means[case, c, j]
                        )
        for c in range(k):
            shares[case, c] /= present


@kernel
def _blend(
    means: np.ndarray,
    scatters: np.ndarray,
    shares: np.ndarray,
    reach: float,
    new_means: np.ndarray,
    new_scatters: np.ndarray,
    densities: np.ndarray,
    owned: np.ndarray,
) -> None:
    n, k, d = means.shape
    weights, mean = np.empty(k), np.empty(d)
    for case in range(n):
        used = 0
        for a in range(k):
            if shares[case, a] == 0:
                continue
            density = 0.0
            for b in range(k):
                distance = 0.0
                for i in range(d):
                    distance += (means[case, a, i] - means[case, b, i]) ** 2
                weights[b] = shares[case, b] * math.exp(-distance / (2 * reach**2))
                density += weights[b]
            for i in range(d):
                mean[i] = 0.0
                for b in range(k):
                    mean[i] += weights[b] / density * means[case, b, i]
            piece, nearest = used, (_SAME_PIECE * reach) ** 2
            for b in range(used):
                distance = 0.0
                for i in range(d):
                    distance += (mean[i] - new_means[case, b, i]) ** 2
                if distance < nearest:
                    piece = b
                    break
            owned[case, piece] += shares[case, a] / density
            if piece < used:
                continue
            used += 1
            densities[case, piece] = density
            for i in range(d):
                new_means[case, piece, i] = mean[i]
                for j in range(d):
                    for b in range(k):
                        apart = (means[case, b, i] - mean[i]) * (means[case, b, j] - mean[j])
                        new_scatters[case, piece, i, j] += (
                            weights[b] / density * (scatters[case, b, i, j] + apart)
                        )
