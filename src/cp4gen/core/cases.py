"""`Cases`: checked ensembles, with whatever is known about each case."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timezone
from typing import Any

import numpy as np

from cp4gen.core.checks import LARGEST_VALUE, is_labelled, real_numbers
from cp4gen.core.limits import check_shape
from cp4gen.core.schema import Schema
from cp4gen.core.text import label_text

_VALUES_PER_BLOCK = 2**20


@dataclass(frozen=True, eq=False, repr=False)
class Cases:
    """Ensembles, with their observations and whatever else is known about each case.

    Parameters
    ----------
    ensembles : (cases, members, d). A NaN marks a missing member.
    observations : (cases, d).
    confidence : (cases, members), for HD-PCP.
    groups : (cases,), as text.
    labels : (cases,) columns that identify the cases. One called "time" is the start.
    coordinates : the names of the d values.
    notes, unmatched : what a reader matched and left out, and how many cases it left out.
    schema : how a reader understood its source.
    known : (cases,) datetime64, when the last of each case's observations is valid.
    levels : (members,), rising, when the members are the quantiles at these levels.
    value_labels : (cases, d) labels that vary with both, such as a source's valid times.
    to_source : if a predictor converted the units, the (d,) scale and offset that lead back.

    Examples
    --------
    >>> starts = np.array(["2024-01-01", "2024-01-02"], "datetime64[D]")
    >>> cases = Cases(np.zeros((2, 10, 3)), np.ones((2, 3)), labels={"time": starts})
    >>> cases[1], str(cases[1].times()[0])
    (<Cases: 1 x 10 members x 3 coordinates>, '2024-01-02')
    """

    ensembles: np.ndarray
    observations: np.ndarray | None = None
    confidence: np.ndarray | None = None
    groups: np.ndarray | None = None
    labels: dict[str, np.ndarray] = field(default_factory=dict)
    coordinates: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    unmatched: int = 0
    schema: Schema | None = None
    known: np.ndarray | None = None
    levels: np.ndarray | None = None
    value_labels: dict[str, np.ndarray] = field(default_factory=dict)
    to_source: tuple[np.ndarray, np.ndarray] | None = None

    def __len__(self) -> int:
        return len(self.ensembles)

    def __repr__(self) -> str:
        return f"<Cases: {len(self)} x {self.members} members x {self.dimension} coordinates>"

    def __getitem__(self, index: int | slice | np.ndarray) -> "Cases":
        """Select cases; one position gives `Cases` of length 1."""
        if isinstance(index, int | np.integer):
            index = np.array([index])

        def pick(array: np.ndarray | None) -> np.ndarray | None:
            return None if array is None else array[index]

        return replace(
            self,
            ensembles=self.ensembles[index],
            observations=pick(self.observations),
            confidence=pick(self.confidence),
            groups=pick(self.groups),
            labels={name: column[index] for name, column in self.labels.items()},
            known=pick(self.known),
            value_labels={name: table[index] for name, table in self.value_labels.items()},
        )

    def with_coordinates(self, order: list[int]) -> "Cases":
        """Return the cases with only these coordinates, in this order."""
        return replace(
            self,
            ensembles=self.ensembles[:, :, order],
            observations=None if self.observations is None else self.observations[:, order],
            coordinates=self.coordinates and tuple(self.coordinates[j] for j in order),
            schema=self.schema and self.schema.with_coordinates(order),
            value_labels={name: table[:, order] for name, table in self.value_labels.items()},
        )

    def labels_of_values(self) -> dict[str, np.ndarray]:
        """Return every label that the source gave each value, as (cases, d) views."""
        schema = self.schema or Schema()
        labels = {name: column[:, None] for name, column in self.labels.items()}
        labels |= schema.coordinate_labels | self.value_labels | schema.constants
        shape = (len(self), self.dimension)
        return {name: np.broadcast_to(column, shape) for name, column in labels.items()}

    @property
    def members(self) -> int:
        return self.ensembles.shape[1]

    @property
    def dimension(self) -> int:
        return self.ensembles.shape[2]

    @property
    def observed(self) -> np.ndarray:
        """The observations, which must be there."""
        if self.observations is None:
            raise ValueError("observations are needed, one for each case")
        return self.observations

    def first_members(self, count: int) -> "Cases":
        if count > self.members:
            raise ValueError(f"{count} members were asked for, and there are only {self.members}")
        confidence = None if self.confidence is None else self.confidence[:, :count]
        levels = None if self.levels is None else self.levels[:count]
        return replace(
            self, ensembles=self.ensembles[:, :count], confidence=confidence, levels=levels
        )

    def name(self, case: int) -> str:
        """Return how a message names one case."""
        labels = ", ".join(
            f"{name} = {label_text(column[[case]])[0]}" for name, column in self.labels.items()
        )
        return f"case {case} ({labels})" if labels else f"case {case}"

    def times(self) -> np.ndarray:
        """Return each case's start, or else its only time, or else its position."""
        declared = (self.schema.start, self.schema.valid) if self.schema else ()
        dated = [name for name, column in self.labels.items() if column.dtype.kind == "M"]
        names = (*declared, *sorted(dated, key=lambda name: name != "time"), "time")
        return next((self.labels[n] for n in names if n in self.labels), np.arange(len(self)))

    def spread(self) -> np.ndarray:
        """Return each case's mean, over coordinates, of the members' standard deviation."""
        spreads = np.empty(len(self))
        for block in self.blocks():
            spreads[block] = ensemble_spread(self.ensembles[block].astype(float))
        return spreads

    def blocks(self) -> Iterator[slice]:
        """Yield runs of cases that are small enough to copy."""
        step = max(1, _VALUES_PER_BLOCK // (self.members * self.dimension))
        return (slice(start, start + step) for start in range(0, len(self), step))


def coordinate_names(named: Any) -> list[str]:
    """Return the names of the coordinates of `Cases` or `Regions`, or else y0, y1, ..."""
    return list(named.coordinates or (f"y{j}" for j in range(named.dimension)))


def ensemble_spread(ensembles: np.ndarray) -> np.ndarray:
    """Return the spread of each ensemble: exactly 0 when its members are identical."""
    members = np.where(np.isnan(ensembles).any(axis=2, keepdims=True), np.nan, ensembles)
    return np.nanstd(members - np.nanmin(members, axis=1, keepdims=True), axis=1).mean(axis=1)


def checked_cases(
    ensembles: Any,
    observations: Any = None,
    *,
    member_axis: int | str | None = None,
    groups: Any = None,
    confidence: Any = None,
    partial: bool = False,
) -> Cases:
    """Lay out and check plain arrays, or `Cases` that may have been built by hand.

    With `partial`, a case's observation may be NaN in some of its coordinates.
    """
    if isinstance(ensembles, Cases):
        cases = _as_arrays(ensembles)
        observations = cases.observations if observations is None else observations
        groups = cases.groups if groups is None else groups
        confidence = cases.confidence if confidence is None else confidence
    else:
        _check_same_order(observations, groups, confidence)
        cases = Cases(_members_second(ensembles, member_axis))
        if confidence is not None and member_axis in (0, -np.ndim(ensembles)):
            confidence = real_numbers(confidence, "confidence").T
    if observations is not None:
        cases = replace(cases, observations=_observations(observations, cases))
    if confidence is not None:
        cases = replace(cases, confidence=real_numbers(confidence, "confidence"))
    if groups is not None:
        cases = replace(cases, groups=_group_names(groups, cases))
    _check(cases, partial)
    return cases


def _as_arrays(cases: Cases) -> Cases:
    return replace(
        cases,
        ensembles=_members_second(cases.ensembles, None),
        labels={
            name: _label(column, name == "time" and not cases.schema)
            for name, column in cases.labels.items()
        },
        known=None if cases.known is None else np.asarray(cases.known, "datetime64[us]"),
        levels=None if cases.levels is None else real_numbers(cases.levels, "levels"),
    )


def _label(data: Any, is_start: bool) -> np.ndarray:
    """Return a label as an array, with dates of any kind, and a "time" in text, as datetime64."""
    column = np.asarray(data)
    first = column.flat[0] if column.size else None
    if isinstance(first, date):
        return np.array([_in_utc(moment) for moment in column], "datetime64[us]")
    if is_start and isinstance(first, str) and re.match(r"\d{4}-\d\d-\d\d", first):
        with suppress(ValueError):  # 30 February, in another calendar, stays text.
            return column.astype("datetime64[us]")
    return column


def _in_utc(moment: date) -> date:
    if isinstance(moment, datetime) and moment.tzinfo:
        return moment.astimezone(timezone.utc).replace(tzinfo=None)
    return moment


def _check_same_order(*inputs: Any) -> None:
    """Plain ensembles have no labels to match on, so the labelled inputs must already agree."""
    orders = [
        data.get_index(data.dims[0]) if hasattr(data, "dims") else data.index
        for data in inputs
        if is_labelled(data) and data.ndim
    ]
    if any(not order.equals(orders[0]) for order in orders[1:]):
        raise ValueError(
            "observations, groups and confidence list their cases under different labels or in "
            "different orders; put them in the order of the ensembles"
        )


def _members_second(data: Any, member_axis: int | str | None) -> np.ndarray:
    """Return an array of ensembles as (cases, members, d)."""
    ensembles = real_numbers(data, "ensembles")
    if ensembles.ndim not in (2, 3):
        raise ValueError(
            "ensembles must have shape (cases, members, d), or (cases, members) when d = 1, "
            f"not {ensembles.shape}"
        )
    if member_axis is not None:
        if member_axis not in range(-ensembles.ndim, ensembles.ndim):
            raise ValueError(f"member_axis={member_axis!r} is no axis of shape {ensembles.shape}")
        ensembles = np.moveaxis(ensembles, int(member_axis), 1)
    return ensembles[:, :, None] if ensembles.ndim == 2 else ensembles


def _observations(data: Any, cases: Cases) -> np.ndarray:
    observations = real_numbers(data, "observations")
    shape = (len(cases), cases.dimension)
    if observations.shape != shape and (*observations.shape, 1) != shape:
        raise ValueError(
            f"ensembles of shape {cases.ensembles.shape}, read as (cases, members, d), need "
            f"observations of shape {shape}, not {observations.shape}; if the members are on "
            "another axis, give `member_axis`"
        )
    return observations.reshape(shape)


def _group_names(data: Any, cases: Cases) -> np.ndarray:
    groups = np.asarray(data, dtype=object if isinstance(data, list | tuple) else None)
    if groups.shape != (len(cases),):
        raise ValueError(f"groups must have shape ({len(cases)},), not {groups.shape}")
    if groups.dtype.kind in "biuSU":
        return groups.astype(str, copy=False)
    names = [_group_name(group) for group in groups]
    if None in names:
        raise ValueError(f"{cases.name(names.index(None))} has no group: it is NaN or None")
    return np.array(names, dtype=str)


def _group_name(group: Any) -> str | None:
    """Spell a group one way, whatever its type and its neighbours: 1.0 and 1 are the same."""
    if not isinstance(group, str) and str(group) in ("nan", "None", "NaT", "<NA>"):
        return None
    if isinstance(group, np.datetime64):
        return label_text(np.array([group]))[0]
    is_whole = isinstance(group, float | np.floating) and float(group).is_integer()
    return str(int(group) if is_whole else group)


def _check(cases: Cases, partial: bool) -> None:
    if 0 in cases.ensembles.shape[1:]:
        raise ValueError(f"ensembles of shape {cases.ensembles.shape} have no members or no values")
    check_shape(*cases.ensembles.shape)
    if cases.coordinates is not None and len(cases.coordinates) != cases.dimension:
        raise ValueError(
            f"{len(cases.coordinates)} coordinate names were given for d = {cases.dimension}"
        )
    if cases.confidence is not None and cases.confidence.shape != cases.ensembles.shape[:2]:
        raise ValueError(
            f"confidence must have shape {cases.ensembles.shape[:2]}, one value for each member, "
            f"not {cases.confidence.shape}"
        )
    for name, column in {**cases.labels, "known": cases.known}.items():
        if column is not None and column.shape != (len(cases),):
            raise ValueError(f"{name!r} must have shape ({len(cases)},), not {column.shape}")
    if (levels := cases.levels) is not None and not (
        levels.shape == (cases.members,)
        and np.all(np.diff(levels) > 0)
        and levels[0] >= 0
        and levels[-1] <= 1
    ):
        raise ValueError(f"`levels` must be {cases.members} rising numbers from 0 to 1")
    members = cases.ensembles
    if levels is not None and 2 * (members[:, 0] > members[:, -1]).sum() > members[:, 0].size:
        raise ValueError(
            "the quantiles fall as their levels rise; if those are chances of exceeding, name "
            "them by the chance of staying below"
        )
    for block in cases.blocks():
        for faulty, cause in _faults(cases[block], partial):
            if faulty.any():
                raise ValueError(f"{cases.name(block.start + int(faulty.argmax()))} {cause}")


def _faults(cases: Cases, partial: bool) -> Iterator[tuple[np.ndarray, str]]:
    """Yield which cases have each kind of fault, and its description."""
    members = cases.ensembles
    # The two extremes clear most blocks at once; NaN fails the comparison too.
    if not math.hypot(members.min(), members.max()) <= LARGEST_VALUE:
        too_large = np.abs(members.astype(float)) > LARGEST_VALUE
        yield too_large.any(axis=(1, 2)), "has an infinite member, or one beyond 1e100"
        yield np.isnan(members).any(axis=2).all(axis=1), "has no members: each one holds a NaN"
    if cases.observations is not None:
        usable = np.abs(cases.observations.astype(float)) <= LARGEST_VALUE
        if partial:
            usable |= np.isnan(cases.observations) & usable.any(axis=1, keepdims=True)
        yield ~usable.all(axis=1), "has a NaN or infinite observation"
    if cases.confidence is not None:
        unknown = np.isnan(cases.confidence) & ~np.isnan(members).any(axis=2)
        yield unknown.any(axis=1), "has a member whose confidence is NaN"
