"""`read_ensembles`: forecast files and their observations as cases."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cp4gen.core.cases import Cases, checked_cases
from cp4gen.core.text import name_key
from cp4gen.reading.array_cases import join_cases, select_cases, with_observations
from cp4gen.reading.array_files import read_arrays
from cp4gen.reading.assembly import assemble
from cp4gen.reading.labels import describe, spelling
from cp4gen.reading.matching import confidence_for, observations_for
from cp4gen.reading.names import VARIABLE, Request, as_tuple, find_name, resolve
from cp4gen.reading.sources import (
    format_of,
    identity,
    list_sources,
    read_forecasts,
    read_observations,
    split_off_observations,
)
from cp4gen.reading.tables import naming

_SEASONS = np.array(["DJF", "MAM", "JJA", "SON"])
_PERIODS = ("season", "month", "year")


def read_ensembles(
    sources: Any,
    observations: Any = None,
    *,
    member: str | int | Sequence[str] | None = None,
    joint: str | Sequence[str] | None = None,
    variable: str | Sequence[str] | None = None,
    select: Mapping[str, Any] | None = None,
    group: str | None = None,
    observed: str | Sequence[str] | None = None,
    need_observations: bool = True,
    partial: bool = False,
) -> Cases:
    """Read ensembles, and match them with their observations by label.

    `sources` and `observations` are each a path, a folder, a pattern, a pandas or xarray object,
    or a list of those. Files are npz, npy, NetCDF, CSV or Parquet. The options are needed only
    where the usual names leave a choice; several names are a list, or text with commas.

    member: the dimension or column of the members, the prefix of their columns, or an axis.
    joint: the labels that form the coordinates of a set; "none" for an interval for each value.
    variable: the variables, columns or array that hold the forecasts.
    select: the labels to keep, such as {"lead": [1, 2]}.
    group: a label of the cases, or the "season", "month" or "year" of their time.
    observed: the variables, columns or array that hold the observations.
    need_observations: False reads the forecasts alone, for prediction.
    partial: keep a case that is observed in only some coordinates, with NaN in the others.

    A case with no observation is left out: `unmatched` counts them and `notes` says so.

    >>> table = pd.DataFrame({"date": ["2024-01-02", "2024-01-01"], "m1": [3, 1], "m2": [4, 2]})
    >>> truth = pd.DataFrame({"date": ["2024-01-01", "2024-01-03"], "value": [1.5, 9.0]})
    >>> cases = read_ensembles(table, truth)
    >>> cases.ensembles.tolist(), cases.observations.tolist(), cases.unmatched
    ([[[1.0], [2.0]]], [[1.5]], 1)
    """
    request = _request(member, joint, variable, select, group, observed)
    forecasts, truths = _forecasts_and_truths(sources, observations)
    truths = truths if need_observations else []
    arrays = all(format_of(source) == "arrays" for source in forecasts)
    read = _read_arrays if arrays else _read_labelled
    cases = read(forecasts, truths, request, need_observations)
    if need_observations and cases.observations is None:
        raise ValueError(
            f"{_title(forecasts)}: found no observations; name them with --observed, "
            "or give their file with --observations"
        )
    with naming(_title(forecasts)):
        cases = _usable(cases, partial)
        if group is not None:
            cases = replace(cases, groups=groups_by(cases.labels, group))
        return checked_cases(cases, partial=partial)


def _request(
    member: Any, joint: Any, variable: Any, select: Any, group: str | None, observed: Any
) -> Request:
    joined = None if joint is None else as_tuple(joint)
    return Request(
        member=as_tuple(member),
        joint=() if joined and name_key(joined[0]) == "none" else joined,
        variable=as_tuple(variable),
        select={name: as_tuple(labels) for name, labels in (select or {}).items()},
        group=group,
        observed=as_tuple(observed),
    )


def _forecasts_and_truths(sources: Any, observations: Any) -> tuple[list[Any], list[Any]]:
    forecasts, truths = list_sources(sources), list_sources(observations)
    if not forecasts:
        raise ValueError("no forecasts were given")
    if not truths:
        return split_off_observations(forecasts)
    # A pattern for the forecasts often takes in the observations' file too.
    known = {identity(source) for source in truths}
    return [source for source in forecasts if identity(source) not in known] or forecasts, truths


def _title(sources: Sequence[Any]) -> str:
    first = str(sources[0]) if isinstance(sources[0], Path) else f"the {type(sources[0]).__name__}"
    return first if len(sources) == 1 else f"{first} and {len(sources) - 1} more"


def _read_arrays(paths: list[Path], truths: list[Any], request: Request, observe: bool) -> Cases:
    parts = []
    for path in paths:
        with naming(path):
            parts.append(read_arrays(path, request, observe and not truths))
    with naming(_title(paths)):
        if request.joint is not None:
            raise ValueError("--joint is for labelled files; here the last axis is the coordinates")
        cases = join_cases(parts)
    if truths:
        with naming(_title(truths)):
            cases = with_observations(cases, truths, request)
    with naming(_title(paths)):
        return select_cases(cases, request)


def _read_labelled(sources: list[Any], truths: list[Any], request: Request, observe: bool) -> Cases:
    contents = read_forecasts(sources, request, observe and not truths)
    with naming(_title(sources)):
        grid = assemble(contents.forecast, request)
        cases = grid.cases()
        if contents.confidence is not None:
            cases = replace(cases, confidence=confidence_for(grid, contents.confidence))
    observed = read_observations(truths, grid.forecast, request) if truths else contents.observed
    with naming(_title(sources)):
        labels = [*grid.forecast.keys, *(observed.keys if observed and truths else ())]
        choices = [name for name in labels if name != VARIABLE]
        resolve(contents.unselected, dict.fromkeys(choices), "select")
    if observed is None or not observe:
        return cases
    with naming(_title(truths or sources)):
        observations, matched = observations_for(grid, observed)
    notes = (f"Observations in {_title(truths)} were matched by {matched}.",) if truths else ()
    return replace(cases, observations=observations, notes=notes)


def _usable(cases: Cases, partial: bool) -> Cases:
    """Leave out, and count, the cases that lack a forecast or an observation."""
    if not len(cases):
        raise ValueError("there are no cases")
    blocks = (np.isnan(cases.ensembles[block]) for block in cases.blocks())
    empty = np.concatenate([gaps.any(axis=2).all(axis=1) for gaps in blocks])
    if empty.all():
        raise ValueError(
            "no case has a member with a value for every coordinate; if the members' labels "
            "differ between coordinates, these are no joint samples: use --joint none"
        )
    lacking = {"no member with a value for every coordinate": empty}
    if cases.observations is not None:
        gaps = np.isnan(cases.observations)
        lacking["no observation"] = (gaps.all(axis=1) if partial else gaps.any(axis=1)) & ~empty
    dropped = np.logical_or.reduce(list(lacking.values()))
    if dropped.all():
        raise ValueError("no case has an observation for every coordinate")
    notes = [_left_out(cases, rows, cause) for cause, rows in lacking.items() if rows.any()]
    if not notes:
        return cases
    return replace(cases[~dropped], notes=(*cases.notes, *notes), unmatched=int(dropped.sum()))


def _left_out(cases: Cases, rows: np.ndarray, cause: str) -> str:
    first = int(rows.argmax())
    where = describe(pd.DataFrame(cases.labels), first) or f"case {first}"
    return f"Left out {rows.sum():,} of {len(rows):,} cases with {cause} (the first: {where})."


def groups_by(labels: dict[str, np.ndarray], group: str) -> np.ndarray:
    """Each case's group as text: one of its labels, or the season, month or year of its time."""
    dates = [column for column in labels.values() if column.dtype.kind == "M"]
    name = resolve(
        [group], [*labels, *(p for p in _PERIODS if dates and not find_name(p, labels))], "group"
    )[0]
    column = labels[name] if name in labels else dates[0]
    missing = column == "" if column.dtype.kind == "U" else pd.isna(column)
    if missing.any():
        raise ValueError(f"{missing.sum():,} cases have no {name!r} to be grouped by")
    if name in labels:
        codes, distinct = pd.factorize(column)
        return np.array([spelling(label) for label in distinct])[codes]
    months = column.astype("datetime64[M]").astype(np.int64)
    if name == "season":
        return _SEASONS[(months + 1) % 12 // 3]
    return (months % 12 + 1 if name == "month" else months // 12 + 1970).astype(str)
