"""Start, lead and valid time: which labels they are, and each from the other two."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cp4gen.core.text import listed, name_key
from cp4gen.reading.cells import as_numbers, mostly_numbers
from cp4gen.reading.codes import constant_within, ranks
from cp4gen.reading.durations import MONTHS, SECONDS
from cp4gen.reading.labels import clean_labels, duration_numbers, is_time, spelling
from cp4gen.reading.long_form import LOST_BOUNDS, LongForm, Span
from cp4gen.reading.names import PLACE_ROLES

# How much of a time in ISO 8601 names its period.
_DIGITS = {"year": 4, "month": 7, "day": 10}


def with_time_roles(source: LongForm, is_forecast: bool) -> LongForm:
    """Say in the schema which labels are the start, the lead and the valid time."""
    start, lead, valid, plain = (_only(source, r) for r in ("start", "lead", "valid", "time"))
    if is_forecast and start is None and (valid or plain):
        start = _only(source, "version")  # What a forecast is "as of" is its start.
    dated = any(is_time(source.keys[name]) for name in (start, valid, plain) if name)
    if not dated and (dates := source.named("date") or source.named("version")[:is_forecast]):
        plain = max(dates, key=lambda name: source.keys[name].nunique())
    if start is None and (lead or valid):
        start = plain
    elif valid is None and plain and (start is None or is_time(source.keys[plain])):
        valid = plain
    source = source.saying(start=start, valid=valid, places=tuple(source.named(*PLACE_ROLES)))
    return source if lead is None else _with_lead(source, lead, source.keys[lead])


def _only(source: LongForm, role: str) -> str | None:
    """Of the labels with one role: a date, or a lead with a unit, or the one that varies most."""
    keys, names = source.keys, source.named(role)
    dated = [name for name in names if is_time(keys[name])]
    # A date may repeat a time of day, and the time of an observation is only near the valid one.
    dated = [name for name in dated if not name_key(name).startswith("obs")] or dated
    if len(dated) > 1:
        days = [_each(keys[name], lambda time: spelling(time)[:10]) for name in dated]
        if not all(day.equals(days[0]) for day in days):
            raise ValueError(f"{listed(dated)} could each be the {role}; say which with `roles`")
        return max(
            dated, key=lambda name: (keys[name].nunique(), _hours(source.clock(name)) != {0})
        )
    timed = [name for name in names if source.lead_units.get(name) or keys[name].dtype.kind == "m"]
    return max(dated or timed or names, key=lambda name: keys[name].nunique(), default=None)


def _with_lead(source: LongForm, name: str, lead: pd.Series, unit: str | None = None) -> LongForm:
    """Leads are numbers with a unit, as files hold them."""
    unit = unit or source.lead_units.get(name)
    if lead.dtype.kind == "m":
        lead, unit = duration_numbers(lead)
    elif mostly_numbers(lead):
        as_numbers(lead)  # A mistyped lead would become a coordinate of its own.
    return source.with_label(name, lead, "lead").saying(lead_unit=unit)


def with_start_and_lead(source: LongForm) -> LongForm:
    """Add the start or the lead where the other one and the valid time give it."""
    keys, schema = source.keys, source.schema
    if schema.valid is None or not is_time(keys[schema.valid]):
        return source
    # Days keep their length across a change of the clocks.
    daily = _hours(source.clock(schema.valid)) == {0}
    valid = source.clock(schema.valid) if daily else keys[schema.valid]
    if schema.start is None and schema.lead and schema.lead_unit:
        start = _later(valid, -as_numbers(keys[schema.lead]), schema.lead_unit, schema.calendar)
        return source.with_label("start", start, "start")
    if schema.lead or schema.start is None or not is_time(keys[schema.start]):
        return source
    start = source.clock(schema.start) if daily else keys[schema.start]
    if constant_within(ranks(valid), ranks(start) + 1):
        return source
    if all(_each(times, lambda time: time.day).eq(1).all() for times in (start, valid)):
        return _with_lead(source, "lead", clean_labels(_months(valid) - _months(start)), "months")
    lead = _in_calendar(valid, schema.calendar) - _in_calendar(start, schema.calendar)
    return _with_lead(source, "lead", pd.to_timedelta(lead))


def with_monthly_steps(source: LongForm) -> LongForm:
    """Read monthly means as cfgrib lays them out: each `step` ends its month.

    Steps then differ from start to start, and the starts of a lagged ensemble from member to
    member. They become the months 1, 2, ... of a forecast that starts on the first of a month.
    """
    schema, start = source.schema, source.schema.start
    seconds = SECONDS.get(schema.lead_unit or "") if schema.layout == "grid" else None
    if not (start and seconds and schema.lead == "step" and is_time(source.keys[start])):
        return source
    if source.keys["step"].min() * seconds < 28 * SECONDS["days"]:
        return source
    has_values = np.bincount(source.row[~np.isnan(source.values)], minlength=len(source.keys)) > 0
    filled = source.without(~has_values & has_values.any())  # Fields leave their values unread.
    ends = valid_times(filled)
    if ends.dtype.kind != "M" or _hours(ends) != {0} or ends.dt.day.max() > 1:
        return source
    first = _later(filled.keys[start] - pd.Timedelta(microseconds=1), np.ones(len(ends)), "months")
    keys = filled.keys.drop(columns=["step", schema.valid or "step"]).assign(**{start: first})
    filled = replace(filled, keys=keys, span=None).saying(valid=None)
    filled = _with_lead(filled, "forecastMonth", _months(ends) - _months(first), "months")
    return filled.noting("Each step was read as the month that it ends.")


def has_valid_time(source: LongForm) -> bool:
    """Whether it is a label, or a start and a lead with a unit give it."""
    start, lead, unit = source.schema.start, source.schema.lead, source.schema.lead_unit
    if source.schema.valid or not (start and lead and unit):
        return bool(source.schema.valid)
    return is_time(source.keys[start]) and source.keys[lead].dtype.kind in "iuf"


def valid_times(source: LongForm, on_clock: bool = False) -> pd.Series:
    """The time that each row is for, in UTC or on the source's own clock, named for its origin."""
    keys, schema = source.keys, source.schema
    read = source.clock if on_clock else keys.__getitem__
    if schema.valid or not schema.lead:
        return read(str(schema.valid or schema.start))
    start, lead, unit = read(str(schema.start)), keys[schema.lead], schema.lead_unit
    formula = f"{schema.start} + {schema.lead}"
    if start.dtype.kind in "iuf" and lead.dtype.kind in "iuf" and unit in (None, "years"):
        return clean_labels(start + lead).rename(formula)
    if not is_time(start):
        raise ValueError(
            f"cannot form {formula}: {schema.start!r} holds {listed(start[:1])}, which is not a "
            "date; write dates as 2024-01-31"
        )
    if unit is None and (lead != 0).any():
        raise ValueError(
            f"cannot form {formula}, as the lead has no unit; give it with "
            f'`roles={{"{schema.lead}": "lead_days"}}` or the like, or add a valid_time'
        )
    # Seasonal forecasts count the month of the start as their first.
    steps = as_numbers(lead) - (name_key(schema.lead).replace(" ", "") == "forecastmonth")
    valid = _later(start, steps, unit or "days", schema.calendar)
    hour = [n for n in keys if name_key(n) in ("hour", "time") and n != schema.start]
    if hour and _hours(valid) != _hours(start):
        raise ValueError(f"put the {hour[0]} of day into {schema.start!r}, to form {formula}")
    return valid.rename(formula)


