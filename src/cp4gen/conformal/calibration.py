"""`Calibration`: all that a predictor knows once it has been calibrated."""

import warnings
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from cp4gen.auto.fit import TunedFit
from cp4gen.conformal.groups import GroupedScores
from cp4gen.core.cases import Cases
from cp4gen.core.text import listed, name_key
from cp4gen.files.predictors import Sections
from cp4gen.mixtures.fits import BallFit, ClusterFit
from cp4gen.mixtures.mixture import Fit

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
    members: int
    dimension: int
    coordinates: tuple[str, ...] | None
    reading: dict[str, Any] = field(default_factory=dict)
    learned: dict[str, Any] = field(default_factory=dict)
    levels: dict[str, float] = field(default_factory=dict)

    @cached_property
    def by_group(self) -> GroupedScores:
        return GroupedScores(self.scores, self.groups)

    def conform(self, cases: Cases, *, axis_is_known: bool) -> Cases:
        """Return new cases in the calibration's order of coordinates, or refuse them."""
        transposed = not axis_is_known and cases.members != self.members == len(cases)
        if transposed or cases.dimension != self.dimension:
            names = f", on {listed(self.coordinates)}" if self.coordinates else ""
            advice = "" if axis_is_known else "; give member_axis (--member) for the members' axis"
            if cases.ensembles.shape == (self.members, self.dimension, 1):
                advice = "; one ensemble needs an axis of cases in front, as in ensembles[None]"
            raise ValueError(
                f"the predictor was calibrated on ensembles of shape (cases, {self.members}, "
                f"{self.dimension}){names}, and these have shape {cases.ensembles.shape}{advice}"
            )
        if cases.members != self.members:
            warnings.warn(
                f"these ensembles have {cases.members} members and the calibration ones had "
                f"{self.members}; the guarantee needs them to be alike",
                stacklevel=4,
            )
        if not self.coordinates or not cases.coordinates or cases.coordinates == self.coordinates:
            return replace(cases, coordinates=self.coordinates or cases.coordinates)
        ours, theirs = self.coordinates, cases.coordinates
        if set(ours) != set(theirs):  # Headers are often retyped in another letter case.
            ours, theirs = tuple(map(name_key, ours)), tuple(map(name_key, theirs))
        if set(ours) != set(theirs) or len(set(theirs)) < len(theirs):
            raise ValueError(
                f"the predictor was calibrated on the coordinates {listed(self.coordinates)}, and "
                f"these ensembles have {listed(cases.coordinates)}"
            )
        order = [theirs.index(name) for name in ours]
        return replace(
            cases,
            ensembles=cases.ensembles[..., order],
            observations=None if cases.observations is None else cases.observations[:, order],
            coordinates=self.coordinates,
        )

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
        return {"fit": fit, "calibration": state}

    @classmethod
    def from_sections(cls, sections: Sections) -> "Calibration":
        fit, state = dict(sections["fit"]), dict(sections["calibration"])
        state["coordinates"] = state["coordinates"] and tuple(state["coordinates"])
        return cls(_FITS[fit.pop("kind")](**fit), **state)
