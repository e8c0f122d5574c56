"""npz, npy and NetCDF files, and the published files against their prepared arrays."""

import zipfile

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from cp4gen.reading.ensemble_files import read_ensembles

RANDOM = np.random.default_rng(0)
ENSEMBLES = RANDOM.normal(size=(6, 4, 2))
OBSERVED = RANDOM.normal(size=(6, 2))
TIMES = np.arange("2024-02-25", "2024-03-02", dtype="datetime64[D]")
NAMES = ("rain", "tmin")


def save(path, **arrays):
    np.savez(path, **arrays)
    return path


def check(cases):
    np.testing.assert_array_equal(cases.ensembles, ENSEMBLES)
    np.testing.assert_array_equal(cases.observations, OBSERVED)


def test_npz_with_everything(tmp_path):
    path = save(
        tmp_path / "a.npz",
        ensembles=ENSEMBLES,
        observations=OBSERVED,
        time=TIMES,
        dim_names=NAMES,
        group=list("aabbcc"),
        confidence=ENSEMBLES[:, :, 0],
    )
    cases = read_ensembles(path)
    check(cases)
    assert (cases.coordinates, cases.groups) == (NAMES, None)
    np.testing.assert_array_equal(cases.labels["time"], TIMES)
    np.testing.assert_array_equal(cases.confidence, ENSEMBLES[:, :, 0])
    assert read_ensembles(path, group="group").groups.tolist() == list("aabbcc")
    assert read_ensembles(path, group="season").groups.tolist() == ["DJF"] * 5 + ["MAM"]
    part = read_ensembles(path, select={"group": "b", "dim_names": "tmin"})
    np.testing.assert_array_equal(part.ensembles, ENSEMBLES[2:4, :, 1:])
    np.testing.assert_array_equal(part.observations, OBSERVED[2:4, 1:])


@pytest.mark.parametrize(
    "names", [("samples", "y"), ("Forecast", "obs"), ("y_hat", "y_true"), ("x", "truth")]
)
def test_other_obvious_keys(tmp_path, names):
    check(
        read_ensembles(
            save(tmp_path / "a.npz", **dict(zip(names, (ENSEMBLES, OBSERVED), strict=True)))
        )
    )


def test_unclear_keys_list_the_choices(tmp_path):
    path = save(tmp_path / "a.npz", a=ENSEMBLES, b=ENSEMBLES + 1, c=OBSERVED)
    with pytest.raises(ValueError, match=r"`variable`; the choices are 'a' \(6, 4, 2\), 'b'"):
        read_ensembles(path)
    check(read_ensembles(path, variable="a", observed="c"))


def test_npy_with_the_members_first(tmp_path):
    np.save(tmp_path / "a.npy", ENSEMBLES.transpose(1, 0, 2))
    np.save(tmp_path / "b.npy", OBSERVED)
    with pytest.raises(ValueError, match=r"\(4, 6, 2\).*\(6, 2\).*`member`"):
        read_ensembles(tmp_path / "a.npy", tmp_path / "b.npy")
    for member in (0, "0"):
        check(read_ensembles(tmp_path / "a.npy", tmp_path / "b.npy", member=member))


def test_one_coordinate_and_a_nan_observation(tmp_path):
    seen = np.where(np.arange(6) == 2, np.nan, OBSERVED[:, 0])
    path = save(tmp_path / "a.npz", ensembles=ENSEMBLES[:, :, 0], observations=seen)
    cases = read_ensembles(path)
    assert (cases.ensembles.shape, cases.unmatched) == ((5, 4, 1), 1)
    assert cases.notes == ("Left out 1 of 6 cases with no observation (the first: case 2).",)
    assert len(read_ensembles(path, need_observations=False)) == 6


def test_several_npz_are_joined_by_coordinate_name(tmp_path):
    a = save(
        tmp_path / "a.npz",
        ensembles=ENSEMBLES[:2],
        observations=OBSERVED[:2],
        dim_names=NAMES,
        time=TIMES[:2],
    )
    b = save(
        tmp_path / "b.npz",
        ensembles=ENSEMBLES[2:, :, ::-1],
        observations=OBSERVED[2:, ::-1],
        dim_names=NAMES[::-1],
        time=TIMES[2:].astype(str),
    )
    check(read_ensembles([a, b]))
    np.testing.assert_array_equal(read_ensembles([a, b]).labels["time"], TIMES)
    c = save(tmp_path / "c.npz", ensembles=ENSEMBLES, dim_names=("rain", "wind"))
    with pytest.raises(ValueError, match="different coordinates"):
        read_ensembles([a, c])


