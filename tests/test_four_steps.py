"""The paper's four steps in cp4gen.py, against plain code and as the classes run them."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import cp4gen
from helpers.samples import two_modes

ENSEMBLES, OBSERVATIONS = two_modes(300, members=12)


def test_the_score_is_that_of_the_likeliest_cluster():
    members = np.random.default_rng(0).normal(size=(5, 12, 2))
    members[:, :4] += 50
    points = np.random.default_rng(1).normal(size=(5, 2, 2)) + np.array([[0], [50]])
    scores = cp4gen.mixture_score(cp4gen.fit_mixture(members, k=2, beta=0.3), points)
    for own, at, found in zip(members, points, scores, strict=True):
        logs = [
            np.log(len(x) / 12)
            + multivariate_normal(x.mean(0), np.cov(x.T) + 0.09 * np.eye(2)).logpdf(at)
            for x in (own[:4], own[4:])
        ]
        np.testing.assert_allclose(found, -np.max(logs, axis=0))


@pytest.mark.parametrize("beta", [None, 0.01])
@pytest.mark.parametrize("k", [1, 3, 12])
def test_the_steps_give_what_the_classes_give(k, beta):
    model = cp4gen.CP4Gen(k=k, beta=beta) if k < 12 else cp4gen.PCP(beta=beta)
    model.calibrate(ENSEMBLES[:200], OBSERVATIONS[:200])
    scores = cp4gen.mixture_score(cp4gen.fit_mixture(ENSEMBLES[:200], k, beta), OBSERVATIONS[:200])
    threshold = cp4gen.conformal_quantile(scores, 0.1)
    regions = cp4gen.invert(cp4gen.fit_mixture(ENSEMBLES[200:], k, beta), threshold)
    np.testing.assert_array_equal(scores, model.scores_)
    assert threshold == model.threshold_
    np.testing.assert_array_equal(regions.volume(), model.predict(ENSEMBLES[200:]).volume())


@pytest.mark.parametrize("step", ["fit_mixture", "mixture_score", "conformal_quantile", "invert"])
@pytest.mark.parametrize("model", [cp4gen.CP4Gen(k=2), cp4gen.PCP()], ids=lambda model: model.name)
def test_the_classes_run_each_step(model, step, monkeypatch):
    monkeypatch.setattr(cp4gen, step, lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.calibrate(ENSEMBLES, OBSERVATIONS).predict(ENSEMBLES)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: cp4gen.fit_mixture(ENSEMBLES, k=13), "more than the 12 members"),
        (lambda: cp4gen.fit_mixture(ENSEMBLES, k=0), "whole number"),
        (lambda: cp4gen.fit_mixture(ENSEMBLES, beta=-1), "positive"),
        (lambda: cp4gen.fit_mixture(ENSEMBLES + np.inf), "infinite"),
        (lambda: cp4gen.mixture_score(cp4gen.fit_mixture(ENSEMBLES), OBSERVATIONS[:5]), "shape"),
        (lambda: cp4gen.invert(cp4gen.fit_mixture(ENSEMBLES), [1.0, 2.0]), "shape"),
        (lambda: cp4gen.invert(cp4gen.fit_mixture(ENSEMBLES), np.nan), "NaN"),
    ],
)
def test_bad_input_is_refused(call, words):
    with pytest.raises(ValueError, match=words):
        call()
