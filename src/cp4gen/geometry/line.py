"""Regions in one dimension: unions of intervals."""

from __future__ import annotations

import numpy as np

from cp4gen.core.chunks import map_chunks
from cp4gen.geometry.pieces import Counts, Flags, Floats, Pieces


def intervals(pieces: Pieces) -> list[Floats]:
    """Each case's disjoint intervals in ascending order, as an (m, 2) array."""
    lower, reach, opens, closes = _sweep(pieces, 0.0)
    rows = np.stack([lower[opens], reach[closes]], axis=1)
    found = np.split(rows, np.cumsum(opens.sum(axis=1)))[:-1]
    for case in np.flatnonzero(pieces.everything):
        found[case] = np.array([[-np.inf, np.inf]])
    return found


def interval_counts(pieces: Pieces) -> Counts:
    """How many disjoint intervals each case has."""
    counts = pieces.everything.astype(np.int64)

    def work(cases: slice) -> None:
        counts[cases] += _sweep(pieces[cases], 0.0)[2].sum(axis=1)

    map_chunks(work, len(pieces), 10 * pieces.radii.shape[1])
    return counts


def lengths(pieces: Pieces) -> Floats:
    """The total length of each case's intervals."""
    # Measured from a live centre, so that a large common shift costs no digits.
    origin = np.take_along_axis(pieces.centers[:, :, 0], pieces.radii.argmax(axis=1)[:, None], 1)
    lower, reach, opens, closes = _sweep(pieces, origin)
    total = np.bincount(np.nonzero(opens)[0], reach[closes] - lower[opens], len(pieces))
    return np.where(pieces.everything, np.inf, total)


def _sweep(pieces: Pieces, origin: Floats | float) -> tuple[Floats, Floats, Flags, Flags]:
    """Sorted lower ends, the highest upper end so far, and where intervals open and close."""
    centers = pieces.centers[:, :, 0] - origin
    half = pieces.radii * pieces.factors[:, :, 0, 0]
    lower, upper = centers - half, centers + half
    if pieces.limits is not None:
        ends = pieces.limits[:, :, 0] - origin
        lower, upper = (each.clip(ends[:, :1], ends[:, 1:]) for each in (lower, upper))
    lower = np.where(pieces.live, lower, np.inf)
    order = np.argsort(lower, axis=1)
    lower = np.take_along_axis(lower, order, 1)
    live = np.take_along_axis(pieces.live, order, 1)
    reach = np.maximum.accumulate(np.take_along_axis(upper, order, 1), axis=1)
    gap_follows = lower[:, 1:] > reach[:, :-1]
    opens, closes = live.copy(), live.copy()
    opens[:, 1:] &= gap_follows
    closes[:, :-1] &= gap_follows
    return lower, reach, opens, closes
