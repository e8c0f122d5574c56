"""`Field`: the schema, labels and values that every table and grid is read into."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from cp4gen.core.limits import check_values
from cp4gen.core.schema import CASE, VARIABLE, Schema
from cp4gen.core.text import name_key
from cp4gen.reading.dates import local_times
from cp4gen.reading.durations import SECONDS, unit_named
from cp4gen.reading.labels import clean_keys, clean_labels, is_time
from cp4gen.reading.names import PLACE_ROLES, TIME_ROLES, UNITS, Request, find_name

_VALUES_PER_PART = 1 << 20
OBSERVATIONS_HINT = "; a file of observations is given as `observations`"


class Span(NamedTuple):
    """What a time stands for: a "point", its "day", "month" or "year", or a length of time.

    `shift` leads from the time as it is stamped into that period, or to the start of that length.
    """

    period: str
    shift: pd.Timedelta = pd.Timedelta(0)


# Of times that name bounds which their source lacks, as a variable taken out of its dataset does.
LOST_BOUNDS = Span("")


class Block(NamedTuple):
    """The values of one column or variable, each with its row of labels and its member."""

    name: object
    units: str
    row: np.ndarray
    values: np.ndarray
    member: np.ndarray | None = None


@dataclass(frozen=True)
class Field:
    """Flat `values`, of which value i has the labels `keys.iloc[row[i]]`.

    In a forecast it also has the member `members[member[i]]`, which is a level if they are
    `quantiles`. Rows of `keys` may repeat. `roles` has each label's role, with "date" for dates
    that have no other. `numbered` gives the length of each label that is only a position.
    Times in `keys` are UTC, and `local` has, row for row, the clock of those that had a zone.
    """

    schema: Schema
    keys: pd.DataFrame
    roles: dict[str, str | None]
    local: pd.DataFrame
    lead_units: dict[str, str | None]
    row: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=int))
    values: np.ndarray = field(default_factory=lambda: np.empty(0))
    member: np.ndarray | None = None
    members: pd.Series | None = None
    quantiles: bool = False
    numbered: dict[str, int] = field(default_factory=dict)
    span: Span | None = None
    notes: tuple[str, ...] = ()

    @property
    def time(self) -> str | None:
        """The label that dates a case: its start, or else the time that it is for."""
        return self.schema.start or self.schema.valid

    def named(self, *roles: str | None) -> list[str]:
        """The labels with any of these roles."""
        return sorted(
            (n for n in self.keys.columns if self.roles.get(n) in roles), key=str.casefold
        )

    def clock(self, name: str) -> pd.Series:
        """A label of time as its own zone's clock shows it."""
        return self.local[name] if name in self.local else self.keys[name]

    def parts(self) -> Iterator[slice]:
        """Runs of values that are short enough to copy."""
        starts = range(0, len(self.values), _VALUES_PER_PART)
        return (slice(start, start + _VALUES_PER_PART) for start in starts)

    def holding(self, label: str | None, blocks: Sequence[Block]) -> Field:
        """These labels with values, whose blocks are told apart by the further `label`."""
        size, keys = len(self.keys), self.keys
        if label in keys and len(blocks) > 1:
            raise ValueError(f"a label {label!r} and several sets of values; pick with `variable`")
        added = {} if label is None or label in keys else {label: [block.name for block in blocks]}
        if any(block.units for block in blocks) and UNITS not in keys:
            added[UNITS] = [block.units for block in blocks]
        rows = np.tile(np.arange(size), len(blocks))
        columns = {name: pd.Series(each).repeat(size).to_numpy() for name, each in added.items()}
        members = [block.member for block in blocks if block.member is not None]
        return replace(
            self,
            keys=_rows(keys, rows).assign(**columns),
            local=_rows(self.local, rows),
            roles={VARIABLE: "coordinate", **self.roles},
            row=_joined([block.row + i * size for i, block in enumerate(blocks)]),
            values=_joined([block.values for block in blocks]),
            member=_joined(members) if members else None,
        )

    def only(self, kept: np.ndarray) -> Field:
        """The field with only the values marked True, and all its labels."""
        member = None if self.member is None else self.member[kept]
        return replace(self, row=self.row[kept], values=self.values[kept], member=member)

    def without(self, rows: np.ndarray) -> Field:
        """The field less the rows of `keys` marked True, and less their values."""
        if not rows.any():
            return self
        rest, keys = self.only(~rows[self.row]), _rows(self.keys, np.flatnonzero(~rows))
        return replace(
            rest,
            keys=clean_keys(keys),
            local=_rows(self.local, np.flatnonzero(~rows)),
            row=(np.cumsum(~rows) - 1)[rest.row],
        )

    def request_for_observations(self, request: Request) -> Request:
        """The request less what it selects among these forecasts alone, or the join will select."""
        ours = [*self.named(*TIME_ROLES, *PLACE_ROLES, "date", "lead"), *self.schema.members]
        select = {
            n: x for n, x in request.select.items() if not find_name(n, [*ours, "output_type"])
        }
        return replace(request, select=select, joint=None)

    def leaving(self, unused: Mapping[str, str]) -> Field:
        """The field with these further names unused, each for its reason."""
        return replace(self, schema=replace(self.schema, unused=self.schema.unused | dict(unused)))


@dataclass(frozen=True)
class Contents:
    """What sources of forecasts hold. `unselected` are the names in `select` that they lack."""

    forecast: Field
    observed: Field | None = None
    confidence: Field | None = None
    unselected: tuple[str, ...] = ()


