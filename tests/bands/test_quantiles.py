"""Quantiles, chances, scenarios and their scores; and `Bands` as sets."""

import numpy as np
import pytest
import scoringrules

import cp4gen
from cp4gen import Band, Bands, Cases
from helpers.bands import forecasts

LEVELS = np.array([1e-6, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 1 - 1e-6])


@pytest.fixture(scope="module", params=["biased", "rain", "counts"])
def fitted(request):
    model = Band(cover="each").calibrate(*forecasts(request.param, 2000))
    return model, *forecasts(request.param, 2000, seed=1)


def test_quantiles_never_cross_and_hold_their_levels(fitted):
    model, ensembles, truth = fitted
    quantiles = model.quantiles(ensembles, LEVELS)
    assert np.isfinite(quantiles).all() and (np.diff(quantiles, axis=1) >= 0).all()
    assert ((truth[:, None] <= quantiles).mean(axis=(0, 2)) > LEVELS - 0.03).all()
    assert ((truth[:, None] < quantiles).mean(axis=(0, 2)) < LEVELS + 0.03).all()
    assert np.array_equal(model.quantiles(ensembles, LEVELS[::-1]), quantiles[:, ::-1])
    assert np.array_equal(model.predict(ensembles).median, quantiles[:, 4])


def test_a_level_is_a_rank_among_the_calibration_cases():
    ensembles, truth = forecasts("biased", 198)
    model = Band().calibrate(ensembles, truth)
    past = ~model.tuning_.held_out
    quantiles = model.quantiles(ensembles[past], [0.01, 0.25, 0.99])
    below = (truth[past, None] <= quantiles + 1e-9).sum(axis=0)
    assert below.T.tolist() == [[1, 25, 99]] * 3


def test_exceedance_agrees_with_the_quantiles(fitted):
    model, ensembles, truth = fitted
    for level, quantile in zip(
        LEVELS, model.quantiles(ensembles, LEVELS).swapaxes(0, 1), strict=True
    ):
        assert (model.exceedance(ensembles, quantile) <= 1 - level + 1e-9).all()
        assert (model.exceedance(ensembles, quantile - 1e-6) >= 1 - level - 1e-9).all()
    for above in (0, 2, [1, 3, 5]):
        chances = model.exceedance(ensembles, above)
        assert abs(chances.mean() - (truth > above).mean()) < 0.025
    assert (model.exceedance(ensembles, -np.inf) == 1).all()
    assert (model.exceedance(ensembles, np.inf) == 0).all()


def test_scenarios_are_quantiles_in_the_members_order(fitted):
    model, ensembles, _ = fitted
    ensembles = ensembles[:100].copy()
    ensembles[0, 3] = np.nan
    scenarios = model.scenarios(ensembles)
    assert np.array_equal(np.isnan(scenarios), np.isnan(ensembles))
    expected = model.quantiles(ensembles, np.arange(1, 16) / 16)
    assert np.allclose(np.sort(scenarios, axis=1)[1:], expected[1:])
    raw_gaps, gaps = (each[:, None] - each[:, :, None] for each in (ensembles, scenarios))
    assert not (raw_gaps * gaps < 0).any()


def test_the_truth_is_like_one_more_scenario():
    model = Band().calibrate(*forecasts("biased", 3000))
    ensembles, truth = forecasts("biased", 1000, seed=1)
    ranks = (model.scenarios(ensembles) < truth[:, None]).sum(axis=1)
    assert np.abs(np.bincount(ranks.ravel()) / ranks.size - 1 / 16).max() < 0.02


def test_bad_questions_are_refused(fitted):
    model, ensembles, _ = fitted
    for levels in ([0, 0.5], [50], [], [np.nan]):
        with pytest.raises(ValueError, match="strictly between 0 and 1"):
            model.quantiles(ensembles, levels)
    with pytest.raises(ValueError, match="`above`"):
        model.exceedance(ensembles, [1, 2])
    quantiles = Cases(
        np.sort(ensembles[:60], axis=1), ensembles[:60, 0], levels=np.arange(1, 16) / 16
    )
    with pytest.raises(ValueError, match="scenarios need members"):
        Band().calibrate(quantiles).scenarios(quantiles)
    assert model.quantiles(ensembles[:0], 0.5).shape == (0, 1, 3)
    assert len(model.predict(ensembles[:0])) == 0


def test_scores_are_those_of_scoringrules(fitted):
    model, ensembles, truth = fitted
    result, levels = cp4gen.evaluate(model, ensembles, truth), np.arange(1, 20) / 20
    raw, ours = np.quantile(ensembles, levels, axis=1), model.quantiles(ensembles, levels)
    expected = {
        "interval_score": scoringrules.interval_score(truth, *result.regions.bounds(), 0.1),
        "raw_interval_score": scoringrules.interval_score(truth, raw[0], raw[-1], 0.1),
        "crps": scoringrules.crps_quantile(truth, ours.swapaxes(1, 2), levels),
        "raw_crps": scoringrules.crps_quantile(truth, np.moveaxis(raw, 0, 2), levels),
    }
    for name, scores in expected.items():
        assert result.summary[name] == pytest.approx(scores.mean())
        assert result.summary["by_coordinate"][1][name] == pytest.approx(scores[:, 1].mean())
    assert result.summary["median_width"] == np.median(np.ptp(result.regions.bounds(), axis=0))


def test_a_one_sided_bound_is_scored_by_its_pinball_loss():
    model = Band(side="upper", cover="each").calibrate(*forecasts("biased", 200))
    ensembles, truth = forecasts("biased", 200, seed=1)
    result = cp4gen.evaluate(model, ensembles, truth)
    pinball = scoringrules.quantile_score(truth, result.regions.bounds()[1], 0.9)
    assert result.summary["interval_score"] == pytest.approx(pinball.mean() / 0.1)


def test_bands_are_sets():
    lower, upper = np.array([[0.0, 1], [2, 2], [-np.inf, 0]]), np.array([[2.0, 4], [2, 5], [1, 0]])
    labels = {"place": np.array(["a", "b", "c"])}
    bands = Bands(lower, upper - 0, upper, labels=labels, coordinates=["x", "y"])
    assert bands.volume().tolist() == [6, 0, np.inf]
    assert bands.contains([[1, 5], [2, 3], [-9, 0]]).tolist() == [False, True, True]
    assert bands[0].contains([[1, 2], [1, 5], [0, 1]]).tolist() == [[True, False, True]]
    assert [1, 2] in bands[0] and bands[1:].labels["place"].tolist() == ["b", "c"]
    assert Bands(lower, upper, upper, cover=0.5).contains([[1, 5], [0, 0], [0, 0]]).sum() == 2
    assert list(bands.to_frame())[:4] == ["place", "x lower", "x median", "x upper"]
    assert np.array_equal(bands.to_xarray()["median"], upper)
    assert bands[0].plot().lines[0].get_ydata().tolist() == [2, 4]
    with pytest.raises(ValueError, match="points must have shape"):
        bands.contains(np.zeros((2, 2)))
