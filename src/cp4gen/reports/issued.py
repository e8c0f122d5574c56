"""Writing what is issued as CSV, Parquet, NetCDF or Zarr."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import TYPE_CHECKING

from cp4gen.bands.issued import Issued
from cp4gen.core.extras import require
from cp4gen.core.text import label_text
from cp4gen.files.atomic import PathLike, atomic_path
from cp4gen.files.outputs import FORECAST_FORMAT
from cp4gen.files.tables import write_csv
from cp4gen.reading.placing import value_labels
from cp4gen.reports.grids import write_grid

if TYPE_CHECKING:
    import pandas as pd

SUFFIXES = (".csv", ".parquet", ".nc", ".zarr")
# The levels that the flu, COVID-19 and RSV hubs ask for.
HUB_LEVELS = (0.01, 0.025, *(twentieths / 20 for twentieths in range(1, 20)), 0.975, 0.99)


def write_issued(path: PathLike, issued: Issued, hub: bool = False) -> None:
    """Write one of the `SUFFIXES` atomically; with `hub`, a table holds Hubverse rows."""
    suffix = Path(path).suffix.lower()
    if suffix in (".nc", ".zarr"):
        return write_grid(path, issued.dataset())
    table = issued.hub_rows() if hub else issued.table()
    with atomic_path(path) as temporary:
        if suffix == ".parquet":
            require("pyarrow", "files")
            days = [
                n
                for n, c in value_labels(issued.cases).items()
                if c.dtype == "M8[D]" and n in table
            ]
            table = table.assign(**{name: table[name].dt.date for name in days})
            table.attrs = issued.about | {"format": FORECAST_FORMAT}
            table.to_parquet(temporary, index=False)
        else:
            with temporary.open("w", encoding="utf-8", newline="") as file:
                write_csv(file, itertools.chain([list(table)], cells_of(table)))


def cells_of(table: pd.DataFrame) -> list[tuple]:
    """Return the rows as plain values: times in ISO 8601, and counts with no decimal point."""
    columns = []
    for name in table:
        column = table[name].to_numpy()
        if column.dtype.kind == "f" and ((column == column.round()) & (abs(column) < 2**53)).all():
            column = column.astype(int)
        columns.append(label_text(column) if column.dtype.kind in "mM" else column.tolist())
    return list(zip(*columns, strict=True))
