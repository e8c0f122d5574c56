"""Units, values that stand for none, and what a predictor asks of new cases."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import cp4gen
from cp4gen.reading.ensemble_files import read_ensembles
from cp4gen.reading.expected import Expected
from cp4gen.reading.given import as_cases
from cp4gen.reading.missing import fill_values
from cp4gen.reading.units import conversion
from helpers.forecasts import in_units, temperature, write_csv

FORECAST, TRUTH = temperature()


@pytest.mark.parametrize(
    ("source", "target", "value", "expected"),
    [
        ("degC", "K", 0, 273.15),
        ("deg F", "degrees_Celsius", 212, 100),
        ("m of water equivalent", "mm", 1, 1000),
        ("kg m-2 s-1", "mm/day", 1, 86_400),
        ("mm", "kg m**-2", 3, 3),
        ("cfs", "m3 s-1", 1, 0.3048**3),
        ("people", "people", 5, 5),
        ("", "K", 5, 5),
    ],
)
def test_conversions(source, target, value, expected):
    scale, offset = conversion(source, target)
    assert scale * value + offset == pytest.approx(expected, rel=1e-12)


def test_observations_take_the_forecasts_units():
    cases = read_ensembles(in_units(FORECAST, "K", offset=273.15), TRUTH)
    np.testing.assert_allclose(cases.observations[:, 0], TRUTH + 273.15)
    assert "Converted the observations from 'degC' to 'K'." in cases.notes
    assert cases.schema.units_of(1) == ("K",)


@pytest.mark.parametrize(("units", "cause"), [("mm", "cannot be converted"), ("K", "agree only")])
def test_units_that_do_not_fit_are_refused(units, cause):
    with pytest.raises(ValueError, match=cause):
        read_ensembles(FORECAST, in_units(TRUTH, units))
    cases = read_ensembles(FORECAST, in_units(TRUTH, units), roles={"units": "unused"})
    np.testing.assert_array_equal(cases.observations[:, 0], TRUTH)


def test_files_in_different_units_are_joined_in_one(tmp_path):
    in_units(FORECAST[:30], "mm").to_netcdf(tmp_path / "a.nc")
    in_units(FORECAST[25:], "m", 1e-3).to_netcdf(tmp_path / "b.nc")
    cases = read_ensembles(tmp_path, [in_units(TRUTH[:9], "cm", 0.1), in_units(TRUTH[9:], "mm")])
    np.testing.assert_allclose(cases.ensembles[:, :, 0], FORECAST)
    np.testing.assert_allclose(cases.observations[:, 0], TRUTH)
    cases = read_ensembles(FORECAST.drop_attrs(), [TRUTH[:9], in_units(TRUTH[9:], "K", 1, 273.15)])
    np.testing.assert_allclose(cases.observations[:, 0], TRUTH)


def test_tables_declare_units_in_a_column_a_row_or_a_heading(tmp_path):
    long = (FORECAST + 273.15).to_series().reset_index()
    seen = TRUTH.to_series().reset_index()
    with_row = tmp_path / "row.csv"
    with_row.write_text(seen.to_csv(index=False).replace("\n", "\n,degC\n", 1))
    for truth, name in [
        (seen.assign(unit="degC"), None),
        (with_row, None),
        (seen.rename(columns={"t2m": "screen (°C)"}), "screen (°C)"),
    ]:
        cases = read_ensembles(long.assign(units="K"), truth, observed=name)
        np.testing.assert_allclose(cases.observations[:, 0], TRUTH + 273.15)


@pytest.mark.parametrize(
    ("attributes", "encoding"),
    [
        ({"valid_range": [-50.0, 50.0]}, {}),
        ({"valid_min": -50.0}, {}),
        (
            {"valid_range": np.int16([-5000, 5000])},
            {"scale_factor": 0.01, "dtype": "i2", "_FillValue": 32767},
        ),
        (
            {"valid_range": [-50.0, 50.0]},
            {"scale_factor": 0.01, "dtype": "i2", "_FillValue": 32767},
        ),
    ],
)
def test_a_value_outside_the_valid_range_is_missing(tmp_path, attributes, encoding):
    truth = TRUTH.where(TRUTH.time != TRUTH.time[3], -61.5).assign_attrs(attributes)
    truth.to_netcdf(tmp_path / "a.nc", encoding={"t2m": encoding})
    cases = read_ensembles(FORECAST, tmp_path / "a.nc")
    np.testing.assert_allclose(cases.observations[:, 0], np.delete(TRUTH.values, 3), atol=0.006)


@pytest.mark.parametrize("code", [-999, -99.9, 9999, 1e20, -32768, -1234, 5000])
@pytest.mark.parametrize("form", ["npz", "csv", "nc"])
def test_a_value_that_recurs_far_outside_the_others_is_missing(tmp_path, code, form):
    gaps = np.arange(60) % 7 == 0
    truth, path = TRUTH.where(~gaps, code), tmp_path / f"a.{form}"
    if form == "npz":
        np.savez(path, ensembles=FORECAST, observations=truth.astype("f4"))
    elif form == "csv":
        write_csv(path, FORECAST.to_pandas().assign(obs=truth.values).reset_index())
    else:
        xr.Dataset({"t2m": FORECAST, "obs": truth}).to_netcdf(path)
    with pytest.warns(UserWarning, match="as missing"):
        cases = read_ensembles(path)
    np.testing.assert_allclose(cases.observations[:, 0], TRUTH[~gaps], rtol=1e-6)


def test_real_extremes_are_kept():
    random = np.random.default_rng(0)
    samples = [
        np.where(random.uniform(size=500) < 0.9, 0, random.gamma(0.5, 10, 500)),
        np.minimum(random.uniform(50, 12_000, 500), 9999).round(),
        np.repeat([*random.gamma(2, size=100), 1234.567], 14),
        random.normal(0, 2000, 5000).round().clip(-999),
        np.array([0, 0, 1, 2, 99]),
        *(random.negative_binomial(1, 0.05, size=100) for _ in range(300)),
        *(random.standard_cauchy(200) for _ in range(300)),
    ]
    assert all(fill_values(values, "") is None for values in samples)


def test_no_published_value_is_taken_for_a_fill_value(ensembles_path):
    for path in ensembles_path.glob("*.npz"):
        with warnings.catch_warnings(), np.load(path) as file:
            warnings.simplefilter("error")
            np.testing.assert_array_equal(read_ensembles(path).ensembles, file["ensembles"])


def conform(calibration, new):
    stored = Expected.of(as_cases(calibration)).stored()
    return Expected.restored(stored).conform(as_cases(new), axis_is_known=True)


def by_lead(name, leads):
    return FORECAST.expand_dims({name: leads}).copy(
        data=np.stack([FORECAST + i for i in range(len(leads))])
    )


def test_new_cases_are_converted_to_the_calibrations_units():
    cases = conform(FORECAST, in_units(FORECAST, "degF", 1.8, 32))
    np.testing.assert_allclose(cases.ensembles[:, :, 0], FORECAST)
    np.testing.assert_allclose(np.ravel(cases.to_source), [1.8, 32])
    with pytest.raises(ValueError, match="'mm' cannot be converted to 'degC'"):
        conform(FORECAST, in_units(FORECAST, "mm"))


def test_another_variable_is_refused_also_where_the_coordinates_are_leads():
    forecast = by_lead("lead_days", [1, 2])
    with pytest.raises(ValueError, match="calibrated on 't2m', and these ensembles are of 'tp'"):
        conform(forecast, forecast.rename("tp"))
    table = forecast.to_series().reset_index(name="value")
    with pytest.raises(ValueError, match=r"'flu'.*'covid'"):
        conform(table.assign(target="flu"), table.assign(target="covid"))
    assert len(conform(forecast, forecast.rename(None))) == 60


def test_leads_are_compared_as_durations():
    cases = conform(by_lead("lead_days", [1, 2]), by_lead("step", pd.to_timedelta(["48h", "24h"])))
    np.testing.assert_allclose(cases.ensembles[:, :, 1], FORECAST)
    hours, days = (by_lead("L", [1, 2]) for _ in range(2))
    hours["L"].attrs = {"standard_name": "forecast_period", "units": "hours"}
    days["L"].attrs = {"standard_name": "forecast_period", "units": "days"}
    with pytest.raises(ValueError, match=r"\(in days\).*\(in hours\)"):
        conform(days, hours)
    each = [
        read_ensembles(by_lead("lead_days", leads), joint="none", need_observations=False)
        for leads in ([1, 2], [2, 9])
    ]
    with pytest.raises(ValueError, match="also have '9'"):
        conform(*each)


def test_other_quantile_levels_are_refused():
    with pytest.raises(
        ValueError, match=r"the quantiles '0\.1', '0\.9', and these are the quantiles"
    ):
        conform(FORECAST.quantile([0.1, 0.9], "member"), FORECAST.quantile([0.2, 0.8], "member"))


def test_missing_members_get_the_warning_that_fewer_members_get():
    draws = np.random.default_rng(0).normal(size=(100, 51, 2))
    model = cp4gen.PCP().calibrate(draws[:, 1:], draws[:, 0])
    draws[:, 4:] = np.nan
    with pytest.warns(UserWarning, match="3 members and the calibration ones had 50"):
        model.predict(draws[:5, 1:])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        cp4gen.PCP().calibrate(draws[:, 1:], draws[:, 0]).predict(draws[:5, 1:])


def test_tables_with_different_rows_of_units_are_converted(tmp_path):
    for name, rows, units, scale in (("a", slice(30), "mm", 1), ("b", slice(30, 60), "cm", 0.1)):
        text = (scale * FORECAST[rows]).to_series().to_csv()
        (tmp_path / f"{name}.csv").write_text(text.replace("\n", f"\n,,{units}\n", 1))
    cases = read_ensembles(tmp_path, need_observations=False)
    np.testing.assert_allclose(cases.ensembles[:, :, 0], FORECAST)


def test_each_members_column_has_its_own_units(tmp_path):
    (tmp_path / "a.csv").write_text("date,m1,m2\n,mm,cm\n2024-01-01,1.5,2.5\n2024-01-02,3,4\n")
    cases = read_ensembles(tmp_path / "a.csv", need_observations=False)
    assert cases.ensembles[:, :, 0].tolist() == [[1.5, 25], [3, 40]]
