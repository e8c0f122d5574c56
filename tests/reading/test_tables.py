import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cp4gen.core import limits
from cp4gen.experiments.datasets.features import select_columns
from cp4gen.reading.cells import as_numbers
from cp4gen.reading.dates import looks_like_dates, parse_dates
from cp4gen.reading.formats import kinds
from cp4gen.reading.formats.tables import read_table

HEADER = "date,location,member,value\n"
ROWS = "2024-01-15,05,1,1234.5\n2024-01-16,US,2,-2.25\n2024-02-01,06,3,12000\n"
CLEAN = HEADER + ROWS
EXPECTED = {
    "date": ["2024-01-15", "2024-01-16", "2024-02-01"],
    "location": ["05", "US", "06"],
    "member": [1, 2, 3],
    "value": [1234.5, -2.25, 12000.0],
}
SEMICOLONS = CLEAN.replace(",", ";")


def read(tmp_path, text, name="table.csv"):
    path = tmp_path / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(path)


SPELLINGS = {
    "clean": CLEAN,
    "byte order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "   "),
    "spaces around cells": CLEAN.replace(",", " , "),
    "no-break spaces": CLEAN.replace("US", "US\u00a0"),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "quoted decimal commas": CLEAN.replace("1234.5", '"1234,5"').replace("-2.25", '"-2,25"'),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("12000", '"12,000"'),
    "thousands points": SEMICOLONS.replace(".", ",")
    .replace("12", "1.2", 1)
    .replace("12000", "12.000"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace("12000", "12\u00a0000"),
    "typographic minus": CLEAN.replace("-2.25", "\u22122.25"),
    "title": "Forecasts, as issued\n\n" + CLEAN,
    "title from a spreadsheet": "Forecasts,,,\n,,,\n" + CLEAN,
    "export details": "Exported,2024-03-01\nBy,someone\n" + CLEAN,
    "comments": "# made by a model\n# units: none\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "group names above": "case,case,forecast,forecast\n" + CLEAN,
    "units": HEADER + ",,-,mm\n" + ROWS,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n") + ",,,\n  \n",
    "empty last column": CLEAN.replace("\n", ",\n"),
    "empty last cells below the header": HEADER + ROWS.replace("\n", ",\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, spelling):
    assert read(tmp_path, SPELLINGS[spelling]).to_dict("list") == EXPECTED


def test_a_row_of_totals_is_left_out_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="Total"):
        assert read(tmp_path, CLEAN + "Total,,6,13232.25\n").to_dict("list") == EXPECTED


def test_a_note_below_the_table_is_left_out_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="Source"):
        assert read(tmp_path, CLEAN + "\nSource: a model\n").to_dict("list") == EXPECTED


def test_total_as_an_ordinary_label_stays(tmp_path):
    assert len(read(tmp_path, "age,n\nyoung,1\ntotal,3\nyoung,2\ntotal,4\n")) == 4


def test_notes_as_wide_as_the_table(tmp_path):
    table = read(tmp_path, "Source,model\nRun,nightly\n\nx,y\n1,2.5\n3,4.5\n")
    assert table.to_dict("list") == {"x": [1, 3], "y": [2.5, 4.5]}


@pytest.mark.parametrize(
    "header",
    ["0,1,2", "2,0,1", "1.0,0.0,-1.0", ",1,0", "date,1,2", "0,1,label", ",a,b", "id,4.5,9.5"],
)
def test_numbers_and_a_gap_can_be_column_names(tmp_path, header):
    table = read(tmp_path, header + "\n7,0.5,3\n2,0.25,1\n")
    assert list(table) == [name or "Unnamed: 0" for name in header.split(",")]
    assert len(table) == 2


def test_a_quoted_name_may_run_over_several_lines(tmp_path):
    table = read(tmp_path, 'x,"rain\nin\nmm"\n1,2.5\n3,4.5\n')
    assert table.to_numpy().tolist() == [[1, 2.5], [3, 4.5]]


@pytest.mark.parametrize("word", ["", "NA", "n/a", "NaN", "null", "None", "#N/A", "#DIV/0!", "-"])
def test_words_for_a_missing_number(tmp_path, word):
    table = read(tmp_path, f"k,x,n\na,1.5,1\nb,{word},{word}\nc,2.5,3\n")
    np.testing.assert_array_equal(table[["x", "n"]], [[1.5, 1], [np.nan, np.nan], [2.5, 3]])


def test_na_among_text_is_a_name(tmp_path):
    assert read(tmp_path, "country,x\nNA,1\nZA,2\n")["country"].tolist() == ["NA", "ZA"]


def test_a_code_far_down_keeps_its_leading_zero(tmp_path):
    table = read(tmp_path, "location,x\n" + "49,1.5\n" * 20_000 + "05,2.5\n")
    assert table["location"].iloc[[0, -1]].tolist() == ["49", "05"]


def test_a_mistyped_number_far_down_is_named(tmp_path):
    table = read(tmp_path, "k;x\n" + "a;1,5\n" * 300_000 + "b;about 2\n")
    with pytest.raises(ValueError, match="'x' must hold numbers, but holds 'about 2'"):
        as_numbers(table["x"])


def test_the_rest_of_the_file_settles_a_point_before_three_digits(tmp_path):
    assert read(tmp_path, "a;b\n1.234;0,5\n")["a"].tolist() == [1234]
    assert read(tmp_path, "a;b\n1.234;0.5\n")["a"].tolist() == [1.234]
    assert read(tmp_path, "a,b\n1.234,5\n")["a"].tolist() == [1.234]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (HEADER, "no data rows"),
        ("0.5,1.5\n2.5,3.5\n", "no header row"),
        ("7,2\n3,9\n5,1\n", "no header row"),
        ("x,y,x\n1,2.5,3\n4,5,6\n", "two columns 'x'"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "line 3 has 3 cells"),
        ("x,y\n" + "1,2\n" * 20_000 + "3,4,5\n", "Expected 2 fields in line 20002"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "line 2 has 4 cells"),
        (CLEAN[:-9], "cut short"),
        (CLEAN + '2024-02-02,"06,4,1\n', "not a well-formed table"),
        ("a;b\n1.234;0.5\n597;0.25\n", "'1.234' in column 'a' may have"),
        ("a;b\n1.234;7\n", "'1.234' in column 'a' may have a decimal mark or a thousands"),
        ("ort,x\nZürich,1\n".encode("cp1252"), "UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (b"PAR1 and no more", "not a complete Parquet file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_named_in_one_line(tmp_path, content, cause):
    with pytest.raises(ValueError, match=cause) as error:
        read(tmp_path, content)
    assert str(error.value).startswith(str(tmp_path / "table.csv"))
    assert "\n" not in str(error.value)


def test_parquet_keeps_a_named_index(tmp_path):
    pd.DataFrame(EXPECTED).set_index("date").to_parquet(tmp_path / "table.parquet")
    assert read_table(tmp_path / "table.parquet").to_dict("list") == EXPECTED


def test_tables_past_the_limits_are_refused(tmp_path, monkeypatch):
    pd.DataFrame(EXPECTED).to_parquet(tmp_path / "table.parquet")
    monkeypatch.setattr(limits, "MAX_VALUES", 11)
    with pytest.raises(ValueError, match="12 values; the limit is 11"):
        read_table(tmp_path / "table.parquet")
    with pytest.raises(ValueError, match="the limit is 11"):
        read(tmp_path, CLEAN)
    monkeypatch.setattr(kinds, "MAX_FILE_BYTES", 50)
    with pytest.raises(ValueError, match="larger than the limit"):
        read(tmp_path, CLEAN)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    values=st.lists(st.floats(-1e100, 1e100, allow_subnormal=False), min_size=1, max_size=8),
    style=st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", "."), ("\t", ",")]),
)
def test_floats_come_back(tmp_path_factory, values, style):
    table = pd.DataFrame({"name": "a b", "x": [*values, 0.5]})
    text = table.to_csv(sep=style[0], decimal=style[1], index=False)
    found = read(tmp_path_factory.mktemp("floats"), text)
    np.testing.assert_allclose(found["x"], table["x"], rtol=1e-12)


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y%m%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%d-%m-%Y",
        "%m/%d/%y",
        "%d %b %Y",
        "%d-%b-%y",
        "%B %d, %Y",
        "%Y-%m-%dT%H:%M:%SZ",
        "%d/%m/%Y %H:%M",
        "%Y%m%d%H",
    ],
)
def test_date_spellings(spelling):
    dates = pd.Series(pd.to_datetime(["2024-02-01", "2024-01-31", "1999-12-05"]))
    assert parse_dates(dates.dt.strftime(spelling)).tolist() == dates.tolist()


