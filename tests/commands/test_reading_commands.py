"""`inspect`, what the commands say they read, and what `-o` may replace."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cp4gen
from helpers.forecasts import WEEKS, hub_rows, hub_series, in_units, temperature, write_csv

FORECAST, TRUTH = temperature(cases=100)
PCP = ("--method", "PCP")


@pytest.fixture
def files(terminal):
    for year in (2021, 2022):
        np.savez(f"y{year}.npz", ensembles=FORECAST + year, observations=TRUTH + year)
    FORECAST.to_netcdf("past.nc")
    write_csv(Path("gauge.csv"), TRUTH.to_series().reset_index().assign(flag=1.5))
    terminal("calibrate", "past.nc", "--observations", "gauge.csv", *PCP, "-o", "model.npz")


def test_calibrate_says_what_it_took(terminal, files):
    assert "Forecasts: t2m (degC); observations: 't2m'.\n" in terminal.err
    assert "Not used: 'flag (observations)'." in terminal.err


def test_inspect_shows_roles_and_pairs(terminal):
    table = pd.concat(map(hub_rows, WEEKS[:2])).assign(score=np.arange(48) / 7)
    write_csv(Path("hub/a.csv"), table)
    write_csv(Path("hub/time-series.csv"), hub_series())
    lines = [" ".join(line.split()) for line in terminal("inspect", "hub").splitlines()]
    assert {"start reference_date", "valid time target_end_date", "observations observation"} < set(
        lines
    )
    assert any(line.startswith("not used score: ") for line in lines)
    assert lines[-1].endswith("horizon=1: median 2,007 -> observed 2,006 at 2024-01-20")
    report = terminal.json("inspect", "hub", "--select", "output_type=quantile")
    assert (report["cases"], report["levels"]) == (4, [0.025, 0.5, 0.975])
    assert report["examples"][0]["observed_at"] == "2024-01-06"


def test_inspect_shows_the_roles_of_what_is_refused(terminal):
    FORECAST.expand_dims(level=[1, 2], station=["a", "b"]).to_netcdf("a.nc")
    assert terminal.status("inspect", "a.nc") == 2
    assert "station 2, time 100, member 10" in terminal.out and "--joint" in terminal.err


def test_roles_are_kept_with_the_predictor(terminal):
    table = FORECAST.to_pandas().add_prefix("m").rename_axis("made").reset_index().assign(ahead=1)
    write_csv(Path("a.csv"), table)
    write_csv(Path("obs.csv"), TRUTH.to_series().reset_index())
    assert "--roles" in terminal.error("calibrate", ".", *PCP, "-o", "out/model.npz")
    terminal("calibrate", ".", *PCP, "--roles", "made=start,ahead=lead_days", "-o", "out/model.npz")
    assert terminal.json("predict", "out/model.npz", "a.csv")["coordinates"] == ["ahead=1"]


@pytest.mark.parametrize(("units", "scale", "offset"), [("K", 1, 273.15), ("degF", 1.8, 32)])
def test_sets_are_in_the_units_of_the_new_file(terminal, files, units, scale, offset):
    forecast, truth = (in_units(side, units, scale, offset) for side in temperature(seed=1))
    forecast.to_netcdf("new.nc")
    terminal("predict", "model.npz", "new.nc", "-o", "sets.csv")
    model = cp4gen.load("model.npz")
    expected = model.predict(temperature(seed=1)[0])
    bounds = pd.read_csv("sets.csv")[["t2m lower", "t2m upper"]]
    np.testing.assert_allclose(bounds, scale * np.hstack(expected.bounds()) + offset)
    covered = expected.contains(temperature(seed=1)[1])
    np.testing.assert_array_equal(model.predict(forecast).contains(truth), covered)
    assert cp4gen.evaluate(model, forecast, truth).summary["coverage"] == covered.mean()
    forecast.rename("tp").to_netcdf("rain.nc")
    assert "'t2m'" in terminal.error("predict", "model.npz", "rain.nc")


def test_regions_in_several_units_hold_the_same_points():
    random = np.random.default_rng(0)
    draws, scale, offset = random.normal(size=(60, 21, 2)), np.array([1e-3, 1.8]), np.array([0, 32])
    regions = cp4gen.CP4Gen(k=2).calibrate(draws[:, 1:], draws[:, 0]).predict(draws[:, 1:])
    rescaled, points = regions.rescaled(scale, offset), 2 * random.normal(size=(60, 50, 2))
    np.testing.assert_array_equal(
        rescaled.contains(points * scale + offset), regions.contains(points)
    )
    np.testing.assert_allclose(rescaled.volume(), regions.volume() * scale.prod(), rtol=1e-6)


def test_methods_that_need_joint_samples_refuse_quantiles(terminal, files):
    FORECAST.quantile([0.1, 0.5, 0.9], "member").to_netcdf("q.nc")
    for words in (
        ["calibrate", "q.nc", "--observations", "gauge.csv", "-o", "q.npz"],
        ["predict", "model.npz", "q.nc"],
    ):
        assert "needs joint samples" in terminal.error(*words)


def test_cases_with_no_labels_keep_their_positions(terminal, files):
    ensembles = FORECAST.to_numpy()[:4].copy()
    ensembles[1] = np.nan
    np.save("new.npy", ensembles)
    cases = terminal.json("predict", "model.npz", "new.npy")["cases"]
    assert [case["labels"] for case in cases] == [{"case": 0}, {"case": 2}, {"case": 3}]
    assert "Left out 1 of 4 cases" in terminal.err


EVALUATE = ("evaluate", "model.npz", "y2022.npz")
CLASSIFY = ("classify", "--calibration", "p.csv", "--test", "p.csv")


@pytest.mark.parametrize(
    ("words", "name"),
    [
        (("calibrate", "y2022.npz", *PCP, "-o"), "y2021.npz"),
        (("predict", "model.npz", "past.nc", "-o"), "gauge.csv"),
        (("predict", "model.npz", "past.nc", "-o"), "notes.json"),
        ((*EVALUATE, "--online", "-o"), "y2021.npz"),
        ((*EVALUATE, "--report"), "index.html"),
        (("backtest", "past.nc", "--observations", "gauge.csv", *PCP, "-o"), "y2021.npz"),
        ((*CLASSIFY, "-o"), "gauge.csv"),
    ],
)
def test_an_output_replaces_only_its_own_kind(terminal, files, words, name):
    path = Path(name)
    Path("p.csv").write_text("a,b,label\n" + "0.75,0.25,a\n0.5,0.5,b\n" * 6)
    if not path.exists():
        path.write_text('{"mine": "<html>"}')
    before = path.read_bytes()
    assert "--force" in terminal.error(*words, name) and path.read_bytes() == before
    terminal(*words, name, "--force")
    assert path.read_bytes() != before
    terminal(*words, name)
    path.write_bytes(b"")
    terminal(*words, name)
    assert path.stat().st_size


@pytest.mark.parametrize("name", ["table.csv", "table.md", "table.tex"])
def test_a_table_of_results_replaces_only_another(terminal, files, name):
    terminal("run", "--dataset", "y2021.npz", *PCP, "--output_saving_path", "runs")
    words = ("summarise", "--results_path", "runs", "-o", name)
    Path(name).write_text("my own words")
    assert "--force" in terminal.error(*words) and Path(name).read_text() == "my own words"
    terminal(*words, "--force")
    terminal(*words)
    assert "PCP" in Path(name).read_text()