@pytest.mark.parametrize("names", [{}, {"dim_names": NAMES}])
def test_npz_observations_are_matched_by_time(tmp_path, names):
    path = save(tmp_path / "a.npz", ensembles=ENSEMBLES, time=TIMES, **names)
    check(
        read_ensembles(
            path, save(tmp_path / "b.npz", obs=OBSERVED[::-1], time=TIMES[::-1], **names)
        )
    )
    check(read_ensembles(path, save(tmp_path / "b.npz", obs=OBSERVED[::-1], date=TIMES[::-1])))
    table = pd.DataFrame({"date": TIMES, "tmin": OBSERVED[:, 1], "rain": OBSERVED[:, 0]}).iloc[::-1]
    check(read_ensembles(path, table, observed=None if names else NAMES))


def dataset():
    variables = {name: (("time", "number"), ENSEMBLES[:, :, k]) for k, name in enumerate(NAMES)}
    variables |= {f"{name}_obs": ("time", OBSERVED[:, k]) for k, name in enumerate(NAMES)}
    return xr.Dataset(
        variables, {"time": TIMES.astype("datetime64[ns]"), "number": range(4), "height": 2.0}
    )


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT"])
def test_netcdf_in_any_order(tmp_path, kind):
    shuffled = dataset().isel(time=[3, 1, 0, 5, 4, 2], number=[2, 0, 3, 1]).transpose()
    shuffled[sorted(shuffled, reverse=True)].to_netcdf(tmp_path / "a.nc", format=kind)
    cases = read_ensembles(tmp_path / "a.nc")
    check(cases)
    assert cases.coordinates == NAMES


@pytest.mark.parametrize("by", ["time", "number", "variable"])
def test_a_netcdf_file_for_each_start_member_or_variable(tmp_path, by):
    data = dataset()[list(NAMES)]
    parts = (
        [data[[n]] for n in NAMES]
        if by == "variable"
        else [data.isel({by: i}) for i in range(data.sizes[by])]
    )
    for number, part in enumerate(parts):
        part.to_netcdf(tmp_path / f"{number}.nc")
    dataset()[["rain_obs", "tmin_obs"]].to_netcdf(tmp_path / "observed.nc")
    check(read_ensembles(tmp_path))
    check(read_ensembles(sorted(tmp_path.iterdir()), tmp_path / "observed.nc"))


def hindcasts(starts=None):
    lead = xr.Variable(
        "L", np.float32([0.5, 1.5, 4.1]), {"units": "days", "standard_name": "forecast_period"}
    )
    member = xr.Variable("M", [1.0, 2.0], {"standard_name": "realization"})
    starts = TIMES.astype("datetime64[ns]") if starts is None else starts
    start = xr.Variable("S", starts, {"standard_name": "forecast_reference_time"})
    return xr.DataArray(
        np.ones((6, 2, 3)), {"S": start, "M": member, "L": lead}, ("S", "M", "L"), name="X"
    )


def days(times=None):
    times = pd.date_range("2024-02-25", periods=20) if times is None else times
    return xr.Dataset(
        {"x": ("time", np.arange(20.0)), "other": ("time", np.zeros(20))}, {"time": times}
    )


def test_valid_time_from_cf_attributes(tmp_path):
    hindcasts().to_netcdf(tmp_path / "a.nc")
    days().to_netcdf(tmp_path / "b.nc")
    cases = read_ensembles(tmp_path / "a.nc", tmp_path / "b.nc", select={"L": "4.1,0.5"})
    assert cases.coordinates == ("L=4.1", "L=0.5")
    np.testing.assert_array_equal(cases.observations, np.add.outer(range(6), [4, 0]))


def test_leads_are_added_in_the_models_calendar(tmp_path):
    times = xr.date_range("2024-02-25", periods=20, calendar="noleap", use_cftime=True)
    hindcasts(times[:6].to_numpy()).to_netcdf(tmp_path / "a.nc")
    cases = read_ensembles(tmp_path / "a.nc", days(times))
    np.testing.assert_array_equal(cases.observations, np.add.outer(range(6), [0, 1, 4]))


def test_a_forecast_and_an_analysis_as_converted_from_grib(tmp_path):
    forecast = (
        hindcasts()
        .rename(S="time", M="number", L="step")
        .assign_coords(step=pd.to_timedelta([24, 48, 72], unit="h"))
    )
    forecast = forecast.assign_coords(valid_time=forecast.time + forecast.step)
    analysis = days().assign_coords(step=pd.Timedelta(0), number=0, valid_time=days().time)
    forecast.to_netcdf(tmp_path / "a.nc")
    for source in (forecast, tmp_path / "a.nc"):
        cases = read_ensembles(source, analysis, select={"step": "1,3", "time": "2024-02-26"})
        assert (cases.coordinates, cases.observations.tolist()) == (("step=1", "step=3"), [[2, 4]])


def test_observations_laid_out_by_start_and_lead():
    data = hindcasts().to_dataset().assign(observed=(("L", "S"), np.arange(18.0).reshape(3, 6)))
    np.testing.assert_array_equal(read_ensembles(data).observations, data.observed.T)


