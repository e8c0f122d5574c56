"""`Predictor`: the path from past cases to sets, which every method takes."""

from __future__ import annotations

import logging
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar, overload

import numpy as np

from cp4gen.conformal.calibration import Calibration, NotCalibratedError
from cp4gen.conformal.choice import TUNING_TOLERANCE, choose, log_mean
from cp4gen.conformal.context import without_context
from cp4gen.conformal.groups import ALL_CASES, GroupedScores
from cp4gen.conformal.holdout import holdout_mask, holdout_size, tuning_cases
from cp4gen.conformal.online import followed
from cp4gen.conformal.rank import check_alpha, conformal_rank
from cp4gen.conformal.reuse import are_reused, case_keys
from cp4gen.conformal.stored import write_model
from cp4gen.conformal.timeline import clock, effective_size, spacing_of
from cp4gen.conformal.tracking import Tracking
from cp4gen.core.cases import Cases
from cp4gen.core.checks import check_whole
from cp4gen.core.chunks import map_chunks
from cp4gen.core.fields import FieldCases
from cp4gen.core.sets import Sets
from cp4gen.files.atomic import PathLike
from cp4gen.geometry.regions import NestedRegions
from cp4gen.mixtures.mixture import as_seen_by_fit, cost_of, fit_mixtures
from cp4gen.reading.expected import Expected
from cp4gen.reading.given import as_cases

_Self = TypeVar("_Self", bound="Predictor")


class Family(Protocol):
    """A fit applied to some cases: their sets {y : score(y) <= threshold}, at any threshold."""

    def scores(self, observations: np.ndarray) -> np.ndarray: ...

    def sets(self, thresholds: np.ndarray) -> Sets: ...


class Tuning(NamedTuple):
    """How `calibrate` chose: the cases that it held out, its candidates, and the winner's place."""

    held_out: np.ndarray
    fits: list[Any]
    chosen: int


