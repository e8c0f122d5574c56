"""Long, wide and Hubverse tables against the arrays that they were written from."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cp4gen.reading.ensemble_files import read_ensembles

DATES = pd.date_range("2024-01-13", periods=6, freq="7D")
RANDOM = np.random.default_rng(0)
ENSEMBLES = RANDOM.normal(size=(6, 4, 2)).round(4)
OBSERVED = RANDOM.normal(size=(6, 2)).round(4)
NAMES = ("rain", "tmin")


def long_table():
    rows = [
        (DATES[i], j + 1, NAMES[k], ENSEMBLES[i, j, k], OBSERVED[i, k])
        for i, j, k in np.ndindex(ENSEMBLES.shape)
    ]
    return pd.DataFrame(rows, columns=["date", "member", "variable", "value", "observed"])


def wide_by_member():
    table = long_table().pivot(
        index=["date", "variable", "observed"], columns="member", values="value"
    )
    return table.add_prefix("m").reset_index()


def wide_by_coordinate():
    table = long_table().pivot(index=["date", "member"], columns="variable", values="value")
    return table.reset_index().merge(truth().rename(columns={n: f"{n}_obs" for n in NAMES}))


def wide_by_both():
    columns = {f"{NAMES[k]}_member_{j}": ENSEMBLES[:, j, k] for j, k in np.ndindex(4, 2)}
    return pd.DataFrame(
        {"date": DATES, **columns, "obs_rain": OBSERVED[:, 0], "obs_tmin": OBSERVED[:, 1]}
    )


def observed_as_member():
    table = long_table()
    seen = table[table.member == 1].assign(member="obs", value=lambda rows: rows.observed)
    return pd.concat([table.astype({"member": str}), seen]).drop(columns="observed")


def truth():
    return pd.DataFrame({"date": DATES, "rain": OBSERVED[:, 0], "tmin": OBSERVED[:, 1]})


def forecasts_only(table):
    return table.drop(columns=[name for name in table if "obs" in name])


LAYOUTS = [long_table, wide_by_member, wide_by_coordinate, wide_by_both]


def save(folder, table, name="forecasts.csv", **options):
    if name.endswith(".parquet"):
        table.to_parquet(folder / name)
    else:
        table.to_csv(folder / name, **{"index": False, **options})
    return folder / name


def check(cases):
    np.testing.assert_array_equal(cases.ensembles, ENSEMBLES)
    np.testing.assert_array_equal(cases.observations, OBSERVED)
    np.testing.assert_array_equal(next(iter(cases.labels.values())), DATES.to_numpy())
    assert tuple(name.lower() for name in cases.coordinates) == NAMES


@pytest.mark.parametrize("name", ["forecasts.csv", "forecasts.parquet"])
@pytest.mark.parametrize("layout", [*LAYOUTS, observed_as_member])
def test_layouts_with_their_observations(tmp_path, layout, name):
    check(read_ensembles(save(tmp_path, layout(), name)))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", ["wide", "long", "other names"])
def test_observations_in_their_own_file(tmp_path, layout, shape):
    seen = truth().iloc[::-1]
    if shape == "long":
        seen = seen.melt("date")
    if shape == "other names":
        seen = seen.melt("date", var_name="parameter", value_name="obs").rename(
            columns={"date": "time"}
        )
    check(
        read_ensembles(save(tmp_path, forecasts_only(layout())), save(tmp_path, seen, "seen.csv"))
    )


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    layout=st.sampled_from(LAYOUTS),
    seed=st.integers(0, 1000),
    style=st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", ".")]),
    dates=st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%Y%m%d"]),
    spell=st.sampled_from([str, str.upper, " {} ".format]),
    index=st.booleans(),
    remarks=st.booleans(),
)
def test_order_and_spelling_do_not_matter(
    tmp_path_factory, layout, seed, style, dates, spell, index, remarks
):
    table = layout()
    if remarks:
        table["remarks"] = np.random.default_rng(seed).choice(["ok", "late", "", "new"], len(table))
    table = table.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    options = {"sep": style[0], "decimal": style[1], "date_format": dates, "index": index}
    check(
        read_ensembles(save(tmp_path_factory.mktemp("t"), table.rename(columns=spell), **options))
    )


@pytest.mark.parametrize("by", ["date", "member", "variable"])
def test_several_files_split_any_way(tmp_path, by):
    for number, (_, part) in enumerate(long_table().groupby(by)):
        save(tmp_path, part, f"{9 - number}.{'csv' if number % 2 else 'parquet'}")
    check(read_ensembles(tmp_path))
    check(read_ensembles(sorted(tmp_path.iterdir()) * 2))
    check(read_ensembles(str(tmp_path / "*.*")))


def test_tables_in_memory():
    check(read_ensembles(long_table()))
    series = long_table().set_index(["member", "variable", "date"])["value"]
    check(read_ensembles(series, truth().set_index("date")))
    check(read_ensembles(series.unstack(["member", "variable"]), truth().set_index("date")))


def test_a_repeated_row_is_harmless_and_a_conflicting_one_is_refused():
    table = long_table()
    check(read_ensembles(pd.concat([table, table.iloc[:3]])))
    with pytest.raises(ValueError, match="date = 2024-01-13, variable = rain, member 1 has two"):
        read_ensembles(pd.concat([table, table.iloc[:1].assign(value=7.0)], ignore_index=True))
    with pytest.raises(ValueError, match="two different values"):
        read_ensembles(
            forecasts_only(table), pd.concat([truth(), truth().iloc[:1].assign(rain=7.0)])
        )


def test_cases_without_an_observation_are_counted():
    seen = truth().iloc[1:].copy()
    seen.loc[3, "tmin"] = np.nan
    cases = read_ensembles(long_table(), seen)
    np.testing.assert_array_equal(cases.ensembles, ENSEMBLES[[1, 2, 4, 5]])
    assert cases.unmatched == 2
    assert (
        "Left out 2 of 6 cases with no observation (the first: date = 2024-01-13)." in cases.notes
    )
    assert len(read_ensembles(long_table(), seen, need_observations=False)) == 6


def test_missing_members_and_fill_values():
    table = long_table().drop(index=[0, 1])
    table.loc[10, "value"] = -9999
    table.loc[table.date == DATES[5], "observed"] = -9999
    with pytest.warns(UserWarning, match="took -9999 as missing"):
        cases = read_ensembles(table)
    np.testing.assert_array_equal(cases.ensembles[0, :3], ENSEMBLES[0, 1:])
    assert np.isnan(cases.ensembles[0, 3]).all()
    assert np.isnan(cases.ensembles[1, 1, 0])
    assert cases.unmatched == 1


def test_select_and_variable_pick_and_order_coordinates():
    for cases in (
        read_ensembles(long_table(), select={"Variable": "tmin,rain"}),
        read_ensembles(long_table(), variable="tmin,rain"),
        read_ensembles(wide_by_coordinate(), variable=["TMIN", "rain"]),
        read_ensembles(wide_by_both(), variable="tmin,rain"),
    ):
        assert cases.coordinates == ("tmin", "rain")
        np.testing.assert_array_equal(cases.ensembles, ENSEMBLES[:, :, ::-1])
        np.testing.assert_array_equal(cases.observations, OBSERVED[:, ::-1])
    for layout in LAYOUTS:
        cases = read_ensembles(layout(), variable="tmin", select={"date": "20 Jan 2024"})
        assert cases.coordinates == ("tmin",)
        np.testing.assert_array_equal(cases.ensembles, ENSEMBLES[1:2, :, 1:])
        np.testing.assert_array_equal(cases.observations, OBSERVED[1:2, 1:])
    cases = read_ensembles(long_table(), select={"member": "2,3"})
    np.testing.assert_array_equal(cases.ensembles, ENSEMBLES[:, 1:3])


def test_unusual_names_are_given_as_options():
    table = wide_by_coordinate().rename(
        columns={"member": "run", "rain_obs": "gauge", "tmin_obs": "screen"}
    )
    check(read_ensembles(table, member="run", variable="rain,tmin", observed="gauge,screen"))
    wide = wide_by_member().rename(
        columns=lambda name: name.replace("m", "gefs.") if name[0] == "m" else name
    )
    check(read_ensembles(wide, member="gefs"))
    check(read_ensembles(wide, member=[f"gefs.{j}" for j in range(1, 5)]))


def test_a_control_run_is_a_member_and_the_mean_is_not():
    table = wide_by_member().rename(columns={"m4": "control"})
    check(read_ensembles(table.assign(mean=table.m1 / 3)))
    rows = long_table()
    check(read_ensembles(pd.concat([rows, rows[rows.member == 1].assign(member="ens_mean")])))


def test_a_table_from_machine_learning():
    rows = [(i, j, ENSEMBLES[i, j, 0], OBSERVED[i, 0]) for i, j in np.ndindex(6, 4)]
    cases = read_ensembles(pd.DataFrame(rows, columns=["id", "sample", "prediction", "target"]))
    np.testing.assert_array_equal(cases.ensembles, ENSEMBLES[:, :, :1])
    np.testing.assert_array_equal(cases.observations, OBSERVED[:, :1])


def test_unnamed_whole_numbers_are_told_from_counts():
    counts = np.random.default_rng(1).poisson(2, size=(12, 5, 20, 2))
    rows = [(*at, *counts[at]) for at in np.ndindex(12, 5, 20)]
    table = pd.DataFrame(rows, columns=["week", "ward", "draw", "admitted", "discharged"])
    cases = read_ensembles(table.sample(frac=1, random_state=0), need_observations=False)
    assert cases.coordinates == ("admitted", "discharged")
    np.testing.assert_array_equal(cases.ensembles, counts.transpose(1, 0, 2, 3).reshape(60, 20, 2))


def test_a_dry_day_keeps_its_rain():
    table = wide_by_coordinate().iloc[:4].assign(rain=0.0)
    assert read_ensembles(table, need_observations=False).coordinates == NAMES


def test_a_table_with_no_labels_goes_by_row(tmp_path):
    members = pd.DataFrame(ENSEMBLES[:, :, 0])
    seen = pd.DataFrame({"y": OBSERVED[:, 0]})
    paths = [save(tmp_path, members.iloc[:2], "a.csv"), save(tmp_path, members.iloc[2:], "b.csv")]
    cases = read_ensembles(paths, save(tmp_path, seen, "seen.csv"))
    np.testing.assert_array_equal(cases.ensembles, ENSEMBLES[:, :, :1])
    np.testing.assert_array_equal(cases.observations, OBSERVED[:, :1])
    assert (cases.labels, cases.coordinates) == ({}, None)
    with pytest.raises(ValueError, match="positions"):
        read_ensembles(paths, save(tmp_path, seen.iloc[1:], "seen.csv"))


def test_stations_are_coordinates_or_cases_as_the_user_says():
    table = long_table().rename(columns={"variable": "station"})
    table["lat"] = table.station.map({"rain": 47.3, "tmin": 48.1})
    with pytest.raises(ValueError, match=r"`joint`.*'station'"):
        read_ensembles(table)
    check(read_ensembles(table, joint="station"))
    check(read_ensembles(forecasts_only(table), truth(), joint="station"))
    cases = read_ensembles(table, joint="none", group="station")
    assert cases.ensembles.shape == (12, 4, 1)
    assert cases.groups.tolist() == ["rain", "tmin"] * 6
    with pytest.raises(ValueError, match="observations have no label 'station'"):
        read_ensembles(
            table, truth()[["date", "rain"]].rename(columns={"rain": "obs"}), joint="station"
        )


def test_confidence_follows_its_member():
    table = long_table().assign(confidence=lambda rows: rows.member / 10 + rows.date.dt.month)
    cases = read_ensembles(table.iloc[::-1])
    np.testing.assert_allclose(
        cases.confidence, DATES.month.to_numpy()[:, None] + [0.1, 0.2, 0.3, 0.4]
    )


@pytest.mark.parametrize(
    ("group", "expected"),
    [
        ("season", ["DJF", "MAM", "JJA", "SON", "DJF"]),
        ("month", ["2", "3", "8", "11", "12"]),
        ("Year", ["1969", *["2024"] * 4]),
    ],
)
def test_groups_from_the_time(group, expected):
    dates = ["1969-02-28", "2024-03-01", "2024-08-31", "2024-11-30", "2024-12-01"]
    table = pd.DataFrame({"date": dates, "m1": 1.0, "m2": 2.0, "obs": 1.5})
    assert read_ensembles(table, group=group).groups.tolist() == expected


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        (long_table().rename(columns={"member": "run"}), {}, "found no members.*'run'"),
        (long_table().assign(draw=1), {}, "`member`: 'member', 'draw'"),
        (long_table(), {"member": "run"}, "'run' names no members"),
        (long_table(), {"joint": "lead"}, "`joint` 'lead' is not there; the choices are 'date'"),
        (long_table(), {"select": {"lead": 1}}, "`select` 'lead' is not there"),
        (long_table(), {"select": {"variable": "wind"}}, "no label 'wind'; it has 'rain', 'tmin'"),
        (
            long_table(),
            {"select": {"variable": "rain,wind"}},
            "no label 'wind'; it has 'rain', 'tmin'",
        ),
        (long_table(), {"group": "city"}, "'date', 'season', 'month', 'year'"),
        (forecasts_only(long_table()), {}, "found no observations"),
        (long_table().replace({"value": {ENSEMBLES[0, 0, 0]: "oops"}}), {}, "holds 'oops'"),
        (long_table().replace({"value": {ENSEMBLES[0, 0, 0]: np.inf}}), {}, "2024-01-13.*infinite"),
        (long_table().replace({"date": {DATES[0]: pd.NaT}}), {}, "a forecast has no 'date'"),
        (
            long_table().assign(date=lambda rows: 45000 + rows.date.dt.day),
            {},
            "'45013'.* not a date",
        ),
        (
            long_table(),
            {"observations": truth().assign(date=DATES.shift(60, "D"))},
            "first forecast is for date = 2024-01-13",
        ),
        (
            long_table(),
            {"observations": truth().rename(columns={"rain": "wind"})},
            "`observed`.*'wind', 'tmin'",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_unclear_is_refused_with_the_choices(tmp_path, table, options, cause):
    with pytest.raises(ValueError, match=cause) as error:
        read_ensembles(save(tmp_path, table), **options)
    assert "\n" not in str(error.value)


def test_a_table_that_would_be_almost_empty_as_an_array_is_refused():
    rows = np.arange(200_000)
    table = pd.DataFrame(
        {"case": rows // 2, "member": rows % 2, "lead": rows // 2 % 900, "value": 1.5}
    )
    with pytest.raises(ValueError, match="almost empty"):
        read_ensembles(table, need_observations=False)
