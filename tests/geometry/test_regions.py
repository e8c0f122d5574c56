import pickle

import numpy as np
import pandas as pd
import pytest

from cp4gen.geometry.regions import Regions
from cp4gen.mixtures.mixture import Mixture
from helpers.regions import five_kinds, random_ellipsoids, random_regions


@pytest.mark.parametrize("d", [1, 2, 5])
def test_contains_matches_the_quadratic_form(d):
    centers, shapes = random_ellipsoids(0, 20, 3, d)
    points = np.random.default_rng(1).normal(size=(20, 400, d))
    offsets = points[:, :, None] - centers[:, None]
    forms = np.einsum("npki,nkij,npkj->npk", offsets, np.linalg.inv(shapes), offsets)
    regions, expected = Regions.from_ellipsoids(centers, shapes), forms.min(axis=2) <= 1
    assert expected.any() and not expected.all()
    assert np.array_equal(regions.contains(points), expected)
    assert np.array_equal(regions.contains(points[:, 0]), expected[:, 0])


def test_a_tie_with_the_threshold_is_inside():
    mixture = random_regions(0, 200, 3, 3).mixture
    points = np.random.default_rng(1).normal(size=(200, 1, 3))
    scores = mixture.score(points)[:, 0]
    assert Regions(mixture, scores).contains(points).all()
    assert not Regions(mixture, np.nextafter(scores, -np.inf)).contains(points).any()


@pytest.mark.parametrize(("d", "ball"), [(1, 2), (2, np.pi), (3, 4 * np.pi / 3)])
def test_empty_sets_points_and_the_whole_space(d, ball):
    regions = five_kinds(d)
    assert regions.complexity.tolist() == [0, 0, 1, 2, 1]
    assert regions.is_empty.tolist() == [True, True, False, False, False]
    assert regions.is_everything.tolist() == [False, False, False, False, True]
    assert regions.contains(regions.mixture.centers[:, 0]).tolist() == [0, 0, 1, 1, 1]
    assert regions.contains(np.full((5, d), 1e308)).tolist() == [0, 0, 0, 0, 1]
    estimate = regions.volume_estimate()
    assert estimate.volume == pytest.approx([0, 0, 0, 2 * ball, np.inf])
    assert estimate.log_volume == pytest.approx([-np.inf] * 3 + [np.log(2 * ball), np.inf])
    assert not estimate.standard_error.any()
    lower, upper = regions.bounds()
    assert lower[:, 0].tolist() == [np.inf, np.inf, 1, 0, -np.inf]
    assert upper[:, 0].tolist() == [-np.inf, -np.inf, 1, 11, np.inf]
    assert [len(regions.ellipsoids(i)[0]) for i in range(5)] == [0, 0, 1, 2, 0]


def test_intervals_of_every_kind():
    regions = five_kinds(1)
    expected = [[], [], [[1, 1]], [[0, 2], [9, 11]], [[-np.inf, np.inf]]]
    assert [found.tolist() for found in regions.intervals()] == expected
    assert regions.intervals()[0].shape == (0, 2)
    assert regions.interval_counts().tolist() == [0, 0, 1, 2, 1]
    assert regions.contains([1, 1, 1, 5, 5]).tolist() == [0, 0, 1, 0, 1]


def test_intervals_match_a_plain_merge():
    rng = np.random.default_rng(0)
    centers, halves = rng.integers(-15, 15, (300, 6)), rng.integers(1, 4, (300, 6))
    live = rng.random((300, 6)) < 0.7
    offsets = np.where(live, -(halves**2) / 2, 1.0)
    regions = Regions(
        Mixture(centers[..., None] * 1.0, np.ones((300, 1, 1, 1)), offsets), [0] * 300
    )
    results = zip(regions.intervals(), regions.interval_counts(), regions.volume(), strict=True)
    for case, (found, count, length) in enumerate(results):
        merged = []
        ends = np.stack([centers[case] - halves[case], centers[case] + halves[case]], axis=1)
        for lower, upper in sorted(ends[live[case]].tolist()):
            if merged and lower <= merged[-1][1]:
                merged[-1][1] = max(merged[-1][1], upper)
            else:
                merged.append([lower, upper])
        assert found.tolist() == merged
        assert (count, length) == (len(merged), sum(upper - lower for lower, upper in merged))


def test_bounds_and_ellipsoids_return_what_went_in():
    centers, shapes = random_ellipsoids(0, 4, 3, 3)
    regions, halves = (
        Regions.from_ellipsoids(centers, shapes),
        np.einsum("nkii->nki", shapes) ** 0.5,
    )
    assert regions.bounds()[0] == pytest.approx((centers - halves).min(axis=1))
    assert regions.bounds()[1] == pytest.approx((centers + halves).max(axis=1))
    assert np.array_equal(regions.ellipsoids(-1)[0], centers[3])
    assert regions.ellipsoids(-1)[1] == pytest.approx(shapes[3])


@pytest.mark.parametrize(
    ("index", "kinds"),
    [
        (3, "d"),
        (-1, "e"),
        (np.uint8(1), "b"),
        (slice(None, None, -2), "eca"),
        ([4, 0, -2], "ead"),
        (np.array([False, False, True, True, False]), "cd"),
        ([], ""),
    ],
)
def test_indexing_keeps_labels_and_sets_together(index, kinds):
    chosen = five_kinds(2)[index]
    assert "".join(chosen.labels["kind"]) == kinds
    assert chosen.complexity.tolist() == [{"c": 1, "d": 2, "e": 1}.get(kind, 0) for kind in kinds]


def test_iteration_gives_single_cases():
    assert [region.labels["kind"].tolist() for region in five_kinds(2)] == [[k] for k in "abcde"]


