import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import sklearn.base

import cp4gen
from helpers.samples import mostly_dry, two_modes

MODELS = {
    "k1": lambda: cp4gen.CP4Gen(k=1),
    "k3": lambda: cp4gen.CP4Gen(k=3),
    "tuned_k": cp4gen.CP4Gen,
    "pcp": cp4gen.PCP,
    "auto": cp4gen.Auto,
}


@pytest.fixture(params=MODELS)
def model(request):
    return MODELS[request.param]()


def sets_and_hits(model, ensembles, observations):
    half = len(ensembles) // 2
    regions = model.calibrate(ensembles[:half], observations[:half]).predict(ensembles[half:])
    return regions, regions.contains(observations[half:])


@pytest.mark.parametrize("d", [1, 2, 3])
def test_contains_agrees_with_the_score_and_the_p_value(model, d):
    ensembles, observations = two_modes(200, d=d)
    hits = model.calibrate(ensembles, observations).predict(ensembles).contains(observations)
    scores = model.nonconformity(ensembles, observations)
    assert model.threshold_ in scores
    np.testing.assert_array_equal(hits, scores <= model.threshold_)
    np.testing.assert_array_equal(hits, model.p_value(ensembles, observations) > 0.1)


@pytest.mark.filterwarnings("ignore:too few cases to tune")
def test_nine_cases_give_a_finite_set_and_five_give_everything(model):
    ensembles, observations = two_modes(9)
    assert np.isfinite(model.calibrate(ensembles, observations).predict(ensembles).volume()).all()
    with pytest.warns(UserWarning, match="at least 9 calibration cases"):
        regions = model.calibrate(ensembles[:5], observations[:5]).predict(ensembles)
    assert regions.contains(observations + 1e9).all()
    assert np.isinf(regions.volume()).all()


def test_several_levels_are_nested_and_need_no_new_calibration():
    ensembles, observations = two_modes(200)
    model = cp4gen.CP4Gen(k=2).calibrate(ensembles, observations)
    middle, wide, narrow = (r.volume() for r in model.predict(ensembles, alpha=[0.2, 0.05, 0.5]))
    assert (narrow <= middle).all() and (middle <= wide).all()
    again = cp4gen.CP4Gen(k=2, alpha=0.2).calibrate(ensembles, observations)
    np.testing.assert_array_equal(middle, again.predict(ensembles).volume())


@pytest.mark.parametrize("shift", [0, 0.1])
def test_ties_with_the_threshold_are_inside(model, shift):
    ensembles, observations = mostly_dry(1000)
    assert sets_and_hits(model, ensembles + shift, observations + shift)[1].mean() >= 0.9


@pytest.mark.parametrize(("members", "d"), [(20, 2), (4, 6)])
def test_flat_ensembles_give_finite_scores_and_positive_volume(model, members, d):
    ensembles, observations = two_modes(200, members, d)
    ensembles[:, :, 0] = 7.0
    regions, _ = sets_and_hits(model, ensembles, observations)
    assert np.isfinite(model.scores_).all()
    assert np.isfinite(regions.log_volume(tolerance=0.1)).all()


def test_a_set_depends_on_its_own_ensemble_alone(model, monkeypatch):
    ensembles, observations = two_modes(9000)
    ensembles[-1] = ensembles[0]
    model.calibrate(ensembles[:200], observations[:200])
    alone = model.predict(ensembles[:1]).mixture
    for threads in "13":
        monkeypatch.setenv("CP4GEN_THREADS", threads)
        ends = model.predict(ensembles).mixture[np.array([0, -1])]
        for expected, pair in zip(alone.arrays(), ends.arrays(), strict=True):
            np.testing.assert_array_equal(pair, np.repeat(expected, 2, axis=0))


@pytest.mark.parametrize("factor", [1e-12, 1e-5, 1e5])
@pytest.mark.parametrize("counts", [False, True])
def test_units_change_the_volume_and_not_the_cases_covered(model, factor, counts):
    ensembles, observations = two_modes(400)
    if counts:
        ensembles = np.round(4 * ensembles)
        observations = 4 * observations
    regions, hits = sets_and_hits(model, ensembles, observations)
    scaled, scaled_hits = sets_and_hits(model, factor * ensembles, factor * observations)
    np.testing.assert_array_equal(scaled_hits, hits)
    np.testing.assert_allclose(scaled.volume(), factor**2 * regions.volume(), rtol=1e-3)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "change",
    [
        lambda a: a + 1e6,
        lambda a: a.astype(np.float32),
        lambda a: a.astype(np.int16),
        lambda a: a.astype(">f8"),
        lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
        np.asfortranarray,
        np.ndarray.tolist,
        read_only,
    ],
)
def test_the_form_of_the_arrays_does_not_matter(change):
    ensembles, observations = (np.round(100 * array) for array in two_modes(200))
    regions, hits = sets_and_hits(cp4gen.CP4Gen(), ensembles, observations)
    changed, changed_hits = sets_and_hits(cp4gen.CP4Gen(), change(ensembles), change(observations))
    np.testing.assert_array_equal(changed_hits, hits)
    np.testing.assert_allclose(changed.volume(), regions.volume(), rtol=1e-6)


