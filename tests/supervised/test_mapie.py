"""The same sets and intervals as MAPIE, and each difference that the docs list."""

import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_digits
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut
from sklearn.tree import DecisionTreeRegressor

from cp4gen.supervised.cross_estimator import CrossConformalRegressor
from cp4gen.supervised.estimators import ConformalClassifier, ConformalRegressor

classification = pytest.importorskip("mapie.classification")
regression = pytest.importorskip("mapie.regression")
subsample = pytest.importorskip("mapie.subsample")

X, Y = load_diabetes(return_X_y=True)
ALPHAS, CONFIDENCES = [0.2, 0.1, 0.05], [0.8, 0.9, 0.95]
MODELS = [Ridge(0.1), DecisionTreeRegressor(min_samples_leaf=3, random_state=0)]


def assert_same_intervals(ours, theirs):
    expected = np.moveaxis(theirs.predict_interval(X[342:])[1], 2, 0)
    np.testing.assert_allclose(ours.predict_interval(X[342:], ALPHAS), expected, atol=1e-9)


def test_lac_sets_on_digits():
    images, digits = load_digits(return_X_y=True)
    fitted = LogisticRegression(C=0.01).fit(images[:600] / 16, digits[:600])
    calibration, new = (images[600:1200] / 16, digits[600:1200]), images[1200:] / 16
    theirs = classification.SplitConformalClassifier(fitted, CONFIDENCES, "lac")
    expected = theirs.conformalize(*calibration).predict_set(new)[1]
    sets = ConformalClassifier(fitted, ALPHAS).calibrate(*calibration).predict_set(new)
    assert (sets == np.moveaxis(expected, 2, 0)).all()


@pytest.mark.parametrize("score", ["absolute", "gamma"])
def test_split_intervals(score):
    fitted, calibration = Ridge(0.1).fit(X[:200], Y[:200]), (X[200:342], Y[200:342])
    theirs = regression.SplitConformalRegressor(fitted, CONFIDENCES, score)
    ours = ConformalRegressor(fitted, conformity_score=score).calibrate(*calibration)
    assert_same_intervals(ours, theirs.conformalize(*calibration))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("method", ["plus", "minmax"])
@pytest.mark.parametrize(
    ("cv", "n"),
    [
        (3, 342),
        (KFold(10, shuffle=True, random_state=1), 342),
        (GroupKFold(4), 342),
        (LeaveOneOut(), 60),
    ],
)
def test_cross_validation_intervals(cv, n, method, model):
    groups = np.arange(n) // 6 if isinstance(cv, GroupKFold) else None
    theirs = regression.CrossConformalRegressor(
        model, CONFIDENCES, method=method, cv=cv, random_state=0
    )
    theirs.fit_conformalize(X[:n], Y[:n], groups=groups)
    ours = CrossConformalRegressor(model, cv, method=method).fit(X[:n], Y[:n], groups=groups)
    assert_same_intervals(ours, theirs)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("method", ["plus", "minmax"])
@pytest.mark.parametrize("aggregation", ["mean", "median"])
def test_bootstrap_intervals(aggregation, method, model):
    bags = subsample.Subsample(30, random_state=0)
    theirs = regression.JackknifeAfterBootstrapRegressor(
        model, CONFIDENCES, method=method, resampling=bags, aggregation_method=aggregation
    )
    ours = CrossConformalRegressor(model, bags, method=method, aggregation=aggregation)
    assert_same_intervals(ours.fit(X[:342], Y[:342]), theirs.fit_conformalize(X[:342], Y[:342]))


def around_zero(n, alpha):
    """Both libraries, calibrated on the scores 1 to n."""
    zero = DummyRegressor().fit(X[:1], [0])
    calibration = X[:n], np.arange(1.0, n + 1)
    theirs = regression.SplitConformalRegressor(zero, round(1 - alpha, 2))
    return ConformalRegressor(zero, alpha).calibrate(*calibration), theirs.conformalize(
        *calibration
    )


def test_our_rank_is_exact():
    ours, theirs = around_zero(99, 0.45)
    assert ours.predict_interval(X[:1])[0, 1] == 55
    assert theirs.predict_interval(X[:1])[1][0, 1, 0] == 56


def test_too_few_rows_are_infinite_here_and_an_error_there():
    ours, theirs = around_zero(5, 0.1)
    with pytest.warns(UserWarning, match="9 calibration"):
        assert np.isinf(ours.predict_interval(X[:1])).all()
    with pytest.raises(ValueError, match="too low"):
        theirs.predict_interval(X[:1])


def test_nan_predictions_are_refused_here_and_dropped_there():
    class Gappy(DummyRegressor):
        def predict(self, X):
            return np.where(X[:, 0] > 0.05, np.nan, 0)

    fitted = Gappy().fit(X, Y)
    with pytest.raises(ValueError, match="predictions must be finite"):
        ConformalRegressor(fitted).calibrate(X, Y)
    theirs = regression.SplitConformalRegressor(fitted).conformalize(X, Y)
    assert np.isfinite(theirs.predict_interval(X[:1])[1]).all()
