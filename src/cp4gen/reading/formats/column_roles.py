"""Which columns of a table hold members, which hold labels and which hold values."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cp4gen.core.schema import CASE, VALUE, VARIABLE
from cp4gen.core.text import is_unnamed, listed, name_key
from cp4gen.reading.cells import as_numbers, mostly_numbers
from cp4gen.reading.codes import combine, constant_within, count, ranks
from cp4gen.reading.dates import looks_like_dates
from cp4gen.reading.labels import has_fractions
from cp4gen.reading.names import (
    CONTROL,
    LABEL_ROLES,
    PLACE_ROLES,
    TIME_ROLES,
    UNITS,
    find_name,
    is_observed,
    quantity,
    resolve,
    role_of,
    usual_members,
)
from cp4gen.reading.request import Request
from cp4gen.reading.units import is_usual_unit

_MEMBER_WORD = (
    "member|number|realization|realisation|ensemble|sample|draw|forecast|prediction"
    "|simulation|sim|run|mem|ens|fcst|pred|fc|m|e|p"
)
_CONTROL = re.compile(rf"(?:(?P<before>.+) )?(?:{CONTROL})(?: (?P<after>.+))?")
_LEVEL = re.compile(
    r"(?:(?P<before>.+?)[ _-]+)??(?P<word>q|quantile|p|percentile|)[ _-]?(?P<number>\d*\.?\d+)"
    r"(?P<percent> ?%)?",
    re.IGNORECASE,
)
# The variable, and the member or the level, of each column of a table that is wide by member.
Columns = dict[str, tuple[str, object]]


def member_columns(names: Sequence[str], request: Request) -> list[str]:
    """The columns whose cells say which member a row belongs to; none in a table wide by member."""
    if request.member:
        found = [find_name(name, names) for name in request.member]
        pooled = len(found) == 1 or any(role_of(name) == "member" for name in found)
        return found if pooled and None not in found else []
    usual = usual_members({name: request.role(name) for name in names})
    is_remark = usual and role_of(usual[0]) == "quantile" and _numbered_columns(names, request)
    return [] if is_remark else usual


def wide_columns(names: Sequence[str], request: Request) -> tuple[Columns, bool]:
    """The columns of numbered members or else of quantiles, and whether they are quantiles."""
    headings = [name for name in names if not is_unnamed(name)]
    levels = {} if request.member else _quantile_columns(headings)
    members = _numbered_columns([name for name in headings if name not in levels], request)
    return members or levels, not members


def _quantile_columns(names: Sequence[str]) -> Columns:
    """The variable and the level of each column such as "q0.05", "rain_q95", "0.5" or "p10"."""
    matches = filter(None, map(_LEVEL.fullmatch, names))
    found = {m.string: m for m in matches if m["word"] or m["percent"] or not m["before"]}
    numbers = {float(match["number"]) for match in found.values()}
    if len(numbers) < 2:
        return {}
    # Members are counted off, and a bare 10 or 50 may be anything.
    is_marked = all(match["word"] or match["percent"] for match in found.values())
    is_spread = max(numbers) - min(numbers) >= 2 * len(numbers) and max(numbers) <= 100
    if not (max(numbers) <= 1 and any(x % 1 for x in numbers)) and not (is_marked and is_spread):
        return {}
    return {n: (m["before"] or VALUE, float(m["number"])) for n, m in found.items()}


def _numbered_columns(names: Sequence[str], request: Request) -> Columns:
    """The variable and the member of each column such as "m1", "rain_member_2" or "3"."""
    listing = [find_name(name, names) for name in request.member]
    if len(listing) > 1 and None not in listing:
        return {name: (VALUE, name) for name in listing}
    word = _MEMBER_WORD
    if request.member:
        word = "|".join(re.escape(name_key(prefix)) for prefix in request.member)
    worded = rf"(?:(?P<before>.+?) )??(?:(?:ens|ensemble) )?(?P<word>{word}) ?(?P<number>\d+)"
    for pattern in [worded + r"(?: (?P<after>.+))?"] + [r"(?P<number>\d+)"] * (not request.member):
        matches = {name: re.fullmatch(pattern, name_key(name)) for name in names}
        found = {name: match for name, match in matches.items() if match}
        numbers = {int(match["number"]) for match in found.values()}
        # Members are counted off; p10, p50 and p90 are percentiles.
        if len(found) > 1 and (request.member or max(numbers) - min(numbers) < 2 * len(numbers)):
            # With several prefixes, as in --member x,y for x1 and y1, each is a variable.
            part = "word" if len(request.member) > 1 else "before"
            columns = {n: (_variable(n, m, part), int(m["number"])) for n, m in found.items()}
            return {**columns, **_controls(names, {variable for variable, _ in columns.values()})}
    return {}


def _variable(name: str, match: re.Match[str], part: str = "before") -> str:
    """The words around the member's, in the column's own spelling."""
    words = match.groupdict().get(part) or match.groupdict().get("after")
    spelled = words and re.search(r"[\W_]+".join(map(re.escape, words.split())), name, re.I)
    return spelled[0] if spelled else words or VALUE


def _controls(names: Sequence[str], variables: set[str]) -> Columns:
    matches = {name: _CONTROL.fullmatch(name_key(name)) for name in names}
    found = {name: _variable(name, match) for name, match in matches.items() if match}
    return {name: (own, "control") for name, own in found.items() if own in variables}


def labels_and_values(
    table: pd.DataFrame, names: list[str], member: np.ndarray, observed: list[str], request: Request
) -> tuple[list[str], list[str], np.ndarray]:
    """The labels and the forecasts among a long table's columns, and each row's set of labels."""
    values = resolve(request.variable, names, "variable")
    values = values or [name for name in names if role_of(name) == "value"]
    if len(values) > 1 and not request.variable:
        raise ValueError(f"say which of {listed(values)} holds the forecasts with `variable`")
    rest = [name for name in names if name not in values]
    known = [name for name in rest if holds_labels(table[name], request)]
    if not values and count(member) > 1:
        known = [name for name in known if not _may_be_forecast(table[name], request)]
    labels, varying, row = _split_columns(table, known, [n for n in rest if n not in known], member)
    if not values:
        values = [n for n in varying if mostly_numbers(table[n]) and not is_unnamed(n)]
        seen = {*map(quantity, observed), *map(name_key, request.joint or ())}
        describing = {name for name in values if _describes_members(table[name], member, row)}
        values = [n for n in values if n not in describing or name_key(n) in seen] or values
    if not values:
        raise ValueError(f"say which columns hold the forecasts with `variable`: {listed(names)}")
    return labels, values, row


def _describes_members(column: pd.Series, member: np.ndarray, row: np.ndarray) -> bool:
    """Whether a column is the members' weights, or is like a seed in never changing for one."""
    if role_of(column.name) == "weight":
        return True
    if count(row) < 3 or column.nunique() < 2 or column.dtype.kind not in "iuf":
        return False
    is_fixed = len(member) >= 3 * count(member) and constant_within(ranks(column), member + 1)
    return is_fixed or (column.min() >= 0 and np.allclose(column.groupby(row).sum(), 1, atol=1e-3))


