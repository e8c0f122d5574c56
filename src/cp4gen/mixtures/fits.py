"""The published rules from an ensemble to a mixture: CP4Gen's clusters and PCP's balls."""

import math
from dataclasses import dataclass

import numpy as np

from cp4gen.core.cases import Cases
from cp4gen.mixtures.mixture import RELATIVE_BETA, Fit, Mixture

# The shares of the members that HD-PCP tries.
KEEP_GRID = (1.0, 0.95, 0.6, 0.5, 0.3)
_LARGEST_CLUSTERED_K = 150


def k_grid(members: int) -> list[int]:
    """Return 1..10, then every fifth K up to half the members (and 150), then all members.

    >>> k_grid(30)
    [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 15, 30]
    """
    coarse = range(15, min(members // 2, _LARGEST_CLUSTERED_K) + 1, 5)
    return [*range(1, min(members, 11)), *coarse, members]


def cp4gen_fit(k: int, members: int, beta: float | None, seed: int) -> Fit:
    """Return CP4Gen's rule for K clusters. With K = M that is PCP's."""
    if k > members:
        raise ValueError(f"k = {k} is more than the {members} members of each ensemble")
    return BallFit(k, beta) if k == members else ClusterFit(k, beta, seed)


def members_kept(keep: float, members: int) -> int:
    """Return the share `keep` of the members, rounded down, and at least one."""
    return max(1, math.floor(round(keep * members, 9)))


@dataclass(frozen=True)
class ClusterFit:
    """A Gaussian for each of k K-means clusters. With no beta, each case sets its own."""

    k: int
    beta: float | None = None
    seed: int = 0

    def __call__(self, ensembles: np.ndarray, confidence: np.ndarray | None = None) -> Mixture:
        from cp4gen.mixtures.gaussians import cluster_gaussians
        from cp4gen.mixtures.kmeans import cluster_labels

        labels = cluster_labels(ensembles, self.k, self.seed)
        return cluster_gaussians(ensembles, labels, self.k, self.beta)


@dataclass(frozen=True)
class BallFit:
    """Equal balls on the most confident share `keep` of the members, k of them in calibration.

    The sets are the same for every beta. With none, the score is half the squared distance to the
    nearest member, which has no constant to cancel against at small scales.
    """

    k: int
    beta: float | None = None
    keep: float = 1.0

    def __call__(self, ensembles: np.ndarray, confidence: np.ndarray | None = None) -> Mixture:
        n, members, d = ensembles.shape
        missing = np.isnan(ensembles).any(axis=2)
        if self.keep < 1:
            ranking = np.where(missing, np.nan, -require_confidence(confidence))
            order = np.argsort(ranking, axis=1, kind="stable")
            kept = order[:, : members_kept(self.keep, members)]
            ensembles = np.take_along_axis(ensembles, kept[:, :, None], axis=1)
            missing = np.take_along_axis(missing, kept, axis=1)
        offset = 0.0
        if self.beta is not None:
            offset = math.log(self.k) + d * math.log(math.sqrt(2 * math.pi) * self.beta)
        return Mixture(
            np.where(missing[:, :, None], 0.0, ensembles),
            np.tile((self.beta or 1.0) * np.eye(d), (n, 1, 1, 1)),
            np.where(missing, np.inf, offset),
        )


def require_confidence(confidence: np.ndarray | None) -> np.ndarray:
    if confidence is None:
        raise ValueError(
            "HD-PCP keeps the most confident members, and these ensembles come with no "
            "confidence; use PCP, CP4Gen or Auto, or supply one for each member"
        )
    return confidence


def common_beta(tuning: Cases) -> float:
    """Return a thousandth of the median spread of the ensembles that have any."""
    spreads = tuning.spread()
    return RELATIVE_BETA * (float(np.median(spreads[spreads > 0])) if spreads.any() else 1.0)