@dataclass(kw_only=True, eq=False)
class Predictor(ABC):
    """The base of every method: it holds cases out, chooses a fit, calibrates and predicts.

    A new method defines `candidates`, and makes its parameters dataclass fields. If it learns
    anything, it sets `tunes = True` to be given cases for that. Groups, tracking, saving, the
    measures and the commands then work. One that needs no joint samples sets
    `takes_quantiles = True`, and one whose coordinates may each have any units sets
    `mixes_units = True`. `cp4gen.check_method` tests it.

    Ensembles are (cases, members, d) and observations (cases, d), or labelled xarray or pandas
    data, or `Cases`. Every method that takes ensembles also takes the keywords `member_axis`,
    `groups` (cases,), `confidence` (cases, members) and `features`, a dict of arrays.

    Parameters
    ----------
    alpha : float
        The share of misses allowed; 0.1 asks for 90% coverage.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> import numpy as np
    >>> import cp4gen
    >>> @dataclass(frozen=True)
    ... class BallFit:
    ...     k: int = 1
    ...     def __call__(self, ensembles, confidence=None):
    ...         n, _, d = ensembles.shape
    ...         centers = np.nanmean(ensembles, axis=1, keepdims=True)
    ...         return cp4gen.Mixture(centers, np.tile(np.eye(d), (n, 1, 1, 1)), np.zeros((n, 1)))
    >>> class Ball(cp4gen.Predictor):
    ...     def candidates(self, tuning):
    ...         return [BallFit()]
    >>> draws = np.random.default_rng(0).normal(size=(300, 11, 2))
    >>> Ball().calibrate(draws[:, 1:], draws[:, 0]).predict(draws[:5, 1:])
    Regions(5 cases, d=2, up to 1 piece)
    """

    name: ClassVar[str]
    tunes: ClassVar[bool] = False
    takes_quantiles: ClassVar[bool] = False
    mixes_units: ClassVar[bool] = False
    # Members that it draws from the same noise for every case show no bias and no ranks.
    shares_noise: ClassVar[bool] = False
    _first_step: ClassVar[str] = "calibrated yet: call calibrate first"
    alpha: float = 0.1

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)

    def calibrate(self: _Self, ensembles: Any, observations: Any = None, **layout: Any) -> _Self:
        """Tune on a held-out share if there is anything to tune, and score the other cases.

        Parameters
        ----------
        ensembles : array (cases, members, d), or labelled data, or Cases
            Past ensembles; a NaN marks a missing member. If they are dated, blocks of whole dates
            are held out.
        observations : array (cases, d)
            What then happened; `Cases` carry their own.

        Returns
        -------
        The predictor itself.
        """
        cases = self.cases(ensembles, observations, observe=True, **layout)
        held_out = self.holdout(cases)
        tuning = self.tuning_cases(cases, held_out)
        fits = list(self.candidates(tuning))
        if len(fits) != 1 and not (fits and len(tuning)):
            raise ValueError(
                f"{self.name} offers {len(fits)} candidates and has {len(tuning)} tuning cases; "
                "to choose among several, it needs tunes = True and enough cases"
            )

        def log_size(position: int) -> float:
            sets = self.tuning_sets(fits[position], tuning)
            return log_mean(sets.log_volume(tolerance=TUNING_TOLERANCE))

        chosen = choose([fit.k for fit in fits], log_size)
        self.calibration_ = replace(
            self.with_fit(fits[chosen], cases, held_out).calibration_,
            learned=self.learned(fits[chosen], tuning),
            keys=self.keys(cases),
        )
        self.tuning_ = Tuning(held_out, fits, chosen)
        self.calibration_.warn_if_too_few(cases, self.alpha)
        outside = np.isinf(self.calibration_.scores).mean(axis=0).max()
        if outside > self.alpha / 2 and getattr(self, "limits", None) is not None:
            warnings.warn(
                f"{outside:.0%} of the calibration cases are outside the `limits`, so sets must "
                "be larger for the others, or infinite; correct them, or give `limits=None`",
                stacklevel=2,
            )
        return self

    @overload
    def predict(self, ensembles: Any, *, alpha: float | None = None, **layout: Any) -> Any: ...
    @overload
    def predict(self, ensembles: Any, *, alpha: Sequence[float], **layout: Any) -> list[Any]: ...
    def predict(self, ensembles: Any, *, alpha: Any = None, **layout: Any) -> Any:
        """Return each case's set, {y : score(y) <= threshold}.

        Parameters
        ----------
        ensembles : array (cases, members, d), or labelled data, or Cases
            New ensembles, like those of the calibration.
        alpha : float or list of floats, optional
            Another level, with no new calibration. After `update`, the predictor's own alpha
            stands for its running level, whether it is given here or not.

        Returns
        -------
        Sets, or a list of them for a list of levels.
        """
        cases = self.new_cases(ensembles, **layout)
        levels = np.ravel(self.alpha if alpha is None else alpha).tolist()
        sets = self.sets(cases, {level: self.thresholds(cases, level) for level in levels})
        return [sets[level] for level in levels] if np.ndim(alpha) else sets[levels[0]]

    def nonconformity(self, ensembles: Any, observations: Any = None, **layout: Any) -> np.ndarray:
        """Return each observation's score, (cases,): the larger, the less it fits its ensemble."""
        cases = self.new_cases(ensembles, observations, observe=None, **layout)
        return self.least_scores(self.calibration_.fit, cases)

    def p_value(self, ensembles: Any, observations: Any = None, **layout: Any) -> np.ndarray:
        """Return conformal p-values: an observation is inside at level alpha when p > alpha."""
        cases = self.new_cases(ensembles, observations, observe=None, **layout)
        calibration = self.calibration_
        return calibration.p_values(self.least_scores(calibration.fit, cases), cases)

    def track(
        self,
        ensembles: Any,
        observations: Any = None,
        *,
        delay: Any = None,
        step: float | None = None,
        **layout: Any,
    ) -> Any:
        """Do as `update`, and return the set that each case got before its observation came."""
        cases = self.new_cases(ensembles, observations, observe=None, **layout)
        return self.sets(cases, {self.alpha: self.follow(cases, delay, step)})[self.alpha]

    def update(
        self: _Self,
        ensembles: Any,
        observations: Any = None,
        *,
        delay: Any = None,
        step: float | None = None,
        **layout: Any,
    ) -> _Self:
        """Follow drift: level += step * (alpha - the share missed), once for each new date.

        `predict` then uses the running level. That promises coverage in the long run, whatever
        the drift, in place of the finite-sample guarantee. Undated cases move it one by one.

        Parameters
        ----------
        ensembles, observations
            Cases that have been observed since the calibration, as `calibrate` takes them.
        delay : duration such as "14d", optional
            How long after its start a case's observation arrives; no earlier start uses it. It is
            remembered. By default that is the valid time, or else before the next date.
        step : float, optional
            By default 0.005 for an undated case. For a date it is 0.02 times the root of its number
            of cases, but at most 0.5 / (1 + the dates that pass before an observation arrives).

        Returns
        -------
        The predictor itself.
        """
        self.follow(self.new_cases(ensembles, observations, observe=True, **layout), delay, step)
        return self

    def levels(self, cases: Cases) -> np.ndarray:
        """Return the running level at each case's start: alpha, until `update` has moved it."""
        return self.calibration_.levels(cases, self.alpha)

    def thresholds(self, cases: Cases, alpha: float) -> np.ndarray:
        """Return each case's threshold, and log it if that is not simply alpha's."""
        calibration, levels = self.calibration_, None
        if calibration.tracking.has_moved:
            used = f"alpha = {alpha:g} as it is, and not the running level of {self.alpha:g}"
            if round(check_alpha(alpha) - self.alpha, 12) == 0 and len(cases):
                levels = self.levels(cases)
                ends = " to ".join(dict.fromkeys(f"{x:.4g}" for x in (levels.min(), levels.max())))
                used = f"the running level {ends} for alpha = {alpha:g}"
            logging.getLogger("cp4gen").info("using %s", used)
        return calibration.thresholds(cases, check_alpha(alpha), levels)

    @property
    def calibration_(self) -> Calibration:
        """The fit, its scores, and what the calibration cases looked like."""
        if "calibration_" not in vars(self):
            raise NotCalibratedError(f"{self.name} is not {self._first_step}")
        return vars(self)["calibration_"]

    @calibration_.setter
    def calibration_(self, calibration: Calibration) -> None:
        vars(self)["calibration_"] = calibration

    @property
    def threshold_(self) -> Any:
        """The threshold that `predict` uses, or a dict of each group's."""
        scores, tracking = self.calibration_.by_group, self.calibration_.tracking
        each = {
            name: scores.threshold(
                name, self.alpha, tracking.level(name, self.alpha), tracking.span
            )
            for name in scores.sorted
        }
        return each if scores.grouped else each[ALL_CASES]

    @property
    def scores_(self) -> np.ndarray:
        """The scores of the calibration cases, less those held out for tuning."""
        return self.calibration_.scores.copy()

    @property
    def k_(self) -> int:
        """The most pieces that a set can have."""
        return self.calibration_.fit.k

    def save(self, path: PathLike) -> None:
        """Write the calibrated predictor to one file, with no pickle, for `cp4gen.load`."""
        write_model(path, self)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters by name, as scikit-learn's `clone` needs them."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self: _Self, **parameters: Any) -> _Self:
        """Change parameters. A new alpha drops the running levels, any other the calibration."""
        if unknown := parameters.keys() - self.get_params():
            raise ValueError(f"{self.name} has no parameter {min(unknown)!r}")
        if parameters.keys() - {"alpha"}:
            vars(self).pop("calibration_", None)
        elif parameters.get("alpha", self.alpha) != self.alpha and hasattr(self, "calibration_"):
            self.calibration_ = replace(
                self.calibration_, tracking=Tracking(delay=self.calibration_.tracking.delay)
            )
        vars(self).update(parameters)
        return self

    # What a method defines.

    @abstractmethod
    def candidates(self, tuning: Cases) -> Sequence[Any]:
        """Return the fits to choose among; just one when there are no `tuning` cases.

        A fit is a frozen dataclass of numbers, text and arrays. Its `k` is the most pieces in a
        set, and `fit(ensembles, confidence)` returns a `Mixture` that treats each case on its own.
        """

    def tuning_size(self, n: int) -> int:
        """Return how many of n cases to hold out: if the method `tunes`, a quarter from 80 up."""
        return holdout_size(n, self.alpha) if self.tunes else 0

    def learned(self, fit: Any, tuning: Cases) -> dict[str, Any]:
        """Return what tuning found out, as plain values; the commands print its "summary"."""
        return {}

    def family(self, fit: Any, cases: Cases) -> Family:
        """Apply a fit to cases. A fit whose sets are not `Regions` defines `family(cases)`."""
        if hasattr(fit, "family"):
            return fit.family(as_seen_by_fit(cases))
        mixture, limits = fit_mixtures(fit, cases), self.limits_of(fit, cases)
        return NestedRegions(mixture, cases.labels, cases.coordinates, limits)

    def scores(self, fit: Any, cases: Cases) -> np.ndarray:
        """Return the scores that `family` gives the observations; of few mixtures at a time."""

        def scores(rows: slice) -> np.ndarray:
            return self.family(fit, cases[rows]).scores(cases.observed[rows])

        if hasattr(fit, "family") or not len(cases):
            return scores(slice(None))
        return np.concatenate(map_chunks(scores, len(cases), cost_of(fit, cases)))

    def limits_of(self, fit: Any, cases: Cases) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the (lower, upper) that cut the cases' `Regions`, each (cases, d), if any do."""
        return None

    def least_scores(self, fit: Any, cases: Cases) -> np.ndarray:
        """Return the least thresholds that hold the observations, if `scores` breaks ties."""
        return self.scores(fit, cases)

    @property
    def takes_gaps(self) -> bool:
        """Whether an observation may be missing in some coordinates."""
        return False

    @property
    def takes_fields(self) -> bool:
        """Whether a case may be a whole field, or stations that come and go."""
        return False

    # The steps of the verbs above, which measures, commands and experiments take one by one.

    def cases(self, ensembles: Any, observations: Any = None, **layout: Any) -> Cases:
        """Return any input as the `Cases` that this method makes of it."""
        layout |= {"partial": self.takes_gaps, "fields": self.takes_fields}
        cases = as_cases(ensembles, observations, **layout)
        if cases.levels is not None and not self.takes_quantiles:
            raise ValueError(
                f"these forecasts are quantiles, and {self.name} needs joint samples: quantiles "
                "are not draws, and say nothing of how the values vary together; Band takes them"
            )
        if isinstance(cases, FieldCases) and not self.takes_fields:
            raise ValueError(f"this {self.name} takes no whole fields; read them without `fields`")
        return cases

    def new_cases(self, ensembles: Any, observations: Any = None, **layout: Any) -> Cases:
        """Return `cases` that are formed as in calibration, in its order and units."""
        expected = self.calibration_.expected
        if layout.get("groups") is not None and self.calibration_.groups is None:
            raise ValueError("the predictor was calibrated without groups, so it cannot use them")
        cases = self.cases(ensembles, observations, like=expected, **layout)
        has_axis = layout.get("member_axis") is not None or bool(cases.labels)
        has_axis |= cases.observations is not None
        return expected.conform(cases, axis_is_known=has_axis, may_lack=self.takes_fields)

    def keys(self, cases: Cases) -> np.ndarray:
        """Return a number by which each observed case can be recognised later."""
        return case_keys(cases)

    def reused(self, cases: Cases) -> np.ndarray:
        """Mark the observed cases that the predictor has learned from or was calibrated on."""
        return are_reused(self.keys(cases), self.calibration_.keys, cases)

    def follow(self, cases: Cases, delay: Any, step: float | None) -> np.ndarray:
        """Do as `update` with `new_cases`, and return the thresholds that they had."""
        calibration, alpha = self.calibration_, check_alpha(self.alpha)

        def scores(some: Cases) -> np.ndarray:
            return self.family(calibration.fit, some).scores(some.observed)

        reused = self.reused(cases)
        self.calibration_, thresholds = followed(
            calibration, cases, scores, reused, alpha, delay, step
        )
        return thresholds

    def sets(self, cases: Cases, thresholds: dict[float, np.ndarray]) -> dict[float, Any]:
        """Return the sets of `new_cases` at each alpha's thresholds, in the cases' own units."""
        family = self.family(self.calibration_.fit, cases)
        return {alpha: family.sets(at).in_units_of(cases) for alpha, at in thresholds.items()}

    def holdout(self, cases: Cases) -> np.ndarray:
        """Mark the cases that tune the score, and so do not calibrate it."""
        check_alpha(self.alpha)
        if not len(cases.observed):
            raise ValueError("there are no cases to calibrate on")
        seed = check_whole("seed", getattr(self, "seed", 0), least=0)
        return holdout_mask(cases, self.held_out_size(cases), self.alpha, seed)

    def held_out_size(self, cases: Cases) -> int:
        """Return the `tuning_size` of these cases; a method may look at more than their count."""
        return self.tuning_size(len(cases))

    def tuning_cases(self, cases: Cases, held_out: np.ndarray) -> Cases:
        """Return the held-out cases that `candidates` is given."""
        return tuning_cases(cases, held_out, self.held_out_size(cases))

    def tuning_sets(self, fit: Any, tuning: Cases) -> Sets:
        """Return the tuning cases' sets at their own threshold, at most their largest score."""
        family, n = self.family(fit, tuning), len(tuning)
        scores = np.sort(family.scores(tuning.observed), axis=0)
        threshold = np.fmax.reduce(scores[: conformal_rank(n, self.alpha)])
        return family.sets(np.full(scores.shape, threshold))

    def with_fit(self: _Self, fit: Any, cases: Cases, held_out: np.ndarray) -> _Self:
        """Return a copy that is calibrated with this fit, on the cases that are not held out."""
        model, starts = copy(self), clock(cases)
        facts = {
            "groups": None if cases.groups is None else cases.groups[~held_out],
            "tuning_cases": int(held_out.sum()),
            "expected": Expected.of(cases),
            "spacing": spacing_of(starts),
        }
        model.calibration_ = found = self.calibration_of(fit, cases, ~held_out, **facts)
        if starts is not None:  # Of ranks, since a few scores may be huge.
            ranks = GroupedScores(found.scores, None).p_values(found.scores, None)
            model.calibration_ = replace(
                found, effective_cases=effective_size(ranks, starts[~held_out])
            )
        return model

    def calibration_of(self, fit: Any, cases: Cases, rows: np.ndarray, **facts: Any) -> Calibration:
        """Score these rows with the fit, and with the fit less each part of its context."""
        scores, *others = (self.scores(own, cases)[rows] for own in (fit, *without_context(fit)))
        return Calibration(fit, scores, fallbacks=np.stack(others) if others else None, **facts)
