from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from cp4gen.reading.durations import as_duration


@pytest.mark.parametrize(
    "typed",
    [
        *("36h", "36 Hours", "1.5d", "1 day, 12 hours", "PT36H", "P1DT12H", "PT2160M", "+36hr"),
        *(timedelta(hours=36), pd.Timedelta("36h"), np.timedelta64(36, "h")),
    ],
)
def test_a_duration_is_read_however_it_is_typed(typed):
    assert as_duration(typed) == np.timedelta64(36, "h")


@pytest.mark.parametrize("typed", [14, "14", "1m", "P1M", "2 months", "", np.timedelta64(1, "M")])
def test_a_duration_with_no_fixed_length_is_refused(typed):
    with pytest.raises(ValueError, match="is no duration"):
        as_duration(typed)
