"""Many tables as few, since a table costs the same to interpret however few rows it has."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from cp4gen.core.limits import check_values
from cp4gen.core.text import name_key
from cp4gen.reading.formats import hubverse
from cp4gen.reading.formats.kinds import format_of
from cp4gen.reading.formats.tables import as_table, partition_labels, read_table
from cp4gen.reading.formats.text import read_bytes, read_text
from cp4gen.reading.formats.text_layout import plain_header
from cp4gen.reading.names import TIME_ROLES, UNITS, find_name
from cp4gen.reading.request import Request

_BYTES_PER_BATCH = 1 << 26
Batch = tuple[list[Any], pd.DataFrame]


def read_tables(sources: Sequence[Any], request: Request) -> list[Batch]:
    """Tables, each with its sources. Dated or numbered ones with the same columns are joined."""
    paths = [source for source in sources if isinstance(source, Path)]
    models = hubverse.model_ids(paths)
    by_model = len(set(models.values())) > 1 or find_name(hubverse.MODEL, request.labels())
    groups: dict[object, list[Batch]] = {}
    cells = 0
    for batch, table in _tables(sources, models, request):
        if isinstance(batch[0], Path):
            labels = partition_labels(batch[0])
            if by_model and find_name(hubverse.TYPE_ID, table) and find_name("value", table):
                labels.setdefault(hubverse.MODEL, models[batch[0]])
            table = table.assign(**{n: x for n, x in labels.items() if not find_name(n, table)})
        check_values(cells := cells + table.size, "the input")
        alike = (frozenset(map(name_key, table)), str(table.attrs.get(UNITS)))
        groups.setdefault(alike if _is_labelled(table, request) else id(batch), []).append(
            (batch, table)
        )
    return [_joined(group) for group in groups.values()]


def _is_labelled(names: Any, request: Request) -> bool:
    """Whether rows stay apart when tables are joined; others are numbered file by file."""
    return any(request.role(name) in (*TIME_ROLES, "case") for name in names)


def _joined(group: list[Batch]) -> Batch:
    first = group[0][1]
    if len(group) == 1:
        return group[0]
    tables = [t.rename(columns={n: find_name(n, first) or n for n in t}) for _, t in group]
    table = pd.concat(tables, ignore_index=True)
    table.attrs = first.attrs
    return [source for batch, _ in group for source in batch], table


def _tables(sources: Sequence[Any], models: dict[Path, str], request: Request) -> Iterator[Batch]:
    """Each source's table; a run of plain CSV files under one header is parsed as one."""
    run: list[tuple[Path, bytes]] = []
    last, size = None, 0
    for source in sources:
        content = read_bytes(source) if len(sources) > 1 and format_of(source) == "text" else b""
        header = plain_header(content)
        if header and not _is_labelled(header.decode(errors="replace").split(","), request):
            header = None
        key = header and (header, models[source], source.parent)
        if run and (key != last or size > _BYTES_PER_BATCH):
            yield from _parsed(run)
            run, size = [], 0
        if header:
            run.append((source, content[len(header) if run else 0 :].rstrip(b"\r\n")))
            last, size = key, size + len(content)
        elif isinstance(source, Path):
            yield [source], read_table(source, sheets=request.select.get("sheet", ()))
        else:
            yield [source], as_table(source)
    yield from _parsed(run)


def _parsed(run: list[tuple[Path, bytes]]) -> list[Batch]:
    paths = [path for path, _ in run]
    if run:
        with suppress(ValueError):  # Read one by one, the file at fault is named.
            return [(paths, read_text(b"\n".join(content for _, content in run), paths[0]))]
    return [([path], read_table(path)) for path in paths]
