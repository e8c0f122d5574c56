import math

import numpy as np
import pytest
from scipy.special import betainc

from cp4gen.geometry.balls import EqualBalls, SampledBalls
from cp4gen.geometry.box import paper_volume
from cp4gen.geometry.regions import Regions
from cp4gen.mixtures.mixture import Mixture
from helpers.regions import balls, five_kinds, mixed_batch, random_ellipsoids, random_regions


def log_ball(d):
    return d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1)


def two_balls(d, radius, distance):
    """A unit ball beside another, and their union in unit balls, from the volumes of two caps."""
    plane = (distance**2 + 1 - radius**2) / (2 * distance)
    caps = betainc((d + 1) / 2, 0.5, 1 - np.square([plane, (distance - plane) / radius])) / 2
    centers = np.outer([0, distance], np.ones(d) / np.sqrt(d))
    return balls([centers], [1, radius]), 1 - caps[0] + radius**d * (1 - caps[1])


@pytest.mark.parametrize("d", [1, 2, 3, 7, 200])
def test_one_ellipsoid_is_exact(d):
    centers, shapes = random_ellipsoids(0, 2, 1, d)
    estimate = Regions.from_ellipsoids(centers, shapes * 1e-6).volume_estimate()
    expected = log_ball(d) + np.linalg.slogdet(shapes[:, 0] * 1e-6)[1] / 2
    assert estimate.log_volume == pytest.approx(expected, rel=1e-9)
    assert not estimate.standard_error.any()


@pytest.mark.parametrize("radius", [1, 0.99])
@pytest.mark.parametrize(("d", "distance"), [(3, 1), (4, 0.5), (6, 0.5), (50, 0.3), (200, 0.2)])
def test_two_balls_match_the_closed_form(d, distance, radius):
    regions, union = two_balls(d, radius, distance)
    assert regions.log_volume()[0] == pytest.approx(log_ball(d) + np.log(union), abs=0.012)


@pytest.mark.parametrize("radius", [1, 0.9])
@pytest.mark.parametrize("effort", [{"points": 1}, {"tolerance": 0.05}, {}])
def test_estimates_are_unbiased_and_their_errors_honest(radius, effort):
    regions, union = two_balls(4, radius, 0.7)
    estimates = np.array([regions.volume_estimate(seed=seed, **effort) for seed in range(100)])
    misses, stated = estimates[:, 0] - union * np.exp(log_ball(4)), estimates[:, 2]
    assert abs(misses.mean()) < 3.5 * misses.std() / 10
    assert np.sqrt(np.mean(misses**2) / np.mean(stated**2)) == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("d", [3, 4, 5])
def test_unions_match_counting_points_in_a_box(d):
    regions = mixed_batch(d)[-6:]
    lower, upper = (ends[:, None] for ends in regions.bounds())
    points = lower + (upper - lower) * np.random.default_rng(0).random((100_000, d))
    share, box = regions.contains(points).mean(axis=1), (upper - lower).prod(axis=2)[:, 0]
    estimate = regions.volume_estimate()
    error = np.hypot(box * np.sqrt(share / 100_000), estimate.standard_error)
    assert (np.abs(estimate.volume - box * share) < 4 * error).all()


@pytest.mark.parametrize("tolerance", [0.05, 0.005, 0.0005])
@pytest.mark.parametrize("d", [3, 6])
def test_the_tolerance_is_met(d, tolerance):
    estimate = mixed_batch(d)[-10:].volume_estimate(tolerance=tolerance)
    assert 0 < (estimate.standard_error / estimate.volume).max() < tolerance


@pytest.mark.parametrize("radius", [1, 0.9])
def test_more_points_than_one_table_holds_still_help(radius):
    regions, union = two_balls(3, radius, 0.7)
    few, many = (regions.volume_estimate(points=points) for points in (20_000, 2_000_000))
    assert many.standard_error < few.standard_error / 6
    assert abs(many.volume - union * np.exp(log_ball(3))) < 4 * many.standard_error


@pytest.mark.parametrize("d", [1, 2, 4, 9])
def test_a_case_does_not_depend_on_its_batch_or_the_threads(d, monkeypatch):
    regions = mixed_batch(d)
    together = np.array(regions.volume_estimate())
    assert np.array_equal(np.hstack([region.volume_estimate() for region in regions]), together)
    monkeypatch.setenv("CP4GEN_THREADS", "3")
    monkeypatch.setattr("cp4gen.core.chunks._MOST_CASES_PER_CHUNK", 7)
    assert np.array_equal(np.array(regions[::-1].volume_estimate())[:, ::-1], together)


@pytest.mark.parametrize(("scale", "shift"), [(1e-5, 0), (1e5, 0), (1, 1e6)])
def test_units_and_origin(scale, shift):
    regions = mixed_batch(4)
    centers, factors, offsets = regions.mixture.arrays()
    moved = Regions(Mixture(centers * scale + shift, factors * scale, offsets), regions.thresholds)
    np.testing.assert_allclose(moved.volume(), regions.volume() * scale**4, 1e-4)


