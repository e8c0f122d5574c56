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
from cp4gen.conformal.groups import ALL_CASES, GroupedScores, by_group
from cp4gen.conformal.holdout import holdout_mask, holdout_size, tuning_cases
from cp4gen.conformal.rank import check_alpha, conformal_rank
from cp4gen.conformal.reuse import are_reused, case_keys
from cp4gen.conformal.stored import write_model
from cp4gen.conformal.timeline import arrivals, clock, delay_on_clock, effective_size, spacing_of
from cp4gen.conformal.tracking import CASE_STEP, Tracking, date_step
from cp4gen.core.cases import Cases
from cp4gen.core.checks import check_whole
from cp4gen.core.sets import Sets
from cp4gen.files.atomic import PathLike
from cp4gen.geometry.regions import NestedRegions, limited
from cp4gen.mixtures.mixture import fit_mixtures, score_cases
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
    `takes_quantiles = True`.

    Ensembles are (cases, members, d) and observations (cases, d), or labelled xarray or pandas
    data, or `Cases`. Every method that takes ensembles also takes the keywords `member_axis`,
    `groups` (cases,) and `confidence` (cases, members).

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
        cases = self._cases(ensembles, observations, layout)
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
            keys=case_keys(cases),
        )
        self.tuning_ = Tuning(held_out, fits, chosen)
        scores = self.calibration_.by_group
        scores.warn_if_too_few(list(scores.sorted), self.alpha)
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
        cases = self._new_cases(ensembles, None, layout)
        levels = np.ravel(self.alpha if alpha is None else alpha).tolist()
        thresholds = [self.thresholds(cases, level) for level in levels]
        family = self.family(self.calibration_.fit, cases)
        sets = [family.sets(at).in_units_of(cases) for at in thresholds]
        return sets if np.ndim(alpha) else sets[0]

    def nonconformity(self, ensembles: Any, observations: Any = None, **layout: Any) -> np.ndarray:
        """Return each observation's score, (cases,): the larger, the less it fits its ensemble."""
        cases = self._new_cases(ensembles, observations, layout)
        return self.least_scores(self.calibration_.fit, cases)

    def p_value(self, ensembles: Any, observations: Any = None, **layout: Any) -> np.ndarray:
        """Return conformal p-values: an observation is inside at level alpha when p > alpha."""
        cases = self._new_cases(ensembles, observations, layout)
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
        cases, alpha = self._new_cases(ensembles, observations, layout), check_alpha(self.alpha)
        calibration, starts = self.calibration_, clock(cases)
        tracking, groups = calibration.tracking, calibration.groups_of(cases)
        if delay is not None:
            tracking = replace(tracking, delay=delay_on_clock(delay, cases))
        if step is None:
            step = (
                tracking.step
                if starts is not None and tracking.step
                else self._step(cases, tracking)
            )
        if not 0 < step < 1:
            raise ValueError(f"`step` must be strictly between 0 and 1, not {step}")
        tracking = replace(tracking, step=step)
        family = self.family(calibration.fit, cases)
        scores, unknown = family.scores(cases.observed), calibration.unknown(cases)
        thresholds, counted = np.empty(scores.shape), ~np.isnan(scores)
        if starts is not None:
            counted[are_reused(cases, calibration.keys)] = False

        def judge(group: str, level: float, rows: np.ndarray) -> float | None:
            thresholds[rows] = calibration.thresholds_of(
                group, unknown[rows], alpha, level, tracking.span
            )
            missed = (scores[rows] > thresholds[rows])[counted[rows]]
            return float(missed.mean()) if missed.size else None

        if starts is None:
            tracking = tracking.follow_cases(judge, alpha, step, groups, len(cases))
        else:
            known = arrivals(cases, starts, tracking.delay)
            tracking = tracking.follow_dates(judge, alpha, step, groups, starts, known)
        calibration.by_group.warn_if_too_few(
            [name for name, _ in by_group(groups, len(cases))], alpha
        )
        self.calibration_ = replace(calibration, tracking=tracking)
        return family.sets(thresholds).in_units_of(cases)

    def update(self: _Self, ensembles: Any, observations: Any = None, **options: Any) -> _Self:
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
        self.track(ensembles, observations, **options)
        return self

    def levels(self, cases: Cases) -> np.ndarray:
        """Return the running level at each case's start: alpha, until `update` has moved it."""
        calibration = self.calibration_
        groups = calibration.groups_of(cases)
        return calibration.tracking.levels_at(self.alpha, groups, clock(cases), len(cases))

    def thresholds(self, cases: Cases, alpha: float) -> np.ndarray:
        """Return each case's threshold, and log it if that is not simply alpha's."""
        calibration, levels = self.calibration_, None
        if calibration.tracking.levels or calibration.tracking.moves:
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
            raise NotCalibratedError(f"{self.name} is not calibrated yet: call calibrate first")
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
        """Apply a fit to cases. A method whose sets are not `Regions` defines this and `scores`."""
        mixture, limits = fit_mixtures(fit, cases), self.limits_of(fit, cases)
        return NestedRegions(mixture, cases.labels, cases.coordinates, limits)

    def scores(self, fit: Any, cases: Cases) -> np.ndarray:
        """Return the scores that `family` gives the cases' observations, in less memory."""
        return limited(score_cases(fit, cases), cases.observed, self.limits_of(fit, cases))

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

    # The steps of `calibrate`, which experiments repeat for the candidates that were not chosen.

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
        each = [self.scores(own, cases)[~held_out] for own in (fit, *without_context(fit))]
        scores = each[0]
        effective = None
        if starts is not None:  # Of ranks, since a few scores may be huge.
            ranks = GroupedScores(scores, None).p_values(scores, None)
            effective = effective_size(ranks, starts[~held_out])
        model.calibration_ = Calibration(
            fit=fit,
            scores=scores,
            groups=None if cases.groups is None else cases.groups[~held_out],
            tuning_cases=int(held_out.sum()),
            expected=Expected.of(cases),
            effective_cases=effective,
            fallbacks=np.stack(each[1:]) if len(each) > 1 else None,
            spacing=spacing_of(starts),
        )
        return model

    def _step(self, cases: Cases, tracking: Tracking) -> float:
        """Judge from the first date alone, so that later cases cannot change earlier sets."""
        if (starts := clock(cases)) is None or not len(cases):
            return CASE_STEP
        first, groups = starts == starts.min(), self.calibration_.groups_of(cases)
        wait = (arrivals(cases, starts, tracking.delay) - starts)[first].max()
        spacing = self.calibration_.spacing or spacing_of(starts) or np.inf
        return date_step(
            first.sum() / (1 if groups is None else len(set(groups[first]))), wait / spacing
        )

    def _cases(self, ensembles: Any, observations: Any, layout: dict[str, Any]) -> Cases:
        cases = as_cases(ensembles, observations, partial=self.takes_gaps, **layout)
        if cases.levels is not None and not self.takes_quantiles:
            raise ValueError(
                f"these forecasts are quantiles, and {self.name} needs joint samples: quantiles "
                "are not draws, and say nothing of how the values vary together; Band takes them"
            )
        return cases

    def _new_cases(self, ensembles: Any, observations: Any, layout: dict[str, Any]) -> Cases:
        if layout.get("groups") is not None and self.calibration_.groups is None:
            raise ValueError("the predictor was calibrated without groups, so it cannot use them")
        cases = self._cases(ensembles, observations, layout)
        is_known = cases.observations is not None or layout.get("member_axis") is not None
        return self.calibration_.expected.conform(
            cases, axis_is_known=is_known or bool(cases.labels)
        )
