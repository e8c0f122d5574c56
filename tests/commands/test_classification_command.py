import csv
import json

import numpy as np
import pandas as pd
import pytest

from cp4gen.cli import main
from cp4gen.supervised.classification import aps_prediction_set, aps_scores, class_thresholds


@pytest.fixture
def classify(tmp_path, capsys, monkeypatch):
    """Run the command on two texts; give the report (or the error) and the rows written."""
    monkeypatch.chdir(tmp_path)

    def run(calibration, test, *flags):
        (tmp_path / "old.csv").write_text(calibration, encoding="utf-8")
        (tmp_path / "new.csv").write_text(test, encoding="utf-8")
        files = ["--calibration", "old.csv", "--test", "new.csv", "--output", "sets.csv"]
        status = main(["classify", *files, "--json", *flags])
        out, err = capsys.readouterr()
        if status:
            assert status == 2 and not (tmp_path / "sets.csv").exists()
            return err.splitlines()[-1], None
        with (tmp_path / "sets.csv").open(encoding="utf-8", newline="") as file:
            return json.loads(out), list(csv.DictReader(file))

    return run


CALIBRATION = "dog,cat,label\n" + "0.75,0.25,dog\n0.125,0.875,cat\n" * 5
TEST = "dog,cat\n0.8,0.2\n0.5,0.5\n0.1,0.9\n"


def sets_in(rows):
    return [json.loads(row["set"]) for row in rows]


def test_the_demo_covers_where_the_top_class_does_not(capsys):
    assert main(["classify", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["test_rows"] == 1500 and len(report["classes"]) == 6
    assert [level["target"] for level in report["levels"]] == [0.8, 0.9, 0.95]
    for level in report["levels"]:
        assert level["coverage"] == pytest.approx(level["target"], abs=0.03)
        assert level["top_class_coverage"] == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize(
    ("calibration", "test"),
    [
        (CALIBRATION, TEST),
        (CALIBRATION, "cat,dog\n0.2,0.8\n0.5,0.5\n0.9,0.1\n"),
        (CALIBRATION.replace(",", ";").replace(".", ","), TEST.replace(",", "\t")),
        ("Model 3\n\n" + CALIBRATION.replace("label", "Label") + ",,\n", TEST.upper()),
        (CALIBRATION.replace("dog,cat,", "p_dog,p_cat,"), TEST.replace("dog,cat", "p_dog,p_cat")),
        (CALIBRATION.replace("dog\n", "DOG \n"), TEST),
        (CALIBRATION + "0.5,0.5,\n", TEST),
        ("dog,cat,label,confidence,flag\n" + "0.75,0.25,dog,0.75,1\n0,1,cat,1,0\n" * 5, TEST),
    ],
)
def test_files_as_people_save_them(classify, calibration, test):
    report, rows = classify(calibration, test)
    assert (report["threshold"], report["calibration_rows"]) == (0.25, 10)
    assert sets_in(rows) == [["dog"], [], ["cat"]]
    assert [(row["size"], row["in_cat"]) for row in rows] == [("1", "0"), ("0", "0"), ("1", "1")]


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["0", "1"], ["0", "1"]),
        (["1", "0"], ["1", "0"]),
        (["1", "-1"], ["1", "-1"]),
        (["1", "10"], ["1.0", "10.0"]),
        (["01", "NA"], ["01", "NA"]),
    ],
)
def test_classes_that_look_like_numbers(classify, names, labels):
    header = ",".join(names)
    calibration = f"{header},label\n" + "0.75,0.25,{}\n0.125,0.875,{}\n".format(*labels) * 5
    _, rows = classify(calibration, TEST.replace("dog,cat", header))
    assert sets_in(rows) == [names[:1], [], names[1:]]


