"""Start, lead and valid time: which labels they are, and each from the other two."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cp4gen.core.text import listed, name_key
from cp4gen.reading.cells import as_numbers, mostly_numbers
from cp4gen.reading.fields import Field
from cp4gen.reading.labels import clean_labels, constant_within, duration_numbers, ranks
from cp4gen.reading.names import find_name, role_of

_UNITS = {
    "seconds": ("s", "sec", "second"),
    "minutes": ("min", "mins", "minute"),
    "hours": ("h", "hr", "hrs", "hour", "fhour"),
    "days": ("d", "day"),
    "weeks": ("week",),
    "months": ("month",),
    "years": ("year",),
}
_MONTHS_IN = {"months": 1, "years": 12}


@dataclass(frozen=True)
class Times:
    """The names of a forecast's labels of time. A lone date is the `start`."""

    start: str | None
    lead: str | None
    valid: str | None

    def names(self) -> list[str]:
        return [name for name in (self.start, self.lead, self.valid) if name]


def find_times(source: Field) -> Times:
    """Tell the labels of time apart, by their names and by which others there are."""
    start, lead, valid = (_best(source, role) for role in ("start", "lead", "valid"))
    plain = _best(source, "time")
    if start is None:
        start = plain
    elif valid is None and plain and role_of(plain) and source.keys[plain].dtype.kind == "M":
        valid = plain
    if start is None and lead is None:
        start, valid = valid, None
    return Times(start, lead, valid)


def _best(source: Field, role: str) -> str | None:
    """Of the labels with one role: a date, then a usual name, then the one that varies most."""
    keys = source.keys
    names = source.named(role)
    if len(names) < 2:
        return next(iter(names), None)
    return max(
        names,
        key=lambda name: (keys[name].dtype.kind == "M", bool(role_of(name)), keys[name].nunique()),
    )


def lead_unit(source: Field, lead: str) -> str | None:
    """The unit that the file's attributes or the label's own name give."""
    words = name_key(source.units.get(lead, lead)).split()
    return next((unit for unit, short in _UNITS.items() if {unit, *short} & set(words)), None)


def with_numeric_leads(source: Field) -> Field:
    """Durations as numbers with a unit, as files hold them."""
    for name in source.keys.columns:
        if source.keys[name].dtype.kind == "m":
            source = _with_lead(source, name, *duration_numbers(source.keys[name]))
        elif source.role(name) == "lead" and mostly_numbers(source.keys[name]):
            as_numbers(source.keys[name])  # A mistyped lead would become a coordinate of its own.
    return source


def _with_lead(source: Field, name: str, numbers: pd.Series, unit: str) -> Field:
    return replace(
        source,
        keys=source.keys.assign(**{name: numbers}),
        roles={**source.roles, name: "lead"},
        units={**source.units, name: unit},
    )


def with_start_and_lead(source: Field) -> Field:
    """Add the start or the lead when the other one and the valid time give it."""
    source = with_numeric_leads(source)
    keys, times = source.keys, find_times(source)
    if times.valid is None or keys[times.valid].dtype.kind != "M":
        return source
    valid = keys[times.valid]
    if times.start is None and times.lead and (unit := lead_unit(source, times.lead)):
        return replace(source, keys=keys.assign(start=_later(valid, -keys[times.lead], unit)))
    if times.lead or times.start is None or keys[times.start].dtype.kind != "M":
        return source
    start = keys[times.start]
    if constant_within(ranks(valid), ranks(start) + 1):
        return source
    if (start.dt.day == 1).all() and (valid.dt.day == 1).all():
        months = 12 * (valid.dt.year - start.dt.year) + valid.dt.month - start.dt.month
        return _with_lead(source, "lead", clean_labels(months), "months")
    return with_numeric_leads(replace(source, keys=keys.assign(lead=valid - start)))


def _later(start: pd.Series, lead: pd.Series, unit: str) -> pd.Series:
    if lead.dtype.kind not in "iuf":
        raise ValueError(f"the lead {lead.name!r} must be numbers, not {listed(lead.unique(), 3)}")
    if unit in _MONTHS_IN:
        months = np.floor(lead.to_numpy()).astype(np.int64) * _MONTHS_IN[unit]
        later = start.to_numpy().astype("datetime64[M]") + months.astype("timedelta64[M]")
        return pd.Series(later.astype("datetime64[us]"), index=start.index)
    return (
        start + (lead * pd.Timedelta("7 days" if unit == "weeks" else f"1 {unit}")).dt.round("s")
    ).dt.as_unit("us")


def can_form_valid_time(forecast: Field, times: Times) -> bool:
    """Whether the valid time is absent, and a date and a lead with a unit give it."""
    if times.valid or not (times.start and times.lead and lead_unit(forecast, times.lead)):
        return False
    start, lead = forecast.keys[times.start], forecast.keys[times.lead]
    return start.dtype.kind == "M" and lead.dtype.kind in "iuf"


def valid_times(forecast: Field, times: Times) -> tuple[pd.Series, str]:
    """The time that each row of a forecast is for, and how it was found."""
    keys = forecast.keys
    if times.valid or not times.lead or not times.start:
        name = times.valid or times.start or ""
        return keys[name], name
    start, lead, unit = keys[times.start], keys[times.lead], lead_unit(forecast, times.lead)
    formula = f"{times.start} + {times.lead}"
    if start.dtype.kind in "iuf" and lead.dtype.kind in "iuf" and unit in (None, "years"):
        return clean_labels(start + lead), formula
    if start.dtype.kind != "M":
        raise ValueError(f"cannot form {formula}: {times.start!r} holds {listed(start[:1])}")
    if unit is None and (lead != 0).any():
        raise ValueError(
            f"cannot form {formula}, as the lead has no unit; call it {times.lead}_days, "
            f"{times.lead}_hours or the like, or add a valid_time"
        )
    valid = _later(start, lead, unit or "days")
    clock = [name for name in ("hour", "time") if find_name(name, keys) not in (None, times.start)]
    if clock and (valid.dt.time != start.dt.time).any():
        raise ValueError(f"put the {clock[0]} of day into {times.start!r}, so as to form {formula}")
    return valid, formula


def same_period(valid: pd.Series, seen: pd.Series, unit: str | None) -> tuple[pd.Series, pd.Series]:
    """Forecast and observed times, rounded down to the period that an observation covers.

    Observations stamped at midnight cover their day. So do those stamped at noon, for forecasts
    stamped at midnight. With leads in months or years, an observation covers its month or year.
    """
    if valid.dtype.kind != "M" or seen.dtype.kind != "M":
        return valid, seen

    def hours(times: pd.Series) -> set[float]:
        return set(((times - times.dt.normalize()).dropna() / pd.Timedelta(hours=1)).unique())

    period = {"months": "M", "years": "Y"}.get(unit or "")
    if period is None and (hours(seen) == {0} or (hours(seen), hours(valid)) == ({12}, {0})):
        period = "D"
    if period is None:
        return valid, seen

    def floor(times: pd.Series) -> pd.Series:
        floored = times.to_numpy().astype(f"datetime64[{period}]").astype("datetime64[us]")
        return pd.Series(floored, index=times.index)

    return floor(valid), floor(seen)
