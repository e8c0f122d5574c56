import numpy as np
import pandas as pd
import pytest
import xarray as xr

from cp4gen.reading.given import as_cases, as_points
from cp4gen.reading.points import align_points

RANDOM = np.random.default_rng(0)
ENSEMBLES = RANDOM.normal(size=(5, 3, 2))
OBSERVED = RANDOM.normal(size=(5, 2))
CONFIDENCE = RANDOM.uniform(size=(5, 3))
TIMES = pd.to_datetime(["2024-03-01", "2024-01-01", "2024-07-01", "2024-02-01", "2024-10-01"])
CITIES = ["Miami", "Key West"]
MEMBERS = [2, 0, 1]
SHUFFLE = [3, 0, 4, 2, 1]
GROUPS = np.array(list("abacb"))

ARRAY = xr.DataArray(
    ENSEMBLES, {"time": TIMES, "member": MEMBERS, "city": CITIES}, ("time", "member", "city")
)
SEEN = xr.DataArray(OBSERVED, {"time": TIMES, "city": CITIES}, ("time", "city"))
LABELS = {"time": TIMES.to_numpy()}
SEEN_FORMS = {
    "array": SEEN.isel(time=SHUFFLE, city=[1, 0]).T,
    "dataset": SEEN.isel(time=SHUFFLE, city=[1, 0]).to_dataset("city"),
    "wide table": SEEN.to_pandas().iloc[SHUFFLE, ::-1],
    "unnamed index": SEEN.to_pandas().iloc[SHUFFLE, ::-1].rename_axis(index=None, columns=None),
    "label column": SEEN.to_pandas().iloc[SHUFFLE, ::-1].reset_index(),
    "series": SEEN.to_series().iloc[::-1],
    "long table": SEEN.to_series().iloc[::-1].reset_index(name="value"),
    "plain": OBSERVED,
}


@pytest.mark.parametrize("form", SEEN_FORMS)
def test_observations_are_matched_and_the_callers_order_is_kept(form):
    cases = as_cases(ARRAY.transpose("city", "member", "time"), SEEN_FORMS[form])
    np.testing.assert_array_equal(cases.ensembles, ENSEMBLES)
    np.testing.assert_array_equal(cases.observations, OBSERVED)
    np.testing.assert_array_equal(cases.labels["time"], TIMES)
    assert cases.coordinates == tuple(CITIES)


@pytest.mark.parametrize("form", SEEN_FORMS)
def test_points_are_matched(form):
    np.testing.assert_array_equal(as_points(SEEN_FORMS[form], LABELS, tuple(CITIES)), OBSERVED)


@pytest.mark.parametrize(
    "ensembles",
    [
        ARRAY.to_dataset("city"),
        ARRAY.to_dataset("city").to_dataframe(["time", "member"]),
        ARRAY.to_dataset("city").to_dataframe(["time", "member"]).reset_index(),
        ARRAY.rename(city="variable").to_series(),
    ],
)
def test_other_forms_of_ensembles(ensembles):
    cases = as_cases(ensembles, SEEN_FORMS["wide table"])
    np.testing.assert_array_equal(cases.ensembles, ENSEMBLES)
    np.testing.assert_array_equal(cases.observations, OBSERVED)


@pytest.mark.parametrize("member", ["run", 0, -3])
def test_member_axis_by_name_or_number(member):
    array = ARRAY.rename(member="run").transpose("run", ...)
    np.testing.assert_array_equal(as_cases(array, member_axis=member).ensembles, ENSEMBLES)
    with pytest.raises(ValueError, match=r"`member_axis`: .*'run'"):
        as_cases(array)


def test_arrays_with_no_labels():
    for array, seen in [
        (xr.DataArray(ENSEMBLES), xr.DataArray(OBSERVED)),
        (
            xr.DataArray(ENSEMBLES, dims=("row", "draw", "y")),
            xr.DataArray(OBSERVED.T, dims=("y", "row")),
        ),
    ]:
        cases = as_cases(array, seen)
        np.testing.assert_array_equal(cases.observations, OBSERVED)
        assert (cases.labels, cases.coordinates) == ({}, None)
    with pytest.raises(ValueError, match="positions"):
        as_cases(array, seen.isel(row=[0, 1]))


def test_stacked_dimensions():
    array = ARRAY.expand_dims(lead=[1, 2]).stack(point=["city", "lead"])
    cases = as_cases(
        array, (SEEN * xr.DataArray([1, 2], {"lead": [1, 2]}, "lead")).isel(lead=[1, 0])
    )
    assert cases.coordinates == (
        "Miami lead=1",
        "Miami lead=2",
        "Key West lead=1",
        "Key West lead=2",
    )
    np.testing.assert_array_equal(cases.observations[:, 3], 2 * OBSERVED[:, 1])
    points = array.isel(member=0, drop=True).unstack()
    np.testing.assert_array_equal(
        align_points(points, cases.labels, cases.coordinates), cases.ensembles[:, 0]
    )


