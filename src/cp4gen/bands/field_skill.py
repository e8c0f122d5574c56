"""How bands did on later fields, beside the raw ensemble: by start, by layer and as maps."""

from __future__ import annotations

import warnings
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import xarray as xr

from cp4gen.bands.curves import Curves
from cp4gen.bands.fields.blocks import Layer, spread
from cp4gen.bands.fields.history import History, history_of
from cp4gen.bands.fields.issuing import band_of, conformed, quantiles_of
from cp4gen.bands.fields.sources import Source
from cp4gen.bands.fields.stacks import Stack, area_weights
from cp4gen.bands.fields.tallies import BY_START, start_scores, tally, weight_needed
from cp4gen.bands.raw import raw_quantiles
from cp4gen.bands.scores import value_scores
from cp4gen.bands.skill import CRPS_LEVELS, crps, interval_score
from cp4gen.core.cases import Cases
from cp4gen.core.summaries import Coordinate
from cp4gen.core.text import counted

MAPS = ("coverage", "width", "bias")
_SCORES = ("raw_coverage", "interval_score", "raw_interval_score", "crps", "raw_crps")
MEASURES = (*MAPS, "raw_width", *_SCORES)


class FieldSkill(NamedTuple):
    """`means` are the `MEASURES` of each layer, by area, and `areas` the layers' observed weights.

    Each variable's `maps` (4, layers, points) are the first of them, as means over the starts.
    `hits` and `scores` are the starts'; with "each", a hit is the share of the area inside.
    """

    history: History
    reused: int
    names: list[str]
    means: np.ndarray
    areas: np.ndarray
    maps: list[np.ndarray]
    hits: np.ndarray
    scores: np.ndarray
    is_everything: bool

    def figures(self) -> dict[str, Any]:
        """Return the parts of a `FieldSummary` that are means and medians of these."""
        seen, maps = self.areas > 0, np.concatenate(self.maps, axis=1)
        whole = dict(
            zip(
                MEASURES, np.average(self.means[:, seen], 1, self.areas[seen]).tolist(), strict=True
            )
        )
        layers = []
        for row in np.flatnonzero(seen):
            own = dict(zip(MEASURES, self.means[:, row].tolist(), strict=True))
            widths = {
                n.replace("width", "median_width"): float(
                    np.nanmedian(maps[MEASURES.index(n), row])
                )
                for n in ("width", "raw_width")
            }
            layers.append(
                Coordinate(
                    name=self.names[row],
                    **widths,
                    **{n: own[n] for n in ("coverage", "bias", *_SCORES)},
                )
            )
        return {name: whole[name] for name in _SCORES} | {
            "share_inside": whole["coverage"],
            "median_width": float(np.nanmedian(maps[1])),
            "whole_space_share": float(self.is_everything),
            "unmatched": self.history.unmatched,
            "reused": self.reused,
            "by_coordinate": layers,
        }

    def dataset(self) -> xr.Dataset:
        """Return the maps on the forecasts' grid."""
        stacks = self.history.stacks
        arrays: dict[str, xr.DataArray] = {}
        for stack, maps in zip(stacks, self.maps, strict=True):
            prefix = f"{stack.name}_" * (len(stacks) > 1)
            arrays |= {prefix + n: _timeless(stack, x) for n, x in zip(MAPS, maps, strict=False)}
        return xr.Dataset(arrays)


def _timeless(stack: Stack, values: np.ndarray) -> xr.DataArray:
    start, layers, places = stack.dims
    labels = {n: x.variable for n, x in stack.frame.coords.items() if not set(x.dims) & set(start)}
    shape = [stack.frame.sizes[dim] for dim in (*layers, *places)]
    return xr.DataArray(values.reshape(shape), labels, (*layers, *places))


