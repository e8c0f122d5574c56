"""Which column is what: each has a role, or is named as unused, or the file is refused."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

from cp4gen.reading.ensemble_files import read_ensembles
from cp4gen.reading.given import as_cases
from helpers.forecasts import DAYS, write_csv

RANDOM = np.random.default_rng(0)
MEMBERS, TRUTH = RANDOM.normal(size=(60, 10)).round(3), RANDOM.normal(size=60).round(3)
WIDE = pd.DataFrame(MEMBERS, columns=[f"m{j + 1}" for j in range(10)]).assign(date=DAYS)
LONG = pd.DataFrame(
    {"date": DAYS.repeat(10), "member": np.tile(range(10), 60), "rain": MEMBERS.ravel()}
)


def check(cases, members=MEMBERS):
    np.testing.assert_array_equal(cases.ensembles[:, :, 0], members)
    if cases.observations is not None:
        np.testing.assert_array_equal(cases.observations[:, 0], TRUTH)


@pytest.mark.parametrize("name", ["n_obs", "obs_flag", "obs_error", "true_north"])
def test_a_name_that_only_mentions_observations_is_not_one(tmp_path, name):
    counts = np.arange(60) % 4
    np.savez(tmp_path / "a.npz", ensembles=MEMBERS, gauge=TRUTH, **{name: counts})
    grid = xr.Dataset({"value": (("date", "member"), MEMBERS)}, {"date": DAYS})
    for source in (
        WIDE.assign(gauge=TRUTH, **{name: counts}),
        grid.assign(gauge=("date", TRUTH), **{name: ("date", counts)}),
        tmp_path / "a.npz",
    ):
        with pytest.raises(ValueError, match=f"`observed`.*'gauge', '{name}'"):
            read_ensembles(source)
        cases = read_ensembles(source, observed="gauge")
        check(cases)
        assert (cases.schema.observed, list(cases.schema.unused)) == (("gauge",), [name])
    check(read_ensembles(WIDE.assign(obs=TRUTH, **{name: counts})))


def test_other_columns_beside_numbered_members_are_members_or_are_named():
    table = WIDE.rename(columns=lambda name: name.replace("m", "P")).assign(
        CTR=TRUTH + 1, HRES=np.arange(60) % 7, obs=TRUTH
    )
    cases = read_ensembles(table)
    check(cases, np.column_stack([MEMBERS, TRUTH + 1]))
    assert "Not used: 'HRES'." in cases.notes and list(cases.labels) == ["date"]
    with pytest.warns(UserWarning, match="not used: 'HRES'"):
        as_cases(table)


@pytest.mark.parametrize("name", ["sd", "stdev", "min", "avg", "Ens. Max", "p90", "climatology"])
def test_a_summary_among_members_is_left_out_and_named(name):
    table = pd.concat([LONG, LONG[LONG.member == 0].assign(member=name, rain=77.0)])
    grid = table.astype({"member": str}).set_index(["date", "member"]).to_xarray()
    for source in (table, grid):
        cases = read_ensembles(source, need_observations=False)
        check(cases)
        assert f"Not used: {name!r}." in cases.notes


def test_named_members_and_a_control_run_stay():
    names = ["CanESM5", "MIROC6", "ACCESS", "NorESM", *"abcdef"]
    for labels in (names, ["control", *map(str, range(1, 10))]):
        table = LONG.assign(member=np.tile(labels, 60))
        assert read_ensembles(table, need_observations=False).members == 10


@pytest.mark.parametrize(
    "column",
    [
        {"weight": RANDOM.uniform(size=600)},
        {"share": RANDOM.dirichlet(np.ones(10), 60).ravel()},
        {"seed": np.tile(RANDOM.integers(10**6, size=10), 60)},
    ],
)
def test_what_describes_a_member_is_no_coordinate(column):
    cases = read_ensembles(LONG.assign(**column), need_observations=False)
    assert (cases.coordinates, list(cases.schema.unused)) == (("rain",), list(column))
    both = read_ensembles(
        LONG.assign(**column), variable=["rain", *column], need_observations=False
    )
    assert both.dimension == 2


def test_frames_of_other_libraries_are_read_as_pandas_frames():
    table, truth = (
        WIDE.assign(date=DAYS.date),
        pd.DataFrame({"date": DAYS.date, "obs": TRUTH})[::-1],
    )
    arrow, seen = (pa.Table.from_pandas(side, preserve_index=False) for side in (table, truth))
    assert arrow["date"].type == pa.date32()
    for convert in (
        lambda table: table,
        pl.from_arrow,
        lambda table: pl.from_arrow(table).lazy(),
        lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    ):
        for read in (read_ensembles, as_cases):
            cases = read(convert(arrow), convert(seen))
            check(cases)
            np.testing.assert_array_equal(cases.times(), DAYS)


class InferenceData:
    """The part of ArviZ's class of this name that a reader sees."""

    def __init__(self, groups):
        vars(self).update(groups)

    def groups(self):
        return list(vars(self))


