"""A running level that follows the misses, each from the moment when it could be known.

It is adaptive conformal inference (Gibbs and Candes, 2021) with late observations, and with
thresholds that stay finite: see `running_threshold`.
"""

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

import numpy as np

from cp4gen.conformal.groups import by_group

# The steps for an undated case and for a date of one case. benchmarks/tracking.py varies them.
CASE_STEP, _DATE_STEP = 0.005, 0.02
# Past the largest score, the threshold doubles with this many steps.
_STEPS_TO_DOUBLE = 10
# Given a group, its level and the rows of one date: the share of them missed, or None to skip them.
Judge = Callable[[str, float, np.ndarray], float | None]


@dataclass(frozen=True)
class Tracking:
    """Each group's level, where it has left alpha, and the moves that dated cases have added.

    A move is (arrival, date, change). All are kept, so that any date can be given the level that
    it had, and no date moves it twice. `delay`, on the cases' clock, and `step` are the
    last ones used.
    """

    levels: dict[str, float] = field(default_factory=dict)
    moves: dict[str, list[tuple[float, float, float]]] = field(default_factory=dict)
    delay: float | None = None
    step: float | None = None

    @property
    def has_moved(self) -> bool:
        return bool(self.levels or self.moves)

    @property
    def span(self) -> float:
        """How far the level falls while a threshold past the largest score doubles."""
        return _STEPS_TO_DOUBLE * (self.step or CASE_STEP)

    def level(self, group: str, alpha: float) -> float:
        """Return the group's level once every observation that it was shown has arrived."""
        return self._path(group, alpha)[1][-1]

    def levels_at(
        self, alpha: float, groups: np.ndarray | None, starts: np.ndarray | None, n: int
    ) -> np.ndarray:
        """Return the level of each of n cases, from the moves that had arrived by its start."""
        levels = np.empty(n)
        for group, rows in by_group(groups, n):
            arrivals, path = self._path(group, alpha)
            times = math.inf if starts is None else starts[rows]
            levels[rows] = np.take(path, np.searchsorted(arrivals, times, "right"))
        return levels

    def follow_cases(
        self, judge: Judge, alpha: float, step: float, groups: np.ndarray | None, n: int
    ) -> "Tracking":
        """Judge undated cases in order, and move the level at once after each."""
        levels, moves = dict(self.levels), dict(self.moves)
        for group, rows in by_group(groups, n):
            level = self.level(group, alpha)
            for row in rows[:, None]:
                if (missed := judge(group, level, row)) is not None:
                    level = _moved(level, step * (alpha - missed))
            levels[group] = level
            moves[group] = [(arrival, date, 0.0) for arrival, date, _ in moves.get(group, ())]
        return replace(self, levels=levels, moves=moves)

    def follow_dates(
        self,
        judge: Judge,
        alpha: float,
        step: float,
        groups: np.ndarray | None,
        starts: np.ndarray,
        arrivals: np.ndarray,
    ) -> "Tracking":
        """Judge each date at the level that it had; a new one moves it when its truth arrives."""
        moves = dict(self.moves)
        for group, rows in by_group(groups, len(starts)):
            made = moves[group] = list(moves.get(group, ()))
            waiting, seen = sorted(made), {date for _, date, _ in made}
            level = self.levels.get(group, alpha)
            for date, own in by_group(starts[rows], len(rows)):
                while waiting and waiting[0][0] <= date:
                    level = _moved(level, heapq.heappop(waiting)[2])
                missed = judge(group, level, rows[own])
                if missed is not None and date not in seen:
                    made.append((float(arrivals[rows[own]].max()), date, step * (alpha - missed)))
                    heapq.heappush(waiting, made[-1])
        return replace(self, moves=moves)

    def _path(self, group: str, alpha: float) -> tuple[list[float], list[float]]:
        """When the group's moves arrive, and its level before the first and after each."""
        moves, first = sorted(self.moves.get(group, ())), self.levels.get(group, alpha)
        path = accumulate((change for _, _, change in moves), _moved, initial=first)
        return [arrival for arrival, _, _ in moves], list(path)

    @classmethod
    def restored(cls, levels: dict[str, float], moves: dict, **others: Any) -> "Tracking":
        return cls(
            levels, {group: list(map(tuple, each)) for group, each in moves.items()}, **others
        )


def date_step(cases_a_date: float, dates_waited: float) -> float:
    """Return a step that grows with what a date can tell, short of swinging on late news.

    >>> date_step(1, 1), date_step(100, 1), date_step(100, 9)
    (0.02, 0.2, 0.05)
    """
    return min(_DATE_STEP * math.sqrt(cases_a_date), 0.5 / (1 + max(dates_waited, 1)))


def _moved(level: float, change: float) -> float:
    # At 1 the threshold is the least score already; going on would only delay the way back.
    return min(level + change, 1.0)