def test_nan_marks_a_missing_member():
    model = cp4gen.CP4Gen(k=1, beta=1e-3).calibrate(*two_modes(50, members=3, d=1))
    for ensemble in (np.array([[0, 4, np.nan]]), np.ma.array([[0, 4, 9]], mask=[[0, 0, 1]])):
        centers, _ = model.predict(ensemble, alpha=0.02).ellipsoids(0)
        assert centers.tolist() == [[2]]
        assert model.nonconformity(ensemble, [2])[0] == pytest.approx(0.5 * np.log(2 * np.pi * 8))


def test_missing_members_are_as_if_absent(model):
    ensembles, observations = two_modes(100)
    model.calibrate(ensembles, observations)
    gappy = ensembles.copy()
    gappy[:, 0, 1] = np.nan
    with pytest.warns(UserWarning, match="19 members"):
        expected = model.nonconformity(ensembles[:, 1:], observations)
    np.testing.assert_allclose(model.nonconformity(gappy, observations), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("where", "value", "cause"),
    [(0, np.nan, "has no members"), (0, np.inf, "infinite member"), (1, np.nan, "NaN or inf")],
)
def test_a_bad_case_is_named(where, value, cause):
    arrays = two_modes(30)
    arrays[where][17] = value
    with pytest.raises(ValueError, match=f"case 17 .*{cause}"):
        cp4gen.PCP().calibrate(*arrays)


def test_two_axes_mean_one_dimension():
    ensembles, observations = two_modes(100, d=1)
    flat = cp4gen.CP4Gen(k=2).calibrate(ensembles[..., 0], observations[:, 0])
    assert flat.threshold_ == cp4gen.CP4Gen(k=2).calibrate(ensembles, observations).threshold_


def test_members_first_is_never_guessed():
    ensembles, observations = two_modes(50)
    first = ensembles.swapaxes(0, 1)
    with pytest.raises(ValueError, match=r"\(20, 50, 2\).*\(50, 2\).*member_axis"):
        cp4gen.PCP().calibrate(first, observations)
    model = cp4gen.PCP().calibrate(first, observations, member_axis=0)
    assert model.threshold_ == cp4gen.PCP().calibrate(ensembles, observations).threshold_
    with pytest.raises(ValueError, match="member_axis"):
        model.predict(first)
    assert len(model.predict(first, member_axis=0)) == 50


def test_labelled_inputs_in_different_orders_are_refused():
    ensembles, observations = two_modes(20, d=1)
    groups = pd.Series(["a", "b"] * 10)[::-1]
    with pytest.raises(ValueError, match="different orders"):
        cp4gen.PCP().calibrate(ensembles, pd.Series(observations[:, 0]), groups=groups)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (cp4gen.CP4Gen(k=0), "k, unless"),
        (cp4gen.CP4Gen(k=2.5), "k, unless"),
        (cp4gen.CP4Gen(k=21), "more than the 20 members"),
        (cp4gen.CP4Gen(beta=0), "beta"),
        (cp4gen.CP4Gen(seed=-1), "seed"),
        (cp4gen.PCP(alpha=90), "alpha"),
        (cp4gen.HDPCP(), "no confidence"),
        (cp4gen.Auto(objective="small"), "objective"),
        (cp4gen.Auto(max_components=0), "max_components"),
    ],
)
def test_bad_settings_name_the_cause(model, cause):
    with pytest.raises(ValueError, match=cause):
        model.calibrate(*two_modes(100))


def test_misuse_names_the_cause():
    ensembles, observations = two_modes(30)
    with pytest.raises(ValueError, match="not calibrated"):
        cp4gen.PCP().predict(ensembles)
    with pytest.raises(ValueError, match="observations are needed"):
        cp4gen.PCP().calibrate(ensembles)
    with pytest.raises(ValueError, match="no cases"):
        cp4gen.PCP().calibrate(ensembles[:0], observations[:0])
    with pytest.raises(ValueError, match=r"\(cases, 20, 2\).*\(30, 20, 1\)"):
        cp4gen.PCP().calibrate(ensembles, observations).predict(ensembles[..., :1])
    with pytest.raises(ValueError, match="past the limit"):
        cp4gen.PCP().calibrate(np.broadcast_to(0.0, (10**9, 30, 2)))


