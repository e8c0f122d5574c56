"""The report on fields: maps of bias, width and coverage, beside the usual figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from cp4gen.bands.field_skill import FieldSkill
from cp4gen.bands.fields.stacks import Stack
from cp4gen.core.summaries import FieldSummary
from cp4gen.files.atomic import PathLike
from cp4gen.files.strict_json import strict_json
from cp4gen.reports.charts import coverage_chart
from cp4gen.reports.page import coordinate_table, promise, section, write_page

_MOST_LAYERS = 6
_EXPLANATION = (
    "Means over the starts, with grey where nothing was observed. The bias is the raw median less "
    "the observation. A point's coverage varies by chance, the more so with few starts."
)


def write_field_report(
    path: PathLike,
    title: str,
    warnings: Sequence[str],
    band: Any,
    summary: FieldSummary,
    skill: FieldSkill,
) -> None:
    layers = [
        (stack, maps[:3, row])
        for stack, maps in zip(skill.history.stacks, skill.maps, strict=True)
        for row in stack.layers.index
    ]
    seen = np.flatnonzero(skill.areas)
    shown = seen[np.unique(np.linspace(0, len(seen) - 1, _MOST_LAYERS).round().astype(int))]
    target = 1 - band.alpha if band.cover == "each" else summary.share_inside
    figures = [
        layer_maps(skill.names[row], layers[row][0], layers[row][1], target) for row in shown
    ]
    some = f" {len(shown)} of {len(seen)} layers are drawn." * (len(shown) < len(seen))
    starts = [str(strict_json(part.from_)) for part in summary.by_time]
    over_time = coverage_chart(summary.by_time, starts, 1 - band.alpha, wide=True)
    sections = [
        section("Maps of bias, width and coverage", _EXPLANATION + some, *figures),
        coordinate_table(summary, {}),
        section(
            "Coverage over time", "Successive periods, each named by its first start.", over_time
        ),
    ]
    remarks = [
        promise(band, band.alpha),
        f"{summary.share_inside:.1%} of all values were inside. On a latitude-longitude grid, "
        "shares and scores are weighted by area.",
    ]
    write_page(path, title, remarks, summary, warnings, sections)


def layer_maps(name: str, stack: Stack, maps: np.ndarray, target: float) -> Figure:
    """Draw one layer's maps (3, points), of coverage, width and bias, side by side."""
    coverage, width, bias = np.where(np.isfinite(maps), maps, np.nan)
    units = f" ({stack.frame.attrs['units']})" if stack.frame.attrs.get("units") else ""
    reach = max(1 - target, 0.02)
    panels = [
        (f"bias{units}", bias, "RdBu_r", CenteredNorm(0, _usual(np.abs(bias), 0.99) or 1)),
        (f"width{units}", width, "viridis", Normalize(_usual(width, 0.01), _usual(width, 0.99))),
        ("coverage", coverage, "PuOr", CenteredNorm(target, 2 * reach)),
    ]
    figure = Figure(figsize=(9.4, 2.9), layout="constrained")
    figure.suptitle(name[:90], x=0.01, ha="left", fontsize=11, parse_math=False)
    for ax, (label, values, colours, norm) in zip(
        figure.subplots(1, 3, sharey=False), panels, strict=True
    ):
        ax.set_facecolor("0.8")
        ax.tick_params(labelsize=8)
        bar = figure.colorbar(_drawn(ax, stack, values, cmap=colours, norm=norm), location="bottom")
        bar.set_label(label[:40], parse_math=False)
        bar.ax.tick_params(labelsize=8)
    bar.ax.set_xlim(max(target - 2 * reach, 0), 1)
    bar.ax.xaxis.set_major_formatter(PercentFormatter(1, 0))
    return figure


def _usual(values: np.ndarray, level: float) -> float:
    return 0.0 if np.isnan(values).all() else float(np.nanquantile(values, level))


def _drawn(ax: Any, stack: Stack, values: np.ndarray, **style: Any) -> Any:
    """Cells for a grid, dots for scattered places, and a chart for places with no position."""
    places, shape = stack.places, [stack.frame.sizes[dim] for dim in stack.dims[2]]
    if {"latitude", "longitude"} <= set(places):
        x, y = (places[name].to_numpy(float) for name in ("longitude", "latitude"))
        # A region that straddles the seam of its longitudes is drawn in one piece.
        x = min((x, x % 360, (x + 180) % 360 - 180), key=lambda each: np.ptp(each).round(3))
        if len(np.unique(x)) * len(np.unique(y)) > len(x) or len(shape) < 2:
            return ax.scatter(x, y, np.clip(12_000 / len(x), 0.2, 40), values, lw=0, **style)
        table = pd.Series(values).groupby([y, x]).first().unstack()
        return ax.pcolormesh(table.columns, table.index, table.to_numpy(), **style)
    if len(shape) == 2:
        ax.set(
            xlabel=stack.dims[2][1][:30].replace("$", ""),
            ylabel=stack.dims[2][0][:30].replace("$", ""),
        )
        return ax.pcolormesh(values.reshape(shape), **style)
    ax.set_xlabel("place, in the file's order", fontsize=8)
    return ax.scatter(np.arange(len(values)), values, 8, values, lw=0, **style)
