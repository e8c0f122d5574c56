"""The raw ensemble's quantiles, which are all that Band reads of it."""

import numpy as np

from cp4gen.core.cases import Cases


def raw_quantiles(
    ensembles: np.ndarray, levels: np.ndarray, given: np.ndarray | None = None
) -> np.ndarray:
    """Return each value's quantiles, (levels, cases, d), as `numpy.nanquantile` gives them.

    Members that are themselves the quantiles at the levels `given` are interpolated between
    those, and held constant past them.

    >>> raw_quantiles(np.array([[[1.0], [np.nan], [3.0]]]), np.array([0.25, 0.5])).ravel()
    array([1.5, 2. ])
    """
    members = np.moveaxis(ensembles, 1, 2)
    ordered, top = np.array(members, order="C"), members.shape[2] - 1
    ordered.sort(axis=2)
    usual = top * levels if given is None else np.interp(levels, given, np.arange(len(given)))
    if not np.isnan(ordered[..., -1]).any():  # Every value then reads the same places.
        below, rows = usual.astype(int), np.moveaxis(ordered, 2, 0)
        low, high = (rows[at].astype(float, order="C") for at in (below, (below + 1).clip(0, top)))
        return low + (usual - below)[:, None, None] * (high - low)
    missing = np.isnan(members)
    last = np.maximum(top - missing.sum(axis=2), 0)
    places = last[..., None] * levels
    if given is not None:
        places[:] = usual
        for absent in np.unique(missing[missing.any(axis=2)], axis=0):
            kept = given[~absent] if not absent.all() else given[:1]
            places[(missing == absent).all(axis=2)] = np.interp(levels, kept, range(len(kept)))
    below = places.astype(int)
    low, high = (
        np.take_along_axis(ordered, place, axis=2).astype(float)
        for place in (below, np.minimum(below + 1, last[..., None]))
    )
    return np.ascontiguousarray(np.moveaxis(low + (places - below) * (high - low), 2, 0))


def raw_bias(cases: Cases) -> np.ndarray:
    """Return the mean of the raw median less the observation, (d,); NaN if none is observed."""
    half, observed = np.array([0.5]), cases.observed
    medians = [raw_quantiles(cases.ensembles[at], half, cases.levels)[0] for at in cases.blocks()]
    errors = np.concatenate(medians) - observed
    with np.errstate(invalid="ignore"):
        return np.nansum(errors, axis=0) / np.isfinite(errors).sum(axis=0)