@pytest.mark.parametrize("declared", [None, -999.0])
def test_fill_values_and_unwritten_values_are_missing(tmp_path, declared):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("case", 2)
        file.createDimension("member", 3)
        file.createVariable("x", "f4", ("case", "member"), fill_value=declared)[:, :2] = 1.5
    cases = read_ensembles(tmp_path / "a.nc", need_observations=False)
    np.testing.assert_array_equal(cases.ensembles[:, :, 0], [[1.5, 1.5, np.nan]] * 2)


def test_netcdf_choices_are_listed():
    with pytest.raises(ValueError, match="`member`: 'time', 'run'"):
        read_ensembles(dataset().rename(number="run"))
    check(read_ensembles(dataset().rename(number="run"), member="RUN"))
    with pytest.raises(ValueError, match=r"`observed`; the choices are 'a', 'other'"):
        read_ensembles(hindcasts(), days().rename(x="a"))
    with pytest.raises(ValueError, match=r"no label '7'; it has '0\.5', '1\.5', '4\.1'"):
        read_ensembles(hindcasts(), days(), select={"L": "0.5,7"})


def test_size_limits_are_read_from_the_headers(tmp_path):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**7, 1000, 10)}
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.write(tmp_path / "a.npy", "ensembles.npy")
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for name, size in {"time": 60_000, "member": 1000, "lead": 10}.items():
            file.createDimension(name, size)
        file.createVariable("x", "f8", ("time", "member", "lead"), chunksizes=(10, 10, 10))[3] = 1.0
    for name in ("a.npy", "a.npz", "a.nc"):
        with pytest.raises(ValueError, match=f"{name}: .*limit"):
            read_ensembles(tmp_path / name)
    part = read_ensembles(tmp_path / "a.nc", select={"time": 3}, need_observations=False)
    assert part.ensembles.shape == (1, 1000, 10)


WRITERS = {
    "a.npz": lambda path: save(path, ensembles=ENSEMBLES, observations=OBSERVED),
    "a.npy": lambda path: np.save(path, ENSEMBLES),
    "four.nc": lambda path: dataset().to_netcdf(path),
    "three.nc": lambda path: dataset().to_netcdf(path, format="NETCDF3_CLASSIC"),
    "five.nc": lambda path: dataset().to_netcdf(
        path, format="NETCDF3_64BIT_DATA", engine="netcdf4"
    ),
    "a.parquet": lambda path: dataset().to_dataframe().to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_cut_and_foreign_files_are_named_in_one_line(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert len(read_ensembles(tmp_path / name, need_observations=False)) == 6
    whole = (tmp_path / name).read_bytes()
    cuts = [whole[:size] for size in (0, 3, 9, 40, len(whole) // 2, len(whole) - 30)]
    for content in [*cuts, b"<html>Not found</html>\n"]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ValueError, match=name) as error:
            read_ensembles(tmp_path / name, need_observations=False)
        assert "\n" not in str(error.value)


def test_pickles_and_absent_files(tmp_path):
    path = save(tmp_path / "a.npz", ensembles=ENSEMBLES.astype(object), observations=OBSERVED)
    with pytest.raises(ValueError, match="pickled"):
        read_ensembles(path)
    with pytest.raises(FileNotFoundError, match=r"b\.nc"):
        read_ensembles(tmp_path / "b.nc")


def check_published(cases, path):
    with np.load(path) as prepared:
        np.testing.assert_array_equal(cases.ensembles, prepared["ensembles"])
        np.testing.assert_array_equal(cases.observations, prepared["observations"])
        np.testing.assert_array_equal(next(iter(cases.labels.values())), prepared["time"])


def test_published_mjo_files(ensembles_path):
    cases = read_ensembles(ensembles_path / "mjo_netcdf", select={"L": "4.5,9.5,14.5"})
    check_published(cases, ensembles_path / "mjo_rmm1.npz")


def test_published_flusight_files(ensembles_path):
    folder = ensembles_path / "flusight_hubverse"
    cases = read_ensembles(
        sorted(folder.glob("2026-*.csv")),
        folder / "target-hospital-admissions.csv",
        group="location",
    )
    check_published(cases, ensembles_path / "flusight_pyrenew.npz")
    with np.load(ensembles_path / "flusight_pyrenew.npz") as prepared:
        np.testing.assert_array_equal(cases.groups, prepared["group"])


def test_grids_with_no_values_are_refused_by_name():
    with pytest.raises(ValueError, match="there are no forecasts"):
        read_ensembles(dataset().isel(time=[]))
    with pytest.raises(ValueError, match="every observation is missing"):
        read_ensembles(dataset(), dataset().assign_coords(height=10), select={"height": 2})
