"""`Field`: the labelled values that every table and labelled array is read into."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from cp4gen.core.text import listed, name_key
from cp4gen.reading.labels import clean_labels, combine, count, describe, ranks, spelling
from cp4gen.reading.names import CASE, VARIABLE, Request, find_name, role_of
from cp4gen.reading.tables import check_values

_VALUES_PER_PART = 1 << 20
OBSERVATIONS_HINT = "; a file of observations goes after --observations"


@dataclass(frozen=True)
class Field:
    """Flat `values`, of which value i has the labels `keys.iloc[row[i]]`.

    In a forecast it also has the member `members[member[i]]`. Rows of `keys` may repeat.
    `roles` and `units` hold what a file's attributes say about labels. `numbered` gives the
    length of each label that is only a position, because the source had no labels for it.
    `zoned` says that the times were local ones, and are now UTC.
    """

    keys: pd.DataFrame
    row: np.ndarray
    values: np.ndarray
    member: np.ndarray | None = None
    members: pd.Series | None = None
    roles: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    numbered: dict[str, int] = field(default_factory=dict)
    zoned: bool = False

    def role(self, name: str) -> str | None:
        """What the label is: "start", "lead", "place", ... Other dates count as "time"."""
        role = "valid" if role_of(name) == "valid" else self.roles.get(name) or role_of(name)
        if self.keys[name].dtype.kind == "M" and role not in ("start", "valid"):
            return "time"
        return "lead" if self.keys[name].dtype.kind == "m" else role

    def named(self, *roles: str) -> list[str]:
        """The labels with any of these roles."""
        names = (name for name in self.keys.columns if self.role(name) in roles)
        return sorted(names, key=str.casefold)

    def parts(self) -> Iterator[slice]:
        """Runs of values that are short enough to copy."""
        starts = range(0, len(self.values), _VALUES_PER_PART)
        return (slice(start, start + _VALUES_PER_PART) for start in starts)

    def without(self, rows: np.ndarray) -> Field:
        """The field less the rows of `keys` marked True, and less their values."""
        if not rows.any():
            return self
        kept = ~rows[self.row]
        return replace(
            self,
            keys=clean_keys(self.keys[~rows]),
            row=(np.cumsum(~rows) - 1)[self.row[kept]],
            values=self.values[kept],
            member=None if self.member is None else self.member[kept],
        )


@dataclass(frozen=True)
class Contents:
    """What sources of forecasts hold. `unselected` are the names in `select` that they lack."""

    forecast: Field
    observed: Field | None = None
    confidence: Field | None = None
    unselected: tuple[str, ...] = ()


def clean_keys(labels: pd.DataFrame) -> pd.DataFrame:
    """The labels in their standard types, with the rows numbered from 0."""
    labels = labels.reset_index(drop=True)
    columns = {name: clean_labels(labels[name]) for name in labels.columns if name != VARIABLE}
    return labels.assign(**columns)


def repeat_keys(keys: pd.DataFrame, label: str | None, names: list) -> pd.DataFrame:
    """The rows of `keys` once for each of `names`, which go in the further column `label`."""
    if label is None or (label in keys and len(names) == 1):
        return keys
    if label in keys:
        raise ValueError(f"a label {label!r} and several sets of values; pick one with --variable")
    repeated = keys.iloc[np.tile(np.arange(len(keys)), len(names))].reset_index(drop=True)
    return repeated.assign(**{label: pd.Series(names).repeat(len(keys)).to_numpy()})


def concatenate(fields: Sequence[Field]) -> Field:
    """Several sources as one. Labels that some of them lack are left out."""
    if len(fields) == 1:
        return fields[0]
    check_values(sum(len(part.values) for part in fields), "the input")
    first = fields[0]
    names = [name for name in first.keys.columns if all(find_name(name, p.keys) for p in fields)]
    for part in fields:
        _check_compatible(part, first, names)
    tables = [part.keys[[find_name(name, part.keys) for name in names]] for part in fields]
    tables = [table.set_axis(names, axis=1) for table in tables]
    numbered = dict(first.numbered)
    if all(CASE in part.numbered and _same_layout(part, first) for part in fields):
        sizes = [part.numbered[CASE] for part in fields]
        tables = [t.assign(case=t[CASE] + n) for t, n in zip(tables, _starts(sizes), strict=True)]
        numbered[CASE] = sum(sizes)
    joined = replace(
        first,
        keys=clean_keys(pd.concat(tables)),
        row=_shifted([part.row for part in fields], [len(table) for table in tables]),
        values=np.concatenate([part.values for part in fields]),
        numbered=numbered,
    )
    codes = [part.member for part in fields if part.member is not None]
    members = [part.members for part in fields if part.members is not None]
    if not members:
        return joined
    member = _shifted(codes, [len(labels) for labels in members])
    return replace(joined, member=member, members=pd.concat(members, ignore_index=True))


def _check_compatible(part: Field, first: Field, shared: list[str]) -> None:
    for name in part.keys.columns:
        needed = part.role(name) is not None and name not in part.numbered
        if needed and find_name(name, shared) is None:
            raise ValueError(f"only some of the sources have the label {name!r}{OBSERVATIONS_HINT}")
    for name in part.named("lead"):
        units = {part.units.get(name), first.units.get(name)}
        if len(units) > 1:
            raise ValueError(f"the sources give {name!r} in different units: {listed(units)}")


def _same_layout(one: Field, other: Field) -> bool:
    """Whether two sources differ in nothing but their cases."""

    def layout(part: Field) -> tuple[set[object], ...]:
        return set(part.keys.get(VARIABLE, ())), set(() if part.members is None else part.members)

    return layout(one) == layout(other)


def _starts(sizes: Sequence[int]) -> list[int]:
    return np.cumsum([0, *sizes[:-1]]).tolist()


def _shifted(codes: Sequence[np.ndarray], sizes: Sequence[int]) -> np.ndarray:
    return np.concatenate([part + n for part, n in zip(codes, _starts(sizes), strict=True)])


def scatter(out: np.ndarray, places: np.ndarray, source: Field, part: slice) -> None:
    """Write part of a field into `out`, which starts as NaN; a place of -1 is skipped.

    A value may be given twice, but two different values for one place are refused.
    """
    values = source.values[part]
    given = np.flatnonzero((places >= 0) & ~np.isnan(values))
    places, values = places[given], values[given]
    before = out[places]
    out[places] = values
    other = np.where(np.isnan(before), out[places], before)
    clashes = np.flatnonzero(other != values)
    if len(clashes):
        clash = clashes[0]
        position = (part.start or 0) + given[clash]
        where = describe(source.keys, source.row[position])
        if source.member is not None and source.members is not None:
            where += f", member {spelling(source.members.iloc[source.member[position]])}"
        raise ValueError(
            f"{where.lstrip(', ')} has two different values, {values[clash]:g} and "
            f"{other[clash]:g}; remove one, or pick among them with --select"
        )


def values_at(wanted: pd.DataFrame, given: pd.DataFrame, source: Field) -> np.ndarray:
    """The source's value for each row of `wanted`, or NaN.

    `given` has a row for each of `source.keys`, and the columns of `wanted`.
    """
    columns = (ranks(_stacked(wanted[name], given[name])) for name in wanted)
    codes = combine(columns, len(wanted) + len(given))
    asked, places = codes[: len(wanted)], codes[len(wanted) :]
    is_asked = np.zeros(count(codes), dtype=bool)
    is_asked[asked[wanted.notna().all(axis=1).to_numpy()]] = True
    places = np.where(is_asked[places], places, -1)
    found = np.full(len(is_asked), np.nan)
    for part in source.parts():
        scatter(found, places[source.row[part]], source, part)
    return found[asked]


def _stacked(one: pd.Series, other: pd.Series) -> pd.Series:
    kinds = {one.dtype.kind, other.dtype.kind}
    if len(kinds) > 1 and not kinds <= set("iuf"):
        one, other = one.astype(object), other.astype(object)
    return pd.concat([one, other], ignore_index=True)


def for_observations(request: Request, forecast: Field) -> Request:
    """The request as it applies to observations, whose times are not the forecasts' starts."""
    times = forecast.named("start", "time", "lead")
    own = (n for n in request.select if role_of(n) != "member" and name_key(n) != "output type")
    select = {name: request.select[name] for name in own if find_name(name, times) is None}
    return replace(request, select=select, joint=None)
