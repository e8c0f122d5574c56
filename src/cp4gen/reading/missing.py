"""The one rule for numbers that stand for a missing value though no file says so."""

import re
import warnings

import numpy as np

from cp4gen.core.checks import LARGEST_VALUE

# Runs of one digit, and the ends of the integer types.
_CODE = re.compile(r"-?(?:99+(?:\.9+)?|8888+|7777+|3276[678]|65535|214748364[78])|-888|-777")


def fill_values(values: np.ndarray, name: str) -> np.ndarray | None:
    """Return where one quantity's values are fill values, with a warning; None if nowhere."""
    found: list[float] = []
    rest = values
    while rest.size and (code := _fill_value(rest)) is not None:
        found.append(code)
        rest = rest[rest != code]
        warnings.warn(
            f"{name}: took {code:g} as missing, since it lies far outside all other values",
            stacklevel=2,
        )
    return np.isin(values, found) if found else None


def _fill_value(values: np.ndarray) -> float | None:
    for end in (np.fmin, np.fmax):
        value = float(end.reduce(values, axis=None))
        # Zero is often a real value, and a flood does not come to a round number twice.
        if not 0 < abs(value) <= LARGEST_VALUE:
            continue
        is_code = abs(value) >= 1e20 or bool(
            _CODE.fullmatch(f"{value:.0f}" if value % 1 == 0 else f"{value:.7g}")
        )
        # A few values show that most extremes are near the rest, which more can only confirm.
        few = values.flat[:1000].astype(float)
        few = few[(few != value) & np.isfinite(few)]
        is_near = few.size and np.abs(few - value).min() <= 20 * np.ptp(few)
        if is_code or (value % 1 == 0 and not is_near):
            others = values[(values != value) & np.isfinite(values)].astype(float)
            if _is_far(value, int((values == value).sum()), others, is_code):
                return value
    return None


def _is_far(value: float, times: int, others: np.ndarray, is_code: bool) -> bool:
    if not others.size:
        return is_code and value < 0
    low, high = others.min(), others.max()
    nearest = low if value < low else high
    gap, width = abs(value - nearest), high - low
    if not is_code:
        is_round = float(f"{value:.2g}") == value or bool((others % 1).any())
        return is_round and times > 2 and gap > 20 * width and len(np.unique(others)) >= 10
    if nearest / value >= 0.5:
        return False
    if value < 0:
        return times > 1 or low >= 0 or gap > width or high < -value / 2
    return (times > 1 and value > high) or gap > 100 * width > 0