def test_the_posterior_of_a_sampler_is_read(tmp_path):
    draws = (("chain", "draw", "school"), MEMBERS.T.reshape(2, 5, 60))
    groups = {
        "posterior": xr.Dataset({"theta": draws}),
        "sample_stats": xr.Dataset({"lp": (("chain", "draw"), np.ones((2, 5)))}),
        "prior": xr.Dataset({"theta": draws}) + 1,
    }
    tree = xr.DataTree.from_dict(groups)
    tree.to_netcdf(tmp_path / "a.nc")
    for source in (tree, InferenceData(groups), tmp_path / "a.nc"):
        check(read_ensembles(source, need_observations=False))
    check(as_cases(tree, TRUTH))
    check(read_ensembles(tree, variable="prior/theta", need_observations=False), MEMBERS + 1)
    tree["posterior_predictive"] = xr.Dataset({"y": draws}) + 2
    tree["observed_data"] = xr.Dataset({"y": ("school", TRUTH)})
    check(read_ensembles(tree), MEMBERS + 2)


def test_groups_of_a_netcdf_file_see_the_roots_coordinates(tmp_path):
    forecast = xr.Dataset({"rain": (("time", "member"), MEMBERS)})
    groups = {"/": xr.Dataset(coords={"time": DAYS}), "model": forecast}
    groups["observations"] = xr.Dataset({"rain": ("time", TRUTH)})
    xr.DataTree.from_dict(groups).to_netcdf(tmp_path / "a.nc")
    cases = read_ensembles(tmp_path / "a.nc")
    check(cases)
    np.testing.assert_array_equal(cases.times(), DAYS)
    with pytest.raises(ValueError, match="`variable`: 'model/rain', 'rival/rain'"):
        read_ensembles(xr.DataTree.from_dict({**groups, "rival": forecast}))


def test_roles_settle_unusual_names():
    table = LONG.rename(columns={"date": "made"}).assign(ahead=2, note=np.arange(600.0))
    truth = pd.DataFrame({"date": DAYS + pd.Timedelta(days=2), "rain": TRUTH})
    with pytest.raises(ValueError, match=r"which time.*`roles"):
        read_ensembles(table, truth, variable="rain")
    cases = read_ensembles(
        table, truth, roles={"made": "start", "ahead": "lead_days", "note": "unused"}
    )
    check(cases)
    np.testing.assert_array_equal(cases.known, truth.date)
    with pytest.raises(ValueError, match="the choices are 'start'"):
        read_ensembles(table, truth, roles={"made": "begin"})


def test_two_rival_starts_are_refused():
    table = LONG.rename(columns={"date": "init"}).assign(issued=LONG.date + pd.Timedelta(days=1))
    with pytest.raises(ValueError, match="'init', 'issued' could each be the start"):
        read_ensembles(table, need_observations=False)


def test_cf_attributes_give_roles_to_any_name():
    def label(name, values, **attributes):
        return {name: (name, values, attributes)}

    coordinates = label("a", DAYS, standard_name="forecast_reference_time")
    coordinates |= label("b", range(10), standard_name="realization")
    coordinates |= label("c", [48], standard_name="forecast_period", units="hours")
    coordinates |= label("d", [350.0], units="degrees_east")
    forecast = xr.DataArray(MEMBERS[:, :, None, None], coordinates, list("abcd"), "rain")
    truth = xr.DataArray(TRUTH[:, None], {"time": DAYS.shift(2), "lon": [-10.0]}, name="rain")
    cases = read_ensembles(forecast, truth)
    check(cases)
    schema = cases.schema
    assert (schema.start, schema.members, schema.lead, schema.places) == ("a", ("b",), "c", ("d",))


