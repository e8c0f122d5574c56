"""Files as other tools write them, and options as users first type them."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from cp4gen.reading.ensemble_files import read_ensembles

RANDOM = np.random.default_rng(0)
ENSEMBLES = RANDOM.normal(size=(6, 4, 2)).round(4)
OBSERVED = RANDOM.normal(size=(6, 2)).round(4)
DATES = pd.date_range("2024-01-29", periods=6)
LONG = pd.DataFrame(
    [(i, j, *ENSEMBLES[i, j]) for i, j in np.ndindex(6, 4)], columns=["case", "member", "x", "y"]
)
SEEN = pd.DataFrame(OBSERVED, columns=["x", "y"])
SHUFFLE = [3, 0, 5, 4, 2, 1]


def check(cases, coordinates=(0, 1)):
    np.testing.assert_array_equal(cases.ensembles, ENSEMBLES[:, :, coordinates])
    np.testing.assert_array_equal(cases.observations, OBSERVED[:, coordinates])


def test_draws_of_all_chains_are_members():
    draws = xr.DataArray(ENSEMBLES[:, :, 0].T.reshape(2, 2, 6), dims=("chain", "draw", "y_dim_0"))
    seen = xr.DataArray(OBSERVED[:, 0], dims="y_dim_0")
    check(read_ensembles(draws, seen), [0])
    check(read_ensembles(draws.to_series(), seen.to_series()), [0])


def test_joint_may_name_the_variables():
    for source in (
        LONG,
        LONG.melt(["case", "member"]),
        LONG.set_index(["case", "member"]).to_xarray(),
    ):
        check(read_ensembles(source, SEEN, joint="y,x"), [1, 0])
        check(read_ensembles(source, SEEN, joint="y"), [1])


@pytest.mark.parametrize("asked", ["72h,24h", "3d,1 day"])
def test_leads_are_selected_in_any_unit(tmp_path, asked):
    steps = pd.to_timedelta([24, 30, 72], unit="h")
    values = xr.DataArray(np.ones((4, 1)) * [1, 2, 3], {"step": steps}, ("number", "step"))
    values.to_netcdf(tmp_path / "a.nc")
    for source in (tmp_path / "a.nc", values.to_series()):
        cases = read_ensembles(source, select={"step": asked}, need_observations=False)
        assert cases.ensembles[0, 0].tolist() == [3, 1]
    with pytest.raises(ValueError, match=r"'24', '30', '72' \(in hours\)"):
        read_ensembles(tmp_path / "a.nc", select={"step": "2d"})


def test_one_forecast_without_an_axis_of_cases(tmp_path):
    path = tmp_path / "today.npz"
    np.savez(path, ensembles=ENSEMBLES[0], obs=OBSERVED[0], dim_names=["x", "y"], time="2024-01-29")
    cases = read_ensembles(path, group="season")
    np.testing.assert_array_equal(cases.ensembles, ENSEMBLES[:1])
    np.testing.assert_array_equal(cases.observations, OBSERVED[:1])
    assert cases.groups.tolist() == ["DJF"]
    np.savez(path, ensembles=ENSEMBLES[0, :, 0])
    cases = read_ensembles(path, need_observations=False)
    np.testing.assert_array_equal(cases.ensembles, ENSEMBLES[:1, :, :1])


def test_observed_columns_follow_the_coordinates_of_an_npz(tmp_path):
    np.savez(tmp_path / "a.npz", ensembles=ENSEMBLES, dim_names=["rain", "tmin"])
    with pytest.raises(ValueError, match="'rain', 'tmin' with `observed` in that order"):
        read_ensembles(tmp_path / "a.npz", SEEN[["y", "x"]])
    check(read_ensembles(tmp_path / "a.npz", SEEN[["y", "x"]], observed="x,y"))


@pytest.mark.parametrize("index", [False, True])
def test_row_numbers_never_replace_ids_of_another_name(tmp_path, index):
    seen = SEEN.rename_axis("id").iloc[SHUFFLE].reset_index()
    seen.to_csv(tmp_path / "seen.csv", index=index)
    with pytest.raises(ValueError, match=r"no label 'case'.*they have 'id'"):
        read_ensembles(LONG, tmp_path / "seen.csv")
    check(read_ensembles(LONG.rename(columns={"case": "id"}), tmp_path / "seen.csv"))


@pytest.mark.parametrize("index", [range(1, 7), [14, 2, 9, 0, 31, 5]])
def test_cases_numbered_in_two_ways_are_refused(index):
    for forecasts in (LONG.drop(columns="y"), pd.DataFrame(ENSEMBLES[:, :, 0])):
        with pytest.raises(ValueError, match="number them alike"):
            read_ensembles(forecasts, SEEN[["x"]].set_axis(index))


def test_a_sample_column_beside_numbered_columns_is_unclear():
    table = pd.DataFrame(ENSEMBLES[:, :, 0]).add_prefix("pred_")
    table = table.assign(sample_id=range(6), y_true=OBSERVED[:, 0])
    with pytest.raises(ValueError, match="rows of 'sample_id' or the columns 'pred_0'"):
        read_ensembles(table)
    check(read_ensembles(table, member="pred"), [0])


def test_each_prefix_is_a_variable():
    table = pd.DataFrame({f"{'xY'[k]}_{j}": ENSEMBLES[:, j, k] for j, k in np.ndindex(4, 2)})
    check(read_ensembles(table, SEEN, member="x,y"))


def test_dates_in_three_columns():
    seen = SEEN.assign(Year=DATES.year, Month=DATES.month, Day=DATES.day).iloc[SHUFFLE]
    check(read_ensembles(LONG.assign(date=DATES[LONG.case]).drop(columns="case"), seen))


def test_places_as_two_files_give_them():
    values = xr.DataArray(
        ENSEMBLES, {"time": DATES, "latitude": [46.9, 47.1]}, ("time", "member", "latitude")
    )
    seen = xr.DataArray(OBSERVED, {"time": DATES, "lat": [46.9, 47.1]}).isel(lat=[1, 0])
    check(read_ensembles(values, seen, joint="lat"))
    values = values.assign_coords(station=("latitude", ["Bern", "Graz"]))
    seen = seen.assign_coords(
        station=("lat", ["\uff27\uff32\uff21\uff3a", "bern"]), lat=[47.1, 46.95]
    )
    cases = read_ensembles(values, seen, joint="none")
    np.testing.assert_array_equal(cases.observations, OBSERVED.reshape(12, 1))


def test_selecting_the_samples_of_a_hubverse_file_changes_nothing():
    table = LONG.rename(columns={"member": "output_type_id"}).assign(output_type="sample")
    check(read_ensembles(table, SEEN, select={"output_type": "sample"}))


def test_a_shared_label_of_fractions_goes_before_row_numbers():
    table = LONG.assign(t=LONG.case / 10).drop(columns="case")
    check(
        read_ensembles(table, SEEN.assign(t=np.arange(6) / 10).iloc[SHUFFLE].reset_index(drop=True))
    )


def test_labels_that_a_netcdf_file_keeps_as_variables(tmp_path):
    labels = {"time": ("n", DATES), "station_id": ("s", [7, 11])}
    xr.Dataset({"x": (("n", "member", "s"), ENSEMBLES), **labels}).to_netcdf(tmp_path / "a.nc")
    seen = xr.Dataset({"x": (("n", "s"), OBSERVED), **labels}).isel(n=SHUFFLE, s=[1, 0])
    check(read_ensembles(tmp_path / "a.nc", seen, joint="station_id"))


def test_forecasts_that_are_named_like_labels_or_observations():
    names = {"x": "lat", "y": "lon"}
    check(read_ensembles(LONG.rename(columns=names), SEEN.rename(columns=names)))
    table, seen = (side.rename(columns={"x": "actual_loss"}) for side in (LONG, SEEN))
    with pytest.raises(ValueError, match="'actual_loss' is named like an observation"):
        read_ensembles(table, seen)
    check(read_ensembles(table, seen, variable="actual_loss,y"))


def test_numbered_files_of_one_case_each(tmp_path):
    for case, rows in LONG.groupby("case"):
        rows.drop(columns="case").to_csv(tmp_path / f"day{case + 7}.csv", index=False)
    check(read_ensembles(tmp_path, SEEN))
    check(read_ensembles(sorted(tmp_path.iterdir()), SEEN))


def test_npz_files_with_different_numbers_of_members(tmp_path):
    for name, part in (("a", ENSEMBLES[:2, :3]), ("b", ENSEMBLES[2:])):
        np.savez(tmp_path / name, ensembles=part, confidence=part[:, :, 0])
    cases = read_ensembles(tmp_path, need_observations=False)
    expected = ENSEMBLES.copy()
    expected[:2, 3] = np.nan
    np.testing.assert_array_equal(cases.ensembles, expected)
    np.testing.assert_array_equal(cases.confidence, expected[:, :, 0])
    with pytest.raises(ValueError, match=r"a\.npz: npz and npy files cannot be joined"):
        read_ensembles(LONG, tmp_path / "a.npz")


def test_members_that_are_numbered_on_from_case_to_case():
    table = LONG.assign(member=range(24), name=[f"n{case}" for case in LONG.case])
    check(read_ensembles(table.drop(columns="case"), SEEN.assign(name=table.name.unique())))
