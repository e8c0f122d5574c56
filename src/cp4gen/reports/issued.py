"""Forecasts as users send them: a long table, Hubverse rows, or NetCDF on the input's grid."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cp4gen.core.cases import Cases, coordinate_names
from cp4gen.core.extras import require
from cp4gen.core.schema import CASE, VARIABLE, Schema
from cp4gen.core.text import label_text, name_key
from cp4gen.files.atomic import PathLike, atomic_path
from cp4gen.files.outputs import FORECAST_FORMAT
from cp4gen.files.tables import write_csv
from cp4gen.reports.grids import write_grid

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

SUFFIXES = (".csv", ".parquet", ".nc", ".zarr")
# The levels that the flu, COVID-19 and RSV hubs ask for.
HUB_LEVELS = (0.01, 0.025, *(twentieths / 20 for twentieths in range(1, 20)), 0.975, 0.99)
_COORDINATE = "coordinate"
# Those of a variable that still hold for its bounds, and those that xarray writes for a time.
_KEPT_ATTRIBUTES, _TIME_ATTRIBUTES = ("long_name", "cell_methods"), ("units", "calendar")


@dataclass(frozen=True, eq=False)
class Issued:
    """What is issued for some cases, in the units of their source.

    `bounds` holds arrays (cases, d) by name. `quantiles` are (cases, levels, d), and `chances`
    (cases, thresholds, d) are those of a value `above` each threshold.
    """

    cases: Cases
    bounds: dict[str, np.ndarray]
    about: dict[str, Any] = field(default_factory=dict)
    levels: tuple[float, ...] = ()
    quantiles: np.ndarray | None = None
    above: tuple[float, ...] = ()
    chances: np.ndarray | None = None

    def labels(self) -> dict[str, np.ndarray]:
        """Return the labels of each value, flat; a position or a name stands in for none."""
        cases, schema = self.cases, self.cases.schema or Schema()
        labels = {name: column.ravel() for name, column in cases.labels_of_values().items()}
        if len(schema.variables) == 1 and VARIABLE not in schema.dimensions.get("", ()):
            labels.pop(VARIABLE, None)
        if not cases.labels:
            labels = {CASE: np.arange(len(cases)).repeat(cases.dimension), **labels}
        if cases.dimension > 1 and not schema.coordinate_labels.keys() & labels.keys():
            labels[_COORDINATE] = np.tile(coordinate_names(cases), len(cases))
        return labels

    def table(self) -> pd.DataFrame:
        """Return a row for each value: its labels, its bounds, its quantiles and its chances."""
        import pandas as pd

        columns = dict(self.bounds)
        for prefix, marks, values in (
            ("q", self.levels, self.quantiles),
            ("chance_above_", self.above, self.chances),
        ):
            if values is not None:
                columns |= {f"{prefix}{mark:.12g}": values[:, i] for i, mark in enumerate(marks)}
        labels = {name + "_" * (name in columns): each for name, each in self.labels().items()}
        return pd.DataFrame(labels | {name: values.ravel() for name, values in columns.items()})

    def hub_rows(self) -> pd.DataFrame:
        """Return the quantiles as Hubverse model output, in the source's order of columns."""
        import pandas as pd

        if self.quantiles is None or self.chances is not None:
            raise ValueError("Hubverse rows hold `quantiles` alone: leave out `above`")
        rows = pd.DataFrame({n: c.repeat(len(self.levels)) for n, c in self.labels().items()})
        values = self.quantiles.swapaxes(1, 2).ravel()
        levels = np.resize(self.levels, len(values))
        rows = rows.assign(output_type="quantile", output_type_id=levels, value=values)
        schema = self.cases.schema or Schema()
        if schema.layout != "hubverse":
            return rows
        # A hub refuses any other column, such as a valid time that was worked out.
        named = {name_key(name): name for name in rows}
        return rows[[named[key] for n in schema.dimensions[""] if (key := name_key(n)) in named]]

    def dataset(self) -> xr.Dataset:
        """Return the forecast on the source's dimensions, with its coordinates and units."""
        require("xarray", "files")
        import xarray as xr

        schema, (n, d) = self.cases.schema or Schema(), (len(self.cases), self.cases.dimension)
        labels, parts = self.labels(), []
        variables = np.tile([name or "" for name in schema.variables_of(d)], n)
        if schema.layout != "grid" or "" in variables:
            places = {CASE: np.arange(n).repeat(d), _COORDINATE: np.tile(np.arange(d), n)}
            labels[_COORDINATE] = np.tile(coordinate_names(self.cases), n)
            only = schema.variables[0] if len(schema.variables) == 1 else ""
            parts.append(self._on_grid(only, "", np.arange(n * d), places, labels))
        else:
            labels = {name: column for name, column in labels.items() if name != VARIABLE}
            for name in dict.fromkeys(variables.tolist()):
                rows = np.flatnonzero(variables == name)
                own = {label: column[rows] for label, column in labels.items()}
                dimensions = [x for x in schema.dimensions.get(name, ()) if x not in schema.members]
                prefix = f"{name}_" * (len(schema.variables) > 1)
                parts.append(self._on_grid(name, prefix, rows, _places(dimensions, own), own))
        whole = xr.merge(parts, join="outer", compat="override", combine_attrs="override")
        whole.attrs = schema.attributes.get("", {}) | self.about | {"format": FORECAST_FORMAT}
        return whole

    def _on_grid(
        self,
        variable: str,
        prefix: str,
        rows: np.ndarray,
        places: dict[str, np.ndarray],
        labels: dict[str, np.ndarray],
    ) -> xr.Dataset:
        """One variable's values, which are these `rows` of the flat ones, at these `places`."""
        import xarray as xr

        schema = self.cases.schema or Schema()
        given = schema.attributes.get(variable, {})
        units = {"units": schema.units[variable]} if variable in schema.units else {}
        kept = {name: given[name] for name in _KEPT_ATTRIBUTES if name in given} | units
        shape = [int(each.max()) + 1 for each in places.values()]

        def spread(values: np.ndarray) -> np.ndarray:
            grid = np.full((*values.shape[1:-1], *shape), np.nan)
            flat = np.moveaxis(values, 0, -2).reshape(*values.shape[1:-1], -1)
            at: Any = (..., *places.values())
            grid[at] = flat[..., rows if shape else rows[0]]
            return grid

        coordinates = {
            name: _coordinate(name, each, places, schema) for name, each in labels.items()
        }
        arrays = {name: (list(places), spread(each), kept) for name, each in self.bounds.items()}
        if self.quantiles is not None:
            coordinates["quantile"] = ("quantile", list(self.levels))
            arrays["quantiles"] = (["quantile", *places], spread(self.quantiles), kept)
        if self.chances is not None:
            chances, about = spread(self.chances), {"units": "1"}
            about["long_name"] = f"chance of {variable or 'a value'} above the threshold"
            # One threshold is a scalar coordinate, so the dimensions stay those of the source.
            axis = ["threshold"] * (len(self.above) > 1)
            coordinates["threshold"] = (axis, list(self.above) if axis else self.above[0], units)
            arrays["exceedance"] = ([*axis, *places], chances if axis else chances[0], about)
        return xr.Dataset({prefix + name: array for name, array in arrays.items()}, coordinates)


