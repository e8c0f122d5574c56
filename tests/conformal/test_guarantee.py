"""The theory itself: coverage given the calibration set is Beta(k, n + 1 - k)."""

import math

import numpy as np
import pytest
from scipy import stats

import cp4gen
from helpers.samples import mostly_dry, two_modes

pytestmark = pytest.mark.slow


def covered_counts(model, draw, n, repeats, new=300):
    counts = []
    for seed in range(repeats):
        ensembles, observations = draw(n + new, members=8, seed=2 * seed)
        confidence = -np.abs(ensembles).sum(axis=2)
        model.calibrate(ensembles[:n], observations[:n], confidence=confidence[:n])
        regions = model.predict(ensembles[n:], confidence=confidence[n:])
        counts.append(regions.contains(observations[n:]).sum())
    return np.array(counts)


@pytest.mark.parametrize(
    ("model", "n", "left"),
    [
        (cp4gen.PCP(), 9, 9),
        (cp4gen.CP4Gen(k=2), 14, 14),
        (cp4gen.CP4Gen(k=3, alpha=0.25), 20, 20),
        (cp4gen.HDPCP(keep=0.5), 19, 19),
        (cp4gen.CP4Gen(), 30, 30),
        (cp4gen.CP4Gen(), 80, 60),
        (cp4gen.HDPCP(), 80, 60),
    ],
    ids=repr,
)
def test_coverage_follows_its_beta_law(model, n, left):
    counts = covered_counts(model, two_modes, n, repeats=300)
    assert len(model.scores_) == left
    rank = math.ceil((left + 1) * (1 - model.alpha))
    law = stats.betabinom(300, rank, left + 1 - rank)
    uniform = law.cdf(counts) - np.random.default_rng(0).random(len(counts)) * law.pmf(counts)
    assert stats.kstest(uniform, "uniform").pvalue > 0.002
    assert abs(counts.mean() - law.mean()) < 3.5 * law.std() / math.sqrt(len(counts))


def whole_numbers(n, members, seed):
    return tuple(np.round(array) for array in two_modes(n, members, seed=seed))


@pytest.mark.parametrize("draw", [mostly_dry, whole_numbers])
@pytest.mark.parametrize("model", [cp4gen.PCP(), cp4gen.CP4Gen(k=2), cp4gen.CP4Gen()], ids=repr)
def test_with_ties_coverage_is_at_least_nominal(model, draw):
    shares = covered_counts(model, draw, 80, repeats=100) / 300
    assert shares.mean() >= 0.9 - 3 * stats.sem(shares)
