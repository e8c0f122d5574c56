"""Checks of a caller's arrays and settings that every part of the library shares."""

import math
from numbers import Integral
from typing import Any

import numpy as np

# Squares of differences between such values are still finite.
LARGEST_VALUE = 1e100


def real_numbers(data: Any, name: str) -> np.ndarray:
    """Return an array of real numbers, uncopied if it is one; a masked entry becomes NaN."""
    if hasattr(data, "detach"):  # A torch tensor, which may be on a GPU or need gradients.
        data = data.detach().cpu().double()
    try:
        array = np.asarray(data)
        if array.dtype.kind in "cmM":
            raise TypeError(f"it is {array.dtype}")
        if np.ma.isMaskedArray(data):
            return np.ma.filled(data.astype(float), np.nan)
        return array if array.dtype.kind in "biuf" else array.astype(float)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}") from None


def as_floats(data: Any, name: str) -> np.ndarray:
    """Return `real_numbers` as float64."""
    return np.asarray(real_numbers(data, name), dtype=float)


def check_whole(name: str, value: object, least: int, most: float = math.inf) -> int:
    """Return a whole number from `least` to `most` as an int, or say why it is not one."""
    if isinstance(value, bool) or not (isinstance(value, Integral) and least <= int(value) <= most):
        allowed = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be a whole number {allowed}, not {value!r}")
    return int(value)


def is_labelled(data: object) -> bool:
    """Whether this is a pandas or an xarray object of values, told without importing either."""
    return hasattr(data, "loc")
