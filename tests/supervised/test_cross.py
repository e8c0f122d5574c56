import math
import pickle
import tracemalloc
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import KFold, RepeatedKFold, ShuffleSplit, TimeSeriesSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from cp4gen.supervised import cross_estimator
from cp4gen.supervised.bootstrap import Bootstrap
from cp4gen.supervised.cross import cross_conformal_intervals, out_of_sample
from cp4gen.supervised.cross_estimator import CrossConformalRegressor


def plain_intervals(predictions, y, held_out, test_predictions, alpha, method, aggregation):
    """The papers' definition, row by row."""
    middle = getattr(np, aggregation)
    rows = [i for i in range(len(y)) if held_out[i].any()]
    residuals = np.array([abs(y[i] - middle(predictions[i, held_out[i]])) for i in rows])
    centers = np.array([middle(test_predictions[:, held_out[i]], axis=1) for i in rows])
    high = math.ceil((len(rows) + 1) * (1 - Fraction(str(alpha))))
    low = math.floor((len(rows) + 1) * Fraction(str(alpha)))
    if method == "minmax":
        reach = np.sort(residuals)[high - 1]
        return np.column_stack([centers.min(axis=0) - reach, centers.max(axis=0) + reach])
    lower = np.sort(centers - residuals[:, None], axis=0)[low - 1]
    return np.column_stack([lower, np.sort(centers + residuals[:, None], axis=0)[high - 1]])


def linear(n, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, 3))
    return X, X.sum(axis=1) + random.normal(size=n)


def test_out_of_sample():
    predictions = [[10.1, 10.4, 9.9], [11.2, 11.0, 11.6], [9.5, 9.8, 9.7], [12.0, 12.4, 12.1]]
    held_out = [[1, 1, 1], [0, 1, 1], [1, 1, 0], [0, 0, 1]]
    assert out_of_sample(predictions, held_out) == pytest.approx([30.4 / 3, 11.3, 9.65, 12.1])
    assert out_of_sample(predictions, held_out, "median") == pytest.approx([10.1, 11.3, 9.65, 12.1])


@pytest.mark.parametrize("aggregation", ["mean", "median"])
def test_a_row_in_every_bag_is_skipped_and_n_shrinks(aggregation):
    held_out = np.array([[True, False]] * 9 + [[False, False]])
    predictions = out_of_sample(np.where(held_out, 0, np.nan), held_out, aggregation)
    assert np.isnan(predictions).tolist() == [False] * 9 + [True]
    arguments = predictions, np.arange(1, 11), held_out, [[0, 50]]
    assert cross_conformal_intervals(*arguments, 0.1).tolist() == [[-9, 9]]
    with pytest.warns(UserWarning, match="there are 9"):
        assert cross_conformal_intervals(*arguments, 0.095).tolist() == [[-np.inf, np.inf]]


@pytest.mark.parametrize("aggregation", ["mean", "median"])
@pytest.mark.parametrize("method", ["plus", "minmax"])
@pytest.mark.parametrize("layout", ["folds", "uneven folds", "one fold", "jackknife", "bags"])
def test_intervals_match_the_plain_definition(layout, method, aggregation):
    for seed, disagreement in enumerate([0, 0.01, 0.3, 30, 1, 1]):
        random = np.random.default_rng(seed)
        n = 99 if layout == "jackknife" else 399
        held_out = {
            "folds": np.eye(4, dtype=bool)[np.arange(n) % 4],
            "uneven folds": np.eye(4, dtype=bool)[random.choice(4, n, p=[0.9, 0, 0.09, 0.01])],
            "one fold": random.random((n, 1)) < 0.5,
            "jackknife": np.eye(n, dtype=bool),
            "bags": random.random((n, 7)) < 0.37,
        }[layout]
        digits = 0 if seed > 3 else 12  # whole numbers make many ties
        y = random.normal(size=n).round(digits)
        fitted = (disagreement * random.normal(size=held_out.shape)).round(digits) / 4
        new = random.normal(size=(40, held_out.shape[1])) * random.random((40, 1))
        new = (5 + disagreement * new).round(digits)
        levels = [0.45, 0.01, 0.1, 0.9]
        predictions = out_of_sample(fitted, held_out, aggregation)
        intervals = cross_conformal_intervals(
            predictions, y, held_out, new, levels, method=method, aggregation=aggregation
        )
        for level, found in zip(levels, intervals, strict=True):
            expected = plain_intervals(fitted, y, held_out, new, level, method, aggregation)
            np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize(("scale", "shift"), [(1e-60, 0), (1e60, 0), (1, 1e9)])
