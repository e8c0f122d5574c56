"""The wrappers against scikit-learn's conventions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from cp4gen import ConformalClassifier, ConformalRegressor, CrossConformalRegressor

X = np.random.default_rng(0).uniform(size=(60, 3))
Y = 10 + X.sum(axis=1)
SPLIT_WRAPPERS = [
    (ConformalClassifier, LogisticRegression(), Y > 11.5, "aps", accuracy_score),
    (ConformalRegressor, Ridge(), Y, "gamma", r2_score),
]

CROSS_EXCEPTIONS = {
    "check_complex_data": "complex targets are refused, in other words",
    "check_supervised_y_2d": "one column of targets is taken as a vector, without a warning",
}
SPLIT_EXCEPTIONS = {
    "check_estimators_unfitted": "predict is the fitted model's, and needs no calibration",
    "check_fit_check_is_fitted": "check_is_fitted takes only objects that have fit",
}


def failed_checks(model):
    results = check_estimator(model, on_fail=None, on_skip=None)
    assert any(result["status"] == "passed" for result in results)
    return {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}


def needed_fit(error):
    return error is not None and (
        "has no attribute 'fit'" in str(error) or needed_fit(error.__cause__ or error.__context__)
    )


@pytest.mark.filterwarnings("ignore")
def test_the_cross_wrapper_passes_check_estimator():
    assert failed_checks(CrossConformalRegressor(Ridge())).keys() == CROSS_EXCEPTIONS.keys()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("wrapper", "model", "y"), [row[:3] for row in SPLIT_WRAPPERS])
def test_the_split_wrappers_pass_the_checks_that_need_no_fit(wrapper, model, y):
    """They have no fit on purpose: a pipeline or a search would hand it the training rows."""
    failed = failed_checks(wrapper(clone(model).fit(X, y)))
    assert {name for name in failed if not needed_fit(failed[name])} == SPLIT_EXCEPTIONS.keys()


@pytest.mark.parametrize(("wrapper", "model", "y", "score", "metric"), SPLIT_WRAPPERS)
def test_the_conformity_score_is_a_parameter_and_score_a_method(wrapper, model, y, score, metric):
    fitted = clone(model).fit(X, y)
    given = wrapper(fitted, conformity_score=score)
    copies = [clone(given), pickle.loads(pickle.dumps(given))]
    expected = given.calibrate(X, y).scores_
    assert not np.allclose(wrapper(fitted).calibrate(X, y).scores_, expected)
    for copy in [*copies, wrapper(fitted).set_params(conformity_score=score)]:
        assert copy.get_params()["conformity_score"] == copy.conformity_score == score
        assert f"score={score!r}" in repr(copy)
        np.testing.assert_array_equal(copy.calibrate(X, y).scores_, expected)
        assert copy.score(X, y) == metric(y, fitted.predict(X))


def test_a_third_argument_is_not_guessed_to_be_groups_or_weights():
    with pytest.raises(TypeError, match="positional"):
        CrossConformalRegressor(Ridge()).fit(X, Y, np.arange(60))


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_each_copy_gets_the_weights_of_its_own_rows(in_pipeline):
    weights, rows = np.arange(60.0), np.arange(60)
    splits = [(rows[rows % 3 != fold][::-1], rows[rows % 3 == fold]) for fold in range(3)]
    estimator = make_pipeline(DummyRegressor()) if in_pipeline else DummyRegressor()
    keyword = "dummyregressor__sample_weight" if in_pipeline else "sample_weight"
    model = CrossConformalRegressor(estimator, cv=splits).fit(X, Y, **{keyword: weights})
    np.testing.assert_allclose(
        [copy.predict(X[:1])[0] for copy in model.estimators_],
        [np.average(Y[train], weights=weights[train]) for train, _ in splits],
    )


def test_weights_that_do_not_match_the_rows_are_refused():
    model = CrossConformalRegressor(Ridge())
    with pytest.raises(ValueError, match="`sample_weight` has 59 rows"):
        model.fit(X, Y, sample_weight=np.ones(59))
    with pytest.raises(ValueError, match="different orders"):
        model.fit(pd.DataFrame(X), Y, sample_weight=pd.Series(Y)[::-1])


@pytest.mark.parametrize("groups", [None, np.arange(60) // 3])
@pytest.mark.parametrize("cv", [5, "bootstrap"])
def test_the_seed_decides_the_splits(cv, groups):
    first, again, other = (
        CrossConformalRegressor(DummyRegressor(), cv, seed=seed).fit(X, Y, groups=groups).scores_
        for seed in (0, 0, 1)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_the_features_are_those_that_the_copies_saw():
    model = CrossConformalRegressor(Ridge())
    assert not hasattr(model, "n_features_in_")
    model.fit(pd.DataFrame(X, columns=list("abc")), Y)
    assert (model.n_features_in_, list(model.feature_names_in_)) == (3, list("abc"))
