import numpy as np
import pandas as pd
import pytest

from cp4gen.dataset import is_available, load_dataset

ROWS = 200
ORDER = np.random.RandomState(0).permutation(ROWS)


@pytest.fixture
def frame():
    row = np.arange(ROWS)
    city = np.array(["Oslo", "Rome", "Lima"])[row % 3]
    return pd.DataFrame({"Size": row + 0.5, "city": city, "Price": 2.0 * row, "Rent": -1.0 * row})


@pytest.fixture
def load(tmp_path):
    def save_and_load(frame, target=("Price", "Rent"), index=False, **options):
        frame.to_csv(tmp_path / "houses.csv", index=index, **options)
        return load_dataset(tmp_path / "houses.csv", target=target)

    return save_and_load


def features(table):
    x = np.vstack([table.train.x, table.calibration.x, table.test.x])
    return pd.DataFrame(x, columns=table.features)


def test_numbers_and_text_become_features(frame, load, tmp_path):
    table = load(frame, ["rent", "PRICE"])
    assert (table.name, table.targets) == ("houses.csv", ("Rent", "Price"))
    expected = pd.get_dummies(frame[["Size", "city"]], prefix_sep="=", dtype=float).iloc[ORDER]
    assert table.features == ("Size", "city=lima", "city=oslo", "city=rome")
    np.testing.assert_array_equal(features(table), expected)
    np.testing.assert_array_equal(table.test.y, frame[["Rent", "Price"]].iloc[ORDER[160:]])
    assert is_available(str(tmp_path / "houses.csv"))


@pytest.mark.parametrize("options", [{"index": True}, {"sep": "\t"}, {"sep": ";", "decimal": ","}])
def test_the_way_it_was_saved_changes_nothing(frame, load, options):
    pd.testing.assert_frame_equal(features(load(frame, **options)), features(load(frame)))


@pytest.mark.parametrize("spelling", ["${:,.0f}", "{:.1f}%", "{:.2f} \N{EURO SIGN}"])
def test_amounts_with_a_symbol_are_numbers(frame, load, spelling):
    frame["Size"] = 10.0 * np.arange(ROWS)
    price = frame["Price"] = frame["Size"] + 1000
    spelled = frame["Size"].map(spelling.format)
    table, clean = load(frame.assign(Size=spelled, Price=price.map(spelling.format))), load(frame)
    pd.testing.assert_frame_equal(features(table), features(clean))
    np.testing.assert_array_equal(table.train.y, clean.train.y)


def test_categories_ignore_case_padding_and_a_full_stop(frame, load):
    messy = frame.copy()
    messy.loc[::2, "city"] = messy["city"].str.upper() + ". "
    pd.testing.assert_frame_equal(features(load(messy)), features(load(frame)))


def test_only_training_rows_make_categories(frame, load):
    frame.loc[ORDER[130:140], "city"] = "Bern"
    encoded = features(load(frame))
    assert "city=bern" not in encoded
    assert not encoded.filter(like="city").iloc[130:140].to_numpy().any()


def test_codes_are_categories(frame, load):
    frame["city"] = np.array(["05", "12", "US", "36"])[np.arange(ROWS) % 4]
    assert load(frame).features == ("Size", "city=05", "city=12", "city=36", "city=us")


def test_identifiers_and_empty_or_constant_columns_are_left_out(frame, load):
    frame["id"] = [None, *(f"house-{row}" for row in range(1, ROWS))]
    with pytest.warns(UserWarning, match="not used") as caught:
        table = load(frame.assign(remarks=None, country="Peru"), "price, rent")
    assert [str(one.message).split("'")[1] for one in caught] == ["id", "remarks", "country"]
    assert (len(table.features), table.dropped_rows) == (4, 0)


def test_many_categories_make_few_columns(frame, load):
    frame["city"] = [f"town {row % 90}" for row in range(ROWS)]
    with pytest.warns(UserWarning, match="50 most common"):
        assert len(load(frame).features) == 51


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%B %d, %Y"])
def test_dates_become_a_trend_and_cycles(frame, load, spelling):
    dates = pd.date_range("2024-01-01", periods=ROWS)  # a Monday, day 19,723
    encoded = features(load(frame.assign(sold=dates.strftime(spelling)))).filter(like="sold")
    assert encoded.shape[1] == 5
    days = np.arange(ROWS)
    np.testing.assert_array_equal(encoded["sold:days"], 19723 + days)
    np.testing.assert_allclose(encoded["sold:week_cos"], np.cos(2 * np.pi * days / 7))
    np.testing.assert_allclose(encoded["sold:year_sin"], np.sin(2 * np.pi * days / 365.25))