def _may_be_forecast(column: pd.Series, request: Request) -> bool:
    """--joint may name columns of values, and the latitude of a storm's track is one too."""
    joined = role_of(column.name) is None and find_name(column.name, request.joint or ())
    return has_fractions(column) and bool(joined or 3 * column.nunique() > 2 * len(column))


def check_observed_alike(table: pd.DataFrame, observed: list[str], row: np.ndarray) -> None:
    """A column such as "actual_evaporation" that differs between members is no observation."""
    for name in filter(quantity, observed):
        if (table[name].groupby(row).nunique() > 1).any():
            raise ValueError(
                f"{name!r} is named like an observation but differs between members; "
                "if it is a forecast, name it and the others with `variable`"
            )


def _split_columns(
    table: pd.DataFrame, known: list[str], unknown: list[str], member: np.ndarray
) -> tuple[list[str], list[str], np.ndarray]:
    """Sort the unknown columns of a long table into labels and those that vary between members.

    A label is constant over the members of a forecast. When the known labels leave a member with
    several rows, the column that parts those rows while keeping members together is one too.
    Returns all the labels, the varying columns, and each row's number among the distinct labels.
    """
    rows = len(table)
    codes = {name: pd.factorize(table[name])[0] for name in known + unknown}
    labels, group = list(known), combine((codes[name] for name in known), rows)
    candidates = [name for name in sorted(unknown) if 3 * count(codes[name]) <= 2 * rows]
    while varying := {n: codes[n] for n in candidates if not constant_within(codes[n], group)}:
        if (name := _next_label(table, varying, group, member)) is None:
            break
        labels, group = [*labels, name], combine([group, codes[name]], rows)
    rest = [name for name in unknown if name not in labels]
    # On a dry day every member's rain is 0, and it is still a value.
    constant = [
        name for name in rest if constant_within(codes[name], group) and (table[name] != 0).any()
    ]
    return labels + constant, [name for name in rest if name not in constant], group


