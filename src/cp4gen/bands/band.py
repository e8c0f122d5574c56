"""`Band`: bands, quantiles, chances and scenarios, from any ensemble."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from cp4gen.bands.curves import Curves, within
from cp4gen.bands.fields.route import calibrate_fields, has_fields, is_field, issue_fields, only
from cp4gen.bands.fit import BandFit
from cp4gen.bands.levels import chances_above, to_positions
from cp4gen.bands.scores import SIDES, bounds_at, case_scores, value_scores
from cp4gen.bands.sets import Bands
from cp4gen.bands.tuning import describe, tune
from cp4gen.conformal.context import without_context
from cp4gen.conformal.predictor import Predictor
from cp4gen.conformal.reuse import case_draws
from cp4gen.core.cases import Cases
from cp4gen.core.checks import as_floats

_MOST_TUNING_CASES = 20_000


@dataclass(kw_only=True, eq=False)
class Band(Predictor):
    """What a forecaster issues: an interval and a median for each value, and its quantiles.

    On up to half the cases it learns each coordinate's quantile function from the ensemble,

        quantile(t) = middle + shift + w (raw quantile(t) - middle) + scale z(t)

    A value's score is how far from the median it lies, as the logit of its level t. The other
    cases calibrate that by the rank rule. Members may be one, be missing, or be quantiles.

    Parameters
    ----------
    alpha : float
        The share of misses allowed; 0.1 asks for 90% coverage.
    cover : "all", "each" or a share
        A band holds all values of a case at once, each value on its own, or a share of a case's
        values, such as 0.95. With "each", observations may be missing in some coordinates.
    side : "both", "upper" or "lower"
        With "upper", values stay below the upper bound, and the lower one is only the limit.
    limits : (lower, upper), None or "auto"
        Numbers, or one for each coordinate, with None for open. "auto" puts a floor of 0 where
        the tuning observations are never negative, unless a case's own members are.
    context : names of labels, None or "auto"
        Labels of the cases that have their own bias and spread, and "season". "auto" tries the
        season and the labels that recur, and keeps those that help.
    seed : int
        For the held-out cases, when they are undated, and the order of tied members.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> counts = rng.poisson(rng.gamma(2, 5, size=(400, 1, 3)), size=(400, 21, 3))
    >>> ensembles, observations = counts[:, 1:], counts[:, 0]
    >>> model = Band(cover="each").calibrate(ensembles[:300], observations[:300])
    >>> bands = model.predict(ensembles[300:])
    >>> lower, upper = bands.bounds()
    >>> bands, float(lower.min()), bool(bands.inside(observations[300:]).mean() > 0.85)
    (Bands(100 cases, d=3, cover='each'), 0.0, True)
    >>> model.quantiles(ensembles[300:], [0.05, 0.5, 0.95]).shape
    (100, 3, 3)
    """

    tunes: ClassVar[bool] = True
    takes_quantiles: ClassVar[bool] = True
    cover: str | float = "all"
    side: str = "both"
    limits: Any = "auto"
    context: str | Sequence[str] | None = "auto"
    seed: int = 0

    def calibrate(self, ensembles: Any, observations: Any = None, **layout: Any) -> Band:
        """Do as every predictor does; or, with xarray's grids, take each start as one field."""
        if not is_field(ensembles, layout):
            return super().calibrate(ensembles, observations, **layout)
        self._check_settings()
        self.calibration_ = calibrate_fields(self, ensembles, observations, layout)
        return self

    def predict(self, ensembles: Any, *, alpha: Any = None, **layout: Any) -> Any:
        """Return `Bands` or, after fields, an xarray dataset with lower, median and upper."""
        if has_fields(self):
            return issue_fields(self, ensembles, layout, alpha)
        return super().predict(ensembles, alpha=alpha, **layout)

    def quantiles(self, ensembles: Any, levels: ArrayLike, **layout: Any) -> np.ndarray:
        """Return quantiles that never cross, each calibrated on its own.

        n calibration cases vouch for the levels from 1 / (n + 1) to n / (n + 1). Others come from
        the model. They do not depend on `cover` or `side`, and tracking does not move them.

        Parameters
        ----------
        ensembles : array (cases, members, d), or labelled data, or Cases
        levels : numbers strictly between 0 and 1, in any order

        Returns
        -------
        array (cases, levels, d)
        """
        asked = np.atleast_1d(as_floats(levels, "`levels`"))
        if asked.ndim != 1 or not asked.size or not ((asked > 0) & (asked < 1)).all():
            raise ValueError(f"levels must be numbers strictly between 0 and 1, not {levels!r}")
        if has_fields(self):
            return only(issue_fields(self, ensembles, layout, levels=asked), "quantiles")
        cases = self._new_cases(ensembles, None, layout)
        rising, places = np.unique(asked, return_inverse=True)
        shape = (len(cases), len(rising), cases.dimension)
        found = self._at_levels(cases, np.broadcast_to(rising[:, None], shape))
        return np.maximum.accumulate(found, axis=1)[:, places]

    def exceedance(self, ensembles: Any, above: ArrayLike, **layout: Any) -> np.ndarray:
        """Return the chance of a value strictly above a threshold, as `quantiles` have it.

        Parameters
        ----------
        ensembles : array (cases, members, d), or labelled data, or Cases
        above : a number, one for each coordinate, or an array (cases, d)

        Returns
        -------
        array (cases, d)
        """
        if has_fields(self):
            return only(issue_fields(self, ensembles, layout, above=above), "exceedance")
        cases, values = self._new_cases(ensembles, None, layout), as_floats(above, "`above`")
        shape = (len(cases), cases.dimension)
        if values.shape not in ((), shape[1:], shape) or np.isnan(values).any():
            raise ValueError(
                f"`above` must be a number, or numbers of shape {shape[1:]} or {shape}, with no NaN"
            )
        scale, offset = cases.to_source or (1, 0)
        values, fit = np.broadcast_to((values - offset) / scale, shape), self.calibration_.fit
        positions = fit.each_block(cases, lambda curves, rows: curves.last(values[rows]))
        return chances_above(self.calibration_, cases, positions)

    def scenarios(self, ensembles: Any, **layout: Any) -> np.ndarray:
        """Return calibrated members that keep the raw members' rank order in every coordinate.

        The i-th least of m members becomes the quantile at level i / (m + 1). Ties are broken at
        random, and a missing member stays missing.

        Parameters
        ----------
        ensembles : array (cases, members, d), or labelled data, or Cases

        Returns
        -------
        array (cases, members, d)
        """
        cases = self._new_cases(ensembles, None, layout)
        if cases.levels is not None and cases.dimension > 1:
            raise ValueError("scenarios need members: quantiles do not say how values go together")
        members, present = cases.ensembles, ~np.isnan(cases.ensembles)
        ties = np.random.default_rng(self.seed).random(members.shape)
        ranks = np.lexsort((ties, members), axis=1).argsort(axis=1)
        levels = np.where(present, (ranks + 1) / (present.sum(axis=1, keepdims=True) + 1), 0.5)
        return np.where(present, self._at_levels(cases, levels), np.nan)

    @property
    def learned_(self) -> dict[str, Any]:
        """The raw ensemble's `bias`, the `context` that was kept, and a `summary` in words."""
        return self.calibration_.learned

    @property
    def takes_gaps(self) -> bool:
        return self.cover == "each"

    def tuning_size(self, n: int) -> int:
        return min(n // 2, _MOST_TUNING_CASES)

    def candidates(self, tuning: Cases) -> list[BandFit]:
        self._check_settings()
        return [tune(tuning, self.limits, self.context)]

    def _check_settings(self) -> None:
        is_share = isinstance(self.cover, numbers.Real) and not isinstance(self.cover, bool)
        if not (0 < float(self.cover) <= 1 if is_share else self.cover in ("all", "each")):
            raise ValueError(
                f'`cover` must be "all", "each" or a share in (0, 1], not {self.cover!r}'
            )
        if self.side not in SIDES:
            raise ValueError(f'`side` must be "both", "upper" or "lower", not {self.side!r}')

    def learned(self, fit: BandFit, tuning: Cases) -> dict[str, Any]:
        return describe(fit, tuning)

    def family(self, fit: BandFit, cases: Cases) -> NestedBands:
        return NestedBands(self, fit, cases)

    def scores(self, fit: BandFit, cases: Cases) -> np.ndarray:
        return self.family(fit, cases).scores(cases.observed)

    def least_scores(self, fit: BandFit, cases: Cases) -> np.ndarray:
        return self.family(fit, cases).scores(cases.observed, break_ties=False)

    def with_fit(self, fit: BandFit, cases: Cases, held_out: np.ndarray) -> Band:
        model, past = super().with_fit(fit, cases, held_out), cases[~held_out]
        draws = case_draws(past)

        def positions(curves: Curves, rows: slice) -> np.ndarray:
            values = past.observed[rows].clip(curves.lower, curves.upper)
            return within(curves.first(values), curves.last(values), draws[rows])

        each = [own.each_block(past, positions) for own in (fit, *without_context(fit))]
        model.calibration_ = replace(model.calibration_, kept={"positions": np.stack(each)})
        return model

    def _new_cases(self, ensembles: Any, observations: Any, layout: dict[str, Any]) -> Cases:
        if has_fields(self):
            raise ValueError("on fields, Band has `predict`, `quantiles` and `exceedance` alone")
        return super()._new_cases(ensembles, observations, layout)

    def _at_levels(self, cases: Cases, levels: np.ndarray) -> np.ndarray:
        positions = to_positions(self.calibration_, cases, levels).swapaxes(0, 1)
        scale, offset = cases.to_source or (1, 0)
        return offset + scale * self.calibration_.fit.each_block(
            cases, lambda curves, rows: curves.at(positions[:, rows]).swapaxes(0, 1)
        )


@dataclass(frozen=True)
class NestedBands:
    """Some cases' bands at any threshold."""

    model: Band
    fit: BandFit
    cases: Cases

    def scores(self, observations: np.ndarray, break_ties: bool = True) -> np.ndarray:
        draws = case_draws(self.cases) if break_ties else None

        def score(curves: Curves, rows: slice) -> np.ndarray:
            own = None if draws is None else draws[rows]
            values = value_scores(curves, observations[rows].astype(float), self.model.side, own)
            return case_scores(values, self.model.cover)

        return self.fit.each_block(self.cases, score)

    def sets(self, thresholds: np.ndarray) -> Bands:
        cases, cover, side = self.cases, self.model.cover, self.model.side
        reach = thresholds if thresholds.ndim == 2 else thresholds[:, None]
        halves = np.full((len(cases), cases.dimension), 0.5)
        middles = to_positions(self.model.calibration_, cases, halves)

        def band(curves: Curves, rows: slice) -> np.ndarray:
            lower, upper = bounds_at(curves, reach[rows], side)
            median = curves.at(middles[rows])
            # A one-sided bound at a large alpha lies beyond the median, and rightly so.
            return np.stack(
                [lower, median.clip(lower, upper) if side == "both" else median, upper], 1
            )

        lower, median, upper = self.fit.each_block(cases, band).swapaxes(0, 1)
        return Bands(lower, median, upper, cover, side, cases.labels, cases.coordinates)
