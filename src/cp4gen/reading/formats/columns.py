"""Long and wide tables, Hubverse files among them, as parts."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cp4gen.core.schema import CASE, VALUE, VARIABLE, Schema
from cp4gen.core.text import is_unnamed, listed
from cp4gen.reading.alignment import NOT_TAKEN, pair_observed
from cp4gen.reading.cells import as_numbers, mostly_numbers
from cp4gen.reading.codes import first_rows, row_codes
from cp4gen.reading.formats import column_roles, hubverse
from cp4gen.reading.labels import clean_labels, describe, has_fractions
from cp4gen.reading.long_form import Block, Contents, LongForm, labelled_form
from cp4gen.reading.names import UNITS, find_name, resolve, role_of
from cp4gen.reading.request import Request, check_selected, select_rows
from cp4gen.reading.units import units_in_heading


class _Layout(NamedTuple):
    """Where a table keeps its forecasts.

    Row i has the distinct `labels` number `row[i]`. Each column of `values` has a variable, and a
    place among `members` for each row or for all. The `unused` columns come with the reason.
    """

    labels: list[str]
    row: np.ndarray
    values: dict[str, tuple[object, Any]]
    members: pd.Series
    unused: tuple[list[str], str]


def table_contents(table: pd.DataFrame, request: Request, with_observed: bool) -> Contents | None:
    """The selected forecasts in a table, if any, and if asked for the observations beside them."""
    schema, table = _schema(table, request)
    kept = request.rows(table)
    quantities = find_name(VARIABLE, table) or find_name("target", table)
    if quantities and request.variable and find_name(request.variable[0], table) is None:
        check_selected(table[quantities], request.variable)
        kept &= select_rows(table[quantities], request.variable)
        request = replace(request, variable=())
    if not kept.any():
        return None
    table = column_roles.with_date(table[kept].drop(columns=list(schema.unused)))
    table, quantiles, notes = hubverse.forecast_rows(table, request)
    if request.has_one_member:
        table, request = table.assign(member=0), replace(request, member=("member",))
    members = column_roles.member_columns(list(table.columns), request)
    others = [name for name in table.columns if name not in members]
    observed = [name for name in others if column_roles.holds_observations(table[name], request)]
    weights = [name for name in others if role_of(name) == "confidence" and members][:1]
    others = [name for name in others if name not in observed + weights]
    if members:
        layout = _long(table, others, members, observed, request)
        quantiles = quantiles or role_of(members[0]) == "quantile"
    else:
        layout, quantiles = _wide(table, others, request)
    source = _labels(table[layout.labels].iloc[first_rows(layout.row)], schema, request)
    source = replace(source, members=layout.members, quantiles=quantiles)
    holding = partial(_holding, source, table, layout.row)
    forecast = holding(VARIABLE, layout.values).leaving(*layout.unused).leaving(observed, NOT_TAKEN)
    forecast = forecast.saying(members=tuple(members or layout.values)).noting(*notes)
    member = next(iter(layout.values.values()))[1]
    confidence = holding(None, {weights[0]: (None, member)}) if weights else None
    as_member = any(find_name(name, layout.members) for name in request.observed)
    if as_member or not (with_observed and (observed or request.observed)):
        return Contents(forecast, None, confidence)
    resolve(request.observed, table.columns, "observed")
    spare = [name for name in source.named(None) if name in table and mostly_numbers(table[name])]
    label, chosen = pair_observed(spare + observed, source.keys, forecast.keys, request, False)
    seen = holding(label, {name: (variable, 0) for name, variable in chosen.items()})
    return Contents(forecast, seen.saying(observed=tuple(chosen)), confidence)


def _schema(table: pd.DataFrame, request: Request) -> tuple[Schema, pd.DataFrame]:
    """What a table declares, and the table without its `attrs`, which pandas would keep copying."""
    given, table = table.attrs.get(UNITS, {}), table.copy(deep=False)
    table.attrs = {}
    return Schema(
        layout="hubverse" if find_name(hubverse.TYPE_ID, table) else "table",
        units={n: units for n in table.columns if (units := given.get(n) or units_in_heading(n))},
        dimensions={"": tuple(name for name in table.columns if not is_unnamed(name))},
        unused={name: "as asked" for name in table.columns if request.role(name) == "unused"},
    ), table


def _labels(table: pd.DataFrame, schema: Schema, request: Request) -> LongForm:
    labels, numbered = column_roles.label_columns(table, request)
    return replace(labelled_form(labels, request, schema), numbered=numbered)


def _holding(source: LongForm, table: pd.DataFrame, row: Any, label: Any, values: dict) -> LongForm:
    """The long form of the columns in `values`, as `_Layout` has them, less rows with no member."""
    blocks = []
    for column, (name, member) in values.items():
        units, member = source.schema.units.get(column, ""), np.broadcast_to(member, len(row))
        blocks.append(Block(name, units, row, as_numbers(table[column]), member))
    source = source.holding(label, blocks)
    return source.only(source.member >= 0) if (source.member < 0).any() else source


def _long(
    table: pd.DataFrame, names: list[str], members: list[str], observed: list[str], request: Request
) -> _Layout:
    if not request.member:
        column_roles.check_not_wide(table, members[-1])
    member, distinct = _members(table[members])
    labels, values, row = column_roles.labels_and_values(table, names, member, observed, request)
    if (lacking := (member < 0) & table[values].notna().any(axis=1).to_numpy()).any():
        where = describe(table.dropna(axis=1, how="all"), int(lacking.argmax()))
        raise ValueError(f"a row has no member in column {members[-1]!r} ({where})")
    if not request.variable:
        column_roles.check_observed_alike(table, observed, row)
    rest = [name for name in names if name not in labels + values and not is_unnamed(name)]
    unused = rest, "differs between members, but is no forecast"
    columns: dict = {name: (VALUE if role_of(name) == "value" else name, member) for name in values}
    return _Layout(labels, row, columns, distinct, unused)


def _members(columns: pd.DataFrame) -> tuple[np.ndarray, pd.Series]:
    """Each row's member as a number, or -1 where it has none, and the members' labels."""
    if columns.shape[1] > 1:
        member = row_codes(columns, list(columns.columns))
        labels = columns.iloc[first_rows(member)].map(str).agg(" ".join, axis=1)
        return np.where(columns.isna().any(axis=1), -1, member), labels.reset_index(drop=True)
    member, distinct = pd.factorize(columns.iloc[:, 0])
    labels = pd.Series(np.asarray(distinct))
    return member, clean_labels(labels) if labels.dtype.kind == "f" else labels


def _wide(table: pd.DataFrame, names: list[str], request: Request) -> tuple[_Layout, bool]:
    """The layout of a table with a column for each member, and whether those are quantiles."""
    columns, quantiles = column_roles.wide_columns(names, request)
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
    taken = [name for variable in variables for name in columns if columns[name][0] == variable]
    values: dict = {name: (columns[name][0], number) for number, name in enumerate(taken)}
    unused = [name for name in columns if name not in values], "another variable"
    labels = [name for name in names if name not in columns]
    members = pd.Series([columns[name][1] for name in taken])
    return _Layout(labels, np.arange(len(table)), values, members, unused), quantiles


def table_observations(table: pd.DataFrame, forecast: LongForm, request: Request) -> LongForm:
    """The observations in a table of their own."""
    schema, table = _schema(table, request)
    request = replace(request.unselecting(forecast.joined_on), joint=None)
    table = column_roles.with_date(hubverse.oracle_rows(table[request.rows(table)]))
    candidates = [n for n in table.columns if _may_be_observed(table[n], forecast.keys, request)]
    labels = table.drop(columns=candidates)
    source = _labels(labels, schema, request)
    label, chosen = pair_observed(candidates, source.keys, forecast.keys, request, is_alone=True)
    spare = [name for name in candidates if name not in chosen]
    if CASE in source.keys and CASE not in labels and CASE not in forecast.numbered:
        # Row numbers must not stand in for ids that go by another name.
        ids = [name for name in spare if not has_fractions(table[name])]
        source = _labels(table[[*labels, *ids]], schema, request)
    values = {name: (variable, 0) for name, variable in chosen.items()}
    observed = _holding(source, table, np.arange(len(table)), label, values)
    return observed.saying(observed=tuple(chosen)).leaving(spare, NOT_TAKEN)


def _may_be_observed(column: pd.Series, keys: pd.DataFrame, request: Request) -> bool:
    name = column.name
    if column_roles.holds_observations(column, request) or find_name(name, keys[VARIABLE].unique()):
        return True
    label = find_name(name, keys) or is_unnamed(name) or column_roles.holds_labels(column, request)
    return not label and mostly_numbers(column)
