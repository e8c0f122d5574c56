"""`TunedFit`: Auto's learned rule from an ensemble to a union of ellipsoids."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cp4gen.mixtures.mixture import Mixture

if TYPE_CHECKING:
    from cp4gen.auto.pieces import Pieces

CENTER_FEATURES, SCALE_FEATURES = 3, 6
LEVEL_KNOTS = 9
# Added to a spread, as a share of the typical one, so that its logarithm is finite.
SOFTENING = 0.1
# Log-spreads within about this of the typical one are usual.
_USUAL = 0.7
_LARGEST_VALUE, _LARGEST_LOG_SCALE = 1e100, 100.0


class Features(NamedTuple):
    """What the learned numbers act on, with lengths in units of `TunedFit.width`.

    `center` is (cases, features, d) and `scale` likewise. `pooled` is the mean of the scatters,
    and `log_shares` are relative to the case's largest share.
    """

    mean: np.ndarray
    center: np.ndarray
    scale: np.ndarray
    shifts: np.ndarray
    scatters: np.ndarray
    pooled: np.ndarray
    log_shares: np.ndarray
    owned: np.ndarray


@dataclass(frozen=True, eq=False)
class TunedFit:
    """Ellipsoids on the pieces of an ensemble, moved and reshaped by learned numbers.

    For an ensemble with mean m, a piece with mean mu, covariance W and share w has

        center = m + correction(m) + stretch (mu - m)
        S = (w / largest w)^(2 share_power) (D C D + pooled_weight P + own_weight W + floor I)

    P is the pieces' pooled covariance, C the matrix `common`, and D a diagonal matrix whose
    logarithm is linear in the case's log-spreads and level. Sets whose log-volume is past
    `giant_log_volume` are drawn back towards it. With e = log sqrt|S| - log w, and e0 the case's
    least, a piece's offset is tilt (e - e0) + case_tilt e0. So no set is empty when `case_tilt` is
    0, and with both 1 the score is the negative log-density that CP4Gen uses.
    """

    # How ensembles are split, after subtracting `location` and dividing by `unit`.
    k: int
    reach: float
    seed: int
    location: np.ndarray
    unit: np.ndarray
    # The typical error, in those units, and the references that make features of order 1.
    width: np.ndarray
    level_scale: np.ndarray
    level_knots: np.ndarray
    typical_spreads: np.ndarray
    typical_log_spreads: np.ndarray
    # What is learned.
    center_weights: np.ndarray
    cross_weights: np.ndarray
    scale_weights: np.ndarray
    common: np.ndarray
    pooled_weight: float
    own_weight: float
    floor: float
    stretch: float
    share_power: float
    # What is set afterwards.
    diagonal_weight: float = 1e-6
    giant_log_volume: float = 1e300
    tilt: float = 0.0
    case_tilt: float = 0.0

    def __call__(self, ensembles: np.ndarray, confidence: np.ndarray | None = None) -> Mixture:
        features = self.features(self.pieces(ensembles))
        center, shared, _ = self.center_and_shape(features)
        factors = np.linalg.cholesky(self._covariances(features, shared))
        sizes, offsets = self._sizes_and_offsets(features, factors)
        length = self.unit * self.width
        return Mixture(
            self.location + length * (center[:, None] + self.stretch * features.shifts),
            factors * (sizes[:, :, None] * length)[..., None],
            offsets,
        )

    def standardise(self, values: np.ndarray) -> np.ndarray:
        return np.clip((values - self.location) / self.unit, -_LARGEST_VALUE, _LARGEST_VALUE)

    def pieces(self, ensembles: np.ndarray) -> "Pieces":
        from cp4gen.auto.pieces import split_ensembles

        return split_ensembles(self.standardise(ensembles), self.k, self.reach, self.seed)

    def features(self, pieces: "Pieces") -> Features:
        level = pieces.mean / self.level_scale
        ladder = np.linspace(-1.7, 1.7, LEVEL_KNOTS)
        ranks = [np.interp(*pair, ladder) for pair in zip(level.T, self.level_knots, strict=True)]
        pooled, spreads = pooled_and_spreads(pieces)
        logs = np.log(spreads / self.typical_spreads + SOFTENING) - self.typical_log_spreads
        within, whole, ones = logs[:, 0], logs[:, 1], np.ones_like(level)
        others = within.mean(axis=1, keepdims=True) - within
        # Small differences in spread are mostly sampling noise; large ones are real.
        unusual = within - _USUAL * np.tanh(within / _USUAL)
        scale = [ones, within, unusual, others, whole - within, np.stack(ranks, axis=1)]
        areas = np.outer(self.width, self.width)
        largest = pieces.shares.max(axis=1, keepdims=True)
        return Features(
            mean=pieces.mean / self.width,
            center=np.stack([ones, level, np.hypot(1, level) - 1.3], axis=1),
            scale=np.stack(scale, axis=1),
            shifts=pieces.shifts / self.width,
            scatters=pieces.scatters / areas * self._diagonal_boost(),
            pooled=pooled / areas * self._diagonal_boost(),
            log_shares=np.log(np.where(pieces.shares > 0, pieces.shares / largest, 1.0)),
            owned=pieces.owned,
        )

    def center_and_shape(self, features: Features) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each case's corrected mean, the part of S that its pieces share, and D."""
        from cp4gen.auto.pieces import weighted_sum

        level = features.center[:, 1]
        center = (
            features.mean
            + weighted_sum(self.center_weights[None], features.center)
            + weighted_sum(self.cross_weights[None], level[:, :, None])
        )
        log_scale = weighted_sum(self.scale_weights[None], features.scale)
        scale = np.exp(np.clip(log_scale, -_LARGEST_LOG_SCALE, _LARGEST_LOG_SCALE))
        shape = scale[:, :, None] * self.common * scale[:, None]
        shape += self.pooled_weight * features.pooled + self.floor * np.eye(len(self.width))
        return center, shape, scale

    def _diagonal_boost(self) -> np.ndarray:
        return 1 + self.diagonal_weight * np.eye(len(self.width))

    def _covariances(self, features: Features, shared: np.ndarray) -> np.ndarray:
        covariances = shared[:, None] + self.own_weight * features.scatters
        variances = np.einsum("nkii->nki", covariances)
        variances[variances == 0] = 1.0  # Only an untuned fit has no floor.
        return covariances

    def _sizes_and_offsets(
        self, features: Features, factors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        d, used = factors.shape[-1], features.owned > 0
        log_sizes = self.share_power * features.log_shares
        log_volumes = np.log(np.einsum("nkii->nki", factors)).sum(axis=2) + d * log_sizes
        owned = np.where(used, log_volumes + np.log(features.owned + ~used), -math.inf)
        excess = np.maximum(
            np.logaddexp.reduce(owned, axis=1, keepdims=True) - self.giant_log_volume, 0
        )
        # Past the giant size, the log-volume grows only with the logarithm of the excess.
        damping = max(2, d / 2)
        log_sizes += (damping * np.log1p(excess / damping) - excess) / d
        sparsity = log_volumes - features.log_shares
        least = np.where(used, sparsity, math.inf).min(axis=1, keepdims=True)
        offsets = np.where(used, self.tilt * (sparsity - least) + self.case_tilt * least, math.inf)
        return np.exp(log_sizes), offsets


def pooled_and_spreads(pieces: "Pieces") -> tuple[np.ndarray, np.ndarray]:
    """Return the pooled covariance, and (cases, 2, d) spreads: within the pieces and overall."""
    from cp4gen.auto.pieces import weighted_sum

    pooled = weighted_sum(pieces.shares * pieces.owned, pieces.scatters)
    return pooled, np.stack([np.sqrt(np.einsum("nii->ni", pooled)), pieces.spread], axis=1)


def untuned_fit(members: int, d: int) -> TunedFit:
    """Return one ellipsoid on the ensemble's own mean and covariance, with a heavier diagonal.

    Only the case's own spread gives it a scale, so it is free of units; a coordinate in which all
    members agree has none, and takes 1.
    """
    return TunedFit(
        k=1,
        reach=0.0,
        seed=0,
        location=np.zeros(d),
        unit=np.ones(d),
        width=np.ones(d),
        level_scale=np.ones(d),
        level_knots=np.tile(np.arange(LEVEL_KNOTS, dtype=float), (d, 1)),
        typical_spreads=np.ones((2, d)),
        typical_log_spreads=np.zeros((2, d)),
        center_weights=np.zeros((CENTER_FEATURES, d)),
        cross_weights=np.zeros((d, d)),
        scale_weights=np.zeros((SCALE_FEATURES, d)),
        common=np.zeros((d, d)),
        pooled_weight=0.0,
        own_weight=1.0,
        floor=0.0,
        stretch=1.0,
        share_power=0.0,
        diagonal_weight=0.1 + 2 * d / members,
    )
