"""Learning a `TunedFit` by minimising a smoothed volume of its sets.

With q a case's squared distance and V its set's volume at q = 1, a set at the threshold Q has
volume V Q^(d/2). So the loss is

    (1/p) log mean(V^p) + (d/2) log Q + |steps|^2 / (2 n)

where Q is a smoothed 1 - alpha quantile of the n values of q, and the last term is the prior.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import betainc, gammaincinv

from cp4gen.auto.fit import CENTER_FEATURES, SCALE_FEATURES, Features, TunedFit
from cp4gen.auto.loss_kernel import measure_cases

# How far each learned number may be expected to move from its start: the prior's deviations.
_CENTER_STEPS = np.array([0.4, 0.3, 0.1])[:, None]
_SCALE_STEPS = np.array([0.6, 0.27, 0.27, 0.16, 0.16, 0.11])[:, None]
_OWN_SCALE_STEP, _CROSS_STEP, _CORRELATION_STEP = 0.3, 0.2, 0.15
_SCALAR_STEPS = np.array([1.0, 1.0, 1.0, 0.15, 0.15])
# The share of the weight on the worst cases, without which a small group could be given up.
_TAIL = 0.3
# With this many cases, the two stand-ins for the threshold count equally.
_EVEN_CASES = 600
_PADDING, _NEAR_ZERO, _LEAST_FLOOR = 0.3, 0.1, 0.3
_MOST_STEPS, _MOST_WORK, _TOLERANCE = 60, 3e9, 1e-4
# A giant set is among the largest 15%, with 100 times the median volume and 8 times the width.
_GIANT_QUANTILE, _GIANT_VOLUME, _GIANT_WIDTH = 0.85, 100, 8


def _rank_weights(rows: int, n: float, alpha: float) -> tuple[np.ndarray, np.ndarray]:
    """Return two sets of weights for sorted scores: a bump at the 1 - alpha quantile, a ramp."""
    edges = np.linspace(0, 1, rows + 1)
    sharpness = max(2 * math.sqrt(n), 1 / min(alpha, 1 - alpha))
    bump = np.diff(betainc((1 - alpha) * sharpness, alpha * sharpness, edges))
    tail = _TAIL * np.diff(edges ** (1 + 1 / alpha))
    return (1 - _TAIL) * bump + tail, (1 - _TAIL) * np.diff(edges**2) + tail


class Loss:
    """The loss and its gradient, as a function of steps from the start in prior deviations.

    `observations` are in widths, like the features. A case is `worth` so many independent ones.
    """

    def __init__(
        self,
        start: TunedFit,
        features: Features,
        observations: np.ndarray,
        alpha: float,
        power: float,
        worth: float = 1.0,
    ) -> None:
        rows, d = observations.shape
        n = self.n = max(rows * worth, 1)
        self.start, self.features, self.power = start, features, power
        self.observations = observations
        self.weights = _rank_weights(rows, n, alpha)
        self.scale_steps = _SCALE_STEPS.copy()
        # The level drifts with seasons and climate, so its prior does not fade as cases grow.
        self.scale_steps[-1] = (_SCALE_STEPS[-1] ** -2 + 2 * n * d) ** -0.5
        # Thin modes far apart turn a slight stretch into many widths.
        apart = math.sqrt((features.shifts**2).sum() / (features.owned > 0).sum() / d)
        self.scalar_steps = _SCALAR_STEPS / [1, 1, 1, math.hypot(1, apart / 3), 1]
        self.start_root = np.linalg.cholesky(start.common)
        # A few cases cannot vouch for sets that are far thinner than the typical error.
        self.least_floor = _LEAST_FLOOR / n
        self.below = np.tril_indices(d, -1)
        self.cross_steps = _CROSS_STEP / max(d - 1, 1) * (1 - np.eye(d))
        self.correlation_step = _CORRELATION_STEP / max(d - 1, 1)
        # Centre and scale weights have a column that all coordinates share, then one for each.
        sizes = [CENTER_FEATURES * (d + 1), SCALE_FEATURES * (d + 1), d * d, d * (d - 1) // 2]
        self.cuts = np.cumsum(sizes)
        self.size = sum(sizes) + len(_SCALAR_STEPS)

    def fit(self, steps: np.ndarray) -> TunedFit:
        """Return the fit that lies these steps from the start."""
        start, d = self.start, len(self.start.width)
        center, scale, cross, _, scalars = np.split(steps, self.cuts)
        center = _CENTER_STEPS * center.reshape(-1, d + 1)
        scale = self.scale_steps * scale.reshape(-1, d + 1)
        pooled, own, floor, stretch, share_power = (self.scalar_steps * scalars).tolist()
        root = self._correlation_root(steps)[0]
        return replace(
            start,
            center_weights=start.center_weights + center[:, :1] + center[:, 1:],
            scale_weights=start.scale_weights + scale[:, :1] + _OWN_SCALE_STEP * scale[:, 1:],
            cross_weights=self.cross_steps * cross.reshape(d, d),
            common=root @ root.T,
            pooled_weight=start.pooled_weight * float(np.exp(pooled)),
            own_weight=start.own_weight * float(np.exp(own)),
            floor=start.floor * float(np.exp(floor)) + self.least_floor,
            stretch=start.stretch + stretch,
            share_power=start.share_power + share_power,
        )

    def _correlation_root(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        root = np.eye(len(self.start.width))
        root[self.below] = self.correlation_step * steps[self.cuts[2] : self.cuts[3]]
        root = self.start_root @ root
        lengths = np.linalg.norm(root, axis=1, keepdims=True)
        return root / lengths, lengths

    def measure(self, fit: TunedFit) -> tuple[np.ndarray, ...]:
        """Return the four results of `measure_cases`, and each case's scale D."""
        features, (n, d) = self.features, self.observations.shape
        center, shared, scale = fit.center_and_shape(features)
        results = np.zeros((5, n)), np.zeros((n, d)), np.zeros((4, n)), np.zeros((n, d, d))
        pieces = features.shifts, features.scatters, features.log_shares, features.owned
        scalars = fit.stretch, fit.own_weight, fit.share_power
        measure_cases(self.observations - center, shared, *pieces, *scalars, *results)
        return *results, scale

    def __call__(self, steps: np.ndarray) -> tuple[float, np.ndarray]:
        fit, n, d = self.fit(steps), self.n, self.observations.shape[1]
        distances, pulls, volumes, precisions, scale = self.measure(fit)
        log_threshold, by_distance = self._log_threshold(distances[0] + _NEAR_ZERO)
        relative = np.exp(self.power * (volumes[0] - volumes[0].max()))
        value = volumes[0].max() + np.log(relative.mean()) / self.power
        value += d / 2 * log_threshold + steps @ steps / (2 * n)

        by_distance *= d / 2
        by_volume = relative / relative.sum()
        by_center = -2 * by_distance[:, None] * pulls
        by_shape = by_volume[:, None, None] / 2 * precisions
        by_shape -= ((by_distance * distances[4])[:, None] * pulls)[:, :, None] * pulls[:, None]
        by_scalars = distances[1:4] @ by_distance + volumes[1:] @ by_volume
        gradient = self._by_steps(steps, fit, scale, by_center, by_shape, by_scalars) + steps / n
        if not np.isfinite(value + gradient.sum()):
            return 1e10, np.zeros_like(steps)  # The line search then steps back.
        return float(value), gradient

    def _log_threshold(self, distances: np.ndarray) -> tuple[float, np.ndarray]:
        """Return a smooth stand-in for log Q, and its gradient.

        The bump aims at Q itself but listens to few cases, so small samples lean on the ramp. Its
        padding takes away the reward for shrinking onto observations that tie.
        """
        # Rounded, so that distances that tie have the same order in any units.
        ranks = np.argsort(np.argsort(distances.astype(np.float32), kind="stable"))
        bump, ramp = self.weights[0][ranks], self.weights[1][ranks]
        lean = _EVEN_CASES / (_EVEN_CASES + self.n)
        sharp = bump @ np.log(distances)
        padding = _PADDING * np.exp(sharp)
        by_padded = lean * ramp / (distances + padding)
        value = (1 - lean) * sharp + lean * ramp @ np.log(distances + padding)
        return value, by_padded + (1 - lean + padding * by_padded.sum()) * bump / distances

    def _by_steps(
        self,
        steps: np.ndarray,
        fit: TunedFit,
        scale: np.ndarray,
        by_center: np.ndarray,
        by_shape: np.ndarray,
        by_scalars: np.ndarray,
    ) -> np.ndarray:
        """Carry the gradient back through `center_and_shape` and `fit`."""
        features = self.features
        by_common = scale[:, :, None] * by_shape * scale[:, None]
        by_log_scale = 2 * np.einsum("nij,ij->ni", by_common, fit.common)
        center = _CENTER_STEPS * np.einsum("nfi,ni->fi", features.center, by_center)
        scales = self.scale_steps * np.einsum("nfi,ni->fi", features.scale, by_log_scale)
        root, lengths = self._correlation_root(steps)
        by_root = 2 * by_common.sum(axis=0) @ root
        by_root = (by_root - root * (by_root * root).sum(axis=1, keepdims=True)) / lengths
        by_stretch, by_own, by_power = by_scalars
        by_pooled = fit.pooled_weight * np.vdot(by_shape, features.pooled)
        by_floor = (fit.floor - self.least_floor) * np.einsum("nii->", by_shape)
        parts = (
            np.column_stack([center.sum(axis=1), center]),
            np.column_stack([scales.sum(axis=1), _OWN_SCALE_STEP * scales]),
            self.cross_steps * (features.center[:, 1].T @ by_center),
            self.correlation_step * (self.start_root.T @ by_root)[self.below],
            self.scalar_steps
            * [by_pooled, fit.own_weight * by_own, by_floor, by_stretch, by_power],
        )
        return np.concatenate([part.ravel() for part in parts])


