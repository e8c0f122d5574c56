"""Arrange a forecast's labelled values as (cases, members, coordinates)."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from cp4gen.core.cases import Cases
from cp4gen.core.limits import check_shape
from cp4gen.core.text import listed, name_key
from cp4gen.reading.fields import Field, scatter
from cp4gen.reading.labels import (
    combine,
    constant_within,
    count,
    describe,
    first_rows,
    label_arrays,
    name_coordinates,
    ranks,
    select_rows,
    wanted_positions,
)
from cp4gen.reading.names import LAT_LON, VALUE, VARIABLE, Request, find_name, resolve
from cp4gen.reading.valid_times import (
    Times,
    can_form_valid_time,
    find_times,
    valid_times,
    with_start_and_lead,
)

# A table with few of the possible combinations of its labels would become mostly gaps.
_MOST_CELLS_PER_VALUE = 20
_SMALL = 1_000_000


@dataclass(frozen=True)
class Grid:
    """A forecast as an array, and where its labels went.

    Row r of `forecast.keys` belongs to `case[r]` and `coordinate[r]`. The `identity` labels tell
    the cases apart and the `joint` labels the coordinates; `labels` also has those that merely
    describe a case. `members[slots[i, j]]` is member j of case i, where `slots` is not -1.
    """

    forecast: Field
    ensembles: np.ndarray
    case: np.ndarray
    coordinate: np.ndarray
    identity: list[str]
    joint: list[str]
    labels: pd.DataFrame
    coordinates: tuple[str, ...] | None = None
    slots: np.ndarray = field(default_factory=lambda: np.empty((0, 0), dtype=np.int32))
    members: pd.Series = field(default_factory=pd.Series)

    def cases(self) -> Cases:
        """The ensembles with their labels. Mere positions label nothing."""
        labels = self.labels.drop(columns=list(self.forecast.numbered), errors="ignore")
        return Cases(self.ensembles, labels=label_arrays(labels), coordinates=self.coordinates)


def assemble(forecast: Field, request: Request, *, keep_order: bool = False) -> Grid:
    """Lay a forecast out, with its labels sorted or, with `keep_order`, as they first occur."""
    forecast, request = _joint_variables(with_start_and_lead(forecast), request)
    forecast = forecast.without(_unlabelled_gaps(forecast))
    keys, times = forecast.keys, find_times(forecast)
    codes = {str(name): ranks(keys[name]) for name in keys}
    joint = _joint_labels(forecast, request, times)
    identity = _identity_labels(forecast, codes, joint, times)
    _check_labels(forecast, identity, joint, times, request)
    case = combine((codes[name] for name in identity), len(keys))
    coordinate = combine((_order(forecast, name, request) for name in joint), len(keys))
    if keep_order:
        case, coordinate = pd.factorize(case)[0], pd.factorize(coordinate)[0]
    others = sorted(set(codes) - {*identity, *joint, VARIABLE}, key=str.casefold)
    described = [name for name in others if constant_within(codes[name], case)]
    labels = keys[identity + described].iloc[first_rows(case)].reset_index(drop=True)
    if constant_within(codes.get(times.lead or "", case), case) and can_form_valid_time(
        forecast, times
    ):
        labels["valid_time"] = valid_times(forecast, times)[0].to_numpy()[first_rows(case)]
    names = _coordinate_names(forecast, joint, first_rows(coordinate))
    ensembles, slots, members = _fill(forecast, case, coordinate, keep_order)
    return Grid(
        forecast, ensembles, case, coordinate, identity, joint, labels, names, slots, members
    )


def _joint_variables(forecast: Field, request: Request) -> tuple[Field, Request]:
    """Variables named in `joint` are taken as if they were named in `variable`."""
    variables = forecast.keys[VARIABLE]
    unknown = [name for name in request.joint or () if not find_name(name, forecast.keys)]
    named = tuple(name for name in unknown if select_rows(variables, [name]).any())
    if not named:
        return forecast, request
    joint = tuple(name for name in request.joint or () if name not in named)
    kept = forecast.without(~select_rows(variables, named))
    return kept, replace(request, joint=joint, variable=named)


def _unlabelled_gaps(forecast: Field) -> np.ndarray:
    """The rows that lack a label and have no value either."""
    unlabelled = forecast.keys.isna().any(axis=1).to_numpy(copy=True)
    if unlabelled.any():
        unlabelled[forecast.row[~np.isnan(forecast.values)]] = False
    return unlabelled


def _joint_labels(forecast: Field, request: Request, times: Times) -> list[str]:
    """The labels that form the coordinates: variables always, and by default the lead."""
    keys = forecast.keys
    quantities = [name for name in forecast.named("coordinate") if keys[name].nunique() > 1]
    if request.joint is None:
        chosen = [*quantities, *([times.lead] if times.lead else [])]
    else:
        chosen = resolve(request.joint, keys, "joint")
        chosen = [times.lead if name == times.valid and times.lead else name for name in chosen]
        chosen += [VARIABLE] if VARIABLE in quantities else []
    return sorted(
        set(chosen), key=lambda name: (name != VARIABLE, name == times.lead, name.lower())
    )


def _identity_labels(
    forecast: Field, codes: dict[str, np.ndarray], joint: list[str], times: Times
) -> list[str]:
    """The labels that tell cases apart: all but the joint ones, less those that add nothing."""
    rows = len(forecast.keys)
    measured = [name for name in codes if name_key(name) in LAT_LON]

    def distinct(names: list[str]) -> int:
        return count(combine((codes[name] for name in names), rows))

    def needed(name: str) -> bool:
        if name == times.start or (name == times.lead and name not in joint):
            return True
        if forecast.role(name) != "place":
            return False
        # A latitude only describes a station, which two files may place a little differently.
        anchors = [other for other in joint if other not in (times.lead, VARIABLE)]
        if name in measured:
            anchors += [other for other in forecast.named("place") if other not in measured]
        return not any(
            constant_within(codes[name], combine([codes[other]], rows)) for other in anchors
        )

    kept = [name for name in codes if name not in joint and name != VARIABLE]
    total = distinct(kept + joint)
    spare = [name for name in kept if not needed(name)]
    for name in sorted(spare, key=lambda n: (forecast.role(n) == "case", -count(codes[n]), n)):
        fewer = [other for other in kept if other != name]
        if distinct(fewer + joint) == total:
            kept = fewer
    return sorted(kept, key=lambda name: (name != times.start, name.casefold()))


def _check_labels(
    forecast: Field, identity: list[str], joint: list[str], times: Times, request: Request
) -> None:
    keys = forecast.keys
    if keys.empty or not len(forecast.values):
        raise ValueError("there are no forecasts")
    for name in identity + joint:
        if keys[name].isna().any():
            row = int(keys[name].isna().to_numpy().argmax())
            raise ValueError(f"a forecast has no {name!r} ({describe(keys, row)})")
    several_leads = times.lead in joint and keys[times.lead].nunique() > 1
    if several_leads and times.valid and times.start is None:
        raise ValueError(
            f"{times.lead!r} has no unit, so the forecasts' start is unknown; add a start_date, "
            f"or call it {times.lead}_days, {times.lead}_hours or the like"
        )
    varying = [name for name in identity if keys[name].nunique() > 1]
    open_labels = [name for name in varying if forecast.role(name) not in ("start", "time", "case")]
    open_labels = [name for name in open_labels if name != times.start]
    if request.joint is None and not joint and open_labels and len(identity) > 1:
        raise ValueError(
            f"say what forms the coordinates of a set with --joint (joint= in read_ensembles): "
            f"one or more of {listed(open_labels)}, or 'none' for an interval for each"
        )


def _order(forecast: Field, name: str, request: Request) -> np.ndarray:
    """Coordinates go in the order that the user named them in, or else in their natural one."""
    column = forecast.keys[name].copy()
    column.attrs["units"] = forecast.units.get(name)
    asked = request.select.get(find_name(name, request.select), ())
    if name == VARIABLE and not asked:
        asked = request.variable
    natural = ranks(column)
    if not asked:
        return natural
    positions = wanted_positions(column, asked)
    return positions if (positions >= 0).all() else natural


def _coordinate_names(
    forecast: Field, joint: list[str], rows: np.ndarray
) -> tuple[str, ...] | None:
    """None when the source says nothing about its coordinates."""
    if not joint:
        quantities = [VARIABLE, *forecast.named("coordinate")]
        names = [str(forecast.keys[name].iloc[0]) for name in quantities if name in forecast.keys]
        names = [name for name in names if name != VALUE and not name.isdecimal()]
        return (names[0],) if names and len(set(forecast.keys[VARIABLE])) == 1 else None
    if all(name in forecast.numbered for name in joint):
        return None
    return tuple(name_coordinates(forecast.keys[joint].iloc[rows]))


def _fill(
    forecast: Field, case: np.ndarray, coordinate: np.ndarray, keep_order: bool
) -> tuple[np.ndarray, np.ndarray, pd.Series]:
    """Each case's own members go into its first slots, in the order of their labels."""
    labels = pd.Series(forecast.members)
    order = ranks(labels, exact=True)
    order = pd.factorize(order)[0] if keep_order else order
    members = labels.iloc[first_rows(order)].reset_index(drop=True)
    cases, d = count(case), count(coordinate)
    check_shape(cases, 1, d)
    member = np.asarray(forecast.member)

    def pairs(part: slice) -> np.ndarray:
        return case[forecast.row[part]] * len(members) + order[member[part]]

    present = _sorted_distinct([_sorted_distinct([pairs(part)]) for part in forecast.parts()])
    owner = present // len(members)
    slot = np.arange(len(present)) - np.searchsorted(owner, np.arange(cases))[owner]
    size = count(slot)
    _check_dense(cases, size, d, len(forecast.values))
    starts = (owner * size + slot) * d
    ensembles = np.full(cases * size * d, np.nan)
    for part in forecast.parts():
        places = starts[np.searchsorted(present, pairs(part))] + coordinate[forecast.row[part]]
        scatter(ensembles, places, forecast, part)
    slots = np.full((cases, size), -1, dtype=np.int32)
    slots[owner, slot] = present % len(members)
    return ensembles.reshape(cases, size, d), slots, members


def _sorted_distinct(arrays: list[np.ndarray]) -> np.ndarray:
    values = np.sort(np.concatenate(arrays))  # Several times faster than np.unique, which hashes.
    return values[np.append(True, values[1:] != values[:-1])]


def _check_dense(cases: int, members: int, d: int, values: int) -> None:
    check_shape(cases, members, d)
    if cases * members * d > max(_SMALL, _MOST_CELLS_PER_VALUE * values):
        raise ValueError(
            f"{values:,} values would leave {cases:,} cases x {members:,} members x {d:,} "
            "coordinates almost empty; check --member and --joint"
        )
