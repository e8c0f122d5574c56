"""Join, observe and select the cases of npy and npz files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cp4gen.core.cases import Cases
from cp4gen.core.limits import check_shape
from cp4gen.core.schema import CASE, VALUE, VARIABLE, Schema
from cp4gen.core.text import counted, listed
from cp4gen.reading.alignment import Matched, observations_for
from cp4gen.reading.assembly import Grid
from cp4gen.reading.fields import OBSERVATIONS_HINT, Block, Field, labelled_field
from cp4gen.reading.formats.arrays import as_observations, read_observed_arrays
from cp4gen.reading.formats.kinds import format_of
from cp4gen.reading.labels import (
    check_selected,
    clean_keys,
    label_arrays,
    row_codes,
    select_rows,
    wanted_positions,
)
from cp4gen.reading.names import PLACE_ROLES, Request, resolve
from cp4gen.reading.sources import read_observations
from cp4gen.reading.times import known_times, with_time_roles


def join_cases(parts: Sequence[Cases]) -> Cases:
    """The cases of several files in turn, with coordinates matched by name and none twice."""
    if len(parts) == 1:
        return parts[0]
    first, members = parts[0], max(part.members for part in parts)
    check_shape(sum(map(len, parts)), members, first.dimension)
    parts = [_like(part, first) for part in parts]
    if len({str(part.levels) for part in parts}) > 1:
        raise ValueError("the files have different quantile levels")
    observations = confidence = None
    if any(part.observations is not None for part in parts):
        observations = np.concatenate([_observed_or_gaps(part) for part in parts])
    if all(part.confidence is not None for part in parts):
        confidence = np.concatenate([_padded(np.asarray(p.confidence), members) for p in parts])
    labels = pd.concat([pd.DataFrame(p.labels, range(len(p))) for p in parts], join="inner")
    cases = replace(
        first,
        ensembles=np.concatenate([_padded(part.ensembles, members) for part in parts]),
        observations=observations,
        confidence=confidence,
        labels=label_arrays(clean_keys(labels)),
    )
    return _without_copies(cases, np.repeat(np.arange(len(parts)), list(map(len, parts))))


def _without_copies(cases: Cases, file: np.ndarray) -> Cases:
    """Leave out a file's cases that earlier files have too, if it repeats all that it shares.

    Files for two stations share their dates, and on dry days their values too.
    """
    labels = row_codes(pd.DataFrame(cases.labels, range(len(cases))), list(cases.labels))
    rows = pd.DataFrame({"labels": labels, "file": file, "case": np.arange(len(cases))})
    shared = rows["file"] > rows.groupby("labels")["file"].transform("first")
    if not shared.any():
        return cases
    rows["values"] = [hash(ensemble.tobytes()) for ensemble in cases.ensembles]
    original = rows.groupby(["labels", "values"])["case"].transform("first").to_numpy()
    repeats = pd.Series(file[original] < file)
    is_copy = (repeats | ~shared).groupby(file).transform("all") & repeats
    differs = cases.ensembles[is_copy] != cases.ensembles[is_copy, :1]
    varied = np.unique(file[is_copy][differs.any(axis=(1, 2))])
    copies = np.flatnonzero(is_copy & (np.isin(file, varied) | (cases.members == 1)))
    if not len(copies):
        return cases
    if cases.observations is not None:
        old, new = cases.observed[original[copies]], cases.observed[copies]
        if (clash := (np.abs(old - new) > 0).any(axis=1)).any():
            raise ValueError(f"{cases.name(copies[clash][0])} has two different observations")
        cases.observed[original[copies]] = np.where(np.isnan(old), new, old)
    note = f"Read once the {counted(len(copies), 'case')} that several files hold."
    return replace(cases[np.setdiff1d(rows["case"], copies)], notes=(*cases.notes, note))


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
            listed(names) if any(names) else f"{len(names)} unnamed" for names in (ours, theirs)
        ]
        raise ValueError(
            f"the files have different coordinates: {shown[0]}, and {shown[1]}{OBSERVATIONS_HINT}"
        )
    return part if ours == theirs else part.with_coordinates([theirs.index(name) for name in ours])


def select_cases(cases: Cases, request: Request) -> Cases:
    """Apply `select` to the labels of the cases, and to "dim_names" for the coordinates."""
    for asked, wanted in request.select.items():
        name = resolve([asked], [*cases.labels, "dim_names"], "select")[0]
        column = pd.Series(cases.labels.get(name, cases.coordinates or range(cases.dimension)))
        check_selected(column.rename(name), wanted)
        if name in cases.labels:
            cases = cases[select_rows(column, wanted)]
        else:
            positions = wanted_positions(column, wanted)
            cases = cases.with_coordinates([i for i in np.argsort(positions) if positions[i] >= 0])
    return cases


def with_roles(cases: Cases, request: Request) -> Cases:
    """Add the roles of the labels to the schema; "time" is the start."""
    source = _label_field(cases, request)
    schema = replace(source.schema, places=tuple(source.named(*PLACE_ROLES)))
    if schema.start is None and source.roles.get(schema.valid or "") != "valid":
        schema = replace(schema, start=schema.valid, valid=None)
    known = known_times(replace(source, schema=schema))
    return replace(cases, schema=schema, known=None if known is None else known.to_numpy("M8[us]"))


def _label_field(cases: Cases, request: Request) -> Field:
    labels = pd.DataFrame(cases.labels, index=range(len(cases)))
    return with_time_roles(labelled_field(labels, request, cases.schema), is_forecast=True)


def matched_observations(
    cases: Cases, sources: Sequence[Any], request: Request
) -> tuple[Matched, Schema]:
    """Observations from other files, by label or else in order, and their schema."""
    source, (n, d) = _label_field(cases, request), cases.ensembles.shape[::2]
    names = list(cases.coordinates or ([VALUE] if d == 1 else map(str, range(d))))
    if all(format_of(source) == "arrays" for source in sources):
        seen = join_cases([read_observed_arrays(path, request) for path in sources])
        seen = _like(seen, cases) if seen.coordinates and cases.coordinates else seen
        values, theirs = seen.ensembles[:, 0], _label_field(seen, request).keys
        same = all(
            name in source.keys and source.keys[name].equals(theirs[name]) for name in theirs
        )
        if (same and not (source.schema.start and len(theirs.columns))) or not cases.labels:
            matched = Matched(
                as_observations(values, cases.ensembles.shape), None, ["position"], []
            )
            return matched, seen.schema or Schema()
        values = as_observations(values, (len(values), cases.members, d))
        sources, request = (
            [theirs.join(pd.DataFrame(values, columns=names))],
            replace(request, observed=()),
        )
    elif not cases.coordinates and len(request.observed) == d:
        names = list(request.observed)
    if not cases.labels:
        source = replace(source, keys=source.keys.assign(case=np.arange(n)), numbered={CASE: n})
    nothing = np.empty(0, dtype=int)
    forecast = source.holding(VARIABLE, [Block(name, "", nothing, nothing) for name in names])
    coordinate, case = np.divmod(np.arange(n * d), n)
    identity = [str(name) for name in source.keys if name != "group"]
    grid = Grid(forecast, cases.ensembles, case, coordinate, identity, [VARIABLE], source.keys)
    request = replace(request, select={}, variable=tuple(names))
    observed = read_observations(sources, forecast, request)
    return observations_for(grid, observed), observed.schema
