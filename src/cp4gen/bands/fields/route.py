"""Which input is a field, and the ways in. Nothing heavy is imported until one is met."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cp4gen.bands.fields.fit import FieldFit
from cp4gen.conformal.calibration import Calibration
from cp4gen.conformal.rank import check_alpha
from cp4gen.core.checks import as_floats, check_whole
from cp4gen.core.extras import require
from cp4gen.core.limits import MAX_DIMENSIONS

if TYPE_CHECKING:
    from cp4gen.bands.fields.sources import Source


def has_fields(model: Any) -> bool:
    """Whether a predictor was calibrated on fields."""
    return hasattr(model, "calibration_") and isinstance(model.calibration_.fit, FieldFit)


def is_field(ensembles: Any, layout: dict[str, Any]) -> bool:
    """Whether this is xarray data at several places that is lazy, or that `Cases` cannot hold."""
    if type(ensembles).__name__ not in ("DataArray", "Dataset"):
        return type(ensembles).__name__ == "Source"
    from cp4gen.bands.fields.sources import open_source, request_for

    try:
        source = open_source(ensembles, None, request_for(layout))
    except ValueError:  # The readers of cases know more layouts, and say what is wrong.
        return False
    _, layers, places = source.dims(name := next(iter(source.schemas)))
    array = source.dataset[name]
    sizes = [array.sizes[dim] for dim in (*layers, *places) if array.sizes[dim] > 1]
    is_much = len(sizes) > 1 or sum(sizes) * len(source.schemas) > MAX_DIMENSIONS
    if not places or is_much or array.chunks is not None or "joint" in layout:
        return bool(places)
    members = [dim for dim in source.schemas[name].members if dim in array.dims]
    return bool(array.isnull().all(members).any())  # A mask, or stations that come and go.


def source_of(ensembles: Any, observations: Any, layout: dict[str, Any]) -> Source:
    require("xarray", "fields")
    require("dask", "fields")
    from cp4gen.bands.fields.sources import Source, open_source, request_for

    if isinstance(ensembles, Source):
        return ensembles
    if isinstance(ensembles, np.ndarray) or type(ensembles).__name__ == "Cases":
        raise ValueError("the predictor was calibrated on fields, so it takes xarray data or files")
    return open_source(ensembles, observations, request_for(layout))


def calibrate_fields(band: Any, ensembles: Any, observations: Any, layout: dict) -> Calibration:
    source = source_of(ensembles, observations, layout)
    from cp4gen.bands.fields.history import history_of
    from cp4gen.bands.fields.learning import calibration_of
    from cp4gen.bands.fields.stacks import stack_of

    check_alpha(band.alpha)
    check_whole("seed", band.seed, least=0)
    if band.context not in ("auto", None):
        raise ValueError("each point of a field has its own bias and scale, and no other `context`")
    stacks = [stack_of(source, name) for name in source.schemas]
    return calibration_of(band, history_of(source, stacks, band.cover == "each"))


def issue_fields(
    band: Any, ensembles: Any, layout: dict, alpha: Any = None, levels: Any = (), above: Any = ()
) -> Any:
    """Return a dataset for each alpha, which is lazy unless the forecasts are in memory."""
    source = source_of(ensembles, None, layout)
    from cp4gen.bands.fields.issuing import issue

    levels, above = _numbers(levels, "`levels`"), _numbers(above, "`above`")
    if not all(0 < level < 1 for level in levels):
        raise ValueError(f"levels must be numbers strictly between 0 and 1, not {levels!r}")
    alphas = np.ravel(band.alpha if alpha is None else alpha).tolist()
    is_given = hasattr(ensembles, "coords")
    is_lazy = is_given and any(source.dataset[name].chunks for name in source.schemas)
    found = [issue(band, source, check_alpha(each), levels, above, not is_lazy) for each in alphas]
    if is_given and not is_lazy:
        found = [dataset.compute() for dataset in found]
    return found if np.ndim(alpha) else found[0]


def only(dataset: Any, kind: str) -> Any:
    """Return the "quantiles" or the "exceedance" of what was issued."""
    return dataset[[name for name in dataset.data_vars if name.endswith(kind)]]


def _numbers(given: Any, name: str) -> Sequence[float]:
    values = as_floats(given, name)
    if values.ndim > 1 or np.isnan(values).any():
        raise ValueError(f"for fields, {name} must be one number or a list of them, with no NaN")
    return np.unique(values).tolist()
