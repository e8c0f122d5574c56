"""What the attributes of the CF conventions declare: roles, periods and valid values."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cp4gen.core.extras import require
from cp4gen.reading.labels import clean_labels
from cp4gen.reading.long_form import LOST_BOUNDS, Span

if TYPE_CHECKING:
    import xarray as xr

_STANDARD_ROLES = {
    "realization": "member",
    "forecast_reference_time": "start",
    "forecast_period": "lead",
}
# What the NetCDF library leaves in values that were never written, when no _FillValue is declared.
_UNWRITTEN = {
    "i2": -32767,
    "i4": -2147483647,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}


def declared_roles(dataset: xr.Dataset) -> dict[str, str]:
    """The role of each coordinate whose attributes give one."""
    if not any(label.attrs for label in dataset.coords.values()):
        return {}
    require("cf_xarray", "files")
    import cf_xarray  # noqa: F401

    cf = dataset.coords.to_dataset().cf
    found = [(role, cf.coordinates.get(role, [])) for role in ("latitude", "longitude", "time")]
    found += [("place", cf.cf_roles.get("timeseries_id", []))]
    found += [(role, cf.standard_names.get(name, [])) for name, role in _STANDARD_ROLES.items()]
    return {str(name): role for role, names in found for name in names}


def bounds_of(label: xr.DataArray) -> str | None:
    return label.attrs.get("bounds") or label.encoding.get("bounds")


def calendar_of(dataset: xr.Dataset) -> str:
    firsts = (x.to_numpy().flat[0] for x in dataset.coords.values() if x.dtype == object and x.size)
    calendar = next((time.calendar for time in firsts if hasattr(time, "calendar")), "standard")
    return "standard" if calendar == "proleptic_gregorian" else calendar


def attributes_of(dataset: xr.Dataset) -> dict[str, dict[str, Any]]:
    each = {str(name): dict(x.attrs) for name, x in dataset.variables.items() if x.attrs}
    return {"": dict(dataset.attrs), **each}


def span_of(dataset: xr.Dataset, array: xr.DataArray, times: list[str]) -> Span | None:
    """What a variable's times stand for, by their bounds or by its `cell_methods`."""
    methods = str(array.attrs.get("cell_methods", ""))
    axes = "|".join(map(re.escape, ["time", *times]))
    if re.search(rf"\b(?:{axes}): (?:\w+: )*point", methods):
        return Span("point")
    for name in times:
        if bounds_of(array[name]) in dataset.variables and array[name].size:
            edges = dataset[bounds_of(array[name])].transpose(*array[name].dims, ...)
            lower, upper = edges.to_numpy().reshape(-1, 2).T
            if lower.dtype == array[name].dtype:
                return _span(*map(pd.Series, (array[name].to_numpy().ravel(), lower, upper)))
    if any(bounds_of(array[name]) for name in times):
        return LOST_BOUNDS
    is_mean = "forecastMonth" in array.coords or "mean" in array.attrs.get("GRIB_dataType", "")
    return Span("point") if array.attrs.get("GRIB_stepType") == "instant" and not is_mean else None


def _span(stamps: pd.Series, lower: pd.Series, upper: pd.Series) -> Span | None:
    lengths, shifts = (pd.to_timedelta(end - lower).dropna() for end in (upper, stamps))
    days = (lengths / pd.Timedelta(days=1)).round(2)
    starts = clean_labels(lower).dropna().unique()
    # A time at the very end of its bounds belongs to the period before it.
    inside = pd.Timedelta(microseconds=-1 if (shifts == lengths).all() else 0)
    if all(time.hour == time.minute == 0 for time in starts):
        if (days == 1).all():
            return Span("day", inside)
        if all(time.day == 1 for time in starts) and days.between(27, 31).all():
            return Span("month", inside)
        if all(time.day == time.month == 1 for time in starts) and days.between(360, 366).all():
            return Span("year", inside)
    if lengths.nunique() == shifts.nunique() == 1 and days.iloc[0]:
        return Span(f"{lengths.iloc[0] / pd.Timedelta(hours=1):g} hours", -shifts.iloc[0])
    return Span("point")


def without_invalid(array: xr.DataArray) -> xr.DataArray:
    """NaN for values outside the valid range, and for those never written; lazy on Dask."""
    attributes, encoding = array.attrs, array.encoding
    scale, offset = encoding.get("scale_factor", 1), encoding.get("add_offset", 0)
    stored = np.dtype(encoding.get("dtype", bool)).str[1:]
    if stored in _UNWRITTEN and (stored[0] == "f" or "_FillValue" not in encoding):
        array = array.where(abs(array - (_UNWRITTEN[stored] * scale + offset)) >= abs(scale) / 2)
    limits = attributes.get("valid_range", [attributes.get(f"valid_{x}") for x in ("min", "max")])
    for limit, sign in zip(np.ravel(np.array(limits, dtype=object)), (1, -1), strict=False):
        if limit is not None and not isinstance(limit, str):
            slack = 0
            # CF gives the range in packed units; one of another type than the data is unpacked.
            is_packed = stored[0] == "f" or isinstance(limit, int | np.integer)
            if is_packed and (scale, offset) != (1, 0):
                limit, slack, sign = limit * scale + offset, abs(scale) / 2, sign * np.sign(scale)
            array = array.where(sign * (array - limit) >= -slack)
    return array.assign_attrs(attributes)