def _next_label(
    table: pd.DataFrame, candidates: dict[str, np.ndarray], group: np.ndarray, member: np.ndarray
) -> str | None:
    rows = len(group)
    entries = count(combine([group, member], rows))
    scores = {}
    for name, code in candidates.items():
        if entries == rows and pd.api.types.is_numeric_dtype(table[name]):
            continue
        finer = combine([group, code], rows)
        parted = count(combine([finer, member], rows))
        share_together = (parted / count(finer)) / (entries / count(group))
        sizes = np.bincount(finer)
        if parted > 1.1 * entries and share_together > 0.55:
            scores[name] = (round(share_together, 2), parted)
        elif entries == rows and sizes.min() == sizes.max() > 2:
            # Members have other labels in each case, and this text parts them evenly.
            scores[name] = (0.0, -count(finer))
    return max(scores, key=lambda name: scores[name], default=None)


def check_not_wide(table: pd.DataFrame, member: str) -> None:
    """In machine learning a "sample" is often a case, with its members in numbered columns."""
    doubtful = name_key(member).startswith(("sample", "number")) and table[member].is_unique
    if doubtful and (columns := _numbered_columns(list(table.columns), Request())):
        raise ValueError(
            f"the members may be the rows of {member!r} or the columns {listed(columns, 3)}; "
            "give `member` that column, or their prefix"
        )


def with_date(table: pd.DataFrame) -> pd.DataFrame:
    """Columns of the year, month, day and perhaps hour as one, unless there is a date already."""
    found = {unit: find_name(unit, table) for unit in ("year", "month", "day", "hour")}
    parts = {unit: name for unit, name in found.items() if name}
    if not {"year", "month", "day"} <= set(parts) or {*map(role_of, table)} & {*TIME_ROLES}:
        return table
    dates = pd.to_datetime(pd.DataFrame({unit: as_numbers(table[n]) for unit, n in parts.items()}))
    return table.drop(columns=list(parts.values())).assign(date=dates.to_numpy())


def holds_observations(column: pd.Series, request: Request) -> bool:
    """Whether a column is observations by its name or by an option."""
    if find_name(column.name, request.variable) and not find_name(column.name, request.observed):
        return False
    # A target is a label in a Hubverse file, and the truth in a table from machine learning.
    truth = name_key(column.name) == "target" and has_fractions(column)
    return truth or is_observed(column.name) or find_name(column.name, request.observed) is not None


def holds_labels(column: pd.Series, request: Request) -> bool:
    """Whether a column is labels by its name, by an option or by holding dates."""
    named = find_name(column.name, request.labels()) is not None
    return named or request.role(column.name) in LABEL_ROLES or looks_like_dates(column)


def label_columns(table: pd.DataFrame, request: Request) -> tuple[pd.DataFrame, dict[str, int]]:
    """These columns as labels. A nameless column, or the row number, labels cases if none does."""
    labels = table[[name for name in table if table[name].notna().any() or table.empty]]
    labels = labels.rename(columns={find_name(VARIABLE, labels.columns): VARIABLE})
    if (units := _units_column(labels, request)) is not None:
        labels = labels.rename(columns={units: UNITS})
    identified = _tell_rows_apart(labels[[n for n in labels if not is_unnamed(n)]], request)
    for name in filter(is_unnamed, list(labels.columns)):
        stand_in = "time" if looks_like_dates(labels[name]) else CASE
        if find_name(stand_in, labels.columns) or (identified and labels[name].dtype.kind in "iuf"):
            labels = labels.drop(columns=name)
        else:
            labels = labels.rename(columns={name: stand_in})
    if identified or _tell_rows_apart(labels, request):
        return labels, {}
    return labels.assign(**{CASE: np.arange(len(labels))}), {CASE: len(labels)}


def _units_column(labels: pd.DataFrame, request: Request) -> str | None:
    """A column "units" or "unit" that holds those of measure: usual ones, or just one."""
    name = find_name("units", labels) or find_name("unit", labels)
    if name is None or labels[name].dtype.kind != "O" or find_name(name, request.labels()):
        return None
    texts = labels[name].dropna().unique()
    is_one = len(texts) == 1 and name_key(name) == "units"
    return name if is_one or 2 * sum(map(is_usual_unit, texts)) >= max(1, len(texts)) else None


def _tell_rows_apart(labels: pd.DataFrame, request: Request) -> bool:
    """Whether these columns are meant to tell rows apart, unlike measurements and remarks."""
    for name, column in labels.items():
        if request.role(name) in (*TIME_ROLES, "case") or looks_like_dates(column):
            return True
    names = [n for n in labels if request.role(n) in PLACE_ROLES or not has_fractions(labels[n])]
    return bool(names) and not labels.duplicated(names).any()