def write_issued(path: PathLike, issued: Issued, hub: bool = False) -> None:
    """Write one of the `SUFFIXES` atomically; with `hub`, a table holds Hubverse rows."""
    suffix = Path(path).suffix.lower()
    if suffix in (".nc", ".zarr"):
        return write_grid(path, issued.dataset())
    table = issued.hub_rows() if hub else issued.table()
    with atomic_path(path) as temporary:
        if suffix == ".parquet":
            require("pyarrow", "files")
            days = [n for n, c in issued.labels().items() if c.dtype == "M8[D]" and n in table]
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


def _places(dimensions: list[str], labels: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each value's position along each dimension."""
    import pandas as pd

    size = len(next(iter(labels.values())))
    places: dict[str, np.ndarray] = {
        name: np.unique(labels[name], return_inverse=True)[1]
        for name in dimensions
        if name in labels
    }
    keys = pd.DataFrame({**places, "": np.zeros(size)})
    # Values that the labelled dimensions do not tell apart lie along the others, in their order.
    rest = keys.groupby(list(keys)).cumcount().to_numpy()
    bare = [name for name in dimensions if name not in labels]
    if rest.any() or len(bare) == 1:
        places["_".join(bare) or CASE] = rest
    return {name: places[name] for name in (*dimensions, *places) if name in places}


def _coordinate(
    name: str, values: np.ndarray, places: dict[str, np.ndarray], schema: Schema
) -> tuple:
    """A label as an xarray coordinate, along the fewest dimensions that decide it."""
    codes = np.unique(values, return_inverse=True)[1]
    subsets = (each for k in range(len(places) + 1) for each in itertools.combinations(places, k))
    for dimensions in [(name,)] if name in places else subsets:
        at = tuple(places[dimension] for dimension in dimensions)
        rows = np.full([each.max() + 1 for each in at], -1)
        rows[at] = np.arange(len(values)) if at else 0
        if (codes[rows[at]] == codes).all():
            break
    grid, attributes = np.asarray(values[rows]), dict(schema.attributes.get(name, {}))
    attributes.pop("bounds", None)
    is_time = name in (schema.start, schema.valid) or grid.dtype.kind in "mM"
    if grid.dtype.kind in "mM":
        grid = np.where(rows < 0, grid.dtype.type("NaT"), grid).astype(f"{grid.dtype.kind}8[s]")
    elif is_time and grid.dtype.kind == "U" and schema.calendar != "standard":
        import cftime

        fields = (map(int, re.findall(r"\d+", text)[:6]) for text in grid.flat)
        dates = [cftime.datetime(*each, calendar=schema.calendar) for each in fields]  # type: ignore[misc, arg-type]
        grid = np.array(dates).reshape(grid.shape)
    if is_time and grid.dtype.kind not in "iuf":
        attributes = {key: each for key, each in attributes.items() if key not in _TIME_ATTRIBUTES}
    elif name == schema.lead and schema.lead_unit:
        attributes["units"] = schema.lead_unit
    return dimensions, grid, attributes
