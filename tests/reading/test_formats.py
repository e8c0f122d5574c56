"""GRIB, Zarr, gzip, xlsx and folders of many files, against the arrays that they hold."""

import gzip
import shutil

import eccodes
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from cp4gen.core import limits
from cp4gen.reading.ensemble_files import read_ensembles
from cp4gen.reading.gridded import open_gridded
from helpers.forecasts import temperature, write_csv

FORECAST, TRUTH = temperature(cases=12)
TABLE = FORECAST.to_pandas().add_prefix("m").assign(obs=TRUTH.values).reset_index()


def check(cases):
    np.testing.assert_allclose(cases.ensembles[:, :, 0], FORECAST)
    np.testing.assert_allclose(cases.observations[:, 0], TRUTH)
    np.testing.assert_array_equal(cases.times(), TRUTH.time)


def test_gzip(tmp_path):
    path = write_csv(tmp_path / "a.csv.gz", TABLE)
    assert gzip.decompress(path.read_bytes()).startswith(b"time,")
    check(read_ensembles(tmp_path))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match=r"a\.csv\.gz: not a complete gzip file"):
        read_ensembles(tmp_path)


def test_a_workbook_with_a_title_and_several_sheets(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx", engine="xlsxwriter") as book:
        pd.DataFrame({"About": ["Issued daily"]}).to_excel(book, sheet_name="Notes", index=False)
        TABLE.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        book.sheets["Data"].write(0, 0, "Temperature")
    check(read_ensembles(tmp_path / "a.xlsx"))
    with pd.ExcelWriter(tmp_path / "a.xlsx", engine="xlsxwriter") as book:
        TABLE.assign(obs=0).to_excel(book, sheet_name="Old", index=False)
        TABLE.to_excel(book, sheet_name="New", index=False)
    with pytest.raises(ValueError, match="the sheets 'Old', 'New'"):
        read_ensembles(tmp_path / "a.xlsx")
    check(read_ensembles(tmp_path / "a.xlsx", select={"sheet": "new"}))


def test_many_small_files_keep_their_own_habits_and_faults(tmp_path):
    for number in range(6):
        write_csv(tmp_path / f"{number}.csv", TABLE.iloc[2 * number : 2 * number + 2])
    check(read_ensembles(tmp_path))
    odd = tmp_path / "3.csv"
    clean = odd.read_text()
    for text in (clean.strip(), clean.replace("\n", "\r\n"), "A title\n" + clean, "\ufeff" + clean):
        odd.write_bytes(text.encode())
        check(read_ensembles(tmp_path))
    odd.write_text(clean + "Total" + ",1.5" * 11 + "\n")
    with pytest.warns(UserWarning, match=r"3\.csv: left out the closing row"):
        check(read_ensembles(tmp_path))
    odd.write_text(clean[:-60])
    with pytest.raises(ValueError, match=r"3\.csv: the last line"):
        read_ensembles(tmp_path)
    odd.write_text(clean.replace(f"{TABLE.m2[6]}", "oops"))
    with pytest.raises(ValueError, match=r"3\.csv: column 'm2' must hold numbers"):
        read_ensembles(tmp_path)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_zarr_in_the_layout_of_weatherbench(tmp_path):
    times = pd.date_range("2020-01-01", periods=20, freq="6h")
    places = {"level": [500, 850], "longitude": [0.0, 120.0, 240.0], "latitude": [-30.0, 30.0]}
    values = np.random.default_rng(0).normal(size=(20, 2, 3, 2))
    truth = xr.DataArray(
        values, {"time": times, **places}, name="temperature", attrs={"units": "K"}
    )
    leads = xr.DataArray(pd.to_timedelta(["6h", "24h"]), dims="prediction_timedelta")
    forecast = xr.concat([truth.shift(time=-1), truth.shift(time=-4)], leads)[:, :16:2]
    forecast.expand_dims(number=[1, 2, 3]).to_dataset().to_zarr(tmp_path / "ens.zarr")
    truth.to_dataset().to_zarr(tmp_path / "era5.zarr", consolidated=False)
    cases = read_ensembles(tmp_path / "ens.zarr", tmp_path / "era5.zarr", select={"level": 850})
    assert cases.ensembles.shape == (48, 3, 2)
    np.testing.assert_array_equal(cases.observations, cases.ensembles[:, 0])
    assert (cases.known - cases.times() == np.timedelta64(24, "h")).all()
    labels = cases.labels_of_values()
    dims = cases.schema.dimensions["temperature"][1:]
    index = pd.MultiIndex.from_arrays([labels[dim].ravel() for dim in dims], names=dims)
    again = pd.Series(cases.observations.ravel(), index).to_xarray()
    np.testing.assert_array_equal(again, forecast.sel(level=[850]))
    with open_gridded(tmp_path / "ens.zarr", select={"level": 500}) as (dataset, schema):
        assert not dataset["temperature"].variable._in_memory and dataset.sizes["level"] == 1
        assert (schema.start, schema.lead, schema.members) == ("time", leads.dims[0], ("number",))
        assert schema.places == ("latitude", "longitude")


def test_a_long_record_of_observations_is_read_only_where_it_is_needed(monkeypatch):
    record = TRUTH.reindex(time=pd.date_range("1980-01-01", "2024-12-31"), fill_value=10.0)
    monkeypatch.setattr(limits, "MAX_VALUES", 1000)
    check(read_ensembles(FORECAST.expand_dims(lat=[5.0]), record.expand_dims(lat=[4.0, 5.0, 6.0])))


def test_grib_with_a_control_run_and_variables_at_two_heights(tmp_path):
    with (tmp_path / "a.grib2").open("wb") as file:
        for name, number, step in np.ndindex(2, 3, 2):
            message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
            keys = {"productDefinitionTemplateNumber": 1, "shortName": ("2t", "10u")[name]}
            keys |= {"typeOfProcessedData": 4 if number else 3, "number": number, "step": 24 * step}
            eccodes.codes_set_key_vals(message, keys)
            size = eccodes.codes_get_size(message, "values")
            eccodes.codes_set_values(message, np.full(size, 100.0 * name + 10 * step + number))
            eccodes.codes_write(message, file)
            eccodes.codes_release(message)
    cases = read_ensembles(tmp_path, need_observations=False)
    assert cases.ensembles[0].tolist() == np.add.outer([0, 1, 2], [0, 10, 100, 110]).tolist()
    assert [path.name for path in tmp_path.iterdir()] == ["a.grib2"]
    whole = (tmp_path / "a.grib2").read_bytes()
    for content in (whole[:-30], b"<html>"):
        (tmp_path / "a.grib2").write_bytes(content)
        with pytest.raises(ValueError, match=r"a\.grib2: not a complete GRIB file"):
            read_ensembles(tmp_path, need_observations=False)


def messages(path):
    with path.open("rb") as file:
        while (message := eccodes.codes_grib_new_from_file(file)) is not None:
            yield message
            eccodes.codes_release(message)


def test_published_era5_members(ensembles_path, tmp_path):
    path = shutil.copy(ensembles_path / "grib" / "era5-levels-members.grib", tmp_path)
    select = {"isobaricInhPa": 850, "latitude": 90, "longitude": 0}
    cases = read_ensembles(path, variable="t", select=select, need_observations=False)
    expected = [
        eccodes.codes_get_values(message)[0]
        for message in messages(tmp_path / "era5-levels-members.grib")
        if [eccodes.codes_get(message, key) for key in ("shortName", "level")] == ["t", 850]
    ]
    np.testing.assert_allclose(np.sort(cases.ensembles, None), np.sort(expected), rtol=1e-6)
    assert cases.ensembles.shape == (4, 10, 1) and len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    ("name", "members"), [("forecast_monthly_ukmo.grib", 28), ("ncep-seasonal-monthly.grib", 124)]
)
def test_published_seasonal_means_are_for_their_verifying_month(ensembles_path, name, members):
    path = ensembles_path / "grib" / name
    months = {
        np.float32(eccodes.codes_get_values(message)[0]): eccodes.codes_get(
            message, "verifyingMonth"
        )
        for message in messages(path)
    }
    times = pd.date_range("2015-01-01", "2022-12-01", freq="MS")
    with open_gridded(path) as (dataset, _):
        corner = {name: dataset[name].item(0) for name in ("latitude", "longitude")}
    truth = pd.Series(100.0 * times.year + times.month, times)
    sources = [path]
    if members == 28:
        sources.append(xr.open_dataset(path, engine="cfgrib", indexpath="", decode_timedelta=True))
    for source in sources:
        cases = read_ensembles(source, truth, select=corner)
        assert cases.ensembles.shape[1:] == (members, 3)
        expected = np.vectorize(months.get)(cases.ensembles.astype("f4"))
        np.testing.assert_array_equal(cases.observations, np.median(expected, axis=1))


def test_published_flusight_quantiles(ensembles_path):
    folder = ensembles_path / "flusight_quantiles"
    truth = ensembles_path / "flusight_hubverse" / "target-hospital-admissions.csv"
    cases = read_ensembles(folder, truth, select={"location": "US"})
    rows = pd.concat(pd.read_csv(path, dtype={"location": str}) for path in folder.iterdir())
    rows = rows.merge(
        pd.read_csv(truth), left_on=["target_end_date", "location"], right_on=["date", "location"]
    )
    rows = rows.query("location == 'US'").sort_values(
        ["reference_date", "output_type_id", "horizon"]
    )
    np.testing.assert_array_equal(cases.ensembles.ravel(), rows.value_x)
    np.testing.assert_array_equal(
        cases.observations, rows.value_y.to_numpy().reshape(-1, 23, 4)[:, 0]
    )
    np.testing.assert_array_equal(cases.levels, np.unique(rows.output_type_id))