def skill_on(band: Any, source: Source) -> FieldSkill:
    """Measure a calibrated band, in the units of the new forecasts, in one pass over the chunks."""
    parts = conformed(band, source, band.alpha)
    past = history_of(source, [part.stack for part in parts], band.cover == "each")
    if (reused := np.isin(past.keys, band.calibration_.keys)).all():
        raise ValueError(
            "the predictor was calibrated on all these starts, so they would flatter it; "
            "give later ones"
        )
    if reused.any():
        warnings.warn(
            f"left out {counted(int(reused.sum()), 'start')} that calibrated the predictor",
            stacklevel=4,
        )
    past, lazy, weights = past[~reused], [], area_weights(parts[0].stack)
    draws = past.draws()
    for (_, forecasts, thresholds, back), members, observed in zip(
        parts, past.members, past.observed, strict=True
    ):
        work = partial(
            _measures, side=band.side, alpha=band.alpha, is_each=band.cover == "each", back=back
        )
        members = members if back == (1, 0) else (members.astype(float) - back[1]) / back[0]
        found = forecasts._replace(members=members).each_value(
            work, len(MEASURES) + 1, thresholds, observed, *draws, dtype=np.float32
        )
        values = found[:-1]
        known, weight = ~da.isnan(values[0]), spread(weights, values.chunks[1:])
        lazy.append(
            [
                da.nansum(values[: len(MAPS) + 1], axis=1, dtype=float, split_every=4),
                known.sum(axis=0, split_every=4),
                da.nansum(values * weight, axis=(1, 3)),
                (known * weight).sum(axis=2),
                ((values[0] == 1) * weight).sum(axis=(1, 2)),
                tally(found[-1], weights, BY_START),
            ]
        )
    sums, counts, totals, areas, inside, tallies = zip(*dask.compute(*lazy), strict=True)
    area = np.concatenate(areas, axis=1)
    if not (seen := area.any(axis=1)).any():
        raise ValueError("no value has both a forecast and an observation")
    whole, held = area.sum(axis=1)[seen], np.sum(inside, axis=0)[seen]
    hits = held >= np.array([weight_needed(total, band.cover) for total in whole.tolist()])
    with np.errstate(invalid="ignore"):
        maps = [
            (total / count).astype(np.float32) for total, count in zip(sums, counts, strict=True)
        ]
        means = np.concatenate(totals, axis=1) / area.sum(axis=0)
    names = [
        ", ".join([stack.name, *(f"{name} {stack.layers[name][row]}" for name in stack.layers)])
        for stack in past.stacks
        for row in stack.layers.index
    ]
    return FieldSkill(
        *(past[np.flatnonzero(seen)], int(reused.sum()), names, means, area.sum(axis=0), maps),
        hits=held / whole if band.cover == "each" else hits * 1.0,
        scores=start_scores(np.sum(tallies, axis=0)[seen], band.cover, band.alpha),
        is_everything=all(np.isposinf(part.thresholds).all() for part in parts),
    )


def _measures(
    layer: Layer,
    cases: Cases,
    curves: Curves,
    thresholds: np.ndarray,
    observed: np.ndarray,
    draws: np.ndarray,
    apart: np.ndarray,
    *,
    side: str,
    alpha: float,
    is_each: bool,
    back: tuple[float, float],
) -> np.ndarray:
    scale, offset = back
    truth, tail = (observed.astype(float) - offset) / scale, alpha / 2 if side == "both" else alpha
    sides = {"both": [0, 1], "lower": [0], "upper": [1]}[side]
    tails = np.array([tail, 1 - tail])[sides]
    lower, _, upper = band_of(layer, curves, thresholds, side)
    ours = quantiles_of(layer, curves, CRPS_LEVELS).swapaxes(0, 1)
    raw = raw_quantiles(cases.ensembles, np.concatenate([tails, CRPS_LEVELS]), cases.levels)
    raw_ends, raw = np.split(raw.swapaxes(0, 1), [len(tails)], axis=1)
    # A band that holds many values at once is wider by design, so quantiles are scored for it.
    ends = np.stack([lower, upper])[sides] if is_each else quantiles_of(layer, curves, tails)
    ends = ends.swapaxes(0, 1)
    inside_raw = ((truth[:, None] - raw_ends) * np.array([1, -1])[sides, None] >= 0).all(axis=1)
    found = np.array(
        [
            (lower <= truth) & (truth <= upper),
            scale * (upper - lower),
            scale * (raw[:, len(CRPS_LEVELS) // 2] - truth),
            scale * (np.ptp(raw_ends, axis=1) if side == "both" else truth + np.inf),
            inside_raw,
            *(scale * interval_score(each, tails, truth, alpha) for each in (ends, raw_ends)),
            *(scale * crps(each, truth) for each in (ours, raw)),
            value_scores(curves, truth, side, (draws + apart * is_each) % 1),
        ]
    )
    return np.where(np.isnan(truth), np.nan, found)
