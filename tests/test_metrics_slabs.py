import numpy as np
import pytest

from cp4gen.metrics import worst_slab


def test_chance_alone_does_not_lower_it():
    rng = np.random.default_rng(0)
    found = [worst_slab(rng.normal(size=(400, 8)), rng.random(400) < 0.9) for _ in range(20)]
    assert np.mean(found) == pytest.approx(0.9, abs=0.02)


def test_a_planted_slab_is_found_in_any_units():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 2))
    hits = rng.random(4000) < np.where(abs(x.sum(axis=1)) < 0.45, 0.6, 0.95)
    assert worst_slab(np.c_[x * [1e6, 1e-3], np.ones(4000)], hits) == pytest.approx(0.6, abs=0.05)


def test_too_few_rows_give_no_figure():
    assert worst_slab(np.zeros((20, 1)), np.ones(20, dtype=bool)) is None
