"""`BandFit`: all that Band learned, and the scores and bands that it gives to cases."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cp4gen.bands import model
from cp4gen.bands.curves import Curves
from cp4gen.bands.raw import raw_quantiles
from cp4gen.conformal.context import Context
from cp4gen.conformal.limits import Limits
from cp4gen.core.cases import Cases

# Few enough for the model's arrays to stay in the processor's cache.
_VALUES_PER_BLOCK = 2**13


@dataclass(frozen=True, eq=False)
class BandFit:
    """The model's `parameters` (rows, d), and which coordinates are `whole` numbers."""

    k: ClassVar[int] = 1
    parameters: np.ndarray
    frame: model.Frame
    context: Context
    limits: Limits
    whole: np.ndarray

    def curves(self, cases: Cases, effects: np.ndarray) -> Curves:
        raw = raw_quantiles(cases.ensembles, model.LEVELS, cases.levels)
        knots = model.knots(model.features(raw, self.frame, effects), self.parameters)
        return Curves(knots, *self.limits.of(cases.ensembles), self.whole)

    def each_block(self, cases: Cases, work: Callable[[Curves, slice], Any]) -> np.ndarray:
        """Join `work(curves, rows)` of runs of cases, so that few curves are held at once."""
        effects, step = self.context.of(cases), max(_VALUES_PER_BLOCK // cases.dimension, 1)
        blocks = (slice(start, start + step) for start in range(0, max(len(cases), 1), step))
        return np.concatenate([work(self.curves(cases[at], effects[at]), at) for at in blocks])
