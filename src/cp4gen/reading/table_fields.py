"""Long and wide tables, Hubverse files among them, as fields."""

from __future__ import annotations

import re
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from cp4gen.core.text import is_unnamed, listed, name_key
from cp4gen.reading.cells import as_numbers, mostly_numbers
from cp4gen.reading.fields import Contents, Field, clean_keys, repeat_keys
from cp4gen.reading.hubverse import oracle_rows, samples_only
from cp4gen.reading.labels import (
    check_selected,
    clean_labels,
    describe,
    first_rows,
    row_codes,
    select_rows,
)
from cp4gen.reading.matching import pair_observed
from cp4gen.reading.names import (
    CASE,
    VALUE,
    VARIABLE,
    Request,
    find_name,
    is_observed,
    resolve,
    role_of,
)
from cp4gen.reading.table_roles import (
    check_not_wide,
    check_observed_alike,
    has_fractions,
    holds_labels,
    holds_observations,
    label_columns,
    labels_and_values,
    member_columns,
    wide_members,
    with_date,
)

_SUMMARY = re.compile(r"(?:.* |ens)?(?:mean|median|spread|std)")
_OFFSET = re.compile(r"\d:\d\d(?:\.\d+)? ?[-+](?!00:?00)\d\d:?\d\d$")
_FILL_VALUES = (-999.0, -999.9, -999.99, -9999.0, -9999.9, -9999.99, -99999.0)


def as_table(data: pd.DataFrame | pd.Series) -> pd.DataFrame:
    """A pandas object as a flat table; its index, with or without a name, becomes columns."""
    if isinstance(data, pd.DataFrame) and data.columns.nlevels > 1:
        levels = [str(name or VARIABLE) for name in data.columns.names]
        data = data.rename_axis(columns=levels).stack(levels, future_stack=True)
    if isinstance(data, pd.Series):
        unnamed = data.name is None or data.name in data.index.names
        data = data.to_frame(VALUE if unnamed else data.name)
    data = data.rename(columns=str)
    if not data.columns.is_unique:
        raise ValueError(f"two columns are named {data.columns[data.columns.duplicated()][0]!r}")
    index = data.index.to_frame(index=False)
    nameless = (
        ["Unnamed: 0.0"] if index.shape[1] == 1 else [f"level_{i}" for i in range(index.shape[1])]
    )
    names = [str(name or default) for name, default in zip(data.index.names, nameless, strict=True)]
    index = index.set_axis(names, axis=1).drop(columns=data.columns, errors="ignore")
    return pd.concat([index, data.reset_index(drop=True)], axis=1)


def table_contents(table: pd.DataFrame, request: Request, with_observed: bool) -> Contents:
    """The forecasts in a table and, if asked for, the observations beside them."""
    table = with_date(samples_only(table))
    names = [str(name) for name in table.columns]
    quantities = find_name(VARIABLE, names)
    if quantities and request.variable and find_name(request.variable[0], names) is None:
        check_selected(table[quantities], request.variable)
        request = replace(
            request, variable=(), select={**request.select, VARIABLE: request.variable}
        )
    table = _selected(table, request)
    if table.empty:
        raise ValueError(
            "no row has a forecast" + " with all the --select labels" * bool(request.select)
        )
    members = member_columns(names, request)
    if members and not request.member:
        check_not_wide(table, members[-1])
    observed = [name for name in names if holds_observations(table[name], request)]
    observed = [name for name in observed if name not in members]
    if members:
        contents, row, labels = _long(table, members, observed, request)
    else:
        contents, row, labels = _wide(table, observed, request)
    if with_observed and contents.observed is None and (observed or request.observed):
        resolve(request.observed, names, "observed")
        label, chosen = pair_observed(
            observed, list(labels.columns), contents.forecast.keys, request
        )
        beside = _field(table, labels, row, chosen, label)
        contents = replace(contents, observed=replace(beside, numbered=contents.forecast.numbered))
    return replace(contents, forecast=replace(contents.forecast, zoned=_is_zoned(labels)))


def _is_zoned(labels: pd.DataFrame) -> bool:
    """Whether a column's first label is a time with an offset from UTC."""
    return any(_OFFSET.search(str(label)) for label in labels.iloc[:1].to_numpy(dtype=object).flat)


def table_choices(table: pd.DataFrame, name: str) -> pd.Series | None:
    """The distinct labels of a column, if there is one of this name."""
    column = find_name(name, table.columns)
    return None if column is None else clean_labels(table[column].drop_duplicates())


def _selected(table: pd.DataFrame, request: Request) -> pd.DataFrame:
    for name, wanted in request.select.items():
        if (column := find_name(name, table.columns)) is not None and len(table):
            table = table[select_rows(table[column], wanted)]
    return table


def _long(
    table: pd.DataFrame, members: list[str], observed: list[str], request: Request
) -> tuple[Contents, np.ndarray, pd.DataFrame]:
    member, member_labels = _members(table, members)
    weights = [name for name in table.columns if role_of(name) == "confidence"]
    names = [name for name in table.columns if name not in members + observed + weights]
    labels, values, row = labels_and_values(table, names, member, request)
    if not request.variable:
        check_observed_alike(table, observed, row)
    keys, numbered = label_columns(table[labels].iloc[first_rows(row)], labels)
    forecast = _field(table, keys, row, {name: _variable(name) for name in values}, VARIABLE)
    forecast = replace(
        forecast, member=np.tile(member, len(values)), members=member_labels, numbered=numbered
    )
    contents = _split_off_observed(forecast)
    if weights:
        confidence = _field(table, keys, row, {weights[0]: None}, None)
        contents = replace(
            contents, confidence=replace(confidence, member=member, members=member_labels)
        )
    return contents, row, keys


