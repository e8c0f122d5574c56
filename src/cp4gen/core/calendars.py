"""Times in a model's own calendar, which labels hold as ISO 8601 text."""

import re

import numpy as np


def calendar_dates(texts: np.ndarray, calendar: str) -> np.ndarray:
    """Return cftime dates in the shape of the texts."""
    import cftime  # Only a reader that needed it makes times in another calendar.

    numbers = (map(int, re.findall(r"\d+", text)[:6]) for text in texts.flat)
    dates = [cftime.datetime(*each, calendar=calendar) for each in numbers]  # type: ignore[misc, arg-type]
    return np.array(dates).reshape(texts.shape)
