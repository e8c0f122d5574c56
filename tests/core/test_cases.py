import numpy as np
import pandas as pd
import pytest

import cp4gen
from cp4gen.core.cases import Cases
from cp4gen.reading.given import as_cases

DRAWS = np.random.default_rng(0).normal(size=(60, 6, 2))
ENSEMBLES, OBSERVATIONS = DRAWS[:, 1:], DRAWS[:, 0]


@pytest.mark.parametrize(
    ("past", "new"),
    [
        (np.array([2, 1.5]), [2.0]),
        (np.array([2, 1.5]), np.array([2])),
        (np.array([2, 1]), np.array([2.0], dtype=object)),
        (np.array([2, 1], "M8[D]"), np.array([2], "M8[D]").astype("M8[ns]")),
    ],
)
def test_a_group_is_the_same_whatever_its_type_and_neighbours(past, new):
    model = cp4gen.PCP().calibrate(ENSEMBLES, OBSERVATIONS, groups=past.repeat(30))
    alone = cp4gen.PCP().calibrate(ENSEMBLES[:30], OBSERVATIONS[:30])
    assert model.predict(ENSEMBLES[:1], groups=new).thresholds == [alone.threshold_]


@pytest.mark.parametrize(
    "groups",
    [
        np.array([1, np.nan]),
        ["a", np.nan],
        ["a", None],
        pd.Series([1, None], dtype="Int64"),
        pd.Series(["a", None], dtype="string"),
        np.array(["2020-01-01", "NaT"], "M8[D]"),
    ],
)
def test_a_missing_group_is_named(groups):
    with pytest.raises(ValueError, match="case 1 has no group"):
        as_cases(ENSEMBLES[:2], groups=groups)


def test_text_that_reads_as_missing_is_still_a_group():
    assert as_cases(ENSEMBLES[:2], groups=["None", "nan"]).groups.tolist() == ["None", "nan"]


def test_cases_built_by_hand_are_checked_like_arrays():
    members, observed, groups = ENSEMBLES[..., 0], OBSERVATIONS[:, 0], np.arange(60) % 2
    by_hand = cp4gen.PCP().calibrate(Cases(members.tolist(), observed, groups=groups))
    assert by_hand.threshold_ == cp4gen.PCP().calibrate(members, observed, groups=groups).threshold_
    with pytest.raises(ValueError, match=r"observations of shape \(60, 2\), not \(50, 2\)"):
        as_cases(Cases(ENSEMBLES, OBSERVATIONS[:50]))
    with pytest.raises(ValueError, match="1 coordinate names were given for d = 2"):
        as_cases(Cases(ENSEMBLES, coordinates=("rain",)))


def test_one_position_keeps_the_axis_of_cases():
    cases = Cases(ENSEMBLES, OBSERVATIONS)
    assert np.array_equal(cases[-1].ensembles, ENSEMBLES[-1:])
    assert [len(case) for case in cases] == [1] * 60


@pytest.mark.parametrize("axis", [0, -3])
def test_confidence_follows_the_member_axis(axis):
    confidence = ENSEMBLES[..., 0]
    cases = as_cases(ENSEMBLES.swapaxes(0, 1), member_axis=axis, confidence=confidence.T)
    assert np.array_equal(cases.confidence, confidence)


def test_tensors_that_need_gradients_are_taken_everywhere():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor([[0.75, 0.25], [0.5, 0.5]], requires_grad=True)
    assert cp4gen.lac_scores(tensor, torch.tensor([1, 0])).tolist() == [0.75, 0.5]
    assert cp4gen.regression_scores(tensor[0], [1, 1]).tolist() == [0.25, 0.75]
    assert as_cases(tensor).ensembles.shape == (2, 2, 1)
    assert as_cases(list(tensor.bfloat16())).ensembles[..., 0].tolist() == tensor.tolist()


def test_a_list_of_masked_arrays_is_the_stacked_masked_array():
    masked = np.ma.masked_greater(np.where(ENSEMBLES > 2, 1e36, ENSEMBLES), 1e30)
    assert masked.mask.any()
    for form in (list(masked), [list(case) for case in masked]):
        np.testing.assert_array_equal(as_cases(form).ensembles, masked.filled(np.nan))


def test_what_is_known_of_a_case_follows_it():
    starts = ["2024-01-03", "2024-01-01", "2024-01-02"]
    known = np.array(starts, "datetime64[D]") + 2
    valid = known[:, None] - [1, 0]
    cases = Cases(
        np.zeros((3, 4, 2)), labels={"time": starts}, known=known, value_labels={"valid": valid}
    )
    picked = as_cases(cases)[1:].with_coordinates([1])
    assert (picked.known - picked.times() == np.timedelta64(2, "D")).all()
    assert (picked.labels_of_values()["valid"][:, 0] == picked.known).all()


def test_partial_observations_are_kept_only_on_request():
    observations = np.array([[1.0, np.nan], [2.0, 3.0]])
    assert np.isnan(as_cases(np.zeros((2, 4, 2)), observations, partial=True).observed[0, 1])
    with pytest.raises(ValueError, match="case 0 has a NaN"):
        as_cases(np.zeros((2, 4, 2)), observations)
    with pytest.raises(ValueError, match="case 0 has a NaN"):
        as_cases(np.zeros((2, 4, 2)), observations * [[np.nan], [1]], partial=True)