@pytest.mark.parametrize("spelling", ["%Y-%m-%dT%H:%M:%S", "%H:%M"])
def test_times_add_the_daily_cycle(frame, load, spelling):
    frame["sold"] = pd.date_range("2024-01-01", periods=ROWS, freq="h").strftime(spelling)
    daily = features(load(frame))["sold:day_cos"]
    order = ORDER if spelling == "%H:%M" else np.arange(ROWS)  # Only dates order the rows.
    np.testing.assert_allclose(daily, np.cos(2 * np.pi * order / 24), atol=1e-12)


def test_parquet_keeps_its_types(frame, load, tmp_path):
    frame["sold"] = pd.date_range("2024-01-01", periods=ROWS)
    frame["garden"] = np.arange(ROWS) % 2 == 0
    frame.astype({"city": "category"}).to_parquet(tmp_path / "houses.parquet")
    table = load_dataset(tmp_path / "houses.parquet", target=["Price", "Rent"])
    pd.testing.assert_frame_equal(features(table), features(load(frame)))


def test_rows_with_gaps_are_counted_and_reported(frame, load):
    frame.loc[[3, 4], "Size"] = None
    frame.loc[4, "city"] = None
    frame.loc[9, "Price"] = None
    with pytest.warns(UserWarning, match=r"3 of 200 rows, for gaps in 'Size' \(2\), 'city' \(1\)"):
        table = load(frame)
    assert table.dropped_rows == 3
    assert set(np.arange(ROWS) + 0.5) - set(features(table)["Size"]) == {3.5, 4.5, 9.5}


@pytest.mark.parametrize("column", ["Size", "Price"])
@pytest.mark.parametrize("word", ["unknown", "12 kg", "inf"])
def test_a_stray_word_among_numbers_is_named(frame, load, column, word):
    frame[column] = frame[column].astype(object)
    frame.loc[17, column] = word
    with pytest.raises(ValueError, match=rf"houses\.csv: column '{column}' .* holds '{word}'"):
        load(frame)


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        (None, "name the columns to predict with `target`"),
        ("cost", "'cost' is not there; the choices are 'Size'"),
        (["price", "Price"], "named twice"),
        ("city", "'city' must hold numbers"),
    ],
)
def test_mistaken_targets_are_explained(frame, load, target, cause):
    with pytest.raises(ValueError, match=cause):
        load(frame, target)


def test_tables_with_too_little_in_them_are_refused(frame, load):
    with pytest.raises(ValueError, match="no column is left"):
        load(frame[["Price", "Rent"]])
    with pytest.raises(ValueError, match=r"only 1 rows are complete \(there are gaps in 'rooms'"):
        load(frame.assign(rooms=[2] + [None] * (ROWS - 1)))


def test_dated_rows_are_tested_on_the_latest_whole_dates(frame, load, tmp_path):
    days = np.random.default_rng(0).integers(0, 30, ROWS)
    frame["date"] = np.datetime64("2024-01-01") + days
    table = load(frame.assign(built=np.datetime64("1990-01-01") + days[::-1]))
    assert table.train.times.max() < table.calibration.times.min()
    assert table.calibration.times.max() < table.test.times.min()
    assert abs(len(table.test.y) - 40) < 8
    assert set(table.test.y[:, 0]) == set(frame["Price"][frame["date"] >= table.test.times.min()])
    shuffled = load_dataset(tmp_path / "houses.csv", target="Price", split_by="random")
    assert shuffled.test.times is None
    with pytest.raises(ValueError, match="`split_by`: 'sold', 'built', 'random'"):
        load(frame.rename(columns={"date": "sold"}).assign(built=frame["date"]))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda y: np.arange(ROWS) + 1, "numbers the rows"),
        (lambda y: ORDER, "numbers the rows"),
        (lambda y: y, "copy of the target 'Price'"),
        (lambda y: np.round(-np.log(y), 3), "copy of the target 'Price'"),
        (lambda y: y + 0.05 * np.sin(np.arange(ROWS)), None),
        (lambda y: (y > 2).astype(int), None),
    ],
)
def test_row_numbers_and_copies_of_the_target_are_left_out(frame, load, make, cause, recwarn):
    frame["Price"] = np.random.default_rng(0).uniform(1, 3, ROWS)
    table = load(frame.assign(extra=make(frame["Price"])))
    assert ("extra" in table.features) == (cause is None)
    assert [cause in str(w.message) for w in recwarn if "'extra'" in str(w.message)] == [
        True
    ] * bool(cause)
