"""Find each case's observations, and its members' confidence, by their labels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from cp4gen.core.text import listed, name_key
from cp4gen.reading.assembly import Grid
from cp4gen.reading.fields import Field, values_at
from cp4gen.reading.labels import (
    constant_within,
    count,
    describe,
    label_key,
    ranks,
    row_codes,
    spelling,
)
from cp4gen.reading.names import (
    VARIABLE,
    Request,
    find_name,
    is_observed,
    quantity,
    resolve,
    role_of,
)
from cp4gen.reading.valid_times import (
    Times,
    find_times,
    lead_unit,
    same_period,
    valid_times,
    with_numeric_leads,
)

# Forecasts that differ only in these share an observation.
_FORECASTERS = ("model", "model id", "team", "scenario", "scenario id")


def pair_observed(
    candidates: Sequence[str], own_labels: Sequence[str], keys: pd.DataFrame, request: Request
) -> tuple[str | None, dict[str, object]]:
    """Which of a source's columns or variables observe the forecasts that have these `keys`.

    Returns the forecasts' label that the names stand for, such as "variable" or "station", and
    the label for each name; or None, and one name, when the source's own labels tell them apart.
    """
    pool = resolve(request.observed, candidates, "observed") or list(candidates)
    variables = list(keys[VARIABLE].unique())
    if len(request.observed) == len(pool) == len(variables) == len(request.variable) > 1:
        return VARIABLE, dict(
            zip(pool, resolve(request.variable, variables, "variable"), strict=True)
        )
    others = [str(name) for name in keys if find_name(name, own_labels) is None]
    for label in sorted(others, key=lambda name: name != VARIABLE):
        found = _named_after(pool, keys[label]) if keys[label].dtype.kind != "M" else {}
        if len(found) == keys[label].nunique() or (len(found) > 1 and label != VARIABLE):
            return label, found
    plain = [name for name in pool if not quantity(name)]
    plain = [name for name in plain if is_observed(name)] or plain
    if len(pool) == 1 and (request.observed or not any(map(quantity, variables))):
        plain = pool
    if len(plain) == 1:
        return None, {plain[0]: None}
    order = " in that order" if request.variable else " in the order of --variable"
    raise ValueError(
        f"say which values are the observations of {listed(request.variable or variables)} with "
        f"--observed{order * (len(variables) > 1)}; the choices are {listed(candidates)}"
    )


def _named_after(names: Sequence[str], column: pd.Series) -> dict[str, object]:
    """For each label that has one, the name that repeats it; "rain_obs" is preferred to "rain"."""
    by_quantity: dict[str, list[str]] = {}
    for name in names:
        by_quantity.setdefault(label_key(quantity(name)), []).append(name)
    found: dict[str, object] = {}
    for label in column.dropna().unique():
        alike = by_quantity.get(label_key(quantity(spelling(label))), [])
        alike = [name for name in alike if is_observed(name)] or alike
        alike = [name for name in alike if name == label] or alike
        if len(alike) == 1:
            found[alike[0]] = label
    return found


def observations_for(grid: Grid, observed: Field) -> tuple[np.ndarray, str]:
    """Observations (cases, d), NaN where there is none, and words on what they were matched by."""
    if np.isnan(observed.values).all():
        raise ValueError("every observation is missing")
    observed = with_numeric_leads(observed)
    wanted, given, implied = _time_columns(grid.forecast, observed)
    keys = grid.forecast.keys
    shared = _matching_labels(grid, observed, implied)
    for name, other in shared.items():
        _check_positions(grid.forecast, name, observed, other)
        _check_same_numbering(keys[name], observed.keys[other])
        wanted[name], given[name] = keys[name], observed.keys[other]
    values = values_at(wanted, given, observed)
    if np.isnan(values).all():
        raise ValueError(_no_match(wanted, given))
    observations = np.full(grid.ensembles.shape[::2], np.nan)
    known = ~np.isnan(values)
    observations[grid.case[known], grid.coordinate[known]] = values[known]
    by_position = {*grid.forecast.numbered, *observed.numbered}
    names = (f"{n} (in order)" if n in by_position else str(n) for n in wanted if n != VARIABLE)
    return observations, ", ".join(names)


def _matching_labels(grid: Grid, observed: Field, implied: list[str]) -> dict[str, str]:
    """The labels to match on, besides the times, and the observations' names for them."""
    keys = grid.forecast.keys
    shared = {
        str(name): other
        for name in keys
        if name not in implied and (other := _counterpart(keys[name], observed, grid)) is not None
    }
    labelled = [n for n in shared if n not in grid.forecast.numbered]
    # Labels that only describe a case, such as remarks, and then positions are last resorts.
    essential = [n for n in shared if n in grid.identity + grid.joint or keys[n].nunique() == 1]
    for names in ([n for n in essential if n in labelled], labelled, essential, list(shared)):
        if not (lacking := _unmatched_labels(grid, implied + names)):
            return {name: shared[name] for name in names}
    raise ValueError(_cannot_match(lacking, keys, observed.keys))


