"""NetCDF files and xarray objects as fields."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cp4gen.core.extras import require
from cp4gen.core.limits import check_shape
from cp4gen.core.text import listed, name_key
from cp4gen.reading.fields import Contents, Field, clean_keys, for_observations, repeat_keys
from cp4gen.reading.labels import clean_labels, select_rows
from cp4gen.reading.matching import pair_observed
from cp4gen.reading.names import (
    LAT_LON,
    TIME_ROLES,
    VALUE,
    VARIABLE,
    Request,
    find_name,
    is_observed,
    resolve,
    role_of,
    usual_members,
)
from cp4gen.reading.tables import check_values

if TYPE_CHECKING:
    import xarray as xr

_CF_ROLES = {"realization": "member", "forecast_reference_time": "start", "forecast_period": "lead"}
# What the NetCDF library leaves in values that were never written, when no _FillValue is declared.
_UNWRITTEN = {
    "i2": -32767,
    "i4": -2147483647,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}


@contextmanager
def open_netcdf(path: Path, start: bytes) -> Iterator[xr.Dataset]:
    """Open a file without loading its values. `start` is its first bytes."""
    require("xarray", "files")
    require("netCDF4", "files")
    import xarray as xr

    # The NetCDF library reads a classic file that was cut short as zeros; scipy notices.
    engine = "scipy" if start[:4] in (b"CDF\x01", b"CDF\x02") else "netcdf4"
    try:
        dataset = xr.open_dataset(path, engine=engine, decode_timedelta=False, cache=False)
    except (OSError, ValueError, TypeError, IndexError, KeyError, OverflowError) as error:
        cause = str(getattr(error, "strerror", None) or error).split(". ")[0]
        raise ValueError(f"not a complete NetCDF file with CF times ({cause})") from None
    with dataset:
        if not dataset.variables:
            raise ValueError(
                "there are no variables outside the file's groups; save the group of samples, "
                "and that of the observations, as files of their own"
            )
        try:
            yield _with_labels(dataset)
        except RuntimeError as error:
            raise ValueError(f"the NetCDF file is damaged ({error})") from None


def as_dataset(data: xr.Dataset | xr.DataArray) -> xr.Dataset:
    """An xarray object as a dataset in which stacked dimensions have plain labels."""
    import xarray as xr

    if isinstance(data, xr.DataArray):
        unnamed = data.name is None or data.name in data.coords
        data = data.to_dataset(name=VALUE if unnamed else str(data.name))
    stacked = [dim for dim in data.dims if isinstance(data.indexes.get(dim), pd.MultiIndex)]
    return _with_labels(data.reset_index(stacked) if stacked else data)


def _with_labels(dataset: xr.Dataset) -> xr.Dataset:
    """Many files keep their times and their stations' names or ids as ordinary variables."""

    def labels(name: Any, kind: str) -> bool:
        ids = role_of(name) in ("place", "case", *TIME_ROLES) and name_key(name) not in LAT_LON
        return ids or kind in "MSUO"

    along = ((name, v.dtype.kind) for name, v in dataset.data_vars.items() if v.ndim == 1)
    return dataset.set_coords([name for name, kind in along if labels(name, kind)])


def _role(dataset: xr.Dataset, name: Any) -> str | None:
    standard = dataset[name].attrs.get("standard_name") if name in dataset.variables else None
    return _CF_ROLES.get(standard or "") or role_of(name)


def member_names(dataset: xr.Dataset, request: Request) -> list[str]:
    """The dimensions of the members, or the single label of a file that holds one member."""
    names = [*dataset.dims, *(name for name in dataset.coords if not dataset[name].ndim)]
    if request.member:
        return resolve(request.member, names, "member")
    usual = [str(name) for name in names if _role(dataset, name) == "member"]
    usual = [name for name in usual if name in dataset.dims] or usual
    return usual_members(usual, list(dataset.dims))