def _variable(name: str) -> str:
    return VALUE if role_of(name) == "value" else name


def _members(table: pd.DataFrame, names: list[str]) -> tuple[np.ndarray, pd.Series]:
    """Each row's member as a number, and the members' labels."""
    for name in names:
        if table[name].isna().any():
            where = describe(table.dropna(axis=1, how="all"), int(table[name].isna().argmax()))
            raise ValueError(f"a row has no member in column {name!r} ({where})")
    if len(names) > 1:
        member = row_codes(table, names)
        labels = table[names].iloc[first_rows(member)].astype(str).agg(" ".join, axis=1)
        return member, labels.reset_index(drop=True)
    member, distinct = pd.factorize(table[names[0]])
    labels = pd.Series(np.asarray(distinct))
    return member, clean_labels(labels) if labels.dtype.kind == "f" else labels


def _split_off_observed(forecast: Field) -> Contents:
    """Rows whose member is called "obs" are observations, and the "mean" is no member either."""
    labels = np.asarray(forecast.members)
    if labels.dtype.kind != "O":
        return Contents(forecast)
    texts = ["" if re.search(r"\d", text) else name_key(text) for text in map(str, labels)]
    member = np.asarray(forecast.member)
    seen = np.array([bool(text) and is_observed(text) for text in texts])[member]
    kept = ~seen & ~np.array([bool(_SUMMARY.fullmatch(text)) for text in texts])[member]
    if kept.all():
        return Contents(forecast)
    row, values = forecast.row, forecast.values
    observed = Field(forecast.keys, row[seen], values[seen]) if seen.any() else None
    return Contents(
        replace(forecast, row=row[kept], values=values[kept], member=member[kept]), observed
    )


def _wide(
    table: pd.DataFrame, observed: list[str], request: Request
) -> tuple[Contents, np.ndarray, pd.DataFrame]:
    names = [name for name in table.columns if name not in observed]
    columns = wide_members([name for name in names if not is_unnamed(name)], request)
    if not columns:
        asked = (
            f"{listed(request.member)} names no members" if request.member else "found no members"
        )
        raise ValueError(
            f"{asked}; give --member the column that labels them, or the prefix of their "
            f"numbered columns; the columns are {listed(table)}. If each row is a member, "
            "number them in a column called member"
        )
    labels, numbered = label_columns(table, [name for name in names if name not in columns])
    variables = list(dict.fromkeys(variable for variable, _ in columns.values()))
    if variables != [VALUE]:
        variables = resolve(request.variable, variables, "variable") or variables
    columns = {name: place for name, place in columns.items() if place[0] in variables}
    rows = np.arange(len(table))
    block = np.array([variables.index(variable) for variable, _ in columns.values()])
    forecast = Field(
        repeat_keys(clean_keys(labels), VARIABLE, variables),
        (block[:, None] * len(table) + rows).ravel(),
        np.concatenate([_values(table[name]) for name in columns]),
        np.repeat(np.arange(len(columns)), len(table)),
        pd.Series([member for _, member in columns.values()]),
        numbered=numbered,
    )
    return Contents(forecast), rows, labels


def _field(
    table: pd.DataFrame, labels: pd.DataFrame, row: np.ndarray, columns: dict, label: str | None
) -> Field:
    """The values of `columns`, in which table row i has the labels `labels.iloc[row[i]]`."""
    return Field(
        repeat_keys(clean_keys(labels), label, list(columns.values())),
        (np.arange(len(columns))[:, None] * len(labels) + row).ravel(),
        np.concatenate([_values(table[name]) for name in columns]),
    )


def _values(column: pd.Series) -> np.ndarray:
    """Numbers, with NaN for a fill value such as -9999 that lies far below all the others."""
    values = as_numbers(column)
    low = values <= _FILL_VALUES[0] / 2
    if not (low.any() and np.isin(values[low].round(2), _FILL_VALUES).all()):
        return values
    could_be_real = (values > -_FILL_VALUES[0] / 2).any() and ((values < 0) & ~low).any()
    if could_be_real:
        return values
    warnings.warn(f"column {column.name!r}: took {values[low][0]:g} as missing", stacklevel=2)
    return np.where(low, np.nan, values)


def table_observations(table: pd.DataFrame, forecast: Field, request: Request) -> Field:
    """The observations in a table of their own."""
    table, keys = _selected(with_date(oracle_rows(table)), request), forecast.keys
    candidates = [name for name in table.columns if _may_be_observed(table[name], keys, request)]
    others = [name for name in table.columns if name not in candidates]
    labels, numbered = label_columns(table, others)
    label, chosen = pair_observed(candidates, list(labels.columns), keys, request)
    if CASE in labels and CASE not in others and CASE not in forecast.numbered:
        # Row numbers must not stand in for ids that go by another name.
        spare = [n for n in candidates if n not in chosen and not has_fractions(table[n])]
        labels, numbered = label_columns(table, others + spare)
    observed = _field(table, labels, np.arange(len(table)), chosen, label)
    return replace(observed, numbered=numbered)


def _may_be_observed(column: pd.Series, keys: pd.DataFrame, request: Request) -> bool:
    if holds_observations(column, request) or find_name(column.name, keys[VARIABLE].unique()):
        return True
    label = find_name(column.name, keys) or is_unnamed(column.name) or holds_labels(column, request)
    return not label and mostly_numbers(column)