def near_valid_times(times: pd.Series, forecast: LongForm) -> np.ndarray:
    """Which times could observe a forecast, whatever period they stand for."""
    valid = valid_times(forecast) if has_valid_time(forecast) else pd.Series()
    if not valid.dtype.kind == times.dtype.kind == "M":
        return np.ones(len(times), dtype=bool)
    margin = pd.Timedelta(days=366)
    return times.between(valid.min() - margin, valid.max() + margin).to_numpy()


def known_times(source: LongForm) -> pd.Series | None:
    """When each row's observation is complete, if the source gives that apart from the start."""
    if not (source.schema.start and has_valid_time(source)):
        return None
    valid, period = valid_times(source), _period(source)
    if valid.dtype.kind != "M" or period not in ("month", "year"):
        return valid if valid.dtype.kind == "M" else None
    inside = (valid + source.span.shift if source.span else valid).to_numpy()
    return pd.Series((inside.astype(f"M8[{period[0].upper()}]") + 1).astype("M8[us]"))


def _later(start: pd.Series, lead: np.ndarray, unit: str, calendar: str = "standard") -> pd.Series:
    if unit in MONTHS:
        months = _months(start) + np.floor(lead) * MONTHS[unit] - 12 * 1970
        return _each(months, lambda month: np.datetime64(int(month), "M")).astype("M8[us]")
    steps = pd.Series(pd.to_timedelta(np.round(lead * SECONDS[unit]), unit="s"), start.index)
    if calendar == "standard":
        return (start + steps).dt.as_unit("us")
    return clean_labels(_in_calendar(start, calendar) + steps.astype(object))


