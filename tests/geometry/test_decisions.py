import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cp4gen.geometry.regions import Regions
from helpers.regions import balls, five_kinds, mixed_batch, random_ellipsoids, random_regions

cp = pytest.importorskip("cvxpy")


def best_by_solver(region, objective):
    """The least value of a convex objective, one piece at a time."""
    values = []
    for center, shape in zip(*region.ellipsoids(0), strict=True):
        u = cp.Variable(len(center))
        cost = objective(center + np.linalg.cholesky(shape) @ u)
        values.append(cp.Problem(cp.Minimize(cost), [cp.norm(u) <= 1]).solve())
    return min(values)


@pytest.mark.parametrize("d", [1, 2, 4])
def test_linear_objectives_match_a_solver(d):
    regions, c = mixed_batch(d)[-3:], np.random.default_rng(1).normal(size=(3, d))
    for sign, (values, points) in ((-1, regions.maximize(c)), (1, regions.minimize(c))):
        expected = [
            sign * best_by_solver(regions[i], lambda y, w=sign * c[i]: w @ y) for i in range(3)
        ]
        assert values == pytest.approx(expected, abs=1e-6)
        assert (points * c).sum(axis=1) == pytest.approx(values)
    assert np.array_equal(regions.maximize(c[0])[1], regions.maximize(c[[0, 0, 0]])[1])


@pytest.mark.parametrize("d", [1, 2, 4])
def test_nearest_matches_a_solver(d):
    regions, targets = mixed_batch(d)[-3:], 8 * np.random.default_rng(1).normal(size=(3, d))
    expected = [
        best_by_solver(regions[i], lambda y, t=targets[i]: cp.norm(y - t)) for i in range(3)
    ]
    distances = np.linalg.norm(regions.nearest(targets) - targets, axis=1)
    assert distances == pytest.approx(expected, abs=1e-6)


def test_nearest_keeps_inside_points_and_the_shape():
    regions, targets = random_regions(0, 5, 3, 1), np.random.default_rng(1).normal(size=(5, 99, 1))
    inside, nearest = regions.contains(3 * targets), regions.nearest(3 * targets)
    assert np.array_equal((nearest == 3 * targets)[..., 0], inside)
    assert np.array_equal(regions.nearest(3 * targets[:, 0, 0]), nearest[:, 0, 0])


def test_nearest_on_a_needle():
    needle = Regions.from_ellipsoids([[[0, 0]]], [[np.diag([1, 1e-16])]])
    nearest = needle.nearest([[[0.6, 5], [3, 0], [3, 4], [0, -1e-7]]])[0]
    np.testing.assert_allclose(nearest, [[0.6, 0.8e-8], [1, 0], [1, 0], [0, -1e-8]], 1e-6, 1e-15)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-5, 0), (1, 1e6), (1e-5, 1e6)])
def test_every_returned_point_is_contained(scale, shift):
    centers, shapes = random_ellipsoids(0, 200, 3, 3)
    regions = Regions.from_ellipsoids(centers * scale + shift, shapes * scale**2)
    far = 9 * scale * np.random.default_rng(1).normal(size=(200, 5, 3)) + shift
    for points in (regions.maximize([1, -2, 3])[1], regions.nearest(far), regions.sample(50)):
        assert regions.contains(points).all()


def test_decisions_on_every_kind_of_set():
    regions, nan = five_kinds(2), [np.nan, np.nan]
    values, points = regions.maximize([2, 0])
    assert values.tolist() == [-np.inf, -np.inf, 2, 22, np.inf]
    np.testing.assert_array_equal(points, [nan, nan, [1, 0], [11, 0], nan])
    assert regions.minimize([2, 0])[0].tolist() == [np.inf, np.inf, 2, 0, -np.inf]
    assert regions.maximize([0, 0])[0].tolist() == [-np.inf, -np.inf, 0, 0, 0]
    nearest = regions.nearest(np.tile([50, 0], (5, 1)))
    np.testing.assert_allclose(nearest, [nan, nan, [1, 0], [11, 0], [50, 0]])
    assert regions.project([1, 0]).volume().tolist() == [0, 0, 0, 4, np.inf]
    sample = regions.sample(3)
    assert np.isnan(sample[[0, 1, 4]]).all() and (sample[2] == [1, 0]).all()


def test_projection_maps_each_ellipsoid():
    centers, shapes = random_ellipsoids(0, 3, 2, 4)
    rows = np.random.default_rng(1).normal(size=(3, 2, 4))
    regions = Regions.from_ellipsoids(centers, shapes)
    for matrix in (rows, rows[2]):
        found_centers, found_shapes = regions.project(matrix).ellipsoids(2)
        assert found_centers == pytest.approx(centers[2] @ rows[2].T)
        assert found_shapes == pytest.approx(rows[2] @ shapes[2] @ rows[2].T)
    assert regions.project(rows).contains(regions.sample(200) @ rows.swapaxes(1, 2)).all()


