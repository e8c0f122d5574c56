import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from cp4gen import conformal_quantile
from cp4gen.supervised.classification import (
    aps_prediction_set,
    aps_scores,
    class_thresholds,
    lac_scores,
    prediction_set,
)
from cp4gen.supervised.estimators import ConformalClassifier


def draw(n, seed, concentration=(1, 1, 1, 1)):
    """Probabilities, and labels drawn from them."""
    random = np.random.default_rng(seed)
    probabilities = random.dirichlet(concentration, n)
    return probabilities, (probabilities.cumsum(axis=1) < random.random((n, 1))).sum(axis=1)


def covered(sets, labels):
    return sets[np.arange(len(labels)), labels]


class Echo:
    """A model whose input is its probabilities."""

    def __init__(self, classes):
        self.classes_ = classes

    def predict_proba(self, X):
        return X


def test_lac_scores():
    probabilities = [[0.75, 0.15, 0.10], [0.10, 0.50, 0.40], [0.25, 0.25, 0.50]]
    assert lac_scores(probabilities, [0, 1, 2]).tolist() == [0.25, 0.5, 0.5]


def test_an_empty_set_is_left_empty():
    sets = prediction_set([[0.75, 0.15, 0.10], [0.40, 0.35, 0.25]], 0.5)
    assert sets.tolist() == [[True, False, False], [False, False, False]]


@pytest.mark.parametrize("make_sets", [prediction_set, aps_prediction_set])
def test_extreme_thresholds(make_sets):
    assert make_sets([[1, 0, 0]], np.inf).all()
    for threshold in (-0.1, np.nan):
        with pytest.raises(ValueError, match="`threshold` must be 0 or more"):
            make_sets([[1, 0, 0]], threshold)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_tie_with_the_threshold_is_inside(dtype):
    assert prediction_set([[0.3, 0.7]], 1 - 0.3).all()
    for p in np.arange(1, 100) / 100:
        row = np.array([[p, 1 - p]], dtype=dtype)
        assert prediction_set(row, lac_scores(row, [0])[0])[0, 0]
        assert aps_prediction_set(row, aps_scores(row, [0])[0])[0, 0]


def test_columns_follow_unsorted_classes_and_a_missing_class_stays():
    model = ConformalClassifier(Echo(["dog", "cat", "bat"]))
    model.calibrate([[0.75, 0.25, 0]] * 9, ["dog"] * 9)
    assert model.threshold_ == 0.25
    assert model.predict_set(np.eye(3)).tolist() == np.eye(3, dtype=bool).tolist()
    rows = [[0.8, 0.2, 0], [0, 0.1, 0.9], [0.4, 0.3, 0.3]]
    assert model.predict_labels(rows) == [["dog"], ["bat"], []]


def test_only_aps_needs_rows_that_sum_to_one():
    assert lac_scores([[0.75, 0.5]], [1]).tolist() == [0.5]
    with pytest.raises(ValueError, match=r"row 0 sums to 1\.25"):
        aps_scores([[0.75, 0.5]], [1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0.5, 0.5]], ["fox"], ["dog", "cat"]), "label 'fox' is not one of"),
        (([[0.5, 0.5]], [-1]), "label -1 is not one of"),
        (([[0.5, 0.5]], [0, 1]), "2 labels for 1 rows"),
        (([[0.5, 0.5]], [0], [0, 1, 2]), "3 classes for 2 columns"),
        (([[0.5, 0.5]], [0], [0, 0]), "name twice"),
        (([[0.5, 0.5], [np.nan, 1]], [0, 1]), "row 1 has NaN"),
        (([[2.5, -1]], [0]), "from 0 to 1"),
        (([0.5, 0.5], [0, 1]), r"shape \(rows, classes\)"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        lac_scores(*arguments)


def test_pandas_labels_are_not_paired_by_position():
    table = pd.DataFrame({"dog": [0.75, 0.5], "cat": [0.25, 0.5]})
    labels = pd.Series(["cat", "dog"])
    assert lac_scores(table, labels).tolist() == [0.75, 0.5]
    with pytest.raises(ValueError, match="different orders"):
        lac_scores(table, labels[::-1])
    with pytest.raises(ValueError, match="another order"):
        lac_scores(table, labels, classes=["cat", "dog"])


def aps_draws(probabilities, labels, seed):
    """The u that the definition of the score implies."""
    own = covered(probabilities, labels)
    above = (probabilities * (probabilities > own[:, None])).sum(axis=1)
    return (aps_scores(probabilities, labels, seed=seed) - above) / own


def test_aps_draws_are_uniform_and_independent_between_calls_and_seeds():
    draws = aps_draws(*draw(5000, 0), seed=0)
    assert stats.kstest(draws, "uniform").pvalue > 0.01
    for other in (aps_draws(*draw(5000, 0), seed=1), aps_draws(*draw(5000, 1), seed=0)):
        assert abs(np.corrcoef(draws, other)[0, 1]) < 0.05


def test_aps_scores_are_uniform_for_true_probabilities():
    assert stats.kstest(aps_scores(*draw(5000, 0)), "uniform").pvalue > 0.01


def test_aps_sets_do_not_depend_on_the_batch():
    threshold = conformal_quantile(aps_scores(*draw(3000, 0)), 0.1)
    probabilities, labels = draw(3000, 1)
    alone = np.vstack([aps_prediction_set([row], threshold) for row in probabilities])
    assert (alone == aps_prediction_set(probabilities, threshold)).all()
    assert (alone == aps_prediction_set(probabilities * (1 - 1e-14), threshold)).all()
    assert covered(alone, labels).mean() == pytest.approx(0.9, abs=0.02)


def test_aps_is_valid_for_every_seed_when_all_rows_are_alike():
    row = np.array([0.5, 0.3, 0.2])
    labels = np.repeat([0, 1, 2], [500, 300, 200])
    for seed in range(20):
        threshold = conformal_quantile(aps_scores([row] * 1000, labels, seed=seed), 0.1)
        assert aps_prediction_set([row], threshold, seed=seed)[0] @ row >= 0.9


def test_aps_is_exact_on_tied_probabilities_given_a_generator_or_features():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(8000, 2)), random.choice(3, 8000, p=[0.5, 0.3, 0.2])
    constant = DummyClassifier().fit(X, y)
    for features, seed in ((X, 0), (0 * X, random)):
        model = ConformalClassifier(constant, conformity_score="aps", seed=seed)
        sets = model.calibrate(features[:4000], y[:4000]).predict_set(features[4000:])
        assert covered(sets, y[4000:]).mean() == pytest.approx(0.9, abs=0.02)


