import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cp4gen
from cp4gen.conformal.rank import cases_needed, conformal_rank


@pytest.mark.parametrize(
    ("n", "alpha", "expected"),
    [(19, 0.1, 18), (99, 0.45, 55), (149, 0.18, 123), (9, 0.1, 9), (9, 1 - 0.9, 9)],
)
def test_threshold_is_the_exact_rank(n, alpha, expected):
    scores = np.random.default_rng(0).permutation(np.arange(1, n + 1))
    assert cp4gen.conformal_quantile(scores, alpha) == expected


def test_too_few_scores_give_infinity_and_say_how_many_are_needed():
    with pytest.warns(UserWarning, match="at least 9 calibration cases"):
        assert cp4gen.conformal_quantile([1, 2, 3, 4, 5], 0.1) == math.inf


@pytest.mark.parametrize(
    ("scores", "alpha", "cause"),
    [
        ([1, np.nan], 0.1, "case 1 is NaN"),
        (np.ma.array([1, 2], mask=[0, 1]), 0.1, "case 1 is NaN"),
        ([], 0.1, "no scores"),
        ([[1, 2], [3, 4]], 0.1, "one number per case"),
        *(([1, 2], alpha, "alpha must be") for alpha in (0, 1, 90, -0.1, np.nan, "0.1", None)),
    ],
)
def test_bad_input_names_the_cause(scores, alpha, cause):
    with pytest.raises(ValueError, match=cause):
        cp4gen.conformal_quantile(scores, alpha)


def test_several_levels_come_in_the_order_asked():
    scores, levels = np.random.default_rng(0).normal(size=200), [0.2, 0.05, 0.5]
    each = [cp4gen.conformal_quantile(scores, level) for level in levels]
    assert cp4gen.conformal_quantile(scores, levels).tolist() == each


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 10**7), st.integers(1, 999))
def test_rank_is_the_smallest_that_reaches_the_level(n, thousandths):
    alpha, level = thousandths / 1000, 1 - Fraction(thousandths, 1000)
    rank = conformal_rank(n, alpha)
    assert Fraction(rank - 1, n + 1) < level <= Fraction(rank, n + 1)
    assert (rank <= n) == (n >= cases_needed(alpha))


def test_a_running_threshold_is_not_thrown_by_outliers_and_still_rises():
    from cp4gen.conformal.rank import running_threshold

    scores = np.append(np.linspace(0, 1, 997), [1e9, np.inf])
    found = [running_threshold(scores, 0.1, level, 0.1) for level in np.linspace(0.1, -0.3, 41)]
    assert (np.diff(found) > 0).all() and found[10] < 1.2 < found[-1] < 10
