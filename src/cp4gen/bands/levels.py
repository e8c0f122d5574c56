"""Calibration level by level: between levels and the model's positions, in both directions."""

from collections.abc import Iterator

import numpy as np

from cp4gen.conformal.calibration import Calibration
from cp4gen.conformal.groups import by_group
from cp4gen.core.cases import Cases


def to_positions(calibration: Calibration, cases: Cases, levels: np.ndarray) -> np.ndarray:
    """Return the positions whose quantiles have these levels, (cases, p, d).

    Level k / (n + 1) is the k-th least of the n calibration cases' positions, as in the rank rule.
    Beyond them, positions move on as the model says.
    """
    positions = np.log(levels) - np.log1p(-levels)
    for at, ranks, seen in _columns(calibration, cases):
        positions[at] = carried(positions[at], ranks, seen)
    return positions


def chances_above(calibration: Calibration, cases: Cases, positions: np.ndarray) -> np.ndarray:
    """Undo `to_positions`, and return one minus the levels."""
    logits = positions.copy()
    for at, ranks, seen in _columns(calibration, cases):
        logits[at] = carried(positions[at], seen, ranks)
    return np.exp(-np.logaddexp(0, logits))


def carried(values: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    return np.interp(values, start, end) + (values - values.clip(start[0], start[-1]))


def _columns(
    calibration: Calibration, cases: Cases
) -> Iterator[tuple[tuple, np.ndarray, np.ndarray]]:
    """Yield the values that share calibration cases, those cases' logits, and their positions."""
    past = dict(by_group(calibration.groups, len(calibration.scores)))
    unknown = calibration.unknown(cases)
    for group, rows in by_group(calibration.groups_of(cases), len(cases)):
        for hidden, own in by_group(unknown[rows], len(rows)) if group in past else ():
            table = np.sort(calibration.kept["positions"][hidden][past[group]], axis=0)
            for column, seen in enumerate(table.T):
                if count := int((~np.isnan(seen)).sum()):
                    ranks = np.arange(1, count + 1)
                    yield (rows[own], ..., column), np.log(ranks / ranks[::-1]), seen[:count]
