"""`Cases`: checked ensembles, with whatever is known about each case."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cp4gen.core.checks import LARGEST_VALUE, is_labelled, real_numbers
from cp4gen.core.limits import check_shape
from cp4gen.core.text import label_text

_VALUES_PER_BLOCK = 2**20


@dataclass(frozen=True, eq=False, repr=False)
class Cases:
    """Ensembles (cases, members, d), in which a NaN marks a missing member.

    `observations` is (cases, d), `confidence` (cases, members) and `groups` (cases,), as text.
    `labels` are columns that identify the cases, and `coordinates` the names of the d values.
    `unmatched` counts the cases that a reader left out, and `notes` says why.
    """

    ensembles: np.ndarray
    observations: np.ndarray | None = None
    confidence: np.ndarray | None = None
    groups: np.ndarray | None = None
    labels: dict[str, np.ndarray] = field(default_factory=dict)
    coordinates: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    unmatched: int = 0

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
        )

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
        return replace(self, ensembles=self.ensembles[:, :count], confidence=confidence)

    def name(self, case: int) -> str:
        """Return how a message names one case."""
        labels = ", ".join(
            f"{name} = {label_text(column[[case]])[0]}" for name, column in self.labels.items()
        )
        return f"case {case} ({labels})" if labels else f"case {case}"

    def times(self) -> np.ndarray:
        """Return the first label that holds dates, or one named "time", or else the positions."""
        dates = (column for column in self.labels.values() if column.dtype.kind == "M")
        return next(dates, self.labels.get("time", np.arange(len(self))))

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
) -> Cases:
    """Lay out and check plain arrays, or `Cases` that may have been built by hand."""
    if isinstance(ensembles, Cases):
        cases = replace(ensembles, ensembles=_members_second(ensembles.ensembles, None))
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
    _check(cases)
    return cases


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


def _check(cases: Cases) -> None:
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
    for block in cases.blocks():
        for faulty, cause in _faults(cases[block]):
            if faulty.any():
                raise ValueError(f"{cases.name(block.start + int(faulty.argmax()))} {cause}")


def _faults(cases: Cases) -> Iterator[tuple[np.ndarray, str]]:
    """Yield which cases have each kind of fault, and its description."""
    members = cases.ensembles
    # The two extremes clear most blocks at once; NaN fails the comparison too.
    if not math.hypot(members.min(), members.max()) <= LARGEST_VALUE:
        too_large = np.abs(members.astype(float)) > LARGEST_VALUE
        yield too_large.any(axis=(1, 2)), "has an infinite member, or one beyond 1e100"
        yield np.isnan(members).any(axis=2).all(axis=1), "has no members: each one holds a NaN"
    if cases.observations is not None:
        usable = np.abs(cases.observations.astype(float)) <= LARGEST_VALUE
        yield ~usable.all(axis=1), "has a NaN or infinite observation"
    if cases.confidence is not None:
        unknown = np.isnan(cases.confidence) & ~np.isnan(members).any(axis=2)
        yield unknown.any(axis=1), "has a member whose confidence is NaN"
