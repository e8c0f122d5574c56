"""What a caller passes in memory, as `Cases` and points. pandas is imported only if it is used."""

from typing import Any

import numpy as np

from cp4gen.core.cases import Cases, checked_cases
from cp4gen.core.checks import as_floats, is_labelled, with_pandas_frame


def as_cases(
    ensembles: Any,
    observations: Any = None,
    *,
    member_axis: int | str | None = None,
    groups: Any = None,
    confidence: Any = None,
    partial: bool = False,
) -> Cases:
    """Check a caller's input and lay it out as `Cases`, without copying plain arrays.

    With `partial`, a case's observation may be missing in some of its coordinates.
    """
    ensembles, observations, groups, confidence = map(
        with_pandas_frame, (ensembles, observations, groups, confidence)
    )
    if _has_no_names(ensembles):
        dims = ensembles.dims
        member_axis = dims.index(member_axis) if member_axis in dims else member_axis
    elif is_labelled(ensembles):
        from cp4gen.reading.labelled import label_cases

        observations = np.asarray(observations) if _has_no_names(observations) else observations
        matched = label_cases(ensembles, observations, member_axis, groups, confidence)
        ensembles, observations, groups, confidence = matched
    elif isinstance(ensembles, Cases) and observations is not None:
        observations = as_points(observations, ensembles.labels, ensembles.coordinates)
    given = {"member_axis": member_axis, "groups": groups, "confidence": confidence}
    return checked_cases(ensembles, observations, **given, partial=partial)


def _has_no_names(data: Any) -> bool:
    """Whether an xarray array is no more than a plain one."""
    bare = hasattr(data, "ndim") and hasattr(data, "coords") and not data.coords
    return bare and all(str(dim).startswith("dim_") for dim in data.dims)


def as_points(
    points: Any, labels: dict[str, np.ndarray] | None, coordinates: tuple[str, ...] | None
) -> np.ndarray:
    """Return points as a plain array; labelled ones are first matched to these labels."""
    if is_labelled(points := with_pandas_frame(points)) and (labels or coordinates):
        from cp4gen.reading.points import align_points

        points = align_points(points, labels or {}, coordinates)
    return as_floats(points, "points")
