"""All that Band learned, and the quantile function that this gives each value of some cases."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, ClassVar, cast

import numpy as np

from cp4gen.bands import model
from cp4gen.bands.curves import Curves
from cp4gen.bands.raw import raw_quantiles
from cp4gen.conformal.context import Context, weeks_of
from cp4gen.conformal.limits import Limits
from cp4gen.core.cases import Cases, Tile
from cp4gen.core.fields import FieldCases

Work = Callable[[Curves, Tile], Any]


@dataclass(frozen=True, eq=False)
class BandFit:
    """The model's `parameters` (rows, d), and which coordinates are `whole` numbers."""

    k: ClassVar[int] = 1
    parameters: np.ndarray
    frame: model.Range
    context: Context
    limits: Limits
    whole: np.ndarray

    def each_value(self, cases: Cases, work: Work, count: int, compact: bool = False) -> Any:
        """Do as `cases.map_values`, with each tile's curves. A value with no forecast is NaN."""
        return cases.map_values(partial(_worked, work, self.curves_for(cases)), count, compact)

    def curves_for(self, cases: Cases) -> Callable[[Tile], Curves]:
        """Return what gives a tile's curves. It holds no cases, since it may be sent to workers."""
        effects, levels = self.context.of(cases), cases.levels
        return lambda tile: self._curves(tile, effects[tile.rows, :, tile.columns], levels)

    def _curves(self, tile: Tile, effects: np.ndarray, levels: np.ndarray | None) -> Curves:
        at, limits = tile.columns, self.limits
        frame = model.Range(*(getattr(self.frame, x.name)[..., at] for x in fields(self.frame)))
        raw = raw_quantiles(tile.ensembles, model.LEVELS, levels)
        knots = model.knots(model.features(raw, frame, effects), self.parameters[:, at])
        limits = replace(limits, lower=limits.lower[at], upper=limits.upper[at])
        return Curves(knots, *limits.of(tile.ensembles), self.whole[at])


@dataclass(frozen=True, eq=False)
class FieldFit(BandFit):
    """A coordinate is a layer, whose curves each point moves by its `shift` and its `stretch`.

    Those are (layers, points), and a point whose shift is NaN is masked. For each of the season's
    `waves` (weeks, k), `seasonal` (k, 2, layers, points) adds to the shift and the log stretch.
    """

    shift: np.ndarray
    stretch: np.ndarray
    waves: np.ndarray
    seasonal: np.ndarray

    def waves_of(self, cases: Cases) -> np.ndarray:
        """Return the waves at each case's start, (cases, k); 0 if the cases are undated."""
        weeks = weeks_of(cases.times()) if self.waves.size else None
        return np.zeros((len(cases), len(self.seasonal))) if weeks is None else self.waves[weeks]

    def curves_for(self, cases: Cases) -> Callable[[Tile], Curves]:
        known = np.arange(self.shift.shape[1])[cast(FieldCases, cases).grid.points]
        waves, levels = self.waves_of(cases), cases.levels

        def curves(tile: Tile) -> Curves:
            found = self._curves(tile, np.zeros((len(tile.rows), 2, 1)), levels)
            at = tile.columns.start, known[tile.points]
            shift, stretch = self.shift[at], self.stretch[at]
            if waves.size:
                more = np.einsum("rk,kjr->jr", waves[tile.rows], self.seasonal[:, :, at[0], at[1]])
                shift, stretch = shift + more[0], stretch * np.exp(more[1])
            knots, median = found.knots, found.knots[model.MEDIAN].copy()
            knots -= median
            knots *= stretch[:, None]
            knots += median + shift[:, None]
            return found

        return curves


def _worked(work: Work, curves_of: Callable[[Tile], Curves], tile: Tile) -> Any:
    curves = curves_of(tile)
    if not (lacking := np.isnan(curves.knots[0])).any():
        return work(curves, tile)
    with np.errstate(invalid="ignore"):
        return np.where(lacking, np.nan, work(curves, tile))
