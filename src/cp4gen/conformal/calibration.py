"""`Calibration`: all that a predictor knows once it has been calibrated."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from cp4gen.auto.fit import TunedFit
from cp4gen.conformal.groups import GroupedScores
from cp4gen.core.cases import Cases
from cp4gen.files.predictors import Sections
from cp4gen.mixtures.fits import BallFit, ClusterFit
from cp4gen.mixtures.mixture import Fit
from cp4gen.reading.expected import Expected

_FITS: dict[str, Any] = {kind.__name__: kind for kind in (BallFit, ClusterFit, TunedFit)}


class NotCalibratedError(ValueError, AttributeError):
    """Both, as in scikit-learn, so that `hasattr` works on a predictor's fitted attributes."""


@dataclass(frozen=True, eq=False)
class Calibration:
    """A fit, its scores on the calibration cases, and what those cases looked like.

    `reading` holds the flags that its files were read with, for later files.
    `levels` holds each group's running level, once `update` has moved it from alpha.
    """

    fit: Fit
    scores: np.ndarray
    groups: np.ndarray | None
    tuning_cases: int
    expected: Expected
    learned: dict[str, Any] = field(default_factory=dict)
    levels: dict[str, float] = field(default_factory=dict)

    @cached_property
    def by_group(self) -> GroupedScores:
        return GroupedScores(self.scores, self.groups)

    def groups_of(self, cases: Cases) -> np.ndarray | None:
        """Return the groups that choose the cases' thresholds, if there are several."""
        if self.groups is None:
            return None
        if cases.groups is None:
            raise ValueError(
                "the predictor has a threshold for each group; give the cases' groups, "
                "with groups= or --group"
            )
        return cases.groups

    def sections(self) -> Sections:
        state = asdict(self)
        fit = {"kind": type(self.fit).__name__, **state.pop("fit")}
        del state["expected"]
        return {"fit": fit, "calibration": state, "expected": self.expected.stored()}

    @classmethod
    def from_sections(cls, sections: Sections) -> "Calibration":
        fit, state = dict(sections["fit"]), dict(sections["calibration"])
        state["expected"] = Expected.restored(sections["expected"])
        return cls(_FITS[fit.pop("kind")](**fit), **state)
