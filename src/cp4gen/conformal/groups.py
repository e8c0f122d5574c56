"""Calibration scores by group: each group has its own threshold, and so its own guarantee."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from cp4gen.conformal.rank import cases_needed, running_threshold, warn_of_too_few

# The name of the single group that holds every case when none are given.
ALL_CASES = ""
_MOST_GROUPS_NAMED = 10
_SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")


def by_group(groups: np.ndarray | None, n: int) -> Iterator[tuple[Any, np.ndarray]]:
    """Yield each group's name and the indices of its cases, in their order."""
    if groups is None:
        yield ALL_CASES, np.arange(n)
    elif n:
        order = np.argsort(groups, kind="stable")
        names, starts = np.unique(groups[order], return_index=True)
        yield from zip(names.tolist(), np.split(order, starts[1:]), strict=True)


class GroupedScores:
    """The sorted calibration scores of each group. A group never seen has none.

    Scores are (cases,), or (cases, p) with a threshold for each column. NaN marks one that is
    missing, and results have the same trailing shape.
    """

    def __init__(self, scores: np.ndarray, groups: np.ndarray | None) -> None:
        self.grouped, self.shape = groups is not None, scores.shape[1:]
        each = by_group(groups, len(scores))
        self.sorted = {name: np.sort(scores[rows], axis=0) for name, rows in each}
        self._counts = {name: (~np.isnan(own)).sum(axis=0) for name, own in self.sorted.items()}

    def of(self, group: str) -> np.ndarray:
        return self.sorted.get(group, np.empty((0, *self.shape)))

    def threshold(
        self, group: str, alpha: float, level: float | None = None, span: float = 1.0
    ) -> Any:
        """Apply the rank rule at alpha, or at a running level that has moved away from it."""
        scores, level = self.of(group), alpha if level is None else level
        counts = self._counts.get(group, np.zeros(self.shape, dtype=int))
        if not self.shape:
            return float(running_threshold(scores[: int(counts)], alpha, level, span))
        thresholds = np.empty(self.shape)
        for count in np.unique(counts).tolist():
            columns = counts == count
            thresholds[columns] = running_threshold(scores[:count, columns], alpha, level, span)
        return thresholds

    def p_values(self, scores: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
        """Return (1 + the calibration scores at least as large) / (1 + all of them)."""
        below, _, count = self._places(scores, groups)
        return (1 + count - below) / (1 + count)

    def uniform_ranks(
        self, scores: np.ndarray, groups: np.ndarray | None, *, new: bool
    ) -> np.ndarray:
        """Place scores among their group's, on (0, 1), with ties broken at random.

        They are uniform for the calibration scores themselves, and for `new` exchangeable ones.
        """
        below, through, count = self._places(scores, groups)
        draws = np.random.default_rng([0, new]).random(scores.shape)
        return (below + draws * (through - below + new)) / (count + new)

    def _places(self, scores: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
        """For each score, how many of its group's are smaller, are no larger, and there are."""
        places = np.empty((3, *scores.shape))
        for name, rows in by_group(groups, len(scores)):
            for column in np.ndindex(self.shape):
                known, at = self.of(name)[(slice(None), *column)], (rows, *column)
                places[0][at], places[1][at] = (known.searchsorted(scores[at], s) for s in _SIDES)
                places[2][at] = (~np.isnan(known)).sum()
        places[:, np.isnan(scores)] = np.nan
        return places

    def warn_if_too_few(self, groups: list[str], alpha: float) -> None:
        needed = cases_needed(alpha)
        counts = {name: int(np.min(self._counts.get(name, 0))) for name in groups}
        few = [name for name in groups if counts[name] < needed]
        if not few:
            return
        outcome = f"and there are {counts[few[0]]}, so the set is everything"
        if self.grouped:
            named = [f"{name!r} ({counts[name] or 'unseen'})" for name in few]
            if len(named) > _MOST_GROUPS_NAMED:
                named[_MOST_GROUPS_NAMED:] = [f"and {len(named) - _MOST_GROUPS_NAMED} more"]
            outcome = f"in a group, so the set is everything for {', '.join(named)}"
        warn_of_too_few(alpha, outcome)
