import math
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression

from cp4gen.supervised.estimators import ConformalRegressor
from cp4gen.supervised.regression import regression_intervals, regression_scores


def test_normalised_intervals_scale_with_difficulty():
    scores = regression_scores([0] * 9, range(2, 20, 2), score="normalised", difficulty=[2] * 9)
    assert scores.tolist() == list(range(1, 10))
    intervals = regression_intervals([0, 10], scores, score="normalised", difficulty=[1, 2])
    assert intervals.tolist() == [[-9, 9], [-8, 28]]


@pytest.mark.filterwarnings("ignore:the intervals are infinite")
@pytest.mark.parametrize("alpha", ["0.1", "0.18", "0.45", "0.9", "0.333333333333"])
def test_gamma_ranks_are_exact_on_both_sides(alpha):
    for n in range(1, 301):
        high = math.ceil((n + 1) * (1 - Fraction(alpha) / 2))
        low = math.floor((n + 1) * Fraction(alpha) / 2)
        expected = [2 * (1 + low), 2 * (1 + high)] if low else [-np.inf, np.inf]
        interval = regression_intervals([2], range(1, n + 1), float(alpha), score="gamma")
        assert interval[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("score", "alpha", "needed"), [("absolute", 0.1, 9), ("gamma", 0.1, 19), ("gamma", 0.3, 6)]
)
def test_too_few_rows_give_the_whole_line_and_say_how_many_are_needed(score, alpha, needed):
    with pytest.warns(UserWarning, match=f" {needed} calibration"):
        intervals = regression_intervals([1], np.ones(needed - 1), alpha, score=score)
    assert intervals.tolist() == [[-np.inf, np.inf]]
    assert np.isfinite(regression_intervals([1], np.ones(needed), alpha, score=score)).all()


@pytest.mark.parametrize("score", ["absolute", "normalised", "gamma"])
def test_a_tie_with_the_threshold_is_inside_whatever_the_rounding(score):
    for p, y, scale in np.random.default_rng(0).integers(1, 1000, (300, 3)) / 10:
        options = {"score": score, "difficulty": [scale] if score == "normalised" else None}
        scores = regression_scores([p], [y], **options).repeat(19)
        low, high = regression_intervals([p], scores, **options)[0]
        assert low <= y <= high


@pytest.mark.parametrize(
    ("predictions", "y", "options", "message"),
    [
        ([1, 2], [1, np.nan], {}, "y must be finite; row 1"),
        (np.ma.array([1, 2], mask=[1, 0]), [1, 2], {}, "predictions must be finite; row 0"),
        ([1, 2], [1], {}, "y has 1 rows"),
        ([[1, 2]], [1], {}, "one number for each row"),
        ([1], ["rain"], {}, "y must be a rectangular array"),
        ([1], [0], {"score": "gamma"}, "positive y"),
        ([-1], [1], {"score": "gamma"}, "positive predictions"),
        ([1], [1], {"score": "normalised"}, "needs `difficulty`"),
        ([1], [1], {"score": "normalised", "difficulty": [0]}, "positive difficulty"),
        ([1], [1], {"difficulty": [1]}, "only used with"),
        ([1], [1], {"score": "squared"}, "'absolute' or"),
        (pd.Series([1, 2]), pd.Series([1, 2])[::-1], {}, "different orders"),
    ],
)
def test_bad_input_is_named(predictions, y, options, message):
    with pytest.raises(ValueError, match=message):
        regression_scores(predictions, y, **options)


def test_signed_scores_are_not_taken_for_absolute_ones():
    with pytest.raises(ValueError, match='`score="gamma"`'):
        regression_intervals([1], [-0.5, 0.5])


@pytest.mark.parametrize("score", ["absolute", "normalised", "gamma"])
def test_the_wrapper_covers_clones_and_pickles(score):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"x": random.uniform(1, 5, 9000)})
    y = X[["x"]] * random.gamma(4, size=(9000, 1))
    old, new = slice(1000, 5000), slice(5000, None)
    hard_old, hard_new = (X.x[old], X.x[new]) if score == "normalised" else (None, None)
    model = ConformalRegressor(LinearRegression().fit(X[:1000], y[:1000]), conformity_score=score)
    model = clone(model).calibrate(X[old], y[old], difficulty=hard_old)
    model = pickle.loads(pickle.dumps(model))

    intervals = model.predict_interval(X[new], [0.1, 0.4], difficulty=hard_new)
    below, above = y.x[new].to_numpy() < intervals[..., 0], y.x[new].to_numpy() > intervals[..., 1]
    assert (below | above).mean(axis=1) == pytest.approx([0.1, 0.4], abs=0.025)
    if score == "gamma":
        assert below.mean(axis=1) == pytest.approx([0.05, 0.2], abs=0.02)
    assert (intervals[0] == model.predict_interval(X[new], difficulty=hard_new)).all()
    with pytest.raises(NotFittedError):
        clone(model).predict_interval(X)


def test_scores_stay_with_the_model_that_gave_them():
    X = np.arange(30.0)[:, None]
    y = X[:, 0] + np.sin(X[:, 0])
    model = ConformalRegressor(LinearRegression().fit(X, y)).calibrate(X, y)
    before = model.predict_interval(X)
    model.set_params(estimator=LinearRegression().fit(X, -y))
    assert np.array_equal(model.predict_interval(X), before)
