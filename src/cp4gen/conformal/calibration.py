"""`Calibration`: all that a predictor knows once it has been calibrated."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from cp4gen.conformal.groups import GroupedScores
from cp4gen.conformal.tracking import Tracking
from cp4gen.core.cases import Cases
from cp4gen.files.predictors import Sections
from cp4gen.reading.expected import Expected


class NotCalibratedError(ValueError, AttributeError):
    """Both, as in scikit-learn, so that `hasattr` works on a predictor's fitted attributes."""


@dataclass(frozen=True, eq=False)
class Calibration:
    """A fit, its scores on the calibration cases, and what those cases looked like.

    `keys` recognise the cases that tuned or calibrated it. If they were dated, `effective_cases`
    is how many independent cases the scores are worth, and `spacing` the usual time between dates.
    Files of version 1 have none of these.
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

    @cached_property
    def by_group(self) -> GroupedScores:
        return GroupedScores(self.scores, self.groups)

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
        names = (
            "scores",
            "groups",
            "tuning_cases",
            "learned",
            "keys",
            "effective_cases",
            "spacing",
        )
        state = {name: getattr(self, name) for name in names}
        return {
            "calibration": state,
            "expected": self.expected.stored(),
            "tracking": vars(self.tracking),
        }

    @classmethod
    def from_sections(cls, fit: Any, sections: Sections) -> "Calibration":
        expected = Expected.restored(sections["expected"])
        tracking = Tracking.restored(**sections["tracking"])
        return cls(fit, expected=expected, tracking=tracking, **sections["calibration"])
