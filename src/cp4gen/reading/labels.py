"""Labels of cases, members and coordinates: their types and spellings."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from cp4gen.core.schema import VALUE, VARIABLE
from cp4gen.core.text import folded
from cp4gen.reading.cells import tidy
from cp4gen.reading.dates import looks_like_dates, numbers_are_dates, parse_dates
from cp4gen.reading.durations import SECONDS, as_duration
from cp4gen.reading.names import TIME_ROLES, UNITS, find_name, role_of

NUMBER = re.compile(r"[-+]?\d+(?:\.\d*)?")
_DURATION = re.compile(r"PT?\d\w+|-?\d+ ?(?:d|days?|h|hours?|min)(?: \+?[\d:]+)?", re.IGNORECASE)
# Every date of these calendars is a real date too.
_REAL_DATES = ("standard", "proleptic_gregorian", "noleap")


def clean_labels(column: pd.Series, role: str | None = None) -> pd.Series:
    """A column as dates, durations, numbers or text, whatever the format stored it as.

    Times in a calendar with dates of its own, such as 30 February, stay cftime objects.
    """
    role = role or role_of(column.name)
    if column.dtype.kind in "mM":
        return parse_dates(column).dt.as_unit("us") if column.dtype.kind == "M" else column
    codes, uniques = pd.factorize(column)
    distinct = pd.Series(np.asarray(uniques), name=column.name).infer_objects()
    if distinct.dtype.kind in "iuf":
        distinct = _clean_numbers(distinct)
        if role in TIME_ROLES and numbers_are_dates(distinct):
            distinct = parse_dates(distinct)
    elif len(distinct) and hasattr(distinct[0], "calendar"):
        if distinct[0].calendar in _REAL_DATES:
            distinct = pd.Series(np.array([time.isoformat() for time in distinct], "M8[us]"))
    elif len(distinct):
        distinct = _clean_text(distinct, role)
    distinct.name = column.name
    return distinct.reindex(codes).set_axis(column.index)


def clean_keys(labels: pd.DataFrame) -> pd.DataFrame:
    """A table of labels in their standard types, with the rows numbered from 0."""
    labels = labels.reset_index(drop=True)
    names = [name for name in labels.columns if name not in (VARIABLE, UNITS)]
    return labels.assign(**{name: clean_labels(labels[name]) for name in names})


def _clean_numbers(numbers: pd.Series) -> pd.Series:
    if numbers.dtype.kind == "f":
        # Through text, so that the float32 nearest 4.1 is 4.1, and 0.1 + 0.2 is 0.3.
        single = numbers.to_numpy().itemsize < 8
        plain = numbers.to_numpy().astype(str).astype(float) if single else numbers
        short = [float(f"{number:.15g}") for number in plain.tolist()]
        numbers = pd.Series(short, name=numbers.name, dtype=float)
        if not ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all():
            return numbers
    return numbers.astype(np.int64)


def _clean_text(distinct: pd.Series, role: str | None) -> pd.Series:
    texts = [tidy(x.decode() if isinstance(x, bytes) else str(x)) for x in distinct.tolist()]
    column = pd.Series(texts, name=distinct.name, dtype=object)
    if looks_like_dates(column):
        return parse_dates(column).dt.as_unit("us")
    if role == "lead" and all(map(_DURATION.fullmatch, texts)):
        return pd.to_timedelta(column.map(as_timedelta))
    # Of the spellings of one label, such as 5 and "05", the fullest stands for all.
    fullest = {label_key(text): text for text in sorted(texts, key=lambda text: (len(text), text))}
    return pd.Series([fullest[label_key(text)] for text in texts], name=column.name, dtype=object)


def as_timedelta(label: Any) -> pd.Timedelta:
    has_clock = isinstance(label, str) and ":" in label
    return pd.Timedelta(label if has_clock else as_duration(label))


def is_time(column: pd.Series) -> bool:
    """Whether clean labels are times, in any calendar."""
    if column.dtype != object:
        return column.dtype.kind == "M"
    return any(hasattr(label, "calendar") for label in column.iloc[:100])


def has_fractions(column: pd.Series) -> bool:
    """Whether a column holds numbers that are not whole."""
    return column.dtype.kind == "f" and bool((column.dropna() % 1 != 0).any())


def spelling(label: Any) -> str:
    """How a label is written in names and messages."""
    if isinstance(label, (np.datetime64, pd.Timestamp)):
        return pd.Timestamp(label).isoformat().removesuffix("T00:00:00")
    if hasattr(label, "calendar"):
        return str(label.isoformat()).removesuffix("T00:00:00")
    if isinstance(label, (float, np.floating)):
        return f"{label:.15g}"
    return str(label)


def label_key(label: Any) -> str:
    """Text that is equal for equal labels.

    >>> {label_key(label) for label in (5, 5.0, "05", "5.0")}, label_key("US")
    ({'5'}, 'us')
    """
    text = spelling(label)
    if NUMBER.fullmatch(text):
        return str(int(text)) if "." not in text else f"{float(text):.15g}"
    return folded(text)


def duration_numbers(durations: pd.Series) -> tuple[pd.Series, str]:
    """Durations as numbers of days if all are whole days, else of hours; and that unit."""
    seconds = durations.dt.total_seconds()
    unit = "days" if (seconds.dropna() % 86_400 == 0).all() else "hours"
    return clean_labels(seconds / SECONDS[unit]), unit


def describe(labels: pd.DataFrame, row: int) -> str:
    """One row of labels for a message."""
    named = [name for name in labels if name != VARIABLE or labels[name].iloc[row] != VALUE]
    named = [name for name in named if name != UNITS]
    return ", ".join(f"{name} = {spelling(labels[name].iloc[row])}" for name in named[:6])


def name_coordinates(labels: pd.DataFrame) -> list[str]:
    """A name for each row of labels: words as they are, anything else after its column's name.

    >>> name_coordinates(pd.DataFrame({"variable": ["rain", "rain"], "lead": [1, 2]}))
    ['rain lead=1', 'rain lead=2']
    """

    def part(name: str, label: Any) -> str:
        text = spelling(label)
        word = isinstance(label, str) and not NUMBER.fullmatch(text)
        return text if word or name == VARIABLE else f"{'_'.join(name.split())}={text}"

    columns = [[part(str(name), label) for label in labels[name]] for name in labels]
    return [" ".join(parts) for parts in zip(*columns, strict=True)]


def label_arrays(labels: pd.DataFrame) -> dict[str, np.ndarray]:
    """Columns of labels as plain arrays: text, numbers, and dates in days or seconds if exact."""
    arrays = {}
    for name in labels:
        array = labels[name].to_numpy()
        if array.dtype.kind == "M":
            exact = (array.astype(f"M8[{unit}]") for unit in ("D", "s", "us"))
            array = next((a for a in exact if ((a == array) | np.isnat(array)).all()), array)
        elif array.dtype.kind == "O":
            codes, distinct = pd.factorize(array)
            array = np.array([*map(spelling, distinct), ""])[codes]
        arrays[str(name)] = array
    return arrays


def two_values(where: str, one: float, other: float) -> ValueError:
    """The refusal of values that have the same labels."""
    advice = "remove one, or pick among them with `select`"
    return ValueError(f"{where} has two different values, {one:g} and {other:g}; {advice}")


def spelled_as(table: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """The columns that a table has of these, under these spellings."""
    found = {name: find_name(name, table) for name in names}
    return pd.DataFrame({name: table[own] for name, own in found.items() if own}, table.index)


def index_columns(index: pd.Index, nameless: str) -> pd.DataFrame:
    """An index as columns. One with a single level and no name is called `nameless`."""
    defaults = [f"level_{i}" for i in range(index.nlevels)] if index.nlevels > 1 else [nameless]
    names = [str(name or default) for name, default in zip(index.names, defaults, strict=True)]
    return index.to_frame(index=False).set_axis(names, axis=1)
