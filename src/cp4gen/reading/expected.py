"""What a predictor remembers of its calibration cases, and checks new ones against."""

import warnings
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from cp4gen.core.cases import Cases
from cp4gen.core.text import listed, name_key


@dataclass(frozen=True)
class Expected:
    """The shape and names that new cases must have; `reading` holds the readers' keywords."""

    members: int
    dimension: int
    coordinates: tuple[str, ...] | None
    reading: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, cases: Cases) -> "Expected":
        return cls(cases.members, cases.dimension, cases.coordinates)

    def stored(self) -> dict[str, Any]:
        """Return the plain values and arrays that `restored` takes."""
        return asdict(self)

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> "Expected":
        coordinates = stored["coordinates"] and tuple(stored["coordinates"])
        return cls(**{**stored, "coordinates": coordinates})

    def conform(self, cases: Cases, *, axis_is_known: bool) -> Cases:
        """Return new cases in the calibration's order of coordinates, or refuse them."""
        transposed = not axis_is_known and cases.members != self.members == len(cases)
        if transposed or cases.dimension != self.dimension:
            names = f", on {listed(self.coordinates)}" if self.coordinates else ""
            advice = "" if axis_is_known else "; give `member_axis` for the members' axis"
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
        cases = cases.with_coordinates([theirs.index(name) for name in ours])
        return replace(cases, coordinates=self.coordinates)