def learn(
    start: TunedFit,
    features: Features,
    observations: np.ndarray,
    alpha: float,
    power: float,
    worth: float,
) -> TunedFit:
    """Return the fit of least loss, scaled so that a Gaussian's threshold would cover 1 - alpha."""
    n, d = observations.shape
    loss = Loss(start, features, observations, alpha, power, worth)
    steps = np.zeros(loss.size)
    if most := min(_MOST_STEPS, int(_MOST_WORK / (n * d**3))):
        options: Any = {"maxiter": most, "maxfun": 2 * most, "ftol": _TOLERANCE}
        steps = minimize(loss, steps, jac=True, method="L-BFGS-B", options=options).x
    fit = loss.fit(steps)
    distances, _, volumes, *_ = loss.measure(fit)
    gaussian = 2 * gammaincinv(d / 2, 1 - alpha)
    factor = float(np.quantile(distances[0] + _NEAR_ZERO, 1 - alpha) / gaussian)
    median, large = np.quantile(volumes[0], [0.5, _GIANT_QUANTILE]) + d / 2 * math.log(factor)
    if not math.isfinite(large):
        raise ValueError("the learned volumes are not finite")
    giant = max(math.log(_GIANT_VOLUME), d * math.log(_GIANT_WIDTH))
    return replace(
        fit,
        common=factor * fit.common,
        pooled_weight=factor * fit.pooled_weight,
        own_weight=factor * fit.own_weight,
        floor=factor * fit.floor,
        giant_log_volume=float(max(large, median + giant)),
    )