def _in_calendar(times: pd.Series, calendar: str) -> pd.Series:
    """Times whose arithmetic is that of a model's calendar, such as one with no leap days."""
    if calendar == "standard":
        return times
    import cftime

    create = partial(cftime.datetime, calendar=calendar)
    return _each(times, lambda time: create(*time.timetuple()[:6]))


def _each(column: pd.Series, function: Callable[[Any], Any]) -> pd.Series:
    codes, distinct = pd.factorize(column)
    results = pd.Series([function(x) for x in distinct], name=column.name)
    return results.reindex(codes).set_axis(column.index)


def _months(times: pd.Series) -> pd.Series:
    return _each(times, lambda time: 12 * time.year + time.month - 1)


def _hours(times: pd.Series) -> set[float]:
    return {time.hour + time.minute / 60 + time.second / 3600 for time in times.dropna().unique()}


def _period(source: LongForm) -> str | None:
    """What a source says its times stand for. A lead in months or years says so too."""
    by_lead = {"months": "month", "years": "year"}.get(source.schema.lead_unit or "")
    return by_lead or (source.span and source.span.period) or None


def comparable_times(forecast: LongForm, observed: LongForm) -> tuple[pd.Series, pd.Series]:
    """The times of forecasts and observations, as labels that are equal where they belong together.

    Each stands for the period that its source declares. Where none is declared, an observation
    stamped at midnight covers its day, and so does one at noon for forecasts stamped at midnight.
    """
    sides = (forecast, observed)
    times = [valid_times(side) for side in sides]
    if not all(map(is_time, times)):
        return times[0], times[1]
    clocks = [valid_times(side, on_clock=True) for side in sides]
    period = _common_period(forecast, observed, times, clocks)
    calendars = {side.schema.calendar for side in sides}
    if len(calendars) > 1 and "360_day" in calendars and period not in ("month", "year"):
        raise ValueError(f"days in the calendars {listed(sorted(calendars))} do not correspond")
    spans = [side.span if side.span and side.span.period == period else None for side in sides]
    shifted = period in _DIGITS or all(spans)

    def labels(times: pd.Series, span: Span | None) -> pd.Series:
        shift = (span.shift if span and shifted else pd.Timedelta(0)).to_pytimedelta()
        return _each(times, lambda time: spelling(time + shift)[: _DIGITS.get(period or "")])

    ours, theirs = map(labels, clocks if period in _DIGITS else times, spans)
    return ours, theirs


def _check_long_period(
    period: str, sides: tuple[LongForm, LongForm], clocks: list[pd.Series]
) -> None:
    """Refuse to place times in a month or a year that they may not be for."""
    for side, times in zip(sides, clocks, strict=True):
        texts = pd.Series([spelling(time) for time in times.dropna().unique()])
        if side.span == LOST_BOUNDS and texts.str.endswith("-01").all():
            raise ValueError(
                f"{times.name!r} names bounds that are not there, so a time may start or end its "
                f"{period}; give the whole dataset, with the variable of bounds"
            )
        several = texts.str[: _DIGITS[period]].duplicated().any()
        if several and side is sides[0] and _period(side) != period:
            raise ValueError(
                f"the observations are for whole {period}s, and the forecasts for several times "
                f"in one; give their lead in {period}s"
            )


def _common_period(
    forecast: LongForm, observed: LongForm, times: list[pd.Series], clocks: list[pd.Series]
) -> str | None:
    ours, theirs = _period(forecast), _period(observed)
    if ours not in (None, "point", theirs) and theirs not in (None, "point"):
        raise ValueError(
            f"a forecast is for a period of {ours!r}, and an observation of {theirs!r}"
        )
    if long := {ours, theirs} & {"month", "year"}:
        _check_long_period(str(long.pop()), (forecast, observed), clocks)
    if theirs in ("month", "year") and ours != theirs and forecast.schema.lead_unit in SECONDS:
        return None  # A lead in days says no more than the stamp that it leads to.
    if ours in _DIGITS or theirs:
        period = ours if ours in _DIGITS and theirs != "point" else theirs
        return ours if ours in ("month", "year") else period
    valid, seen = map(_hours, clocks)
    if valid == {0} and seen in ({0}, {12}):
        return "day"
    zoned = [not time.equals(clock) for time, clock in zip(times, clocks, strict=True)]
    if seen != {0} or (zoned[1] and not zoned[0]):
        return None
    if zoned[0] and not zoned[1] and not times[0].dt.date.equals(clocks[0].dt.date):
        raise ValueError(
            "the forecasts have local times and the observations whole days, which may be local "
            "or UTC days; give the forecasts' times with no offset"
        )
    return "day"