def test_pcp_is_cp4gen_with_a_cluster_for_each_member():
    ensembles, observations = two_modes(100)
    ensembles[:, 1] = ensembles[:, 0]
    pcp, _ = sets_and_hits(cp4gen.PCP(), ensembles, observations)
    assert (pcp.complexity == 20).all()
    radius = np.sort(np.linalg.norm(ensembles - observations[:, None], axis=2).min(1)[:50])[45]
    np.testing.assert_allclose(pcp.ellipsoids(0)[1], [radius**2 * np.eye(2)] * 20)
    for same in (cp4gen.CP4Gen(k=20), cp4gen.PCP(beta=1e-3), cp4gen.CP4Gen(k=20, beta=2.0)):
        np.testing.assert_allclose(
            sets_and_hits(same, ensembles, observations)[0].volume(), pcp.volume()
        )


def test_hdpcp_is_pcp_on_the_most_confident_members():
    ensembles, observations = two_modes(100)
    confidence = np.random.default_rng(0).normal(size=(100, 20))
    kept = ensembles[confidence > np.median(confidence, axis=1, keepdims=True)].reshape(100, 10, 2)
    model = cp4gen.HDPCP(keep=0.5).calibrate(ensembles, observations, confidence=confidence)
    np.testing.assert_array_equal(model.scores_, cp4gen.PCP().calibrate(kept, observations).scores_)
    with pytest.raises(ValueError, match="no confidence"):
        model.predict(ensembles)


def test_hdpcp_learns_to_drop_stray_members():
    ensembles, observations = two_modes(800)
    ensembles[:, 12:] += np.random.default_rng(0).normal(size=(800, 8, 2)) * 100
    confidence = np.tile(-np.arange(20), (800, 1))
    assert cp4gen.HDPCP().calibrate(ensembles, observations, confidence=confidence).k_ <= 12


def test_auto_k_finds_the_two_modes_without_seeing_the_calibration_cases():
    ensembles, observations = two_modes(400, members=40)
    model = cp4gen.CP4Gen().calibrate(ensembles, observations)
    assert model.k_ == 2 and len(model.scores_) == 300
    calibrating = ~model.holdout(cp4gen.Cases(ensembles, observations))
    ensembles[calibrating] *= 100
    other = cp4gen.CP4Gen().calibrate(ensembles, observations)
    assert other.calibration_.fit == model.calibration_.fit


def test_predictors_pickle_and_clone(model):
    ensembles, observations = two_modes(100)
    model.calibrate(ensembles, observations)
    assert pickle.loads(pickle.dumps(model)).threshold_ == model.threshold_
    clone = sklearn.base.clone(model)
    assert not hasattr(clone, "threshold_")
    assert clone.set_params(alpha=0.2).set_params(alpha=0.1) is clone
    assert clone.calibrate(ensembles, observations).threshold_ == model.threshold_


def test_a_changed_score_needs_a_new_calibration():
    model = cp4gen.CP4Gen(k=1).calibrate(*two_modes(30))
    assert model.set_params(alpha=0.5).threshold_ == np.sort(model.scores_)[15]
    with pytest.raises(ValueError, match="not calibrated"):
        model.set_params(k=2).predict(two_modes(30)[0])


def test_sets_do_not_change_with_the_callers_array():
    ensembles, observations = two_modes(30)
    ensembles = ensembles.copy()
    regions = cp4gen.PCP().calibrate(ensembles, observations).predict(ensembles)
    before = regions.contains(observations)
    ensembles += 100
    np.testing.assert_array_equal(regions.contains(observations), before)


def total_volume(_=None):
    return sets_and_hits(cp4gen.CP4Gen(k=3), *two_modes(8000))[0].volume().sum()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_calls_from_threads_and_after_a_fork(monkeypatch):
    monkeypatch.setenv("CP4GEN_THREADS", "2")
    expected = total_volume()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total_volume, range(4))) == [expected] * 4
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(total_volume).get(timeout=120) == expected


@pytest.mark.parametrize(("members", "d"), [(5000, 2), (60, 50), (1, 2)])
def test_many_members_or_dimensions(members, d):
    ensembles, observations = two_modes(24, members, d)
    for model in (cp4gen.CP4Gen(k=min(2, members)), cp4gen.PCP()):
        regions = model.calibrate(ensembles, observations).predict(ensembles)
        assert regions.contains(observations).sum() == 23
        assert not np.isnan(regions[:2].log_volume(tolerance=0.1)).any()
