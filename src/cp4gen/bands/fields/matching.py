"""A stack's observations, and its place on a predictor's grid, by the readers' one join."""

from __future__ import annotations

import math
import warnings
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from cp4gen.bands.fields.sources import Source, joined, on_dask, place_dims
from cp4gen.bands.fields.stacks import PLACE, Stack, place_labels
from cp4gen.conformal.timeline import clock
from cp4gen.core.checks import LARGEST_VALUE
from cp4gen.core.text import listed
from cp4gen.reading.alignment import check_conversion, join
from cp4gen.reading.ensemble_files import read_request
from cp4gen.reading.formats import cf
from cp4gen.reading.formats.grids import dataset_roles, select_in
from cp4gen.reading.formats.kinds import naming, title
from cp4gen.reading.labels import describe
from cp4gen.reading.missing import fill_values
from cp4gen.reading.names import PLACE_ROLES, find_name, resolve
from cp4gen.reading.request import Request
from cp4gen.reading.settling import UNITS_HINT
from cp4gen.reading.units import conversion, declared_units


class Observed(NamedTuple):
    """Lazy `values` (starts, layers, points) in the forecasts' units, and dated starts' times."""

    values: da.Array
    times: dict[int, Any]


def observations_of(source: Source, stacks: list[Stack]) -> list[Observed]:
    """Match each stack's observations. Only their extremes are read now, to find fill values."""
    if source.truths:
        truth = joined(source.truths, source.request, observed=True)[0]
    else:
        truth = source.dataset.drop_vars(source.schemas)
    with naming(title(source.truths) if source.truths else source.title):
        observed = source.request.observed
        if len(observed) not in (0, len(stacks)) or (
            len(observed) > 1 and not source.request.variable
        ):
            raise ValueError("give `observed` one name for each of `variable`, in that order")
        return [
            _observed(source, stack, truth, observed[number : number + 1])
            for number, stack in enumerate(stacks)
        ]


