"""`Stack`: one variable as a lazy array (starts, layers, members, points), with its labels."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from cp4gen.bands.fields.sources import Source, chunk_limit, is_level, on_dask
from cp4gen.core.cases import Cases
from cp4gen.core.schema import Schema
from cp4gen.core.text import listed, name_key
from cp4gen.reading.durations import SECONDS
from cp4gen.reading.ensemble_files import read_ensembles
from cp4gen.reading.formats.grids import dataset_roles, labels_field
from cp4gen.reading.labels import spelling
from cp4gen.reading.names import LAT_LON, PLACE_ROLES, TIME_ROLES, role_of
from cp4gen.reading.request import Request
from cp4gen.reading.times import with_time_roles

LEAD, PLACE = "lead", "place"


@dataclass(frozen=True)
class Stack:
    """`frame` is the source's array less its members, and `dims` are those of `Source.dims`.

    `layers` and `places` have a row of labels for each, under names that say their roles.
    `ensemble` is a case that stands for the variable's name, units and members.
    """

    name: str
    values: da.Array
    frame: xr.DataArray
    dims: tuple[list[str], list[str], list[str]]
    layers: pd.DataFrame
    places: pd.DataFrame
    ensemble: Cases

    @property
    def order(self) -> list[str]:
        return [dim for part in self.dims for dim in part]

    def on_grid(self, values: Any, first: tuple[str, ...] = ()) -> xr.DataArray:
        """Return values (..., starts, layers, points) on the source's dimensions."""
        sizes = [self.frame.sizes[dim] for dim in self.order]
        shaped = values.reshape(*values.shape[: len(first)], *sizes)
        array = xr.DataArray(shaped, self.frame.coords, [*first, *self.order])
        return array.transpose(*first, *self.frame.dims)


def stack_of(source: Source, name: str) -> Stack:
    dataset, schema, request = source.dataset, source.schemas[name], source.request
    start, layers, places = dims = source.dims(name)
    members = [dim for dim in schema.members if dim in dataset[name].dims]
    if not dataset[name].size:
        raise ValueError(f"{source.title}: {name!r} has no values")
    roles = dataset_roles(dataset, request) | dict.fromkeys(members, "member")
    array = on_dask(dataset[name], roles)
    if list(map(role_of, members)) == ["quantile"]:
        array = array.sortby(members)
    parts = (start, layers, members, places)
    shape = [math.prod(array.sizes[dim] for dim in part) for part in parts]
    values = array.transpose(*start, *layers, *members, *places).data.reshape(shape)
    ensemble = _ensemble(array, members)
    # The readers leave out summaries among the members.
    kept = ensemble.ensembles[0, :, 0].astype(int)
    if sorted(kept) != list(range(shape[2])):
        values = values[:, :, kept]
    limit = chunk_limit(shape[2])
    if values.numblocks[2] > 1 or math.prod(values.chunksize) > 4 * limit:
        chunks = {0: "auto", 1: "auto", 2: -1, 3: "auto"}
        values = values.rechunk(chunks, block_size_limit=limit * values.itemsize)
    frame = array.isel(dict.fromkeys(members, 0)).drop_vars(schema.members, errors="ignore")
    frame = frame.drop_vars(
        [n for n, x in array.coords.items() if set(x.dims) & set(members)], errors="ignore"
    )
    corner = frame.isel(dict.fromkeys((*start, *places), 0))
    return Stack(
        name,
        values,
        frame,
        dims,
        _layer_labels(dataset, corner.transpose(*layers), request),
        place_labels(dataset, frame, places, request),
        ensemble,
    )


def _ensemble(array: xr.DataArray, members: list[str]) -> Cases:
    """One value's members as the readers take them, each holding its own position."""
    shape = [array.sizes[dim] for dim in members]
    labels = {dim: array[dim].variable for dim in members if dim in array.coords}
    units = {"units": array.attrs["units"]} if "units" in array.attrs else {}
    positions = np.arange(math.prod(shape)).reshape(1, *shape) + 0.5
    one = xr.Dataset({array.name: (("case", *members), positions, units)}, labels)
    return read_ensembles(one, member=members or "none", need_observations=False)


def _layer_labels(dataset: xr.Dataset, corner: xr.DataArray, request: Request) -> pd.DataFrame:
    field = with_time_roles(labels_field(dataset, corner, Schema(), request), True)
    labels, schema = pd.DataFrame(index=field.keys.index), field.schema
    for name, column in field.keys.items():
        if name == schema.lead and schema.lead_unit:
            hours = SECONDS.get(schema.lead_unit, 0) / 3600
            unit = "h" if hours else schema.lead_unit
            labels[LEAD] = [f"{lead * (hours or 1):.7g} {unit}" for lead in column]
        elif name == schema.lead or is_level(name):
            labels[LEAD if name == schema.lead else "level"] = list(map(spelling, column))
        elif name in corner.dims and (len(column) > 1 or field.roles[str(name)] not in TIME_ROLES):
            labels[name_key(name)] = list(map(spelling, column))
    return labels


def place_labels(
    dataset: xr.Dataset, array: xr.DataArray, places: list[str], request: Request
) -> pd.DataFrame:
    """Each point's name, latitude and longitude; or else whatever labels its dimensions."""
    one = array.isel({dim: 0 for dim in array.dims if dim not in places}).transpose(*places)
    one = one.drop_vars([name for name, label in one.coords.items() if not label.ndim])
    field, labels = labels_field(dataset, one, Schema(), request), {}
    for role in PLACE_ROLES:
        if names := [name for name in field.named(role) if name not in field.numbered]:
            labels[role] = field.keys[max(names, key=lambda name: field.keys[name].nunique())]
    if PLACE in labels or (labels.keys() == set(LAT_LON)):
        return pd.DataFrame(labels)
    for name in map(str, field.keys):
        if name in places or any(dim not in field.keys for dim in one[name].dims):
            # Bare positions match nothing but the same positions.
            size = f" (of {field.numbered[name]})" if name in field.numbered else ""
            role = str(field.roles[name])
            labels[role if role in LAT_LON and not size else name_key(name) + size] = field.keys[
                name
            ]
    return pd.DataFrame(labels, index=field.keys.index)


def area_weights(stack: Stack) -> np.ndarray:
    """Whole numbers in proportion to the cells of a latitude-longitude grid, and elsewhere 1."""
    places = stack.places
    if set(places) != set(LAT_LON) or math.prod(places.nunique()) != len(places):
        return np.ones(len(places), np.int64)
    rows, row = np.unique(places["latitude"].to_numpy(float), return_inverse=True)
    if np.abs(rows).max() > 90.001:
        raise ValueError(f"latitudes must be degrees within 90, not {listed(rows[[0, -1]])}")
    areas = np.cos(np.radians(rows)) * (np.gradient(rows) if len(rows) > 1 else 1)
    return np.maximum(np.round(2**20 * areas / areas.max()), 1).astype(np.int64)[row]