def _time_columns(forecast: Field, observed: Field) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """Times to match on for both sides, and the forecast's labels that they account for."""
    wanted, given = forecast.keys[[]].copy(), observed.keys[[]].copy()
    ours, theirs = find_times(forecast), find_times(observed)
    seen = theirs.valid or theirs.start
    if seen is None or not (ours.start or ours.valid):
        return wanted, given, []
    if _per_forecast(forecast, ours, observed, theirs):
        wanted[ours.start], given[ours.start] = (
            forecast.keys[ours.start],
            observed.keys[theirs.start],
        )
        return wanted, given, [name for name in (ours.start, ours.valid) if name]
    if not (ours.lead or ours.valid or find_name(ours.start, [seen])):
        _check_is_valid_time(forecast, str(ours.start))
    valid, formula = valid_times(forecast, ours)
    _check_positions(forecast, formula, observed, seen)
    unit = lead_unit(forecast, ours.lead) if ours.lead else None
    wanted[formula], given[formula] = same_period(valid, observed.keys[seen], unit)
    if forecast.zoned and not wanted[formula].equals(valid):
        raise ValueError(
            "the forecasts have local times and the observations whole days, which may be local "
            "or UTC days; give the forecasts' times with no offset"
        )
    return wanted, given, ours.names()


def _check_is_valid_time(forecast: Field, name: str) -> None:
    """A lone date is what the forecast is for, unless its name or a rival says otherwise."""
    dates = [other for other in forecast.keys if forecast.keys[other].dtype.kind == "M"]
    if forecast.role(name) == "start" or (len(dates) > 1 and role_of(name) is None):
        raise ValueError(
            f"cannot tell which time the forecasts are for from {listed(dates or [name])}; "
            "call that label valid_time, or add a lead such as lead_days"
        )


def _per_forecast(forecast: Field, ours: Times, observed: Field, theirs: Times) -> bool:
    """Whether the observations are laid out like the forecasts, by start and lead."""
    if not (ours.start and theirs.start):
        return False
    if name_key(ours.start) != name_key(theirs.start) and observed.role(theirs.start) != "start":
        return False
    if not ours.lead:
        return bool(ours.valid) and not theirs.valid and observed.role(theirs.start) == "start"
    if not theirs.lead:
        return not theirs.valid and observed.role(theirs.start) == "start"
    if name_key(ours.lead) != name_key(theirs.lead) and theirs.valid:
        return False
    units = {lead_unit(forecast, ours.lead), lead_unit(observed, theirs.lead)} - {None}
    # An analysis is a forecast of lead 0 and is matched by its valid time.
    if (observed.keys[theirs.lead] == 0).all() and (forecast.keys[ours.lead] != 0).any():
        return False
    if len(units) > 1:
        raise ValueError(
            f"forecasts and observations give the lead in {listed(sorted(map(str, units)))}"
        )
    return True


