"""Choosing among fits on cases that are held out from calibration."""

import math
from collections.abc import Sequence

import numpy as np

from cp4gen.conformal.groups import by_group
from cp4gen.conformal.rank import cases_needed, conformal_rank, score_at_rank
from cp4gen.core.cases import Cases
from cp4gen.geometry.regions import Regions
from cp4gen.mixtures.mixture import RELATIVE_BETA, Fit, fit_mixtures

# The relative error of each estimated volume; the mean over the cases is far more precise.
TUNING_TOLERANCE = 0.05
_FEWEST_CASES = 20
_MOST_CASES = 1000
# Past this K the search ends once so many in a row have failed to improve on the best.
_ALWAYS_TRIED, _PATIENCE = 15, 3


def holdout_size(n: int, alpha: float) -> int:
    """Return a quarter of n cases, up to 1,000, or 0 when that is too few to choose with."""
    size = min(n // 4, _MOST_CASES)
    return size if size >= _FEWEST_CASES and n - size >= cases_needed(alpha) else 0


def holdout_mask(cases: Cases, size: int, alpha: float, seed: int) -> np.ndarray:
    """Mark about `size` random cases, the same share of each group.

    A group that is large enough for a finite threshold stays so.
    """
    rng, needed = np.random.default_rng([seed, 1]), cases_needed(alpha)
    held_out = np.zeros(len(cases), dtype=bool)
    for _, rows in by_group(cases.groups, len(cases)):
        spare = len(rows) - needed if len(rows) >= needed else len(rows) - 1
        share = min(-(-size * len(rows) // len(cases)), spare)
        held_out[rng.choice(rows, share, replace=False)] = True
    return held_out


def common_beta(tuning: Cases) -> float:
    """Return a thousandth of the median spread of the ensembles that have any."""
    spreads = tuning.spread()
    return RELATIVE_BETA * (float(np.median(spreads[spreads > 0])) if spreads.any() else 1.0)


def tuning_regions(fit: Fit, tuning: Cases, alpha: float) -> Regions:
    """Return the tuning cases' sets at their own threshold, which is at most the largest score."""
    mixture = fit_mixtures(fit, tuning)
    scores = np.sort(mixture.score(tuning.observed[:, None])[:, 0])
    threshold = score_at_rank(scores, min(conformal_rank(len(scores), alpha), len(scores)))
    return Regions(mixture, np.full(len(scores), threshold))


def log_mean(log_values: np.ndarray) -> float:
    """Return the log of the mean of exp(log_values), which may be beyond floating point."""
    return float(np.logaddexp.reduce(log_values) - math.log(len(log_values)))


def smallest_on_average(fits: Sequence[Fit], tuning: Cases, alpha: float) -> Fit:
    """Return the first fit with the smallest mean volume. The last one is always tried."""
    best, smallest = 0, math.inf
    for position, fit in enumerate(fits):
        stalled = best + _PATIENCE < position < len(fits) - 1
        # Only a rising K is cut short; HD-PCP's candidates fall in k and are all tried.
        if stalled and fit.k > max(_ALWAYS_TRIED, fits[best].k):
            continue
        regions = tuning_regions(fit, tuning, alpha)
        size = log_mean(regions.log_volume(tolerance=TUNING_TOLERANCE))
        if size < smallest:
            best, smallest = position, size
    return fits[best]