@pytest.mark.parametrize("prefix", ["p_", "prob", ".pred_"])
def test_a_prefix_before_the_classes(classify, prefix):
    header = f"{prefix}1,{prefix}0"
    calibration = f"{header},label\n" + "0.75,0.25,1\n0.125,0.875,0\n" * 5
    assert sets_in(classify(calibration, TEST.replace("dog,cat", header))[1]) == [["1"], [], ["0"]]


def test_a_class_with_no_rows_stays_and_other_columns_are_carried(classify):
    calibration = "id,dog,cat,bat,label\n" + "7,0.75,0.125,0.125,dog\n" * 9
    test = "id,bat,cat,dog,label\n007,0.8,0.1,0.1,bat\n008,0.1,0.1,0.8,cat\n009,0,0,1,\n"
    report, rows = classify(calibration, test)
    assert sets_in(rows) == [["bat"], ["dog"], ["dog"]]
    assert [row["id"] for row in rows] == ["007", "008", "009"]
    assert report["levels"][0]["coverage"] == 0.5


def test_labels_stay_text(classify):
    calibration = CALIBRATION.replace("dog", "=1+1").replace("cat", "@é")
    _, rows = classify(calibration, "=1+1,@é,label,=x,set\n0.8,0.2,=1+1,-a,b\n")
    assert rows == [
        {"label": "'=1+1", "'=x": "'-a", "set": "b", "set_": '["=1+1"]', "size": "1"}
        | {"in_=1+1": "1", "in_@é": "0"}
    ]


def test_files_give_the_same_sets_as_arrays(classify):
    random = np.random.default_rng(0)
    old, new = random.dirichlet([1, 1, 1], (2, 200))
    labels = random.integers(3, size=200)
    _, rows = classify(
        pd.DataFrame(old).assign(truth=labels).to_csv(),
        pd.DataFrame(new).to_csv(index=False),
        *["--label", "truth", "--score", "APS", "--by-class", "--alpha", "0.3", "--seed", "4"],
    )
    thresholds = class_thresholds(aps_scores(old, labels, seed=4), labels, range(3), 0.3)
    expected = aps_prediction_set(new, thresholds, by_class=True, seed=4)
    assert [[row[f"in_{c}"] == "1" for c in range(3)] for row in rows] == expected.tolist()


@pytest.mark.parametrize(
    ("calibration", "test", "flags", "message"),
    [
        (CALIBRATION + "0.5,0.5,fox\n", TEST, [], "old.csv: the label 'fox' has no column"),
        (CALIBRATION.replace("label", "y"), TEST, [], "--label"),
        (CALIBRATION, TEST.replace("cat", "fox"), [], "new.csv: the class 'cat' has no column"),
        (CALIBRATION, "dog,cat,fox\n0.5,0.25,0.25\n", [], "no class 'fox'"),
        (CALIBRATION, TEST + "0.5,\n", [], "'cat' has no value in data row 4"),
        (CALIBRATION, "dog,cat\n80,20\n", [], "from 0 to 1"),
        (CALIBRATION, TEST + "0.5,oops\n", [], "'oops'"),
        (CALIBRATION, TEST, ["--alpha", "90"], "alpha must be"),
        (CALIBRATION, TEST, ["--output", "./new.csv"], "also an input"),
        (CALIBRATION, TEST, ["--output", ""], "together"),
    ],
)
def test_mistakes_are_one_line(classify, tmp_path, calibration, test, flags, message):
    assert message in classify(calibration, test, *flags)[0]
    assert (tmp_path / "new.csv").read_text() == test


@pytest.mark.parametrize(
    "ids", [["1.10", "2.50", "3.00"], ["12E3", "7", "8"], ["12345678901234567", "", "NA"]]
)
def test_other_columns_are_copied_as_typed(classify, ids):
    rows = zip(["key", *ids], TEST.splitlines(), strict=True)
    _, written = classify(CALIBRATION, "".join(f"{key},{row}\n" for key, row in rows))
    assert [row["key"] for row in written] == ids