def _counterpart(column: pd.Series, observed: Field, grid: Grid) -> str | None:
    """The observations' label for one of the forecast's: by name, or one of the same kind."""
    name = str(column.name)
    if (other := find_name(name, observed.keys)) is not None:
        unnamed = name == VARIABLE and column.nunique() == observed.keys[other].nunique() == 1
        return None if unnamed and not quantity(column.iloc[0]) else str(other)
    role = grid.forecast.role(name)
    if role not in ("coordinate", "lead") or (name == VARIABLE and not quantity(column.iloc[0])):
        return None
    alike = [
        n for n in observed.named(role) if find_name(n, grid.forecast.keys) in (None, VARIABLE)
    ]
    labels = set(map(label_key, column.unique()))
    return next((n for n in alike if labels & set(map(label_key, observed.keys[n].unique()))), None)


def _unmatched_labels(grid: Grid, matched: list[str]) -> list[str]:
    """The labels in which forecasts differ although they would be given the same observation."""
    keys = grid.forecast.keys
    groups = row_codes(keys, matched)
    names = [name for name in grid.identity + grid.joint if name_key(name) not in _FORECASTERS]
    return [name for name in names if not constant_within(ranks(keys[name]), groups)]


def _check_positions(forecast: Field, name: str, observed: Field, other: str) -> None:
    """Where one side has positions and no labels, the other must have the same positions."""
    size = forecast.numbered.get(name, observed.numbered.get(other))
    if size is None:
        return
    for column in (forecast.keys.get(name), observed.keys[other]):
        if column is None or column.unique().tolist() != list(range(size)):
            raise ValueError(
                f"{name!r} has no labels on one side, and the other does not have the same "
                f"{size:,} positions; label both the forecasts and the observations"
            )


def _check_same_numbering(ours: pd.Series, theirs: pd.Series) -> None:
    """As many ids on both sides, counted from 0 on one alone, would be paired wrongly."""
    if role_of(ours.name) in ("case", None) and ours.dtype.kind == theirs.dtype.kind == "i":
        one, other = set(ours.unique()), set(theirs.unique())
        if one != other and len(one) == len(other) > 1 and set(range(len(one))) in (one, other):
            raise ValueError(
                f"the forecasts have {ours.name!r} from {min(one)} to {max(one)}, and as many "
                f"observations from {min(other)} to {max(other)}; number them alike"
            )


def _cannot_match(lacking: list[str], ours: pd.DataFrame, theirs: pd.DataFrame) -> str:
    if lacking == [VARIABLE]:
        return (
            f"the observations need values for each of {listed(ours[VARIABLE].unique())}; "
            "if those are leads, give them as rows with a label such as lead_days"
        )
    return (
        f"the observations have no label {listed(lacking)} to match the forecasts by; "
        f"they have {listed(name for name in theirs if name != VARIABLE)}. "
        "Name the labels alike, or keep one value with --select"
    )


def _no_match(wanted: pd.DataFrame, given: pd.DataFrame) -> str:
    return (
        f"no forecast has an observation: the first forecast is for {describe(wanted, 0)}, "
        f"and the first observation for {describe(given, 0)}"
    )


def confidence_for(grid: Grid, confidence: Field) -> np.ndarray:
    """Confidence (cases, members), matched by the labels of the cases and of the members."""
    if confidence.members is None or confidence.member is None:
        raise ValueError("confidence must have the member labels of the ensembles")
    case, slot = np.nonzero(grid.slots >= 0)
    names = [name for name in grid.identity if find_name(name, confidence.keys)]
    if not names and count(grid.case) > 1:
        raise ValueError(f"confidence must have the cases' labels, {listed(grid.identity)}")
    wanted = grid.labels[names].iloc[case].reset_index(drop=True)
    wanted["member"] = grid.members.to_numpy()[grid.slots[case, slot]]
    given = confidence.keys[[find_name(name, confidence.keys) for name in names]]
    given = given.set_axis(names, axis=1).iloc[confidence.row].reset_index(drop=True)
    given["member"] = confidence.members.to_numpy()[confidence.member]
    flat = replace(confidence, keys=given, row=np.arange(len(given)), member=None)
    values = np.full(grid.slots.shape, np.nan)
    values[case, slot] = values_at(wanted, given, flat)
    return values