@pytest.mark.parametrize("index", [5, -6, 1.0, True, "a", (0, 1), [[0]], [True, False], None])
def test_bad_indices(index):
    with pytest.raises(IndexError):
        five_kinds(2)[index]


@pytest.mark.parametrize("d", [1, 2, 3])
def test_a_batch_of_no_cases(d):
    none = five_kinds(d)[:0]
    assert none.volume().shape == none.contains(np.empty((0, d))).shape == (0,)
    assert none.bounds()[0].shape == none.maximize(np.ones(d))[1].shape == (0, d)
    assert none.nearest(np.empty((0, 4, d))).shape == none.sample(4).shape == (0, 4, d)
    assert none.project(np.ones(d)).intervals() == []


def test_regions_cannot_be_changed():
    centers, shapes = random_ellipsoids(0, 3, 2, 2)
    regions = Regions.from_ellipsoids(centers, shapes)
    before = regions.volume()
    centers[:], shapes[:], regions.ellipsoids(0)[0][:] = 0, 0, 0
    for array in (*regions.mixture.arrays(), regions.thresholds, five_kinds(2).labels["kind"]):
        with pytest.raises(ValueError, match="read-only"):
            array[...] = 0
    with pytest.raises(AttributeError):
        regions.thresholds = 1
    assert np.array_equal(regions.volume(), before)


def test_pickle_and_repr():
    regions = five_kinds(3)
    copy = pickle.loads(pickle.dumps(regions))
    assert np.array_equal(copy.volume(), regions.volume())
    assert copy.labels["kind"].tolist() == list("abcde")
    assert repr(copy) == "Regions(5 cases, d=3, up to 3 pieces)"


def test_labelled_points_are_matched_by_name():
    plain = Regions.from_ellipsoids([[[0, 5]], [[9, 0]]], np.tile(np.eye(2), (2, 1, 1, 1)))
    regions = Regions(plain.mixture, plain.thresholds, {"site": ["a", "b"]}, ("rain", "wind"))
    points = pd.DataFrame({"wind": [0, 5], "rain": [9, 0]}, pd.Index(["b", "a"], name="site"))
    assert regions.contains(points).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.contains([[0, 0], [0, np.nan]]), "case 1 is NaN"),
        (lambda r: r.contains([0, 0, 0]), r"shape \(2, 2\) or \(2, p, 2\), not \(3,\)"),
        (lambda r: r.contains(np.zeros((3, 2))), r"not \(3, 2\)"),
        (lambda r: r.intervals(), "needs d = 1"),
        (lambda r: r.plot(), r"regions\[i\].plot"),
        (lambda r: r.volume(points=0), "points"),
        (lambda r: r.volume(seed=-1), "seed"),
        (lambda r: r.volume(tolerance=np.nan), "tolerance"),
        (lambda r: Regions(r.mixture, [0, np.nan]), "case 1 is NaN"),
        (lambda r: Regions(r.mixture, [0]), "thresholds must have shape"),
        (lambda r: Regions(r.mixture, [0, 0], {"day": [1]}), "day must have shape"),
        (lambda r: Regions(r.mixture, [0, 0], None, ["x"]), "coordinate names"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(random_regions(0, 2, 3, 2))


@pytest.mark.parametrize(
    ("center", "shape", "message"),
    [
        ([0, 0], [[1, 0.5], [0, 1]], "ellipsoid 1 of case 0 .* not symmetric"),
        ([0, 0], [[1, 1], [1, 1]], "ellipsoid 1 of case 0 .* not positive definite"),
        ([0, 0], [[-1, 0], [0, 1]], "not positive definite"),
        ([0, 0], [[np.inf, 0], [0, 1]], "shape that is not finite"),
        ([0, np.nan], np.eye(2), "centre that is not finite"),
    ],
)
def test_bad_ellipsoids_are_named(center, shape, message):
    with pytest.raises(ValueError, match=message):
        Regions.from_ellipsoids([[[0, 0], center]], [[np.eye(2), shape]])


def test_ellipsoids_need_their_batch_axes():
    with pytest.raises(ValueError, match=r"\(cases, K, d\)"):
        Regions.from_ellipsoids([[0, 0]], [np.eye(2)])
    with pytest.raises(ValueError, match=r"\(1, 1, 2, 2\), not \(2, 2\)"):
        Regions.from_ellipsoids([[[0, 0]]], np.eye(2))


@pytest.mark.parametrize("d", [1, 2, 3])
def test_one_point_serves_every_case_and_one_case_takes_many_points(d):
    regions = random_regions(0, 3, 2, d)
    points = 2 * np.random.default_rng(1).normal(size=(40, d))
    full = np.tile(points, (3, 1, 1))
    inside, nearest = regions.contains(full), regions.nearest(full)
    assert inside.any() and not inside.all()
    assert np.array_equal(regions[1].contains(points), inside[1])
    assert np.array_equal(regions[1].nearest(points), nearest[1])
    for p, point in enumerate(points[:, 0] if d == 1 else points):
        assert np.array_equal(regions.contains(point), inside[:, p])
        assert np.array_equal(regions.nearest(point).reshape(3, d), nearest[:, p])
        assert (point in regions[2]) == inside[2, p]


def test_a_labelled_point_is_matched_to_the_coordinates():
    mixture = Regions.from_ellipsoids([[[0, 5]]], [[np.eye(2)]]).mixture
    regions = Regions(mixture, [0.5], {"day": [7]}, ("rain", "wind"))
    assert pd.Series({"wind": 5, "rain": 0}) in regions
    with pytest.raises(ValueError, match="but the coordinates are"):
        regions.contains(pd.Series({"snow": 0, "wind": 5}))
