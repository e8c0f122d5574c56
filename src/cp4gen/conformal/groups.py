"""Calibration scores by group: each group has its own threshold, and so its own guarantee."""

import warnings
from collections.abc import Iterator, Mapping

import numpy as np

from cp4gen.conformal.rank import cases_needed, running_rank, score_at_rank

# The name of the single group that holds every case when none are given.
ALL_CASES = ""
_MOST_GROUPS_NAMED = 10


def by_group(groups: np.ndarray | None, n: int) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each group's name and the indices of its cases, in their order."""
    if groups is None:
        yield ALL_CASES, np.arange(n)
    elif n:
        order = np.argsort(groups, kind="stable")
        names, starts = np.unique(groups[order], return_index=True)
        yield from zip(names.tolist(), np.split(order, starts[1:]), strict=True)


class GroupedScores:
    """The sorted calibration scores of each group. A group never seen has none."""

    def __init__(self, scores: np.ndarray, groups: np.ndarray | None) -> None:
        self.grouped = groups is not None
        self.sorted = {name: np.sort(scores[rows]) for name, rows in by_group(groups, len(scores))}

    def of(self, group: str) -> np.ndarray:
        return self.sorted.get(group, np.empty(0))

    def threshold(self, group: str, level: float) -> float:
        """Apply the rank rule: at a level <= 0 the set is everything, and at >= 1 it is empty."""
        scores = self.of(group)
        return score_at_rank(scores, running_rank(len(scores), level))

    def thresholds(
        self, groups: np.ndarray | None, n: int, alpha: float, levels: Mapping[str, float]
    ) -> np.ndarray:
        """Return each case's threshold, at its group's entry in `levels` or else at alpha."""
        thresholds, seen = np.empty(n), []
        for name, rows in by_group(groups, n):
            thresholds[rows] = self.threshold(name, levels.get(name, alpha))
            seen.append(name)
        self.warn_if_too_few(seen, alpha)
        return thresholds

    def p_values(self, scores: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
        """Return (1 + the calibration scores at least as large) / (1 + all of them)."""
        p_values = np.empty(len(scores))
        for name, rows in by_group(groups, len(scores)):
            known = self.of(name)
            p_values[rows] = (1 + len(known) - known.searchsorted(scores[rows])) / (1 + len(known))
        return p_values

    def uniform_ranks(
        self, scores: np.ndarray, groups: np.ndarray | None, *, new: bool
    ) -> np.ndarray:
        """Place scores among their group's, on (0, 1), with ties broken at random.

        They are uniform for the calibration scores themselves, and for `new` exchangeable ones.
        """
        ranks = np.random.default_rng([0, new]).random(len(scores))
        for name, rows in by_group(groups, len(scores)):
            known = self.of(name)
            below, through = (
                known.searchsorted(scores[rows]),
                known.searchsorted(scores[rows], "right"),
            )
            ranks[rows] = (below + ranks[rows] * (through - below + new)) / (len(known) + new)
        return ranks

    def warn_if_too_few(self, groups: list[str], alpha: float) -> None:
        needed = cases_needed(alpha)
        few = [name for name in groups if len(self.of(name)) < needed]
        if not few:
            return
        outcome = f"and there are {len(self.of(ALL_CASES))}, so the set is everything"
        if self.grouped:
            named = [f"{name!r} ({len(self.of(name)) or 'unseen'})" for name in few]
            if len(named) > _MOST_GROUPS_NAMED:
                named[_MOST_GROUPS_NAMED:] = [f"and {len(named) - _MOST_GROUPS_NAMED} more"]
            outcome = f"in a group, so the set is everything for {', '.join(named)}"
        warnings.warn(
            f"alpha = {alpha:g} needs at least {needed} calibration cases {outcome}", stacklevel=3
        )