@pytest.mark.parametrize("index", [None, [7, 3, 9, 1, 4], list("edcba"), TIMES])
@pytest.mark.parametrize("columns", [None, ["gfs", "icon", "ifs"], ["m3", "m1", "m2"]])
def test_a_table_of_members_is_matched_by_its_index(index, columns):
    table = pd.DataFrame(ENSEMBLES[:, :, 0], index, columns)
    seen = pd.Series(OBSERVED[:, 0], index, name="rain").iloc[SHUFFLE]
    confidence = pd.DataFrame(CONFIDENCE, index, columns).iloc[SHUFFLE, ::-1]
    groups = pd.Series(GROUPS, index).iloc[SHUFFLE]
    for cases in (
        as_cases(table, seen, groups=groups, confidence=confidence),
        as_cases(table.T, seen, groups=groups, confidence=confidence.T, member_axis=0),
    ):
        np.testing.assert_array_equal(cases.ensembles, ENSEMBLES[:, :, :1])
        np.testing.assert_array_equal(cases.observations, OBSERVED[:, :1])
        np.testing.assert_array_equal(cases.groups, GROUPS)
        np.testing.assert_array_equal(cases.confidence, CONFIDENCE)
        np.testing.assert_array_equal(
            as_points(seen, cases.labels, cases.coordinates), OBSERVED[:, 0]
        )


@pytest.mark.parametrize("names", [None, ["time", "site"]])
def test_each_row_of_a_table_of_members_is_a_case(names):
    index = pd.MultiIndex.from_arrays([TIMES[[0, 0, 1, 1, 2]], list("xyxyx")], names=names)
    seen = pd.Series(OBSERVED[:, 0], index).iloc[SHUFFLE]
    cases = as_cases(pd.DataFrame(ENSEMBLES[:, :, 0], index), seen)
    np.testing.assert_array_equal(cases.observations, OBSERVED[:, :1])
    np.testing.assert_array_equal(as_points(seen, cases.labels, None), OBSERVED[:, 0])


def test_columns_of_one_table():
    table = pd.DataFrame(ENSEMBLES[:, :, 0], columns=["m1", "m2", "m3"])
    table = table.assign(date=TIMES, obs=OBSERVED[:, 0], zone=GROUPS).iloc[SHUFFLE]
    cases = as_cases(table, table["obs"].sort_index(), groups=table["zone"])
    np.testing.assert_array_equal(cases.ensembles[:, :, 0], ENSEMBLES[SHUFFLE, :, 0])
    np.testing.assert_array_equal(cases.observations[:, 0], OBSERVED[SHUFFLE, 0])
    np.testing.assert_array_equal(cases.groups, GROUPS[SHUFFLE])
    np.testing.assert_array_equal(as_cases(table, groups="zone").groups, GROUPS[SHUFFLE])


def test_labelled_groups_and_confidence():
    confidence = xr.DataArray(CONFIDENCE, {"time": TIMES, "member": MEMBERS}, ("time", "member"))
    confidence = confidence.isel(time=SHUFFLE, member=[1, 2, 0])
    for form in (confidence.T, confidence.to_pandas(), confidence.to_series(), CONFIDENCE):
        np.testing.assert_array_equal(as_cases(ARRAY, confidence=form).confidence, CONFIDENCE)
    seasons = ARRAY.time.dt.season
    for form in (seasons.isel(time=SHUFFLE), seasons.to_series().iloc[SHUFFLE], "season"):
        assert as_cases(ARRAY, groups=form).groups.tolist() == ["MAM", "DJF", "JJA", "DJF", "SON"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"observations": SEEN.isel(time=[0, 1, 3, 4])}, r"case 2 \(time = 2024-07-01\) has a NaN"),
        ({"observations": SEEN.where(SEEN.time != TIMES[1])}, "time = 2024-01-01"),
        ({"observations": SEEN.rename(city="town")}, "no label 'city'"),
        ({"observations": SEEN.isel(city=0, drop=True)}, "no label 'city'"),
        ({"observations": SEEN.to_pandas().reset_index(drop=True)}, "no label 'time'"),
        ({"groups": pd.Series(GROUPS)}, "none of the cases' labels"),
        ({"groups": pd.Series(GROUPS, TIMES).iloc[1:]}, "no group for time = 2024-03-01"),
        ({"confidence": ARRAY.isel(city=0, drop=True, member=[0, 1])}, "confidence is NaN"),
    ],
)
def test_labels_that_do_not_match_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        as_cases(ARRAY, **options)