def _observed(source: Source, stack: Stack, truth: xr.Dataset, named: tuple[str, ...]) -> Observed:
    forecast, request = source.dataset, source.request
    # Labels that the forecasts share are selected by the join, and bare positions as theirs were.
    own = {
        name: labels
        for name, labels in request.select.items()
        if source.truths and not find_name(name, forecast.coords)
    }
    resolve(own, [*truth.dims, *truth.coords], "select")
    truth, roles = select_in(truth, Request(select=own)), dataset_roles(truth, request)
    fields = {
        str(name): places
        for name, array in truth.data_vars.items()
        if (places := place_dims(array, roles) or [x for x in stack.dims[2] if x in array.dims])
    }
    if not fields:
        raise ValueError("found no observations on a grid; give their file as `observations`")

    # One point of each source goes through the readers, with row numbers in place of its values.
    members = [name for name in source.schemas[stack.name].members if name in forecast.dims]
    lone = forecast.drop_dims(members).drop_vars(
        source.schemas[stack.name].members, errors="ignore"
    )
    lone = lone.assign({stack.name: stack.frame.transpose(*stack.order)})
    ours = _numbered(lone, {stack.name: stack.dims[2]}, request)
    theirs = _numbered(truth, fields, request)
    asked = Request(
        member=("none",), joint=(), variable=(stack.name,), observed=named, roles=request.roles
    )
    if not source.truths:
        ours = ours.assign({name: theirs[name] for name in fields})
    cases = read_request(ours, theirs if source.truths else None, asked, observe=None)
    if cases.observations is None or cases.schema is None:
        raise ValueError(f"say which of {listed(fields)} are the observations with `observed`")
    starts, layers, _, points = stack.values.shape
    rows, at = np.full(starts * layers, -1), cases.ensembles[:, 0, 0].astype(int)
    rows[at] = cases.observations[:, 0]

    array = truth[cases.schema.observed[0]]
    places = fields[str(array.name)]
    columns = places_among(stack.places, place_labels(truth, array, places, request))
    if (lacking := columns < 0).all():
        raise ValueError(f"no observation is on the forecasts' grid ({describe(stack.places, 0)})")
    if lacking.any():
        warnings.warn(f"the observations lack {lacking.sum():,} of {points:,} points", stacklevel=2)
    values = _gathered(array, places, roles, rows, columns)
    values = values.reshape(starts, layers, points).rechunk(stack.values[:, :, 0].chunks)
    values = without(values, fill_codes(values, f"the observations of {stack.name!r}"))
    values = _in_units(values, array, stack, int(at[0]), request)
    times = dict(zip((at // layers).tolist(), cases.times(), strict=True))
    return Observed(values, {} if clock(cases) is None else times)


def _numbered(dataset: xr.Dataset, fields: dict[str, list[str]], request: Request) -> xr.Dataset:
    """These variables without their places and units. Halves are never taken for fill values."""
    roles = dataset_roles(dataset, request)
    bounds = [cf.bounds_of(label) for label in dataset.coords.values()]
    one = dataset[[name for name in dataset.data_vars if name in (*fields, *bounds)]]
    one = one.isel({dim: 0 for places in fields.values() for dim in places}, drop=True)
    one = one.drop_vars([name for name in one.coords if roles[str(name)] in PLACE_ROLES])
    for name in fields:
        rows = da.arange(one[name].size, chunks=-1).reshape(one[name].shape) + 0.5
        kept = {k: x for k, x in one[name].attrs.items() if not k.startswith(("units", "valid_"))}
        one[name] = (one[name].dims, rows, kept)
    return one.expand_dims([] if all(one[name].ndim for name in fields) else "case")


def _gathered(
    array: xr.DataArray, places: list[str], roles: Any, rows: np.ndarray, columns: np.ndarray
) -> da.Array:
    """These rows and columns of an array, with NaN for -1. No other time or level is read."""
    others = [dim for dim in array.dims if dim not in places]
    shape, flat = [array.sizes[dim] for dim in others], np.zeros(len(rows), int)
    found = np.where(rows < 0, rows.max(), rows)
    for dim, at in zip(others, np.unravel_index(found, shape) if shape else (), strict=True):
        used, place = np.unique(at, return_inverse=True)
        array, flat = array.isel({dim: used}), flat * len(used) + place
    values = on_dask(array, roles).transpose(*others, *places).data
    values = values.reshape(-1, math.prod(values.shape[len(others) :]))
    if not np.array_equal(columns, np.arange(values.shape[1])):
        values = values.rechunk({0: "auto", 1: -1}, block_size_limit=2**24)
        values = values.map_blocks(_columns, columns, chunks=(values.chunks[0], len(columns)))
    values = values[flat]
    return da.where(rows[:, None] < 0, np.nan, values) if (rows < 0).any() else values


def _columns(block: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.where(columns < 0, np.nan, block[:, columns])


def _in_units(
    values: da.Array, array: xr.DataArray, stack: Stack, row: int, request: Request
) -> da.Array:
    if request.role("units") == "unused":
        return values
    try:
        scale, offset = conversion(
            *(declared_units(x.attrs.get("units")) for x in (array, stack.frame))
        )
    except ValueError as error:
        raise ValueError(f"{error}{UNITS_HINT}") from None
    if offset:
        start, layer = divmod(row, values.shape[1])
        member, seen = da.compute(stack.values[start, layer, 0], values[start, layer])
        member = np.where(np.isnan(seen), np.nan, member)
        check_conversion(member, seen, np.array(scale), np.array(offset))
    return values if (scale, offset) == (1, 0) else values.astype(float) * scale + offset


def fill_codes(values: da.Array, what: str) -> list[float]:
    """The numbers that stand for missing values, judged by the extremes along the first axis."""
    ends = [
        da.reduction(values, end.reduce, end.reduce, axis=0, dtype=values.dtype, split_every=4)
        for end in (np.fmin, np.fmax)
    ]
    extremes = np.ravel(da.compute(*ends))
    if (np.abs(extremes) > np.float64(LARGEST_VALUE)).any():
        raise ValueError(f"{what} have an infinite value, or one beyond 1e100")
    filled = fill_values(extremes, what)
    return [] if filled is None else np.unique(extremes[filled]).tolist()


def forecast_codes(stack: Stack, start: int = 0) -> list[float]:
    return fill_codes(stack.values[start].swapaxes(0, 1), f"the forecasts of {stack.name!r}")


def without(values: da.Array, codes: list[float]) -> da.Array:
    for code in codes:
        values = da.where(values == code, np.nan, values)
    return values


def places_among(wanted: pd.DataFrame, given: pd.DataFrame) -> np.ndarray:
    """The row of `given` for each point, or -1: by name if both have names, or else by position."""
    names = [PLACE] if PLACE in wanted and PLACE in given else [x for x in wanted if x != PLACE]
    if names != [PLACE] and (not names or set(names) != set(given) - {PLACE}):
        raise ValueError(
            f"points labelled by {listed(wanted)} cannot be matched with {listed(given)}"
        )
    wanted, given = wanted[names], given[names]
    if len(wanted) == len(given) and (wanted.to_numpy() == given.to_numpy()).all():
        return np.arange(len(wanted))
    return join(wanted, given)


def layers_among(wanted: pd.DataFrame, given: pd.DataFrame) -> np.ndarray:
    """The row of `given` for each layer, or -1. A label that one side lacks must not vary."""
    shared = [name for name in wanted if name in given]
    for side in (wanted, given):
        if varying := [name for name in side if name not in shared and side[name].nunique() > 1]:
            raise ValueError(f"only the predictor or the forecasts have {listed(varying)}")
    return join(wanted[shared], given[shared])