def test_dates_with_zones_gaps_and_a_twelve_hour_clock():
    parsed = parse_dates(pd.Series(["2024-01-01T01:00+01:00", None, "NA", "1/31/2024 1:30 PM"]))
    assert parsed.isna().tolist() == [False, True, True, False]
    assert parsed.dropna().tolist() == [
        pd.Timestamp("2024-01-01"),
        pd.Timestamp("2024-01-31 13:30"),
    ]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["01/02/2024", "03/02/2024"], "day from the month in '01/02/2024'"),
        (["13/02/2024", "02/13/2024"], "day from the month"),
        (["2024-01-01", "2024-02-30"], "'2024-02-30' in column 'when' is not a date"),
        (["2024-01-01", "today"], "'today'"),
        ([45306, 45307], "'45306'"),
        ([2024], "'2024'"),
    ],
)
def test_unclear_dates_are_refused(cells, cause):
    with pytest.raises(ValueError, match=cause):
        parse_dates(pd.Series(cells, name="when"))


def test_codes_and_names_do_not_look_like_dates():
    for cells in (["05", "06"], ["May", "March"], ["AL_1", "AL_2"], ["0-4", "5-17"], [1.5, 2.5]):
        assert not looks_like_dates(pd.Series(cells))
    assert looks_like_dates(pd.Series(["31 Jan 2024", "NA"]))


def test_numbers_in_a_date_column_of_features_are_treated_as_among_ensembles():
    table = pd.DataFrame({"date": [20240131, 20240201, 20240202], "y": [1.0, 2.0, 4.0]})
    assert select_columns(table, ["y"])[0]["date"].dt.day.tolist() == [31, 1, 2]
    for serials in ([45322, 45323, 45324], [45322.25, 45322.5, np.nan]):
        with pytest.raises(ValueError, match="is not a date; write dates as"):
            select_columns(table.assign(date=serials), ["y"])