def _rows(table: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    return table.iloc[rows].reset_index(drop=True)


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def labelled_field(
    labels: pd.DataFrame,
    request: Request,
    schema: Schema | None = None,
    declared: Mapping[str, str | None] | None = None,
    units: Mapping[str, str | None] | None = None,
) -> Field:
    """A field with no values yet: its labels in their standard types, each with its role."""
    labels, schema = labels.reset_index(drop=True), schema or Schema()
    keys, roles, local, lead_units, unused = {}, {}, {}, {}, {}
    for name in map(str, labels):
        role = request.role(name, (declared or {}).get(name))
        if role == "unused":
            unused[name] = "as asked"
            continue
        is_text = name in (VARIABLE, UNITS)
        keys[name] = column = labels[name] if is_text else clean_labels(labels[name], role)
        if is_time(column):
            role = role if role in (*TIME_ROLES, "label") else "date"
            if (clock := local_times(labels[name])) is not None:
                local[name] = clock
        elif role == "lead" or (column.dtype.kind == "m" and role != "label"):
            words = name_key(f"{request.given_role(name)} {(units or {}).get(name)} {name}").split()
            role, lead_units[name] = "lead", next(filter(None, map(_lead_unit, words)), None)
        roles[name] = role
    keys_, local_ = (pd.DataFrame(columns, index=labels.index) for columns in (keys, local))
    return Field(schema, keys_, roles, local_, lead_units).leaving(unused)


def _lead_unit(word: str) -> str | None:
    return {"fhour": "hours", "forecastmonth": "months"}.get(word) or unit_named(word)


def concatenate(fields: Sequence[Field]) -> Field:
    """Several sources as one. Labels that some of them lack, and none needs, are left out."""
    if len(fields) == 1:
        return fields[0]
    check_values(sum(len(part.values) for part in fields), "the input")
    first = fields[0]
    names = [str(n) for n in first.keys if all(find_name(n, p.keys) for p in fields) and n != UNITS]
    _check_alike(fields, names)
    mixed = {
        lead
        for lead in first.lead_units
        if lead in names and len({_lead_kind(p, find_name(lead, p.keys)) for p in fields}) > 1
    }
    tables = [_under(names, part, mixed) for part in fields]
    numbered = dict(first.numbered)
    if all(CASE in part.numbered and _layout(part) == _layout(first) for part in fields):
        sizes = [part.numbered[CASE] for part in fields]
        tables = [t.assign(case=t[CASE] + n) for t, n in zip(tables, _starts(sizes), strict=True)]
        numbered[CASE] = sum(sizes)
    keys = pd.concat(tables, ignore_index=True)
    zoned = {find_name(name, names) for part in fields for name in part.local} - {None}
    clocks = [pd.DataFrame({n: p.clock(find_name(n, p.keys)) for n in zoned}) for p in fields]
    lost = {
        str(n): "only in some sources" for p in fields for n in p.keys if not find_name(n, keys)
    }
    merged = {
        name: {k: v for part in fields[::-1] for k, v in getattr(part.schema, name).items()}
        for name in ("unused", "dimensions", "attributes")
    }
    joined = replace(
        first,
        schema=replace(first.schema, **merged),  # type: ignore[arg-type]
        keys=clean_keys(keys),
        local=pd.concat(clocks, ignore_index=True).reindex(keys.index),
        row=_shifted([part.row for part in fields], [len(table) for table in tables]),
        values=np.concatenate([part.values for part in fields]),
        numbered=numbered,
        notes=tuple(dict.fromkeys(note for part in fields for note in part.notes)),
    ).leaving(lost)
    codes = [part.member for part in fields if part.member is not None]
    members = [part.members for part in fields if part.members is not None]
    if not members:
        return joined
    member = _shifted(codes, [len(labels) for labels in members])
    return replace(joined, member=member, members=pd.concat(members, ignore_index=True))


def _check_alike(fields: Sequence[Field], shared: list[str]) -> None:
    for part in fields:
        for name in part.named(*TIME_ROLES, *PLACE_ROLES, "date", "lead", "case", "coordinate"):
            if name not in part.numbered and find_name(name, shared) is None:
                raise ValueError(f"only some sources have the label {name!r}{OBSERVATIONS_HINT}")
    kinds: dict[str, set] = {
        "calendars": {part.schema.calendar for part in fields},
        "periods of time": {part.span for part in fields} - {None},
        "kinds of member, samples and quantiles": {part.quantiles for part in fields},
    }
    for what, found in kinds.items():
        if len(found) > 1:
            raise ValueError(f"the sources have different {what}; read them one kind at a time")


def _lead_kind(part: Field, lead: str) -> str | None:
    return "durations" if part.keys[lead].dtype.kind == "m" else part.lead_units.get(lead)


def _under(names: list[str], part: Field, mixed: set[str]) -> pd.DataFrame:
    """A source's labels under these spellings, with its `mixed` leads as durations."""
    table = pd.DataFrame({n: part.keys[find_name(n, part.keys)] for n in names}, part.keys.index)
    for lead in mixed:
        if (unit := _lead_kind(part, find_name(lead, part.keys))) in SECONDS:
            table[lead] = pd.to_timedelta((table[lead] * SECONDS[str(unit)]).round(), unit="s")
        elif unit != "durations":
            raise ValueError(f"the sources give {lead!r} in units that cannot be compared")
    return table.assign(**{UNITS: part.keys[UNITS]}) if UNITS in part.keys else table


def _layout(part: Field) -> tuple[set[object], ...]:
    return set(part.keys.get(VARIABLE, ())), set(() if part.members is None else part.members)


def _starts(sizes: Sequence[int]) -> list[int]:
    return np.cumsum([0, *sizes[:-1]]).tolist()


def _shifted(codes: Sequence[np.ndarray], sizes: Sequence[int]) -> np.ndarray:
    return np.concatenate([part + n for part, n in zip(codes, _starts(sizes), strict=True)])
