"""What Auto is compared with. Each function gives the test cases' hits and volumes."""

import math
from typing import NamedTuple

import numpy as np

from cp4gen import CP4Gen, Predictor, conformal_quantile
from cp4gen.core.cases import Cases

BEST_K_GRID = (1, 2, 3, 4, 5, 7, 10)


class Outcome(NamedTuple):
    hits: np.ndarray
    volumes: np.ndarray
    k: int = 1


def run_predictor(model: Predictor, calibration: Cases, test: Cases) -> Outcome:
    regions = model.calibrate(calibration).predict(test)
    volumes = np.exp(regions.log_volume(tolerance=0.05))
    return Outcome(regions.contains(test.observed), volumes, model.k_)


def best_cp4gen(calibration: Cases, test: Cases, alpha: float) -> Outcome:
    """CP4Gen with the K whose mean volume is smallest on the test cases, which favours it."""
    models = [CP4Gen(k=k, alpha=alpha, beta=1e-3) for k in BEST_K_GRID if k < test.members]
    outcomes = [run_predictor(model, calibration, test) for model in models]
    return min(outcomes, key=lambda outcome: outcome.volumes.mean())


def residual_ellipsoid(calibration: Cases, test: Cases, alpha: float) -> Outcome:
    """One ellipsoid around every ensemble mean, with the residuals' mean and covariance."""
    shaping, scoring = _split_residuals(calibration)
    center, d = shaping.mean(axis=0), test.dimension
    factor = np.linalg.cholesky(np.atleast_2d(np.cov(shaping.T)))

    def distances(residuals: np.ndarray) -> np.ndarray:
        return np.linalg.norm(np.linalg.solve(factor, (residuals - center).T), axis=0)

    radius = conformal_quantile(distances(scoring), alpha)
    volume = (radius * math.sqrt(math.pi)) ** d / math.gamma(d / 2 + 1) * factor.diagonal().prod()
    return Outcome(distances(_residuals(test)) <= radius, np.full(len(test), volume))


def joint_box(calibration: Cases, test: Cases, alpha: float) -> Outcome:
    """One box around every ensemble mean, calibrated on the largest standardised residual."""
    shaping, scoring = _split_residuals(calibration)
    center, scale = shaping.mean(axis=0), shaping.std(axis=0)

    def distances(residuals: np.ndarray) -> np.ndarray:
        return (np.abs(residuals - center) / scale).max(axis=1)

    radius = conformal_quantile(distances(scoring), alpha)
    volume = np.prod(2 * radius * scale)
    return Outcome(distances(_residuals(test)) <= radius, np.full(len(test), volume))


def _residuals(cases: Cases) -> np.ndarray:
    return cases.observed - cases.ensembles.mean(axis=1, dtype=float)


def _split_residuals(calibration: Cases) -> list[np.ndarray]:
    """A random 40% set the shape, and the others calibrate it."""
    residuals = np.random.default_rng(0).permutation(_residuals(calibration))
    return np.split(residuals, [2 * len(residuals) // 5])