@pytest.mark.parametrize(
    "names", ["q0.05 q0.5 q0.95", "q05 q50 q95", "p5 p50 p95", "0.05 0.5 0.95", "5% 50% 95%"]
)
def test_columns_of_quantiles_have_their_levels(tmp_path, names):
    values = np.sort(MEMBERS[:, :3], axis=1)
    table = pd.DataFrame(values, columns=names.split()).iloc[:, [2, 0, 1]].assign(date=DAYS)
    for cases in (
        read_ensembles(write_csv(tmp_path / "a.csv", table.assign(obs=TRUTH))),
        as_cases(table.set_index("date")),
    ):
        check(cases, values)
        assert cases.levels.tolist() == [0.05, 0.5, 0.95]


def test_a_quantile_label_has_the_levels_and_a_missing_one_keeps_its_place():
    grid = xr.DataArray(MEMBERS, {"date": DAYS}, ("date", "member")).quantile(
        [0.9, 0.1, 0.5], "member"
    )
    expected = np.quantile(MEMBERS, [0.1, 0.5, 0.9], axis=1).T
    check(as_cases(grid), expected)
    expected[0, 0] = np.nan
    cases = read_ensembles(grid.to_series().drop((0.1, DAYS[0])), need_observations=False)
    check(cases, expected)
    assert cases.levels.tolist() == [0.1, 0.5, 0.9]


def test_levels_that_are_chances_of_exceeding_are_refused():
    table = pd.DataFrame({"date": DAYS, "P10": 9.0, "P50": 5.0, "P90": 1.0})
    with pytest.raises(ValueError, match="fall as their levels rise"):
        read_ensembles(table, need_observations=False)


def test_one_run_is_one_member():
    table = pd.DataFrame({"date": DAYS, "forecast": MEMBERS[:, 0], "obs": TRUTH})
    for source in (table, table.set_index("date").to_xarray()):
        check(read_ensembles(source, member="none"), MEMBERS[:, :1])


def test_ids_keep_their_spelling(tmp_path):
    for ids in (["1.10", "2.5"], ["12E3", "7"], ["12345678901234567", "12345678901234568"]):
        table = WIDE.iloc[:2].assign(station=ids)
        cases = read_ensembles(
            write_csv(tmp_path / "a.csv", table), joint="none", need_observations=False
        )
        assert cases.labels["station"].astype(str).tolist() == ids


def test_a_unit_that_is_no_measure_is_a_label():
    table = WIDE.assign(date=DAYS[np.arange(60) // 2], obs=TRUTH)
    for name in ("unit", "units"):
        cases = read_ensembles(table.assign(**{name: ["ER", "ICU"] * 30}), joint="none")
        check(cases)
        assert cases.labels[name][1] == "ICU"


def test_a_date_beside_its_time_of_day_is_no_rival():
    stamps = DAYS + pd.Timedelta(hours=6)
    truth = pd.DataFrame({"time": DAYS.append(stamps), "obs": [*TRUTH + 1, *TRUTH]})
    check(read_ensembles(WIDE.assign(timestamp=stamps), truth))


def test_a_member_may_be_named_as_the_observation():
    rows = LONG[LONG.member == 0].assign(member="gauge", rain=TRUTH)
    check(read_ensembles(pd.concat([LONG, rows]), observed="gauge"))


def test_places_with_no_labels_are_selected_on_both_sides():
    labels = {"time": DAYS}
    forecast = xr.DataArray(
        np.dstack([MEMBERS + 1, MEMBERS]), labels, ("time", "member", "station")
    )
    truth = xr.DataArray(np.column_stack([TRUTH + 1, TRUTH]), labels, ("time", "station"))
    check(read_ensembles(forecast, truth, select={"station": 1}))


def test_a_mistyped_label_that_makes_a_coordinate_is_named():
    table = LONG.rename(columns={"rain": "value"}).assign(target=["rian", *["rain"] * 599])
    table = table.drop(index=range(1, 10))
    with pytest.raises(ValueError, match="most lack 'rian'"):
        read_ensembles(table, need_observations=False)