def test_a_repeated_case_is_refused():
    with pytest.raises(ValueError, match=r"time = 2024-03-01.* twice"):
        as_cases(ARRAY.isel(time=[0, 1, 0]))


def test_several_points_for_each_case_and_points_for_some_cases():
    points = ARRAY.isel(time=SHUFFLE, city=[1, 0]).transpose("member", "city", "time")
    np.testing.assert_array_equal(align_points(points, LABELS, tuple(CITIES)), ENSEMBLES)
    some = {"time": TIMES.to_numpy()[[4, 4, 1]]}
    np.testing.assert_array_equal(align_points(SEEN, some, ("Key West",)), OBSERVED[[4, 4, 1], 1:])


def test_points_for_numbered_coordinates():
    points = SEEN.rename(city="lead").assign_coords(lead=[2.0, 1.0])
    for form in (points, points.to_pandas(), points.to_pandas().rename_axis(columns=None)):
        np.testing.assert_array_equal(
            align_points(form, LABELS, ("lead=1", "lead=2")), OBSERVED[:, ::-1]
        )


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        (SEEN.isel(time=[0, 1]), "no point for time = 2024-07-01"),
        (SEEN.isel(time=1), "no point for time = 2024-03-01"),
        (SEEN.isel(time=[0, 0, 1, 2, 3, 4]), "several points have time = 2024-03-01"),
        (SEEN.assign_coords(city=["Miami", "Tampa"]), "'Miami', 'Tampa'"),
        (SEEN.to_pandas().set_axis(SHUFFLE), "label them alike"),
    ],
)
def test_points_that_do_not_match_are_refused(points, cause):
    with pytest.raises(ValueError, match=cause):
        align_points(points, LABELS, tuple(CITIES))


def test_one_forecast_picked_from_several():
    cases = as_cases(ARRAY.isel(time=2), SEEN)
    np.testing.assert_array_equal(cases.ensembles, ENSEMBLES[2:3])
    np.testing.assert_array_equal(cases.observations, OBSERVED[2:3])
    assert cases.coordinates == tuple(CITIES)


@pytest.mark.parametrize("labelled_valid", [False, True])
def test_points_are_at_the_valid_time_as_observations_are(labelled_valid):
    forecast = ARRAY.isel(city=0, drop=True).assign_coords(step=pd.Timedelta(days=2))
    if labelled_valid:
        forecast = forecast.assign_coords(valid_time=forecast.time + forecast.step)
    days = pd.date_range("2024-01-01", periods=366)
    seen = xr.DataArray(days.day_of_year.to_numpy(float), {"time": days})
    cases = as_cases(forecast, seen)
    np.testing.assert_array_equal(cases.observations[:, 0], TIMES.day_of_year + 2)
    for form in (seen, seen.to_series(), seen.to_series().rename_axis(None)):
        points = as_points(form, cases.labels, cases.coordinates)
        np.testing.assert_array_equal(points, TIMES.day_of_year + 2)
    first = as_points(forecast.isel(member=0), cases.labels, cases.coordinates)
    np.testing.assert_array_equal(first, ENSEMBLES[:, 0, 0])


def test_confidence_beside_the_ensembles():
    data = ARRAY.to_dataset("city").assign(confidence=(("time", "member"), CONFIDENCE))
    np.testing.assert_array_equal(as_cases(data).confidence, CONFIDENCE)
    table = data.to_dataframe(["time", "member"]).reset_index()
    weights = table.pop("confidence").iloc[::-1]
    np.testing.assert_array_equal(as_cases(table, confidence=weights).confidence, CONFIDENCE)


@pytest.mark.parametrize("member", [0, -3])
def test_plain_confidence_follows_members_that_come_first(member):
    square = ARRAY.isel(time=slice(3)).transpose("member", ...)
    cases = as_cases(square, member_axis=member, confidence=CONFIDENCE[:3].T)
    np.testing.assert_array_equal(cases.confidence, CONFIDENCE[:3])


def test_points_in_a_calendar_of_360_days():
    days = xr.date_range("2001-02-27", periods=5, calendar="360_day", use_cftime=True)
    cases = as_cases(ARRAY.assign_coords(time=days))
    points = SEEN.assign_coords(time=days).isel(time=SHUFFLE)
    np.testing.assert_array_equal(as_points(points, cases.labels, cases.coordinates), OBSERVED)