def dataset_contents(dataset: xr.Dataset, request: Request, with_observed: bool) -> Contents:
    """The forecasts in a dataset and, if asked for, the observations beside them."""
    members = member_names(dataset, request)
    dims = {name for name in members if name in dataset.dims}
    numeric = _numeric_variables(dataset)
    weights = [name for name in numeric if role_of(name) == "confidence"]
    ensembles = [
        name for name in numeric if dims <= set(dataset[name].dims) and name not in weights
    ]
    asked = resolve(request.variable, ensembles, "variable")
    seen = [name for name in ensembles if is_observed(name) or find_name(name, request.observed)]
    ensembles = [name for name in ensembles if name in asked or name not in seen]
    variables = asked or ensembles
    if len({frozenset(dataset[name].dims) for name in variables}) != 1:
        raise ValueError(
            f"say which variables are the forecasts with --variable: {listed(numeric)}"
        )
    selected = _selected(dataset, request)
    forecast = array_field(selected, {name: name for name in variables}, VARIABLE, members)
    contents = Contents(forecast)
    if weights and dims <= set(dataset[weights[0]].dims):
        confidence = array_field(selected, {weights[0]: None}, None, members)
        contents = replace(contents, confidence=confidence)
    beside = [name for name in numeric if name not in ensembles + weights]
    beside = beside if request.observed else [name for name in beside if is_observed(name)]
    if with_observed and (beside or request.observed):
        source = dataset[beside]
        observed = dataset_observations(source, forecast, for_observations(request, forecast))
        contents = replace(contents, observed=observed)
    return contents


def dataset_observations(dataset: xr.Dataset, forecast: Field, request: Request) -> Field:
    """The observations in a dataset."""
    labels = [*map(str, dataset.dims), *map(str, dataset.coords)]
    label, chosen = pair_observed(_numeric_variables(dataset), labels, forecast.keys, request)
    return array_field(_selected(dataset, request), chosen, label, [])


def _numeric_variables(dataset: xr.Dataset) -> list[str]:
    bounds = {variable.attrs.get("bounds") for variable in dataset.variables.values()}
    return [
        str(name)
        for name, variable in dataset.data_vars.items()
        if variable.dtype.kind in "biuf" and variable.ndim and name not in bounds
    ]


def _label_named(dataset: xr.Dataset, name: str) -> Any:
    return find_name(name, dict.fromkeys([*dataset.coords, *dataset.dims]))


def dataset_choices(dataset: xr.Dataset, name: str) -> pd.Series | None:
    """The labels of a dimension or coordinate, if there is one of this name."""
    label = _label_named(dataset, name)
    if label is not None and dataset[label].ndim > 1:
        raise ValueError(f"--select {name!r} spans {listed(dataset[label].dims)}; select on those")
    return None if label is None else _label_values(dataset[label])


def _selected(dataset: xr.Dataset, request: Request) -> xr.Dataset:
    """Apply `select` now, so that the rest of a large file is never read."""
    for asked, wanted in request.select.items():
        name = _label_named(dataset, asked)
        if name is not None and dataset[name].ndim == 1:
            rows = select_rows(_label_values(dataset[name]), wanted)
            dataset = dataset.assign_coords({name: dataset[name].variable})
            dataset = dataset.isel({dataset[name].dims[0]: np.flatnonzero(rows)})
    return dataset


def _label_values(label: xr.DataArray) -> pd.Series:
    """A label's values, flat, with their unit in `attrs`. Leads keep the unit of their file."""
    values, unit = pd.Series(label.to_numpy().ravel(), name=label.name), label.attrs.get("units")
    if values.dtype.kind == "m" and label.encoding.get("units") in ("days", "hours", "minutes"):
        unit = label.encoding["units"]
        values = values.dt.total_seconds() / pd.Timedelta(f"1 {unit}").total_seconds()
    elif (
        str(unit).endswith("seconds") and role_of(label.name) == "lead" and values.dtype.kind != "m"
    ):
        values = pd.Series(pd.to_timedelta(values.to_numpy(), unit=unit), name=label.name)
    values = clean_labels(values)
    values.attrs["units"] = unit
    return values


def array_field(
    dataset: xr.Dataset, variables: dict, label: str | None, members: list[str]
) -> Field:
    """The field of some variables of one shape; `variables` gives each its value of `label`."""
    first = dataset[next(iter(variables))]
    member_dims = [name for name in members if name in first.dims]
    dims = [str(dim) for dim in first.dims if dim not in member_dims]
    rows = math.prod(first.sizes[dim] for dim in dims)
    size = math.prod(first.sizes[dim] for dim in member_dims)
    check_shape(0, size, 1)
    check_values(rows * size * len(variables), f"{first.name!r}; take part of it with --select. It")
    source = _labelled(_with_calendar_valid_time(first), dims, members)
    keys = repeat_keys(source.keys, label, list(variables.values()))
    arrays = [_values(dataset[name], [*dims, *member_dims]) for name in variables]
    source = replace(
        source,
        keys=keys,
        row=np.repeat(np.arange(len(keys), dtype=np.int32), size),
        values=np.concatenate(arrays) if len(arrays) > 1 else arrays[0],
    )
    if not members:
        return source
    member = np.tile(np.arange(size, dtype=np.int32), len(keys))
    return replace(source, member=member, members=_member_labels(dataset, members))


