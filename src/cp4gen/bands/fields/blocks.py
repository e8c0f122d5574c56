"""Band's functions of single values, run over the chunks of a stack."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from cp4gen.bands.curves import Curves
from cp4gen.bands.fit import BandFit
from cp4gen.bands.model import MEDIAN
from cp4gen.core.cases import Cases

# Few enough for the model's arrays to stay in the processor's cache.
_VALUES_PER_RUN = 2**13


class Layer(NamedTuple):
    """One layer's model, the `levels` of members that are quantiles, and its calibrated table."""

    fit: BandFit
    levels: np.ndarray | None
    table: Any = None


class Forecasts(NamedTuple):
    """Lazy `members` (starts, layers, members, points), and what is known of (layers, points)."""

    members: da.Array
    layers: Sequence[Layer]
    shift: np.ndarray
    stretch: np.ndarray

    def each_value(
        self, work: Callable[..., Any], count: int, *given: Any, dtype: Any = float
    ) -> da.Array:
        """Return (count, starts, layers, points) from `work(layer, cases, curves, *given)`.

        That gets values as cases with d = 1, and `given` are broadcast to (starts, layers, points).
        A value with no member or no shift is NaN.
        """
        chunks = self.members[:, :, 0].chunks
        layers = np.empty(len(self.layers), object)
        for number, layer in enumerate(self.layers):
            layers[number] = layer
        pairs = [self.members, "slmp", da.from_array(layers, (chunks[1],), name=False), "l"]
        for each in (self.shift, self.stretch, *given):
            pairs += [spread(each, chunks), "slp"]
        return da.blockwise(
            *(_block, "kslp", *pairs),
            new_axes={"k": count},
            meta=np.empty((0,) * 4, dtype),
            work=work,
            count=count,
            kind=dtype,
        )


def spread(values: Any, chunks: tuple) -> da.Array:
    """Return an array that broadcasts to (starts, layers, points), in those chunks."""
    if isinstance(values, da.Array):
        return values.rechunk(chunks)
    values = np.reshape(values, (1,) * (3 - np.ndim(values)) + np.shape(values))
    own = tuple(
        (1,) if size == 1 else sizes for size, sizes in zip(values.shape, chunks, strict=True)
    )
    return da.from_array(values, own, name=False)


def _block(
    chunks: list[np.ndarray],
    layers: np.ndarray,
    *given: np.ndarray,
    work: Any,
    count: int,
    kind: Any,
) -> np.ndarray:
    (members,) = chunks
    starts, _, size, points = members.shape
    found = np.full((len(layers), count, starts * points), np.nan, kind)
    for number, layer in enumerate(layers):
        flat = members[:, number].swapaxes(0, 1).reshape(size, -1)
        shift, stretch, *columns = (
            np.broadcast_to(x, (starts, len(layers), points))[:, number].reshape(-1, 1)
            for x in given
        )
        largest = np.fmax.reduce(flat)
        if np.isinf(largest).any() or np.isinf(np.fmin.reduce(flat, axis=None)):
            raise ValueError("a forecast has an infinite member")
        present = np.flatnonzero(~np.isnan(largest + shift[:, 0]))
        for first in range(0, len(present), _VALUES_PER_RUN):
            run: Any = present[first : first + _VALUES_PER_RUN]
            run = slice(run[0], run[-1] + 1) if run[-1] - run[0] < len(run) else run
            cases = Cases(flat[:, run].T[:, :, None], levels=layer.levels)
            curves = _curves(layer.fit, cases, shift[run], stretch[run])
            answers = work(layer, cases, curves, *(column[run] for column in columns))
            found[number][:, run] = np.reshape(answers, (count, -1))
    return found.reshape(len(layers), count, starts, points).transpose(1, 2, 0, 3)


def _curves(fit: BandFit, cases: Cases, shift: np.ndarray, stretch: np.ndarray) -> Curves:
    """The layer's curves, moved by each point's shift and stretched about their median."""
    curves = fit.curves(cases, np.zeros((len(cases), 2, 1)))
    knots, median = curves.knots, curves.knots[MEDIAN].copy()
    knots -= median
    knots *= stretch
    knots += median + shift
    return curves
