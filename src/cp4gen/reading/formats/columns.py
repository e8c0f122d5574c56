"""Long and wide tables, Hubverse files among them, as fields."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cp4gen.core.schema import CASE, VALUE, VARIABLE, Schema
from cp4gen.core.text import is_unnamed, listed
from cp4gen.reading.alignment import pair_observed
from cp4gen.reading.cells import as_numbers, mostly_numbers
from cp4gen.reading.fields import Block, Contents, Field, labelled_field
from cp4gen.reading.formats import hubverse
from cp4gen.reading.formats.column_roles import (
    check_not_wide,
    check_observed_alike,
    holds_labels,
    holds_observations,
    label_columns,
    labels_and_values,
    member_columns,
    wide_members,
    wide_quantiles,
    with_date,
)
from cp4gen.reading.labels import (
    check_selected,
    clean_labels,
    describe,
    first_rows,
    has_fractions,
    row_codes,
    select_rows,
)
from cp4gen.reading.names import UNITS, Request, find_name, resolve, role_of
from cp4gen.reading.units import units_in_heading


@dataclass(frozen=True)
class _Rows:
    """A table whose row i has the labels `labels.keys.iloc[row[i]]`."""

    table: pd.DataFrame
    units: dict[str, str]
    labels: Field
    row: np.ndarray

    def block(self, name: object, columns: list[str], member: np.ndarray | None = None) -> Block:
        units = self.units.get(columns[0]) or units_in_heading(columns[0])
        values = np.concatenate([as_numbers(self.table[column]) for column in columns])
        return Block(name, units, np.tile(self.row, len(columns)), values, member)

    def observations(self, label: str | None, chosen: dict[str, object]) -> Field:
        observed = self.labels.holding(label, [self.block(x, [name]) for name, x in chosen.items()])
        return replace(observed, schema=Schema(layout="table", observed=tuple(chosen)))


def table_contents(table: pd.DataFrame, request: Request, with_observed: bool) -> Contents:
    """The forecasts in a table and, if asked for, the observations beside them."""
    units, names = table.attrs.get(UNITS, {}), [str(name) for name in table.columns]
    schema = Schema(
        layout="hubverse" if find_name(hubverse.TYPE_ID, names) else "table",
        dimensions={"": tuple(name for name in names if not is_unnamed(name))},
        unused={name: "as asked" for name in names if request.role(name) == "unused"},
    )
    quantities = find_name(VARIABLE, names) or find_name("target", names)
    if quantities and request.variable and find_name(request.variable[0], names) is None:
        check_selected(table[quantities], request.variable)
        select = {**request.select, quantities: request.variable}
        request = replace(request, variable=(), select=select)
    table = _selected(table.drop(columns=list(schema.unused)), request)
    if table.empty:
        raise ValueError("no row has a forecast" + " with all of `select`" * bool(request.select))
    table, quantiles, notes = hubverse.forecast_rows(with_date(table), request)
    if request.has_one_member:
        table, request = table.assign(member=0), replace(request, member=("member",))
    names = [str(name) for name in table.columns]
    members = member_columns(names, request)
    if members and not request.member:
        check_not_wide(table, members[-1])
    observed = [n for n in names if holds_observations(table[n], request) and n not in members]
    if members:
        contents, rows = _long(table, units, members, observed, schema, request)
        quantiles = quantiles or role_of(members[0]) == "quantile"
    else:
        contents, rows = _wide(table, units, observed, schema, request)
    forecast = contents.forecast.leaving(dict.fromkeys(observed, "not taken for observations"))
    forecast = replace(forecast, quantiles=quantiles or forecast.quantiles, notes=tuple(notes))
    as_member = any(find_name(name, pd.Series(forecast.members)) for name in request.observed)
    if as_member or not (with_observed and (observed or request.observed)):
        return replace(contents, forecast=forecast)
    resolve(request.observed, names, "observed")
    spare = [
        name for name in rows.labels.named(None) if name in table and mostly_numbers(table[name])
    ]
    own = list(rows.labels.roles)
    paired = pair_observed(spare + observed, own, forecast.keys, request, is_alone=False)
    return replace(contents, forecast=forecast, observed=rows.observations(*paired))


def table_choices(table: pd.DataFrame, name: str) -> pd.Series | None:
    """The distinct labels of a column, if there is one of this name."""
    column = find_name(name, table.columns)
    return None if column is None else clean_labels(table[column].drop_duplicates())


def _selected(table: pd.DataFrame, request: Request) -> pd.DataFrame:
    table = table.copy(deep=False)
    table.attrs = {}  # pandas copies them at every step.
    for name, wanted in request.select.items():
        if (column := find_name(name, table.columns)) is not None and len(table):
            table = table[select_rows(table[column], wanted)]
    return table


def _labels(table: pd.DataFrame, names: list[str], schema: Schema, request: Request) -> Field:
    labels, numbered = label_columns(table, names, request)
    return replace(labelled_field(labels, request, schema), numbered=numbered)


def _long(
    table: pd.DataFrame,
    units: dict[str, str],
    members: list[str],
    observed: list[str],
    schema: Schema,
    request: Request,
) -> tuple[Contents, _Rows]:
    member, member_labels = _members(table, members)
    confidence = [name for name in table.columns if role_of(name) == "confidence"][:1]
    names = [name for name in table.columns if name not in members + observed + confidence]
    labels, values, row = labels_and_values(table, names, member, observed, request)
    if (lacking := (member < 0) & table[values].notna().any(axis=1).to_numpy()).any():
        where = describe(table.dropna(axis=1, how="all"), int(lacking.argmax()))
        raise ValueError(f"a row has no member in column {members[-1]!r} ({where})")
    if not request.variable:
        check_observed_alike(table, observed, row)
    rest = [name for name in names if name not in labels + values and not is_unnamed(name)]
    unused = schema.unused | dict.fromkeys(rest, "differs between members, but is no forecast")
    schema = replace(schema, members=tuple(members), unused=unused)
    keys = _labels(table[labels].iloc[first_rows(row)], labels, schema, request)
    rows = _Rows(table, units, keys, row)

    def holding(label: str | None, columns: list[str]) -> Field:
        blocks = [rows.block(VALUE if role_of(n) == "value" else n, [n], member) for n in columns]
        field = replace(keys.holding(label, blocks), members=member_labels)
        return field.only(np.asarray(field.member) >= 0) if (member < 0).any() else field

    weights = holding(None, confidence) if confidence else None
    return Contents(holding(VARIABLE, values), confidence=weights), rows


def _members(table: pd.DataFrame, names: list[str]) -> tuple[np.ndarray, pd.Series]:
    """Each row's member as a number, or -1 where it has none, and the members' labels."""
    if len(names) > 1:
        member = row_codes(table, names)
        labels = table[names].iloc[first_rows(member)].map(str).agg(" ".join, axis=1)
        return np.where(table[names].isna().any(axis=1), -1, member), labels.reset_index(drop=True)
    member, distinct = pd.factorize(table[names[0]])
    labels = pd.Series(np.asarray(distinct))
    return member, clean_labels(labels) if labels.dtype.kind == "f" else labels


def _wide(
    table: pd.DataFrame,
    units: dict[str, str],
    observed: list[str],
    schema: Schema,
    request: Request,
) -> tuple[Contents, _Rows]:
    names = [name for name in table.columns if name not in observed]
    headings = [name for name in names if not is_unnamed(name)]
    levels = wide_quantiles(headings, request)
    columns = wide_members([name for name in headings if name not in levels], request)
    quantiles = bool(levels) and not columns
    columns = columns or levels
    if not columns:
        asked = f"{listed(request.member)} names no" if request.member else "found no"
        raise ValueError(
            f"{asked} members; give `member` the column that labels them, or the prefix of their "
            f"numbered columns; the columns are {listed(table)}. If each row is a member, "
            "number them in a column called member"
        )
    variables = list(dict.fromkeys(variable for variable, _ in columns.values()))
    if variables != [VALUE]:
        variables = resolve(request.variable, variables, "variable") or variables
    taken = [name for name in columns if columns[name][0] in variables]
    unused = schema.unused | {name: "another variable" for name in columns if name not in taken}
    schema = replace(schema, members=tuple(taken), unused=unused)
    keys = _labels(table, [name for name in names if name not in columns], schema, request)
    rows, blocks = _Rows(table, units, keys, np.arange(len(table))), []
    for variable in variables:
        numbers = [number for number, name in enumerate(taken) if columns[name][0] == variable]
        member = np.repeat(numbers, len(table))
        blocks.append(rows.block(variable, [taken[number] for number in numbers], member))
    members = pd.Series([columns[name][1] for name in taken])
    forecast = replace(keys.holding(VARIABLE, blocks), members=members, quantiles=quantiles)
    return Contents(forecast), rows


def table_observations(table: pd.DataFrame, forecast: Field, request: Request) -> Field:
    """The observations in a table of their own."""
    units, keys = table.attrs.get(UNITS, {}), forecast.keys
    request = forecast.request_for_observations(request)
    table = with_date(hubverse.oracle_rows(_selected(table, request)))
    candidates = [name for name in table.columns if _may_be_observed(table[name], keys, request)]
    others = [name for name in table.columns if name not in candidates]
    labels = _labels(table, others, Schema(), request)
    label, chosen = pair_observed(candidates, list(labels.roles), keys, request, is_alone=True)
    spare = [name for name in candidates if name not in chosen]
    if CASE in labels.keys and CASE not in others and CASE not in forecast.numbered:
        # Row numbers must not stand in for ids that go by another name.
        ids = [name for name in spare if not has_fractions(table[name])]
        labels = _labels(table, others + ids, Schema(), request)
    observed = _Rows(table, units, labels, np.arange(len(table))).observations(label, chosen)
    return observed.leaving(dict.fromkeys(spare, "not taken for observations"))


def _may_be_observed(column: pd.Series, keys: pd.DataFrame, request: Request) -> bool:
    if holds_observations(column, request) or find_name(column.name, keys[VARIABLE].unique()):
        return True
    label = find_name(column.name, keys) or is_unnamed(column.name) or holds_labels(column, request)
    return not label and mostly_numbers(column)
