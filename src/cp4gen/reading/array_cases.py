"""Join, observe and select the cases of npy and npz files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cp4gen.core.cases import Cases
from cp4gen.core.limits import check_shape
from cp4gen.core.text import listed
from cp4gen.reading.array_files import as_observations, read_observed_arrays
from cp4gen.reading.assembly import Grid
from cp4gen.reading.fields import OBSERVATIONS_HINT, Field, clean_keys
from cp4gen.reading.labels import check_selected, label_arrays, select_rows, wanted_positions
from cp4gen.reading.matching import observations_for
from cp4gen.reading.names import CASE, VALUE, VARIABLE, Request, resolve
from cp4gen.reading.sources import format_of, read_observations


def join_cases(parts: Sequence[Cases]) -> Cases:
    """The cases of several files in turn, with coordinates matched by name."""
    if len(parts) == 1:
        return parts[0]
    first, members = parts[0], max(part.members for part in parts)
    check_shape(sum(map(len, parts)), members, first.dimension)
    parts = [_like(part, first) for part in parts]

    observations = confidence = None
    if any(part.observations is not None for part in parts):
        observations = np.concatenate([_observed_or_gaps(part) for part in parts])
    if all(part.confidence is not None for part in parts):
        confidence = np.concatenate([_padded(np.asarray(p.confidence), members) for p in parts])
    labels = pd.concat(map(_label_table, parts), join="inner", ignore_index=True)
    return replace(
        first,
        ensembles=np.concatenate([_padded(part.ensembles, members) for part in parts]),
        observations=observations,
        confidence=confidence,
        labels=label_arrays(labels),
    )


def _observed_or_gaps(cases: Cases) -> np.ndarray:
    gaps = cases.observations is None
    return np.full((len(cases), cases.dimension), np.nan) if gaps else cases.observed


def _padded(array: np.ndarray, members: int) -> np.ndarray:
    if array.shape[1] == members:
        return array
    widths = [(0, members - size if axis == 1 else 0) for axis, size in enumerate(array.shape)]
    return np.pad(array.astype(float), widths, constant_values=np.nan)


def _like(part: Cases, first: Cases) -> Cases:
    ours, theirs = (cases.coordinates or ("",) * cases.dimension for cases in (first, part))
    if sorted(ours) != sorted(theirs):
        shown = [
            listed(c.coordinates) if c.coordinates else f"{c.dimension} unnamed"
            for c in (first, part)
        ]
        raise ValueError(
            f"the files have different coordinates: {shown[0]}, and {shown[1]}{OBSERVATIONS_HINT}"
        )
    return (
        part if ours == theirs else _with_coordinates(part, [theirs.index(name) for name in ours])
    )


def _with_coordinates(cases: Cases, order: list[int]) -> Cases:
    return replace(
        cases,
        ensembles=cases.ensembles[:, :, order],
        observations=None if cases.observations is None else cases.observations[:, order],
        coordinates=cases.coordinates and tuple(cases.coordinates[i] for i in order),
    )


def select_cases(cases: Cases, request: Request) -> Cases:
    """Apply `select` to the labels of the cases, and to "dim_names" for the coordinates."""
    for asked, wanted in request.select.items():
        name = resolve([asked], [*cases.labels, "dim_names"], "select")[0]
        names = cases.coordinates or range(cases.dimension)
        column = pd.Series(cases.labels.get(name, names), name=name)
        check_selected(column, wanted)
        if name in cases.labels:
            cases = cases[select_rows(column, wanted)]
        else:
            positions = wanted_positions(column, wanted)
            cases = _with_coordinates(
                cases, [i for i in np.argsort(positions) if positions[i] >= 0]
            )
    return cases


def with_observations(cases: Cases, sources: Sequence[Any], request: Request) -> Cases:
    """Add observations from other files: by label, or in order where there are no labels."""
    labels = _label_table(cases)
    if all(format_of(source) == "arrays" for source in sources):
        seen = join_cases([read_observed_arrays(path, request) for path in sources])
        seen = _like(seen, cases) if seen.coordinates and cases.coordinates else seen
        values, theirs = seen.ensembles[:, 0], _label_table(seen)
        same = all(name in labels and labels[name].equals(theirs[name]) for name in theirs)
        if same or not len(labels.columns):
            return replace(cases, observations=as_observations(values, cases.ensembles.shape))
        request = replace(request, observed=())
        values = as_observations(values, (len(values), cases.members, cases.dimension))
        sources = [theirs.join(pd.DataFrame(values, columns=_names(cases, request)))]
    grid = _as_grid(cases, labels, request)
    request = replace(request, select={}, variable=tuple(_names(cases, request)))
    observed = read_observations(sources, grid.forecast, request)
    return replace(cases, observations=observations_for(grid, observed)[0])


def _label_table(cases: Cases) -> pd.DataFrame:
    return clean_keys(pd.DataFrame(cases.labels, index=range(len(cases))))


def _names(cases: Cases, request: Request) -> list[str]:
    """What the coordinates are called in a table of observations."""
    if cases.coordinates or len(request.observed) == cases.dimension:
        return list(cases.coordinates or request.observed)
    return [VALUE] if cases.dimension == 1 else list(map(str, range(cases.dimension)))


def _as_grid(cases: Cases, labels: pd.DataFrame, request: Request) -> Grid:
    """The labels of the cases in the form that observations are matched to."""
    n, d = len(cases), cases.dimension
    numbered = {} if len(labels.columns) else {CASE: n}
    labels = labels.assign(**{name: np.arange(n) for name in numbered})
    names = _names(cases, request)
    case, coordinate = np.divmod(np.arange(n * d), d)
    keys = labels.iloc[case].reset_index(drop=True).assign(**{VARIABLE: np.tile(names, n)})
    nothing = np.empty(0)
    forecast = Field(keys, nothing, nothing, numbered=numbered)
    identity = [str(name) for name in labels if name != "group"]
    return Grid(forecast, cases.ensembles, case, coordinate, identity, [VARIABLE], labels)