def _member_labels(dataset: xr.Dataset, members: list[str]) -> pd.Series:
    columns = [pd.Series(dataset[name].to_numpy().ravel()) for name in members]
    # Ensembles that were joined along their members often repeat the members' numbers.
    columns = [c if c.is_unique and c.notna().all() else c.index.to_series() for c in columns]
    if len(columns) == 1:
        return clean_labels(columns[0]) if columns[0].dtype.kind == "f" else columns[0]
    return pd.Series([" ".join(map(str, pair)) for pair in pd.MultiIndex.from_product(columns)])


def _labelled(array: xr.DataArray, dims: list[str], members: list[str]) -> Field:
    """An empty field with a row of labels for each position along `dims`."""
    import xarray as xr

    labels = {
        str(name): label
        for name, label in array.coords.items()
        if set(label.dims) <= set(dims) and name not in members and role_of(name) != "member"
    }
    numbered = {dim: array.sizes[dim] for dim in dims if not _is_told_apart(dim, labels)}
    labels |= {dim: array[dim] for dim in numbered if dim not in labels}
    numbered = {dim: size for dim, size in numbered.items() if dim not in array.coords}
    sizes = {dim: array.sizes[dim] for dim in dims}
    columns, units, roles = {}, {}, {}
    for name, label in labels.items():
        values = _label_values(label)
        places = xr.Variable(label.dims, np.arange(label.size).reshape(label.shape))
        columns[name] = values.to_numpy()[places.set_dims(sizes).to_numpy().ravel()]
        if unit := values.attrs["units"]:
            units[name] = str(unit)
        if role := _CF_ROLES.get(label.attrs.get("standard_name", "")):
            roles[name] = role
    keys = clean_keys(pd.DataFrame(columns, index=range(math.prod(sizes.values()))))
    empty = np.empty(0)
    return Field(keys, empty, empty, roles=roles, units=units, numbered=numbered)


def _is_told_apart(dim: str, labels: dict[str, xr.DataArray]) -> bool:
    """Whether the labels along a dimension differ at every position."""
    along = {name: label.to_numpy() for name, label in labels.items() if label.dims == (dim,)}
    return bool(along) and not pd.DataFrame(along).duplicated().any()


def _with_calendar_valid_time(array: xr.DataArray) -> xr.DataArray:
    """Add leads in a model's own calendar, such as one with no leap days."""
    dataset = array.coords.to_dataset()
    by_role = {_role(dataset, name): array[name] for name in array.coords}
    start, lead = by_role.get("start", by_role.get("time")), by_role.get("lead")
    if start is None or lead is None or "valid" in by_role or not start.size:
        return array
    unit = lead.attrs.get("units")
    if not hasattr(start.to_numpy().flat[0], "calendar") or not (
        lead.dtype.kind == "m" or unit in ("days", "hours")
    ):
        return array
    steps = pd.to_timedelta(lead.to_numpy().ravel(), unit=None if lead.dtype.kind == "m" else unit)
    starts, leads = (
        start.variable,
        lead.variable.copy(data=np.arange(lead.size).reshape(lead.shape)),
    )
    sizes = {**starts.sizes, **leads.sizes}
    valid = (
        starts.set_dims(sizes).to_numpy() + steps.to_pytimedelta()[leads.set_dims(sizes).to_numpy()]
    )
    return array.assign_coords(valid_time=(tuple(sizes), valid))


def _values(array: xr.DataArray, order: list[str]) -> np.ndarray:
    values = np.array(array.compute().transpose(*order), dtype=np.float64, order="C").ravel()
    stored = np.dtype(array.encoding.get("dtype", bool)).str[1:]
    if stored in _UNWRITTEN and (stored[0] == "f" or "_FillValue" not in array.encoding):
        scale, offset = array.encoding.get("scale_factor", 1), array.encoding.get("add_offset", 0)
        values[np.abs(values - (_UNWRITTEN[stored] * scale + offset)) < abs(scale) / 2] = np.nan
    return values