def test_aps_draws_are_the_same_for_every_container():
    random = np.random.default_rng(0)
    X, y = random.integers(4, size=(200, 40)), random.choice(3, 200)
    model = ConformalClassifier(DummyClassifier().fit(X, y), conformity_score="aps").calibrate(X, y)
    for form in (X.tolist(), X / 1.0, X.astype(object), pd.DataFrame(X), sparse.coo_array(X)):
        assert (model.predict_set(form) == model.predict_set(X)).all()


@pytest.mark.parametrize("score", ["lac", "aps"])
def test_calibration_by_class_covers_a_rare_class(score):
    calibration, (X, y) = (draw(20_000, seed, (4, 4, 0.5)) for seed in (0, 1))
    pooled = ConformalClassifier(Echo([0, 1, 2]), conformity_score=score).calibrate(*calibration)
    assert pooled.predict_set(X)[y == 2, 2].mean() < 0.7
    sets = pooled.set_params(by_class=True).predict_set(X)
    assert [sets[y == c, c].mean() for c in range(3)] == pytest.approx([0.9] * 3, abs=0.03)


def test_a_class_with_too_few_rows_is_in_every_set():
    with pytest.warns(UserWarning, match="needs 9 .* every set: 'b', 'c'"):
        thresholds = class_thresholds(np.arange(10) / 10, ["a"] * 9 + ["b"], ["a", "b", "c"])
    assert thresholds.tolist() == [0.8, np.inf, np.inf]
    assert prediction_set([[0.1, 0, 0]], thresholds, by_class=True).tolist() == [[0, 1, 1]]


@pytest.mark.parametrize("by_class", [False, True])
@pytest.mark.parametrize("score", ["lac", "aps"])
def test_several_levels_are_nested_and_match_single_calls(score, by_class):
    X, y = draw(400, 0)
    model = ConformalClassifier(
        Echo(range(4)), conformity_score=score, by_class=by_class
    ).calibrate(X, y)
    levels = [0.1, 0.3, 0.05, 0.2]
    sets = model.predict_set(X, alpha=levels)
    assert (sets == [model.predict_set(X, alpha=level) for level in levels]).all()
    assert (sets[1] <= sets[0]).all() and (sets[0] <= sets[2]).all()


@pytest.mark.parametrize("score", ["lac", "aps"])
@pytest.mark.parametrize("kind", ["table", "sparse", "text"])
def test_the_wrapper_clones_and_pickles_around_a_pipeline(kind, score):
    probabilities, columns = draw(300, 0)
    y = np.array(["w", "x", "y", "z"])[columns]
    X, first_step = {
        "table": (pd.DataFrame(probabilities, columns=list("abcd")), StandardScaler()),
        "sparse": (sparse.csr_array(probabilities), StandardScaler(with_mean=False)),
        "text": ([f"top{p.argmax()} low{p.argmin()}" for p in probabilities], CountVectorizer()),
    }[kind]
    fitted = make_pipeline(first_step, LogisticRegression()).fit(X[:100], y[:100])
    model = ConformalClassifier(fitted, conformity_score=score).calibrate(X[100:], y[100:])
    labels = model.predict_labels(X[100:])
    assert sum(label in row for label, row in zip(y[100:], labels, strict=True)) >= 181
    assert pickle.loads(pickle.dumps(model)).predict_labels(X[100:]) == labels
    with pytest.raises(NotFittedError, match="calibrate"):
        clone(model).predict_set(X)
    assert clone(model).calibrate(X[100:], y[100:]).predict_labels(X[100:]) == labels


def test_a_model_without_probabilities_is_refused():
    X, y = draw(50, 0)
    with pytest.raises(ValueError, match="LinearSVC has no predict_proba"):
        ConformalClassifier(LinearSVC().fit(X, y)).calibrate(X, y)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make_scores", "make_sets"), [(lac_scores, prediction_set), (aps_scores, aps_prediction_set)]
)
def test_mean_coverage_is_the_rank_over_n_plus_one(make_scores, make_sets):
    coverage = []
    for seed in range(1000):
        probabilities, labels = draw(114, seed)
        wrong = np.roll(probabilities, 1, axis=1)
        threshold = conformal_quantile(make_scores(wrong[:14], labels[:14]), 0.2)
        coverage.append(covered(make_sets(wrong[14:], threshold), labels[14:]).mean())
    assert np.mean(coverage) == pytest.approx(12 / 15, abs=0.01)