def test_projection_on_a_row_spans_minimum_to_maximum_and_keeps_labels():
    regions, c = five_kinds(3), [1, -2, 0.5]
    line = regions.project(c)
    assert line.bounds()[0][:, 0] == pytest.approx(regions.minimize(c)[0])
    assert line.bounds()[1][:, 0] == pytest.approx(regions.maximize(c)[0])
    assert line.labels["kind"].tolist() == list("abcde")


def test_a_change_of_units_scales_the_area():
    regions = random_regions(0, 5, 4, 2)
    changed = regions.project([[0, 1e-20], [3, 1]])
    np.testing.assert_allclose(changed.volume(), 3e-20 * regions.volume(), 1e-10)


def test_labelled_weights_follow_the_coordinates():
    plain = random_regions(0, 2, 2, 2)
    regions = Regions(plain.mixture, plain.thresholds, None, ("rain", "wind"))
    weights = pd.Series({"wind": 2.0, "rain": 1.0})
    assert np.array_equal(regions.maximize(weights)[0], plain.maximize([1, 2])[0])
    assert np.array_equal(
        regions.project(weights.to_frame().T).volume(), plain.project([1, 2]).volume()
    )
    with pytest.raises(ValueError, match="labelled"):
        regions.maximize(pd.Series({"wind": 2.0, "snow": 1.0}))


def test_samples_are_uniform_where_pieces_overlap():
    regions = balls([[[0], [1], [1], [1.5], [9]]], [1, 2, 2, 0.1, 0.5])
    points = regions.sample(20_000)[0, :, 0]
    closed_up = np.where(points > 5, points - 5.5, points)
    assert stats.kstest(closed_up, stats.uniform(-1, 5).cdf).pvalue > 1e-3


def test_samples_match_rejection_from_a_box():
    region = random_regions(0, 1, 4, 3)
    box = np.random.default_rng(1).uniform(*region.bounds(), (60_000, 3))
    expected, found = box[region.contains(box[None])[0]], region.sample(8000)[0]
    for feature in (lambda y: y[:, 0], lambda y: y @ [1, -1, 2], lambda y: (y * y).sum(axis=1)):
        assert stats.ks_2samp(feature(found), feature(expected)).pvalue > 1e-3


def test_samples_are_seeded_and_differ_between_cases():
    twice = random_regions(0, 1, 3, 2)[[0, 0]]
    assert np.array_equal(twice.sample(5, seed=3), twice.sample(5, seed=3))
    assert not np.isin(twice.sample(5, seed=3), twice.sample(5, seed=4)).any()
    assert not np.isin(*twice.sample(5)).any()
    assert twice.sample(0).shape == (2, 0, 2)


@pytest.mark.parametrize("case", [-1, -2])
@pytest.mark.parametrize("d", [1, 3])
def test_robust_constraints_bound_the_worst_case_tightly(d, case):
    region, x, bound = mixed_batch(d)[case], cp.Variable(d), cp.Variable()
    constraints = [cp.sum(x) == 1, *region.robust_constraints(2 * x - 0.1, bound)]
    cp.Problem(cp.Minimize(bound), constraints).solve()
    assert bound.value == pytest.approx(region.maximize(2 * x.value - 0.1)[0][0], abs=1e-6)


def test_robust_constraints_on_every_kind_of_set():
    x, best = cp.Variable(2), []
    for region in five_kinds(2):
        constraints = [x <= 100, x[1] == 0, *region.robust_constraints(x, 22)]
        best.append(cp.Problem(cp.Maximize(x[0]), constraints).solve())
    assert best == pytest.approx([100, 100, 22, 2, 0], abs=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.maximize([1, 2, 3]), r"c must have shape \(2,\) or \(3, 2\)"),
        (lambda r: r.minimize([1, np.nan]), "NaN"),
        (lambda r: r.nearest(np.full((3, 2), np.inf)), "infinite"),
        (lambda r: r.project([1, 2, 3]), "A must have shape"),
        (lambda r: r.project([[1, 2], [2, 4]]), "independent"),
        (lambda r: r.project([0, 0]), "zero"),
        (lambda r: r.sample(-1), "whole number"),
        (lambda r: r.sample(10**12), "past the limit"),
        (lambda r: r.robust_constraints(cp.Variable(2), 1), "one case"),
        (lambda r: r[0].robust_constraints(cp.Variable(3), 1), r"shape \(2,\)"),
        (lambda r: r[0].robust_constraints(cp.square(cp.Variable(2)), 1), "affine"),
        (lambda r: r[0].robust_constraints(cp.Variable(2), np.ones(2)), "scalar"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(random_regions(0, 3, 2, 2))


def test_the_rain_example_keeps_its_reserve_whenever_the_set_covers(data_path):
    from figures.paper_sets import load_climate
    from figures.robust_decision import RESERVE, make_plans, solve_case

    data = load_climate("precip_2n", data_path)
    test, dry = data.test[:300], float(data.calibration.ensembles.min())
    for plan in make_plans(data.calibration, test, dry)[2:]:
        payouts = ((test.observed - dry) * plan.cover).sum(axis=1)
        assert (payouts[plan.regions.contains(test.observed)] <= RESERVE).all()
        assert solve_case(plan.regions[0], dry).sum() == pytest.approx(plan.cover[0].sum(), 1e-3)