def test_the_units_of_the_target_do_not_matter(scale, shift):
    random = np.random.default_rng(0)
    held_out = random.random((2000, 20)) < 0.37
    y, new = random.normal(size=2000), random.normal(size=(50, 20))
    expected = plain_intervals(0.0 * held_out, y, held_out, new, 0.1, "plus", "mean")
    found = cross_conformal_intervals(0 * y, y * scale, held_out, new * scale + shift)
    np.testing.assert_allclose((found - shift) / scale, expected, atol=1e-12 + 1e-15 * shift)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"predictions": [0, np.nan]}, "predictions must be finite; row 1"),
        ({"predictions": np.eye(2)}, "out_of_sample"),
        ({"y": [np.nan, 1]}, "y must be finite"),
        ({"test_predictions": [[0, 0], [0, np.inf]]}, "test predictions must be finite; row 1"),
        ({"test_predictions": [[0, 0, 0]]}, "`held_out` has shape"),
        ({"held_out": [0, 2]}, "must name models"),
        ({"held_out": [[2, 0], [0, 1]]}, "True and False"),
        ({"held_out": np.zeros((2, 2))}, "no row was held out"),
        ({"method": "base"}, "'plus' or 'minmax'"),
        ({"aggregation": "mode"}, "'mean' or 'median'"),
        ({"alpha": 90}, "alpha must be"),
    ],
)
def test_bad_input_is_named(change, message):
    good = {"predictions": [0, 0], "y": [1, 1], "held_out": np.eye(2), "test_predictions": [[0, 0]]}
    with pytest.raises(ValueError, match=message):
        cross_conformal_intervals(**{**good, "alpha": 0.5, **change})


def test_folds_are_drawn_once():
    x = np.arange(10.0)
    for _ in range(10):
        model = CrossConformalRegressor(KNeighborsRegressor(1), KFold(5, shuffle=True))
        assert (model.fit(x[:, None], x).scores_ >= 1).all()


@pytest.mark.parametrize("cv", [3, "jackknife"])
def test_groups_are_held_out_whole(cv):
    x = np.arange(12.0).repeat(3)
    model = CrossConformalRegressor(KNeighborsRegressor(1), cv)
    assert (model.fit(x[:, None], x, groups=x.astype(str)).scores_ >= 1).all()


def test_the_bootstrap_draws_whole_groups():
    groups = np.tile(np.arange(12), 3)
    for bag, held_out in Bootstrap().split(groups[:, None], groups=groups):
        assert len(bag) == 36 and not set(groups[bag]) & set(groups[held_out])
        assert set(bag) | set(held_out) == set(range(36))


def test_a_split_that_leaks_is_refused():
    model = CrossConformalRegressor(Ridge(), [(np.arange(15), np.arange(10, 20))])
    with pytest.raises(ValueError, match="trains on rows it holds out"):
        model.fit(*linear(20))


def test_float32_targets_near_3000():
    X, y = linear(200)
    model = CrossConformalRegressor(LinearRegression())
    expected = model.fit(X, y).predict_interval(X) + 3000
    model.fit(X.astype(np.float32), (y + 3000).astype(np.float32))
    np.testing.assert_allclose(model.predict_interval(X.astype(np.float32)), expected, atol=0.01)


@pytest.mark.parametrize("cv", [2, "jackknife", "bootstrap"])
def test_targets_that_tie_with_the_bound_are_covered(cv):
    for constant, target in [(0.7, 0.1), (0.1, 0.1), (8.3, 0.3), (0.2, 0.9)]:
        model = CrossConformalRegressor(DummyRegressor(strategy="constant", constant=constant), cv)
        low, high = model.fit(np.zeros((90, 1)), [target] * 90).predict_interval([[0]])[0]
        assert low <= target <= high


