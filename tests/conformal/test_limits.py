"""Limits as part of the score, for the methods whose sets are regions."""

from functools import partial

import numpy as np
import pytest

import cp4gen

METHODS = [partial(cp4gen.CP4Gen, k=2), cp4gen.PCP, cp4gen.Auto]


def in_a_box(n, d=2, seed=0):
    """Posterior samples and truths under a uniform prior on [0, 1]^d, folded back at its faces."""
    rng = np.random.default_rng(seed)
    draws = rng.random((n, 1, d)) + 0.3 * rng.normal(size=(n, 31, d))
    draws = np.abs((draws + 1) % 2 - 1)
    return draws[:, 1:], draws[:, 0]


@pytest.mark.parametrize("method", METHODS)
def test_right_limits_make_sets_smaller_and_cover_the_same(method, tmp_path):
    past, (ensembles, observations) = in_a_box(200), in_a_box(500, seed=1)
    method(limits=(0, np.ones(2))).calibrate(*past).save(tmp_path / "model.npz")
    cut = cp4gen.load(tmp_path / "model.npz").predict(ensembles)
    whole = method(limits=None).calibrate(*past).predict(ensembles)
    assert np.min(cut.bounds()) == 0 and np.max(cut.bounds()) == 1
    assert cut.volume().mean() < 0.95 * whole.volume().mean()
    # Auto may choose another fit, since it compares the cut sets.
    hits, others = cut.contains(observations), whole.contains(observations)
    assert (
        abs(hits.mean() - others.mean()) < 0.04 if method is cp4gen.Auto else (hits == others).all()
    )
    np.testing.assert_allclose(cut.rescaled(np.full(2, 2), np.ones(2)).volume(), 4 * cut.volume())


@pytest.mark.parametrize("method", METHODS)
def test_wrong_limits_keep_the_guarantee(method):
    past, (ensembles, observations) = in_a_box(1000), in_a_box(2000, seed=1)
    with pytest.warns(UserWarning, match="outside the `limits`"):
        model = method(limits=(0.035, None)).calibrate(*past)
    hits = model.predict(ensembles).contains(observations)
    assert (
        hits.mean() == pytest.approx(0.9, abs=0.03) and not hits[observations.min(1) < 0.035].any()
    )
    np.testing.assert_array_equal(hits, model.p_value(ensembles, observations) > 0.1)
    with pytest.warns(UserWarning, match="outside the `limits`"):
        assert method(limits=(0.3, None)).calibrate(*past).predict(ensembles).is_everything.all()


@pytest.mark.parametrize("method", [cp4gen.CP4Gen, cp4gen.PCP])
def test_the_published_methods_infer_no_limits(method):
    ensembles, observations = in_a_box(50)
    assert np.isinf(method().calibrate(ensembles, observations).predict(ensembles).limits).all()
    with pytest.raises(ValueError, match="infers no `limits`"):
        method(limits="auto").calibrate(ensembles, observations)
