"""pandas and xarray input to a predictor: matched by label, and kept in the caller's order."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cp4gen.core.cases import Cases, checked_cases
from cp4gen.core.checks import is_labelled
from cp4gen.core.schema import CASE, VALUE
from cp4gen.core.text import listed
from cp4gen.reading.alignment import confidence_for, join, observations_for
from cp4gen.reading.assembly import Grid, assemble
from cp4gen.reading.ensemble_files import groups_by
from cp4gen.reading.fields import Field
from cp4gen.reading.formats.column_roles import (
    label_columns,
    member_columns,
    wide_members,
    wide_quantiles,
)
from cp4gen.reading.formats.grids import member_names
from cp4gen.reading.formats.stores import open_store
from cp4gen.reading.formats.tables import as_table
from cp4gen.reading.labels import clean_keys, describe, row_codes
from cp4gen.reading.names import LABEL_ROLES, Request, as_tuple, find_name, is_observed, role_of
from cp4gen.reading.sources import read_forecasts, read_observations


def label_cases(
    ensembles: Any,
    observations: Any = None,
    *,
    member: int | str | None = None,
    groups: Any = None,
    confidence: Any = None,
    partial: bool = False,
) -> Cases:
    """Lay out labelled ensembles, with cases and coordinates in the order they first occur.

    Labelled observations, groups and confidence are matched by label; plain arrays follow the
    ensembles' order. No case is left out: one with no observation is an error.

    >>> members = pd.DataFrame({"m1": [1.0, 3.0], "m2": [2.0, 4.0]}, index=["a", "b"])
    >>> label_cases(members, pd.Series({"b": 3.5, "a": 1.5})).observations.tolist()
    [[1.5], [3.5]]
    """
    if _has_no_names(ensembles):
        plain = np.asarray(ensembles)
        axis = ensembles.dims.index(member) if member in ensembles.dims else member
        return checked_cases(
            plain,
            observations,
            member_axis=axis,
            groups=groups,
            confidence=confidence,
            partial=partial,
        )
    if isinstance(ensembles, pd.DataFrame) and member in (0, -2):
        ensembles = ensembles.T
        confidence = confidence if confidence is None else np.transpose(confidence)
    try:
        request = replace(
            _request(ensembles, member), group=groups if isinstance(groups, str) else None
        )
        contents = read_forecasts([ensembles], request, with_observed=False)
    except ValueError as error:
        raise ValueError(str(error).replace("`member`", "`member_axis`")) from None
    grid = assemble(contents.forecast, request, keep_order=True)
    _check_no_repeats(grid)
    cases = grid.cases()
    if cases.schema and (left := [name for name in cases.schema.unused if not is_observed(name)]):
        warnings.warn(f"not used: {listed(left)}", stacklevel=4)
    if is_labelled(observations):
        observations = _observations(
            grid, _with_index_labels(observations, ensembles, grid), request
        )
    if isinstance(groups, str):
        groups = groups_by(cases, groups)
    elif is_labelled(groups):
        groups = _groups(grid, _with_index_labels(groups, ensembles, grid))
    if is_labelled(confidence):
        confidence = confidence_for(grid, _confidence(confidence, ensembles, grid, request))
    elif confidence is None and contents.confidence is not None:
        confidence = confidence_for(grid, contents.confidence)
    elif confidence is not None and member == 0 and not isinstance(ensembles, pd.DataFrame):
        confidence = np.transpose(confidence)
    return checked_cases(cases, observations, groups=groups, confidence=confidence, partial=partial)


def _has_no_names(data: Any) -> bool:
    """Whether an xarray array is no more than a plain one."""
    dims = getattr(data, "dims", ())
    bare = hasattr(data, "ndim") and hasattr(data, "coords") and not data.coords
    return bare and all(str(dim).startswith("dim_") for dim in dims)


def _is_one_quantity(data: Any) -> bool:
    """Whether this is a Series or a DataArray."""
    return hasattr(data, "ndim") and not isinstance(data, pd.DataFrame)


def _request(ensembles: Any, member: int | str | None) -> Request:
    if isinstance(ensembles, (pd.DataFrame, pd.Series)):
        return _table_request(ensembles, member)
    if not hasattr(ensembles, "loc"):  # A tree of datasets.
        return Request(member=as_tuple(member))
    dims = list(ensembles.dims)
    if isinstance(member, (int, np.integer)):
        if not -len(dims) <= member < len(dims):
            raise ValueError(f"member_axis={member} is no axis of the dimensions {tuple(dims)}")
        member = dims[member]
    with open_store(ensembles) as store:
        request = Request(member=tuple(member_names(store.groups[""], Request(as_tuple(member)))))
    others = [str(dim) for dim in dims if dim not in request.member]
    lone_times = [n for n, label in ensembles.coords.items() if not label.ndim and _is_start(label)]
    if len(others) == 1 and lone_times and not _is_start(ensembles[others[0]]):
        others.insert(0, "time")  # One forecast, picked out of several.
    if len(others) != 2 or not hasattr(ensembles, "ndim"):
        return request
    # As with plain arrays, one of the two is the cases and the other the coordinates.
    ranking = {"case": 0, "start": 0, "time": 0, "lead": 2, "coordinate": 2}
    across = sorted(others, key=lambda dim: ranking.get(role_of(dim) or "", 1))[1]
    along = [str(name) for name, label in ensembles.coords.items() if label.dims == (across,)]
    if isinstance(ensembles.indexes.get(across), pd.MultiIndex):
        along.remove(across)
    return replace(request, joint=(across,) if across in along or not along else tuple(along))


def _is_start(label: Any) -> bool:
    return label.dtype.kind == "M" or role_of(label.name) in ("case", "start", "time")


def _table_request(data: pd.DataFrame | pd.Series, member: int | str | None) -> Request:
    """As in a plain (cases, members) array, the columns are members unless names say otherwise."""
    if isinstance(member, str):
        return Request(member=(member,))
    if member not in (None, 0, 1, -1, -2):
        raise ValueError(f"member_axis={member} is no axis of a table; name the members' column")
    if isinstance(data, pd.Series) or data.columns.nlevels > 1:
        return Request()
    names = list(as_table(data.iloc[:0]).columns)
    if member_columns(names, Request()):
        return Request()
    joint = None if {"lead", "coordinate"} & set(map(role_of, names)) else ()
    numeric = [str(name) for name in data.select_dtypes("number")]
    members = [n for n in numeric if role_of(n) not in LABEL_ROLES and not is_observed(n)]
    all_floats = all(dtype.kind == "f" for dtype in data.dtypes)
    is_named = wide_members(names, Request()) or wide_quantiles(names, Request())
    plain = not is_named and (member is not None or all_floats)
    return Request(member=tuple(members) if plain and len(members) > 1 else (), joint=joint)


def _check_no_repeats(grid: Grid) -> None:
    """Files may repeat a row, but here it would shift every later result by one."""
    keys = grid.forecast.keys
    repeated = pd.Index(row_codes(keys, grid.identity + grid.joint)).duplicated()
    if repeated.any():
        raise ValueError(f"the ensembles have {describe(keys, int(repeated.argmax()))} twice")


def _with_index_labels(data: Any, ensembles: Any, grid: Grid) -> Any:
    """pandas input whose index has no name, with the labels that the index stands for."""
    if not isinstance(data, (pd.DataFrame, pd.Series)) or any(data.index.names):
        return data
    table = data.to_frame(VALUE) if isinstance(data, pd.Series) else data
    if any(find_name(name, grid.identity) for name in table.columns):
        return data
    if isinstance(ensembles, pd.DataFrame) and CASE not in grid.identity:
        labels = ensembles[[name for name in ensembles if name in grid.identity + grid.joint]]
        if not labels.empty and table.index.equals(ensembles.index):
            return pd.concat([labels, table], axis=1)
        if not labels.empty and table.index.is_unique and labels.index.isin(table.index).all():
            return labels.join(table)
    if len(grid.identity) == 1 and data.index.nlevels == 1 and data.index.dtype.kind != "M":
        is_position = isinstance(data.index, pd.RangeIndex)
        if not is_position or grid.identity[0] in (CASE, *grid.forecast.numbered):
            return data.rename_axis(grid.identity[0])
    return data


def _observations(grid: Grid, data: Any, request: Request) -> np.ndarray:
    if _has_no_names(data):
        return np.asarray(data)
    if _is_one_quantity(data):
        data = data.rename(VALUE)  # There is no choice of values, so their name is of no matter.
    return observations_for(grid, read_observations([data], grid.forecast, request)).values


def _groups(grid: Grid, data: Any) -> np.ndarray:
    """Each case's group, matched on every label that the groups and the cases share."""
    data = data.rename(VALUE) if _is_one_quantity(data) else data
    table = as_table(data.to_series() if hasattr(data, "coords") else data)
    keys = clean_keys(label_columns(table, list(table.columns[:-1]), Request())[0])
    shared = {name: other for name in grid.labels if (other := find_name(name, keys))}
    dates = [list(side.select_dtypes("datetime")) for side in (grid.labels, keys)]
    if not shared and len(dates[0]) == len(dates[1]) == 1:
        shared = {dates[0][0]: dates[1][0]}
    if not shared:
        raise ValueError(
            f"the groups have none of the cases' labels ({listed(grid.labels)}); label them "
            "alike, or give a plain array in the order of the cases"
        )
    codes, names = pd.factorize(table.iloc[:, -1])
    given = keys[list(shared.values())].set_axis(list(shared), axis=1)
    found = join(grid.labels[list(shared)], given, np.where(codes < 0, np.nan, codes))
    if (lacking := found < 0).any():
        raise ValueError(f"there is no group for {describe(grid.labels, int(lacking.argmax()))}")
    return np.asarray(names)[codes[found]]


def _confidence(data: Any, ensembles: Any, grid: Grid, request: Request) -> Field:
    if isinstance(data, pd.DataFrame) and hasattr(ensembles, "coords"):
        data = data.rename_axis(columns="member").stack(future_stack=True)
        request = Request()
    elif (
        isinstance(data, pd.Series)
        and isinstance(ensembles, pd.DataFrame)
        and not any(data.index.names)
    ):
        members = member_columns(list(ensembles.columns), request)
        data = ensembles[[n for n in ensembles if n in grid.identity + members]].assign(value=data)
    if _is_one_quantity(data):
        data = data.rename(VALUE)
    data = _with_index_labels(data, None, grid)
    return read_forecasts([data], Request(member=request.member), with_observed=False).forecast