@pytest.mark.parametrize(
    "cv", [RepeatedKFold(n_splits=3, n_repeats=2, random_state=0), TimeSeriesSplit(3), Bootstrap(4)]
)
def test_any_splitter_gives_the_plain_intervals_in_any_number_of_blocks(cv, monkeypatch):
    monkeypatch.setattr(cross_estimator, "_PREDICTIONS_AT_ONCE", 50)
    X, y = linear(80)
    splits = list(cv.split(X))
    fitted = np.column_stack([Ridge().fit(X[rows], y[rows]).predict(X) for rows, _ in splits])
    held_out = np.column_stack([np.isin(range(80), rows) for _, rows in splits])
    model = CrossConformalRegressor(Ridge(), cv).fit(X, y)
    expected = plain_intervals(fitted, y, held_out, fitted, 0.2, "plus", "mean")
    np.testing.assert_allclose(model.predict_interval(X, alpha=0.2), expected)
    np.testing.assert_allclose(model.predict(X), fitted.mean(axis=1))


def test_the_wrapper_takes_tables_sparse_input_and_jobs():
    X, y = linear(60)
    model = CrossConformalRegressor(Ridge(tol=1e-10), ShuffleSplit(4, random_state=0), alpha=0.2)
    with pytest.raises(NotFittedError):
        model.predict_interval(X)
    expected = model.fit(X, y).predict_interval(X)
    assert (pickle.loads(pickle.dumps(model)).predict_interval(X) == expected).all()
    for form in (sparse.coo_array(X), X.tolist()):
        np.testing.assert_allclose(clone(model).fit(form, y).predict_interval(form), expected)

    table = pd.DataFrame(X, columns=list("abc"), index=range(160, 100, -1)).assign(kind="same")
    encode = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    model.set_params(estimator=make_pipeline(encode, Ridge()), n_jobs=2)
    targets = pd.Series(y, table.index)
    np.testing.assert_allclose(model.fit(table, targets).predict_interval(table), expected)
    with pytest.raises(ValueError, match="different orders"):
        model.fit(table, targets.sort_index())


def test_the_number_of_bags_is_binomial():
    X = np.zeros((20, 1))
    counts = [Bootstrap(30, seed).get_n_splits(X) for seed in range(2000)]
    law = stats.binom(80, (20 / 21) ** 20)
    assert (np.mean(counts), np.var(counts)) == pytest.approx((law.mean(), law.var()), rel=0.07)
    assert len(list(Bootstrap(30, 7).split(X))) == counts[7]


@pytest.mark.parametrize(("layout", "m"), [("folds", 50_000), ("bags", 1000)])
def test_memory_does_not_grow_with_the_pairs_of_rows(layout, m):
    random, n = np.random.default_rng(0), 50_000
    held_out = np.arange(n) % 10 if layout == "folds" else random.random((n, 10)) < 0.37
    y, new = random.normal(size=n), random.normal(size=(m, 10))
    tracemalloc.start()
    intervals = cross_conformal_intervals(np.zeros(n), y, held_out, new)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.isfinite(intervals).all() and peak < 60e6


class Interpolator:
    """Least squares with as many features as rows, where the plain jackknife fails."""

    def __sklearn_clone__(self):
        return Interpolator()

    def fit(self, X, y):
        self.weights = np.linalg.lstsq(X, y, rcond=None)[0]

    def predict(self, X):
        return X @ self.weights


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cv", "method", "floor"),
    [("jackknife", "plus", 0.8), ("jackknife", "minmax", 0.9), ("bootstrap", "plus", 0.8)],
)
def test_the_guarantee_holds_for_an_unstable_model(cv, method, floor):
    coverage = []
    for seed in range(40):
        random = np.random.default_rng(seed)
        X = random.normal(size=(220, 20))
        y = X[:, 0] + random.normal(size=220)
        model = CrossConformalRegressor(Interpolator(), cv, method=method, seed=seed)
        low, high = model.fit(X[:20], y[:20]).predict_interval(X[20:]).T
        coverage.append(np.mean((low <= y[20:]) & (y[20:] <= high)))
    assert np.mean(coverage) >= floor


def test_a_missing_group_is_named():
    groups = ["a", None, "b", "c"] * 5
    with pytest.raises(ValueError, match="row 1 has no group"):
        CrossConformalRegressor(LinearRegression(), cv=2).fit(
            np.eye(20), np.arange(20), groups=groups
        )
