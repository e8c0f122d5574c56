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
    if is_labelled(ensembles):
        from cp4gen.reading.labelled import label_cases

        return label_cases(
            ensembles,
            observations,
            member=member_axis,
            groups=groups,
            confidence=confidence,
            partial=partial,
        )
    if isinstance(ensembles, Cases) and observations is not None:
        observations = as_points(observations, ensembles.labels, ensembles.coordinates)
    return checked_cases(
        ensembles,
        observations,
        member_axis=member_axis,
        groups=groups,
        confidence=confidence,
        partial=partial,
    )


def as_points(
    points: Any, labels: dict[str, np.ndarray] | None, coordinates: tuple[str, ...] | None
) -> np.ndarray:
    """Return points as a plain array; labelled ones are first matched to these labels."""
    if is_labelled(points := with_pandas_frame(points)) and (labels or coordinates):
        from cp4gen.reading.points import align_points

        points = align_points(points, labels or {}, coordinates)
    return as_floats(points, "points")
