"""`Calibration`: all that a predictor knows once it has been calibrated."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cp4gen.conformal.context import Context
from cp4gen.conformal.groups import GroupedScores, by_group
from cp4gen.conformal.timeline import clock
from cp4gen.conformal.tracking import Tracking
from cp4gen.core.cases import Cases, Tile
from cp4gen.files.predictors import Sections
from cp4gen.reading.expected import Expected


class NotCalibratedError(ValueError, AttributeError):
    """Both, as in scikit-learn, so that `hasattr` works on a predictor's fitted attributes."""


class Series(NamedTuple):
    """A `column` of the thresholds, whose running levels have the `names` group + `suffix`."""

    column: Any
    suffix: str
    names: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Calibration:
    """A fit, its scores on the calibration cases, and what those cases looked like.

    `keys` recognise the cases that tuned or calibrated it. If they were dated, `effective_cases`
    is how many independent cases the scores are worth, and `spacing` the usual time between dates.
    Files of version 1 have none of these.

    If the fit has a `context`, `fallbacks` holds the same cases' scores without each subset of its
    labels. A new case that lacks some, or has an unseen value, is judged by those. It never gets a
    smaller set than `scores` would give it, so the guarantee over all cases stands. `kept` holds
    any other arrays that a method takes from the calibration cases.
    """

    fit: Any
    scores: np.ndarray
    groups: np.ndarray | None
    tuning_cases: int
    expected: Expected
    learned: dict[str, Any] = field(default_factory=dict)
    keys: np.ndarray | None = None
    effective_cases: float | None = None
    spacing: float | None = None
    tracking: Tracking = field(default_factory=Tracking)
    fallbacks: np.ndarray | None = None
    kept: dict[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def by_group(self) -> GroupedScores:
        return GroupedScores(self.scores, self.groups)

    @cached_property
    def _by_unknown(self) -> list[GroupedScores]:
        others = () if self.fallbacks is None else self.fallbacks
        return [self.by_group, *(GroupedScores(scores, self.groups) for scores in others)]

    def unknown(self, cases: Cases) -> np.ndarray:
        """Return the labels of the context that each case must do without, as bits."""
        context = getattr(self.fit, "context", None)
        return context.unknown(cases) if isinstance(context, Context) else np.zeros(len(cases), int)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one case's thresholds."""
        return self.scores.shape[1:]

    def series(self, cases: Cases) -> list[Series]:
        """Return the parts of the cases' thresholds that have running levels of their own."""
        return [Series(..., "", self.groups_of(cases))]

    def levels(self, cases: Cases, alpha: float) -> np.ndarray:
        """Return the running level at each case's start: (cases,), or (cases, layers)."""
        starts, n = clock(cases), len(cases)
        each = [self.tracking.levels_at(alpha, x.names, starts, n) for x in self.series(cases)]
        return np.stack(each, axis=1) if len(each) > 1 else each[0]

    def thresholds_of(
        self, series: Series, name: str, unknown: np.ndarray, alpha: float, level: float | None
    ) -> np.ndarray:
        """Return the thresholds of cases that share a group and a running level."""
        thresholds, span = np.empty((len(unknown), *self.shape)), self.tracking.span
        thresholds[:] = usual = self.by_group.threshold(name, alpha, level, span)
        for bits in set(unknown[unknown > 0].tolist()):
            own = self._by_unknown[bits].threshold(name, alpha, level, span)
            thresholds[unknown == bits] = np.maximum(usual, own)
        return thresholds

    def thresholds(self, cases: Cases, alpha: float, levels: np.ndarray | None) -> np.ndarray:
        """Return each case's threshold, at alpha or at its own running level."""
        thresholds, unknown = np.empty((len(cases), *self.shape)), self.unknown(cases)
        for number, series in enumerate(self.series(cases)):
            for name, rows in by_group(series.names, len(cases)):
                running = None if levels is None else levels.reshape(len(cases), -1)[rows, number]
                for level, own in by_group(running, len(rows)):
                    at, level = rows[own], None if levels is None else level
                    found = self.thresholds_of(series, name, unknown[at], alpha, level)
                    thresholds[at, series.column] = found
        self.warn_if_too_few(cases, alpha)
        return thresholds

    def on_tiles(self, cases: Cases, thresholds: np.ndarray) -> Callable[[Tile], np.ndarray]:
        """Return what gives the threshold of each value of a tile."""
        if thresholds.ndim == 1:
            return lambda tile: thresholds[tile.rows, None]
        return lambda tile: thresholds[tile.rows, tile.columns]

    def share_missed(
        self, series: Series, name: str, cases: Cases, scores: np.ndarray, thresholds: np.ndarray
    ) -> float | None:
        """Return the share of some of the cases' scores that are too large; None if all lack."""
        missed = (scores > thresholds)[~np.isnan(scores)]
        return float(missed.mean()) if missed.size else None

    def warn_if_too_few(self, cases: Cases, alpha: float) -> None:
        groups = by_group(self.groups_of(cases), len(cases))
        self.by_group.warn_if_too_few([name for name, _ in groups], alpha)

    def p_values(self, scores: np.ndarray, cases: Cases) -> np.ndarray:
        """Return the p-values of the cases' scores, which agree with their thresholds."""
        groups = self.groups_of(cases)
        p_values = self.by_group.p_values(scores, groups)
        for bits, rows in by_group(self.unknown(cases), len(cases)):
            if bits:
                own = None if groups is None else groups[rows]
                fallback = self._by_unknown[bits].p_values(scores[rows], own)
                p_values[rows] = np.maximum(p_values[rows], fallback)
        return p_values

    def groups_of(self, cases: Cases) -> np.ndarray | None:
        """Return the groups that choose the cases' thresholds, if there are several."""
        if self.groups is None:
            return None
        if cases.groups is None:
            raise ValueError(
                "the predictor has a threshold for each group; give the cases' `groups`"
            )
        return cases.groups

    def sections(self) -> Sections:
        """Return all but the fit, as a file holds it."""
        apart = ("fit", "kept", "tracking", "expected")
        state = {x.name: getattr(self, x.name) for x in fields(self) if x.name not in apart}
        return {
            "calibration": state,
            "kept": self.kept,
            "tracking": vars(self.tracking),
            **self.expected.stored(),
        }

    @classmethod
    def from_sections(cls, fit: Any, sections: Sections) -> "Calibration":
        expected = Expected.restored(sections)
        tracking = Tracking.restored(**sections["tracking"])
        kept = sections["kept"]
        return cls(fit, expected=expected, tracking=tracking, kept=kept, **sections["calibration"])
