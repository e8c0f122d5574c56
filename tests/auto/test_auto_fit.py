"""Auto's learned fit, its pieces and its loss, against plain implementations."""

from dataclasses import fields, replace

import numpy as np
import pytest

from cp4gen.auto.candidates import layouts, learner
from cp4gen.auto.fit import untuned_fit
from cp4gen.auto.loss import Loss
from cp4gen.auto.pieces import split_ensembles
from cp4gen.auto.start import starting_fit
from cp4gen.mixtures.kmeans import cluster_labels


def two_modes(n=60, members=12, d=2, seed=0):
    rng = np.random.default_rng(seed)
    draws = rng.normal(size=(n, members + 1, d)) * np.exp(0.3 * rng.normal(size=(n, 1, 1)))
    draws[:, :, 0] += rng.choice([-6, 6], size=(n, members + 1))
    draws += 3 * rng.normal(size=(n, 1, d))
    draws[::4, 1] = np.nan
    return draws[:, 1:].copy(), draws[:, 0] + 0.5


def moved_loss(layout_number, d, power):
    """Return a loss, and a point away from its start, where no term vanishes."""
    ensembles, observations = two_modes(d=d)
    layout = list(layouts(ensembles, observations, 12, 0))[layout_number]
    pieces, standardised = layout.pieces(ensembles), layout.standardise(observations)
    start = starting_fit(layout, pieces, standardised)
    loss = Loss(start, start.features(pieces), standardised / start.width, 0.1, power)
    return loss, 0.5 * np.random.default_rng(1).normal(size=loss.size), ensembles, observations


@pytest.mark.parametrize(
    ("layout", "d", "power"), [(0, 1, 0.03), (0, 3, 1.0), (2, 2, 0.03), (-1, 3, 0.5)]
)
def test_gradient_matches_finite_differences(layout, d, power):
    loss, steps, _, _ = moved_loss(layout, d, power)
    nudges = 1e-6 * np.eye(loss.size)
    numeric = [(loss(steps + nudge)[0] - loss(steps - nudge)[0]) / 2e-6 for nudge in nudges]
    np.testing.assert_allclose(loss(steps)[1], numeric, atol=1e-6)


@pytest.mark.parametrize("layout", [0, 2, -1])
def test_loss_measures_the_sets_that_the_fit_gives(layout):
    loss, steps, ensembles, observations = moved_loss(layout, 3, 0.03)
    fit = loss.fit(steps)
    distances, _, log_volumes, _, _ = loss.measure(fit)
    mixture = fit(ensembles)
    np.testing.assert_allclose(mixture.score(observations[:, None])[:, 0], distances[0] / 2)
    volumes = (loss.features.owned * np.linalg.det(mixture.factors)).sum(axis=1)
    np.testing.assert_allclose(volumes / np.prod(fit.unit * fit.width), np.exp(log_volumes[0]))


def test_pieces_have_the_moments_of_their_members():
    ensembles, _ = two_modes(n=5)
    pieces, labels = split_ensembles(ensembles, 3, 0.0, 0), cluster_labels(ensembles, 3, 0)
    np.testing.assert_allclose(pieces.mean, np.nanmean(ensembles, axis=1))
    np.testing.assert_allclose(pieces.spread, np.nanstd(ensembles, axis=1))
    for case, k in np.ndindex(5, 3):
        members = ensembles[case, labels[case] == k]
        assert pieces.shares[case, k] == pytest.approx(len(members) / (labels[case] >= 0).sum())
        np.testing.assert_allclose(pieces.mean[case] + pieces.shifts[case, k], members.mean(axis=0))
        np.testing.assert_allclose(
            pieces.scatters[case, k], np.cov(members.T, bias=True), atol=1e-12
        )


def test_blending_gives_each_case_as_many_pieces_as_it_has_modes():
    ensembles = np.array([[0, 0.1, 0.2, 0.3], [0, 0.1, 0.2, 50], [0, 20, 40, np.nan]])[:, :, None]
    pieces = split_ensembles(ensembles, 4, 5.0, 0)
    expected = [[1, 0, 0, 0], [0.75, 0.25, 0, 0], [1 / 3, 1 / 3, 1 / 3, 0]]
    np.testing.assert_allclose(pieces.shares, expected, atol=2e-3)
    np.testing.assert_allclose(pieces.mean[1] + pieces.shifts[1, :2], [[0.1], [50]], atol=1e-3)
    assert pieces.scatters[1, 0, 0, 0] == pytest.approx(np.var([0, 0.1, 0.2]), rel=1e-2)


@pytest.mark.parametrize(("layout", "d"), [(0, 1), (0, 9), (3, 2), (-1, 1), (-1, 3)])
def test_a_case_has_the_same_mixture_alone_and_in_a_batch(layout, d):
    loss, steps, ensembles, _ = moved_loss(layout, d, 0.03)
    fit = replace(loss.fit(steps), tilt=1.0, case_tilt=0.5, giant_log_volume=0.0)
    together = fit(ensembles)
    for case in range(len(ensembles)):
        alone = fit(ensembles[case : case + 1].copy())
        for whole, part in zip(together.arrays(), alone.arrays(), strict=True):
            np.testing.assert_array_equal(whole[case], part[0])


def test_giant_sets_are_drawn_back_but_still_grow_with_the_spread():
    ensembles = (
        np.random.default_rng(0).normal(size=(1, 20, 2)) * np.logspace(-1, 3, 9)[:, None, None]
    )
    plain = untuned_fit(20, 2)
    free = np.linalg.det(plain(ensembles).factors[:, 0])
    damped = np.linalg.det(replace(plain, giant_log_volume=np.log(50))(ensembles).factors[:, 0])
    np.testing.assert_allclose(damped[free < 50], free[free < 50])
    assert (damped[free > 50] < free[free > 50]).all()
    assert (np.diff(damped) > 0).all()


def test_untuned_fit_is_the_ensembles_own_ellipsoid_with_a_heavier_diagonal():
    ensembles, _ = two_modes(n=3, members=10)
    mixture = untuned_fit(10, 2)(ensembles)
    covariance = np.cov(ensembles[1].T, bias=True)
    factor = mixture.factors[1, 0]
    np.testing.assert_allclose(factor @ factor.T, covariance * (1 + 0.5 * np.eye(2)))
    np.testing.assert_allclose(mixture.centers[:, 0], np.nanmean(ensembles, axis=1))


def test_a_learned_fit_holds_only_finite_numbers_and_arrays():
    ensembles, observations = two_modes()
    *_, layout = layouts(ensembles, observations, 12, 0)
    fit = learner(layout, ensembles, observations, 0.1, 0.03)(np.arange(60))
    for field in fields(fit):
        value = getattr(fit, field.name)
        assert type(value) in (int, float, np.ndarray), field.name
        assert np.isfinite(value).all(), field.name
