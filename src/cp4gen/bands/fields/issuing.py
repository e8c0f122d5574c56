"""Bands, quantiles and chances for new fields, as a lazy dataset on their own grid."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from cp4gen.bands.curves import Curves
from cp4gen.bands.fields import tallies
from cp4gen.bands.fields.blocks import Forecasts, Layer
from cp4gen.bands.fields.fit import FieldFit
from cp4gen.bands.fields.history import ensemble_of
from cp4gen.bands.fields.matching import forecast_codes, layers_among, places_among, without
from cp4gen.bands.fields.sources import Source
from cp4gen.bands.fields.stacks import PLACE, Stack, stack_of
from cp4gen.bands.levels import carried
from cp4gen.bands.scores import bounds_at
from cp4gen.conformal.calibration import Calibration
from cp4gen.core.cases import Cases
from cp4gen.core.schema import VARIABLE
from cp4gen.core.text import listed
from cp4gen.files.outputs import FORECAST_FORMAT
from cp4gen.reading.formats import cf
from cp4gen.reading.formats.kinds import naming
from cp4gen.reading.labels import describe
from cp4gen.reading.names import find_name, quantity

BOUNDS = ("lower", "median", "upper")
# They describe the members' values, and a reader would mask a bound by them.
_UNTRUE_ATTRIBUTES = ("valid_", "actual_range", "ancillary_variables", "GRIB_totalNumber")


class Conformed(NamedTuple):
    """A new variable in the predictor's units, with the predictor in the variable's own order.

    `thresholds` broadcast to (layers, points), and `back` is the scale and the offset that lead
    back to the source's units.
    """

    stack: Stack
    forecasts: Forecasts
    thresholds: np.ndarray
    back: tuple[float, float]


def conformed(band: Any, source: Source, alpha: float, may_read: bool = False) -> list[Conformed]:
    """Check new fields' variables, leads, levels, grid, members and units, or refuse them.

    Their fill values are the calibration's and, if it `may_read`, those of their first start.
    """
    calibration: Calibration = band.calibration_
    fit: FieldFit = calibration.fit
    with naming(source.title):
        stacks = [stack_of(source, name) for name in _variables(list(fit.codes), source)]
        new = calibration.expected.conform(ensemble_of(stacks), axis_is_known=True)
        scales, offsets = new.to_source or (np.ones(len(stacks)), np.zeros(len(stacks)))
        if source.request.role("units") == "unused":
            scales, offsets = np.ones(len(stacks)), np.zeros(len(stacks))
        thresholds, found = _thresholds(band, alpha), []
        places = pd.DataFrame(dict(zip(fit.place_names, fit.places, strict=True)))
        for name, stack, *back in zip(
            fit.codes, stacks, scales.tolist(), offsets.tolist(), strict=True
        ):
            own = [row for row, labels in enumerate(fit.labels) if labels[VARIABLE] == name]
            layers = pd.DataFrame([fit.labels[row] for row in own]).drop(columns=VARIABLE)
            rows = np.array(own)[_same(layers_among, stack.layers, layers, "leads or levels")]
            at = np.ix_(rows, _same(places_among, stack.places, places, "points"))
            members = without(
                stack.values, fit.codes[name] + (forecast_codes(stack) if may_read else [])
            )
            members = members if back == [1, 0] else (members.astype(float) - back[1]) / back[0]
            tables = map(tallies.position_table, calibration.kept["positions"][rows])
            each = [
                Layer(fit.layer(row), stack.ensemble.levels, table)
                for row, table in zip(rows, tables, strict=True)
            ]
            forecasts = Forecasts(members, each, fit.shift[at], fit.stretch[at])
            found.append(
                Conformed(
                    stack,
                    forecasts,
                    thresholds[at] if thresholds.ndim else thresholds,
                    (back[0], back[1]),
                )
            )
    return found


def _variables(ours: list[str], source: Source) -> list[str]:
    theirs = list(source.schemas)
    if (len(ours) == len(theirs) == 1 and quantity(ours[0]) in ("", quantity(theirs[0]))) or (
        theirs == ["value"] and len(ours) == 1
    ):
        return theirs
    if None in (found := [find_name(name, theirs) for name in ours]):
        raise ValueError(
            f"the predictor was calibrated on {listed(ours)}, and these forecasts are of "
            f"{listed(theirs)}; rename them if they are the same"
        )
    return found


def _same(among: Any, new: pd.DataFrame, old: pd.DataFrame, what: str) -> np.ndarray:
    """Where each new row is among the old ones. Only stations may be absent."""
    rows = among(new, old)
    if (rows < 0).any():
        raise ValueError(
            f"the predictor was calibrated on other {what}, and not on "
            f"{describe(new, int(rows.argmin()))}; keep the same with `select`"
        )
    if len(absent := np.setdiff1d(np.arange(len(old)), rows)) and PLACE not in old:
        raise ValueError(
            f"the forecasts lack {len(absent):,} of the predictor's {len(old):,} {what}, "
            f"such as {describe(old, absent[0])}"
        )
    return rows


def _thresholds(band: Any, alpha: float) -> np.ndarray:
    calibration: Calibration = band.calibration_
    if band.cover != "each":
        calibration.by_group.warn_if_too_few([""], alpha)
        return np.array(calibration.by_group.threshold("", alpha))
    kept = calibration.kept
    shared = tallies.layer_thresholds(kept["scores"], kept["areas"], alpha)[:, None]
    if round(alpha - float(kept["alpha"]), 12) == 0:
        return np.where(np.isnan(kept["thresholds"]), shared, kept["thresholds"])
    logging.getLogger("cp4gen").info(
        "using each layer's threshold: each point's own is for alpha = %g", kept["alpha"]
    )
    return np.broadcast_to(shared, kept["thresholds"].shape)


def band_of(layer: Layer, curves: Curves, thresholds: np.ndarray, side: str) -> list[np.ndarray]:
    lower, upper = bounds_at(curves, thresholds, side)
    (median,) = quantiles_of(layer, curves, [0.5])
    return [lower, median.clip(lower, upper) if side == "both" else median, upper]


def quantiles_of(layer: Layer, curves: Curves, levels: Any) -> np.ndarray:
    """Return the quantiles at rising levels, (levels, values, 1)."""
    positions = carried(np.log(levels) - np.log1p(np.negative(levels)), *layer.table)
    return np.maximum.accumulate(curves.at(positions[:, None, None]))


def _issued(
    layer: Layer,
    _: Cases,
    curves: Curves,
    thresholds: np.ndarray,
    *,
    side: str,
    levels: Sequence[float],
    above: Sequence[float],
    back: tuple[float, float],
) -> list[np.ndarray]:
    scale, offset = back
    values = band_of(layer, curves, thresholds, side)
    values += list(quantiles_of(layer, curves, levels)) if levels else []
    passed = (curves.last(np.full(thresholds.shape, (value - offset) / scale)) for value in above)
    chances = [np.exp(-np.logaddexp(0, carried(x, *layer.table[::-1]))) for x in passed]
    return [each * scale + offset for each in values] + chances


def issue(
    band: Any,
    source: Source,
    alpha: float,
    levels: Sequence[float],
    above: Sequence[float],
    may_read: bool,
) -> xr.Dataset:
    """Return the bounds, the quantiles at rising `levels`, and the chances `above` some values."""
    parts = conformed(band, source, alpha, may_read)
    issued: dict[str, xr.DataArray] = {}
    for stack, forecasts, thresholds, back in parts:
        work = partial(_issued, side=band.side, levels=tuple(levels), above=tuple(above), back=back)
        count = len(BOUNDS) + len(levels)
        values = forecasts.each_value(
            work, count + len(above), thresholds, dtype=stack.values.dtype
        )
        kept = {k: x for k, x in stack.frame.attrs.items() if not k.startswith(_UNTRUE_ATTRIBUTES)}
        own = {name: stack.on_grid(values[row]) for row, name in enumerate(BOUNDS)}
        if levels:
            own["quantiles"] = stack.on_grid(values[len(BOUNDS) : count], ("quantile",))
        own = {name: array.assign_attrs(kept) for name, array in own.items()}
        if above:
            about = {"units": "1", "long_name": f"chance of {stack.name} above the threshold"}
            own["exceedance"] = stack.on_grid(values[count:], ("threshold",)).assign_attrs(about)
        issued |= {f"{stack.name}_" * (len(parts) > 1) + name: x for name, x in own.items()}
    marks = {"quantile": list(levels), "threshold": list(above)}
    dataset = xr.Dataset(issued, {name: values for name, values in marks.items() if values})
    # What the coordinates and the variables refer to goes with them.
    named = [cf.bounds_of(label) for label in dataset.coords.values()]
    named += [array.attrs.get("grid_mapping") for array in dataset.data_vars.values()]
    dataset = dataset.assign(
        {n: source.dataset[n].variable for n in named if n in source.dataset.data_vars}
    )
    made = {"method": band.name, "alpha": alpha, "cover": band.cover, "side": band.side}
    dataset.attrs = source.dataset.attrs | made | {"format": FORECAST_FORMAT}
    return dataset.squeeze("threshold") if len(above) == 1 else dataset