@pytest.mark.parametrize("jitter", [0, 1e-14, 1e-9, 1e-6])
@pytest.mark.parametrize("radii", [1, [1, 1, 1, 1, 0.3]])
def test_repeated_pieces_count_once(jitter, radii):
    centers = 3 + jitter * np.random.default_rng(0).normal(size=(1, 5, 3))
    assert balls(centers, radii).volume()[0] == pytest.approx(4 * np.pi / 3, rel=1e-4)


@pytest.mark.parametrize("d", [2, 3, 50])
def test_a_long_chain_of_balls(d):
    centers = np.zeros((1, 1200, d))
    centers[0, :, 0] = 0.4 * np.arange(1200)
    union = 1 + 1199 * (two_balls(d, 1, 0.4)[1] - 1)
    assert balls(centers, 1).log_volume()[0] == pytest.approx(log_ball(d) + np.log(union), abs=0.01)


def test_sampling_the_balls_is_unbiased_and_its_error_honest():
    centers = np.zeros((1, 330, 12))
    centers[0, :, 0] = np.r_[0.4 * np.arange(290), 1000 + 3 * np.arange(10), np.zeros(30)]
    union = 11 + 289 * (two_balls(12, 1, 0.4)[1] - 1)
    sampler = SampledBalls(EqualBalls(balls(centers, 1).pieces, np.arange(330)[None]))
    found, variances = np.hstack([sampler.measure(np.array([8]), seed, 1) for seed in range(100)])
    assert abs(found.mean() - union) < 3.5 * found.std() / 10
    assert found.std() / np.sqrt(variances.mean()) == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(("d", "radius", "sampled"), [(3, 1, False), (30, 9, True)])
def test_many_balls_are_sampled_only_where_that_pays(d, radius, sampled, monkeypatch):
    regions = balls(np.random.default_rng(0).normal(size=(2, 1100, d)), radius)
    estimate = regions.volume_estimate()
    assert estimate.volume[1] == regions[1].volume()[0]
    monkeypatch.setattr("cp4gen.geometry.volume._MANY_BALLS", 1100)
    from_all = regions.volume()
    assert (estimate.volume != from_all).all() == sampled
    assert estimate.volume == pytest.approx(from_all, rel=0.012)
    assert (estimate.standard_error < 0.005 * estimate.volume).all()


def padded_box(members):
    lower, upper = np.nanmin(members, axis=1), np.nanmax(members, axis=1)
    return lower - 0.2 * (upper - lower), upper + 0.2 * (upper - lower)


@pytest.mark.parametrize(("points", "side"), [(None, 100), (900, 30)])
def test_the_paper_grid_matches_testing_each_point(points, side):
    regions, members = mixed_batch(2), np.random.default_rng(1).normal(size=(60, 8, 2))
    members[::4, 0] = np.nan
    lower, upper = padded_box(members)
    square = np.stack(np.meshgrid(*[np.linspace(0, 1, side)] * 2), axis=2).reshape(-1, 2)
    inside = regions.contains(lower[:, None] + (upper - lower)[:, None] * square).sum(axis=1)
    expected = inside * ((upper - lower) / (side - 1)).prod(axis=1)
    np.testing.assert_allclose(paper_volume(regions, members, points), expected, 1e-12)


@pytest.mark.parametrize(("d", "points"), [(3, None), (4, 300_001), (5, 50_000)])
def test_the_paper_box_matches_uniform_points(d, points):
    regions, members = mixed_batch(d)[-4:], np.random.default_rng(1).normal(size=(4, 8, d))
    lower, upper = padded_box(members)
    cube = np.random.default_rng(2).random((100_000, d))
    share = regions.contains(lower[:, None] + (upper - lower)[:, None] * cube).mean(axis=1)
    found = paper_volume(regions, members, points) / (upper - lower).prod(axis=1)
    assert found == pytest.approx(share, abs=0.008)


@pytest.mark.parametrize("d", [1, 2, 3])
def test_the_paper_box_on_every_kind_of_set(d):
    regions, members = five_kinds(d), np.tile([[-2.0], [2.0]], (5, 1, d))
    held = {1: 4, 2: np.pi, 3: 4 * np.pi / 3}[d]  # the box misses the second ball, except in 1-d
    assert paper_volume(regions, members) == pytest.approx([0, 0, 0, held, np.inf], rel=0.03)


def test_a_flat_box_has_no_volume_and_bad_ensembles_are_named():
    regions = random_regions(0, 2, 2, 3)
    assert paper_volume(regions, np.zeros((2, 4, 3))).tolist() == [0, 0]
    with pytest.raises(ValueError, match=r"\(2, members, 3\)"):
        paper_volume(regions, np.zeros((2, 4, 2)))
    with pytest.raises(ValueError, match="case 0 has no members"):
        paper_volume(regions, np.full((2, 4, 3), np.nan))


@pytest.mark.parametrize("dataset", ["precip_3", "precip_4"])
def test_every_climate_case_is_within_half_a_percent(dataset, data_path):
    from cp4gen import PCP, CP4Gen, load_dataset

    data = load_dataset(dataset, data_path)
    for model in (PCP(), CP4Gen(k=3), CP4Gen(k=10)):
        estimate = model.calibrate(data.calibration).predict(data.test).volume_estimate()
        assert (estimate.standard_error <= 0.005 * estimate.volume).all()
