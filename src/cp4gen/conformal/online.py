"""Adaptive conformal inference (Gibbs and Candes, 2021): a level that follows the misses."""

from collections.abc import Mapping

import numpy as np

from cp4gen.conformal.groups import GroupedScores, by_group

DEFAULT_STEP = 0.005


def follow_levels(
    calibration: GroupedScores,
    scores: np.ndarray,
    groups: np.ndarray | None,
    levels: Mapping[str, float],
    alpha: float,
    step: float,
) -> tuple[np.ndarray, dict[str, float]]:
    """Return the threshold that each case met, in order, and each group's level afterwards.

    After every case, level += step * (alpha - missed). Whatever the data, the share of misses in
    a group's T cases is then within (max(alpha, 1 - alpha) + step) / (step T) of alpha.
    """
    if not 0 < step < 1:
        raise ValueError(f"step must be strictly between 0 and 1, not {step}")
    thresholds, after = np.empty(len(scores)), dict(levels)
    for name, rows in by_group(groups, len(scores)):
        level = levels.get(name, alpha)
        for case in rows:
            thresholds[case] = calibration.threshold(name, level)
            level += step * (alpha - bool(scores[case] > thresholds[case]))
        after[name] = level
    return thresholds, after
