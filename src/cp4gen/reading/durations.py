"""Durations as people type them."""

import re
from datetime import timedelta
from typing import Any

import numpy as np

# Each unit's spellings, and its length in seconds; months and years have none.
_UNITS = {
    "seconds": ("s|secs?|seconds?", 1),
    "minutes": ("mins?|minutes?", 60),
    "hours": ("h|hrs?|hours?", 3600),
    "days": ("d|days?", 86_400),
    "weeks": ("w|wks?|weeks?", 604_800),
    "months": ("mons?|months?", None),
    "years": ("y|yrs?|years?", None),
}
SECONDS = {unit: seconds for unit, (_, seconds) in _UNITS.items() if seconds}
MONTHS = {"months": 1, "years": 12}
_PART = r"(\d+(?:\.\d+)?)\s*([a-z]+)"


def unit_named(word: object) -> str | None:
    """Return "hours" for "h" or "Hour", and so on; None if the word is no unit of time."""
    text = str(word).strip().lower()
    return next((unit for unit, (usual, _) in _UNITS.items() if re.fullmatch(usual, text)), None)


def as_duration(value: Any) -> np.timedelta64:
    """Return a duration as a timedelta64 in seconds.

    Parameters
    ----------
    value : text such as "14d", "36h", "2w", "1 day 12 hours" or "PT24H"; or a timedelta of Python,
        NumPy or pandas. A number other than 0 is refused, since it has no unit.

    Examples
    --------
    >>> bool(as_duration("2w") == as_duration("13d 24h") == np.timedelta64(14, "D"))
    True
    """
    if isinstance(value, timedelta):
        return np.timedelta64(round(value.total_seconds()), "s")
    if isinstance(value, np.timedelta64):
        if np.datetime_data(value.dtype)[0] not in ("Y", "M", "generic") and not np.isnat(value):
            return value.astype("timedelta64[s]")
    elif (seconds := _seconds(str(value).strip().lower())) is not None and abs(seconds) < 1e12:
        return np.timedelta64(round(seconds), "s")
    raise ValueError(
        f"{value!r} is no duration; give a number with a unit of fixed length, such as 36h, 14d "
        "or 2w"
    )


def _seconds(text: str) -> float | None:
    sign, text = (-1 if text.startswith("-") else 1), text.lstrip("+-")
    if text.startswith("p"):  # In ISO 8601, M is minutes only after the T.
        days, _, clock = text[1:].partition("t")
        text = days + clock.replace("m", "min")
    if not re.fullmatch(rf"(?:{_PART}[\s,]*)+", text):
        return 0 if text == "0" else None
    parts = [(float(n), SECONDS.get(unit_named(word) or "")) for n, word in re.findall(_PART, text)]
    if any(length is None for _, length in parts):
        return None
    return sign * sum(count * (length or 0) for count, length in parts)
