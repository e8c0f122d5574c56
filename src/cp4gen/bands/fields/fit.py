"""`FieldFit`: all that Band learned of a field."""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, ClassVar

import numpy as np

from cp4gen.bands.fit import BandFit


@dataclass(frozen=True, eq=False)
class FieldFit:
    """Band's model with a coordinate for each layer, and each point's `shift` and `stretch`.

    Those two are (layers, points). `labels` has each layer's variable, lead and level, `places`
    has a row for each of `place_names`, and `codes` are each variable's fill values.
    """

    k: ClassVar[int] = 1
    layers: BandFit
    shift: np.ndarray
    stretch: np.ndarray
    labels: list[dict[str, str]]
    place_names: list[str]
    places: np.ndarray
    codes: dict[str, list[float]]

    def layer(self, number: int) -> BandFit:
        return combined([self.layers], lambda arrays: arrays[0][..., number : number + 1])


def combined(fits: list[Any], combine: Callable[[list[np.ndarray]], np.ndarray]) -> Any:
    """Return the fit whose every array is made from those of these fits."""
    first = fits[0]
    if isinstance(first, np.ndarray):
        return combine(fits)
    if not is_dataclass(first) or isinstance(first, type):
        return first
    each = {
        x.name: combined([getattr(fit, x.name) for fit in fits], combine) for x in fields(first)
    }
    return replace(first, **each)
