"""Prediction sets with a coverage guarantee, from ensembles and generative models.

Each ensemble is fitted with a mixture, the mixture scores an observation, the rank rule turns
the calibration scores into a threshold, and the threshold turns new mixtures into regions.

>>> import numpy as np
>>> draws = np.random.default_rng(0).normal(size=(600, 31, 2))
>>> ensembles, observations = draws[:, 1:], draws[:, 0]
>>> model = CP4Gen(k=1, alpha=0.1).calibrate(ensembles[:300], observations[:300])
>>> regions = model.predict(ensembles[300:])
>>> bool(regions.contains(observations[300:]).mean() > 0.85)
True
"""

from __future__ import annotations

import math
import numbers
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, overload

import numpy as np

if "__path__" not in globals():
    # In a checkout this file is found as a plain module. A path makes it the package that
    # src/cp4gen is once installed; the root comes first, so that no symbolic link is needed.
    __path__ = [str(Path(__file__).resolve().parent / folder) for folder in ("", "src/cp4gen")]

from cp4gen.auto.choice import describe, is_tuned, tune, tuning_size
from cp4gen.conformal.calibration import Calibration, NotCalibratedError
from cp4gen.conformal.groups import ALL_CASES
from cp4gen.conformal.online import DEFAULT_STEP, follow_levels
from cp4gen.conformal.rank import check_alpha, conformal_quantile
from cp4gen.conformal.tuning import common_beta, holdout_mask, holdout_size, smallest_on_average
from cp4gen.core.cases import Cases
from cp4gen.core.checks import check_whole
from cp4gen.dataset import load_dataset
from cp4gen.files.archive import archive_kind
from cp4gen.files.atomic import PathLike
from cp4gen.files.predictors import read_predictor, write_predictor
from cp4gen.geometry.regions import Regions
from cp4gen.metrics import evaluate
from cp4gen.mixtures.fits import (
    KEEP_GRID,
    BallFit,
    cp4gen_fit,
    k_grid,
    members_kept,
    require_confidence,
)
from cp4gen.mixtures.mixture import Fit, fit_mixtures, score_cases
from cp4gen.reading.expected import Expected
from cp4gen.reading.given import as_cases
from cp4gen.reports.writers import write_regions
from cp4gen.supervised.bootstrap import Bootstrap
from cp4gen.supervised.classification import (
    aps_prediction_set,
    aps_scores,
    class_thresholds,
    lac_scores,
    prediction_set,
)
from cp4gen.supervised.cross import cross_conformal_intervals, out_of_sample
from cp4gen.supervised.regression import regression_intervals, regression_scores

if TYPE_CHECKING:
    from cp4gen.generative_models import FlowMatching
    from cp4gen.reading.ensemble_files import read_ensembles
    from cp4gen.supervised.cross_estimator import CrossConformalRegressor
    from cp4gen.supervised.estimators import ConformalClassifier, ConformalRegressor

__version__ = "0.1.0"
__all__ = [
    "HDPCP", "PCP", "Auto", "Bootstrap", "CP4Gen", "Cases", "ConformalClassifier",
    "ConformalRegressor", "CrossConformalRegressor", "FlowMatching", "Regions",
    "aps_prediction_set", "aps_scores", "class_thresholds", "conformal_quantile",
    "cross_conformal_intervals", "evaluate", "lac_scores", "load", "load_dataset", "out_of_sample",
    "prediction_set", "read_ensembles", "regression_intervals", "regression_scores",
    "write_regions",
]  # fmt: skip

_Self = TypeVar("_Self", bound="Predictor")


@dataclass(kw_only=True, eq=False)
class Predictor(ABC):
    """What the methods share; they differ only in how an ensemble becomes a mixture.

    Ensembles are (cases, members, d) and observations (cases, d), or labelled xarray or pandas
    data, or `Cases`. Every method that takes ensembles also takes the keywords `member_axis`,
    `groups` (cases,) and `confidence` (cases, members).
    """

    name: ClassVar[str]
    alpha: float = 0.1

    def calibrate(self: _Self, ensembles: Any, observations: Any = None, **layout: Any) -> _Self:
        """Tune on a held-out share if there is anything to tune, and score the other cases."""
        cases = as_cases(ensembles, observations, **layout)
        held_out = self.holdout(cases)
        tuning = cases[held_out]
        fits = self.candidates(tuning)
        fit = fits[0] if len(fits) == 1 else smallest_on_average(fits, tuning, self.alpha)
        self.calibration_ = Calibration(
            fit=fit,
            scores=score_cases(fit, cases)[~held_out],
            groups=None if cases.groups is None else cases.groups[~held_out],
            tuning_cases=len(tuning),
            expected=Expected.of(cases),
            learned=self.learned(fit, tuning),
        )
        scores = self.calibration_.by_group
        scores.warn_if_too_few(list(scores.sorted), self.alpha)
        return self

    @overload
    def predict(self, ensembles: Any, *, alpha: float | None = None, **layout: Any) -> Regions: ...
    @overload
    def predict(
        self, ensembles: Any, *, alpha: Sequence[float], **layout: Any
    ) -> list[Regions]: ...
    def predict(self, ensembles: Any, *, alpha: Any = None, **layout: Any) -> Any:
        """Return each case's set, {y : score(y) <= threshold}.

        `alpha` asks for another level, with no new calibration; several give a list of Regions.
        """
        cases = self._new_cases(ensembles, None, layout)
        calibration = self.calibration_
        groups, running = calibration.groups_of(cases), calibration.levels if alpha is None else {}
        thresholds = [
            calibration.by_group.thresholds(groups, len(cases), check_alpha(level), running)
            for level in np.ravel(self.alpha if alpha is None else alpha).tolist()
        ]
        mixture = fit_mixtures(calibration.fit, cases)
        regions = [Regions(mixture, at, cases.labels, cases.coordinates) for at in thresholds]
        return regions if np.ndim(alpha) else regions[0]

    def nonconformity(self, ensembles: Any, observations: Any = None, **layout: Any) -> np.ndarray:
        """Return each observation's score: the larger, the less it fits its ensemble."""
        cases = self._new_cases(ensembles, observations, layout)
        return score_cases(self.calibration_.fit, cases)

    def p_value(self, ensembles: Any, observations: Any = None, **layout: Any) -> np.ndarray:
        """Return conformal p-values: an observation is inside at level alpha when p > alpha."""
        cases = self._new_cases(ensembles, observations, layout)
        calibration = self.calibration_
        groups = calibration.groups_of(cases)
        return calibration.by_group.p_values(score_cases(calibration.fit, cases), groups)

    def track(
        self, ensembles: Any, observations: Any = None, *, step: float = DEFAULT_STEP, **layout: Any
    ) -> Regions:
        """Do as `update`, and return the set that each case got before its observation came."""
        cases = self._new_cases(ensembles, observations, layout)
        calibration = self.calibration_
        mixture = fit_mixtures(calibration.fit, cases)
        thresholds, levels = follow_levels(
            calibration.by_group,
            mixture.score(cases.observed[:, None])[:, 0],
            calibration.groups_of(cases),
            calibration.levels,
            check_alpha(self.alpha),
            step,
        )
        self.calibration_ = replace(calibration, levels=levels)
        return Regions(mixture, thresholds, cases.labels, cases.coordinates)

    def update(self: _Self, ensembles: Any, observations: Any = None, **options: Any) -> _Self:
        """Follow drift: for each case in time order, level += step * (alpha - missed).

        `predict` then uses the running level. That promises coverage in the long run, whatever
        the drift, in place of the finite-sample guarantee.
        """
        self.track(ensembles, observations, **options)
        return self

    @property
    def calibration_(self) -> Calibration:
        if "calibration_" not in vars(self):
            raise NotCalibratedError(f"{self.name} is not calibrated yet: call calibrate first")
        return vars(self)["calibration_"]

    @calibration_.setter
    def calibration_(self, calibration: Calibration) -> None:
        vars(self)["calibration_"] = calibration

    @property
    def threshold_(self) -> float | dict[str, float]:
        """The threshold that `predict` uses, or a dict of each group's."""
        scores, levels = self.calibration_.by_group, self.calibration_.levels
        each = {
            name: scores.threshold(name, levels.get(name, self.alpha)) for name in scores.sorted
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
        """Write the calibrated predictor to one file, which `cp4gen.load` reads."""
        method = {"name": self.name, **self.get_params()}
        write_predictor(path, {"method": method, **self.calibration_.sections()})

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return asdict(self)

    def set_params(self: _Self, **parameters: Any) -> _Self:
        """Change parameters. A new alpha drops the running levels, any other the calibration."""
        if unknown := parameters.keys() - self.get_params():
            raise ValueError(f"{self.name} has no parameter {min(unknown)!r}")
        if parameters.keys() - {"alpha"}:
            vars(self).pop("calibration_", None)
        elif parameters.get("alpha", self.alpha) != self.alpha and hasattr(self, "calibration_"):
            self.calibration_ = replace(self.calibration_, levels={})
        vars(self).update(parameters)
        return self

    def holdout(self, cases: Cases) -> np.ndarray:
        """Mark the cases that tune the score, and so do not calibrate it."""
        check_alpha(self.alpha)
        if not len(cases.observed):
            raise ValueError("there are no cases to calibrate on")
        seed = check_whole("seed", getattr(self, "seed", 0), least=0)
        return holdout_mask(cases, self._tuning_size(len(cases)), self.alpha, seed)

    @abstractmethod
    def candidates(self, tuning: Cases) -> list[Fit]:
        """Return the fits to choose among; just one when there are no tuning cases."""

    def learned(self, fit: Fit, tuning: Cases) -> dict[str, Any]:
        """Return what tuning found out about the ensembles."""
        return {}

    def _tuning_size(self, n: int) -> int:
        return 0

    def _new_cases(self, ensembles: Any, observations: Any, layout: dict[str, Any]) -> Cases:
        if layout.get("groups") is not None and self.calibration_.groups is None:
            raise ValueError("the predictor was calibrated without groups, so it cannot use them")
        cases = as_cases(ensembles, observations, **layout)
        is_known = cases.observations is not None or layout.get("member_axis") is not None
        return self.calibration_.expected.conform(
            cases, axis_is_known=is_known or bool(cases.labels)
        )


@dataclass(kw_only=True, eq=False)
class CP4Gen(Predictor):
    """A union of up to k ellipsoids, one for each K-means cluster of the ensemble.

    With weight w, mean mu and S = covariance + beta^2 I for each cluster,

        score(y) = min of  -log w + (d/2) log 2 pi + (1/2) log|S| + (1/2) (y - mu)' inv(S) (y - mu)

    k="auto" takes the K with the smallest mean volume on a held-out quarter of the cases, or 1
    when there are fewer than 80. beta defaults to a thousandth of the ensembles' spread.
    """

    name: ClassVar[str] = "CP4Gen"
    k: int | str = "auto"
    beta: float | None = None
    seed: int = 0

    def _tuning_size(self, n: int) -> int:
        return holdout_size(n, self.alpha) if self.k == "auto" else 0

    def candidates(self, tuning: Cases) -> list[Fit]:
        beta = _check_beta(self.beta)
        if self.k != "auto":
            grid = [check_whole('k, unless it is "auto",', self.k, least=1)]
        elif len(tuning):
            grid, beta = k_grid(tuning.members), beta or common_beta(tuning)
        else:
            grid = [1]
        return [cp4gen_fit(k, tuning.members, beta, self.seed) for k in grid]


@dataclass(kw_only=True, eq=False)
class PCP(Predictor):
    """Equal balls around the members (Wang et al., 2022): CP4Gen with K = M.

    beta changes the scores and not the sets; with none, a score is half a squared distance.
    """

    name: ClassVar[str] = "PCP"
    beta: float | None = None

    def candidates(self, tuning: Cases) -> list[Fit]:
        return [BallFit(tuning.members, _check_beta(self.beta))]


@dataclass(kw_only=True, eq=False)
class HDPCP(Predictor):
    """PCP on the share `keep` of the members with the highest `confidence`.

    keep="auto" picks among 1, 0.95, 0.6, 0.5 and 0.3 as CP4Gen picks K.
    """

    name: ClassVar[str] = "HD-PCP"
    keep: float | str = "auto"
    beta: float | None = None
    seed: int = 0

    def _tuning_size(self, n: int) -> int:
        return holdout_size(n, self.alpha) if self.keep == "auto" else 0

    def candidates(self, tuning: Cases) -> list[Fit]:
        require_confidence(tuning.confidence)
        shares: Sequence[float] = KEEP_GRID if len(tuning) else [1.0]
        if self.keep != "auto":
            if not isinstance(self.keep, numbers.Real) or not 0 < float(self.keep) <= 1:
                raise ValueError(f'keep must be "auto" or a share in (0, 1], not {self.keep!r}')
            shares = [float(self.keep)]
        beta = _check_beta(self.beta)
        return [BallFit(members_kept(share, tuning.members), beta, share) for share in shares]


@dataclass(kw_only=True, eq=False)
class Auto(Predictor):
    """The recommended method: learns the ensemble's bias, spread, shape and K on a held-out share.

    By default no set is empty and uncertain cases get wide sets. objective="mean_volume"
    minimises the mean volume instead. `max_components` caps the ellipsoids in a set.
    """

    name: ClassVar[str] = "Auto"
    objective: str = "log_volume"
    max_components: int | None = None
    seed: int = 0

    @property
    def learned_(self) -> dict[str, Any]:
        """The bias, the spread and K that were learned; "summary" says it in words."""
        return self.calibration_.learned

    def _tuning_size(self, n: int) -> int:
        return tuning_size(n, self.alpha, self.objective)

    def candidates(self, tuning: Cases) -> list[Fit]:
        if self.max_components is not None:
            check_whole("max_components", self.max_components, least=1)
        fit = tune(tuning, **self.get_params())
        if not is_tuned(fit):
            cause = "no candidate could be fitted" if len(tuning) else "too few cases to tune on"
            warnings.warn(f"{cause}, so Auto uses an untuned score", stacklevel=3)
        return [fit]

    def learned(self, fit: Fit, tuning: Cases) -> dict[str, Any]:
        return describe(fit, tuning)


METHODS: dict[str, Any] = {method.name: method for method in (PCP, HDPCP, CP4Gen, Auto)}


def load(path: PathLike) -> Predictor | FlowMatching:
    """Read a predictor or a generator that `save` wrote. No code in the file is run."""
    if archive_kind(path) == "generator":
        return __getattr__("FlowMatching").load(path)
    try:
        sections = read_predictor(path)
        model = METHODS[sections["method"].pop("name")](**sections["method"])
        model.calibration_ = Calibration.from_sections(sections)
    except (KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged: it has a missing or unknown part, {error}") from error
    return model


def _check_beta(beta: float | None) -> float | None:
    if beta is not None and not (isinstance(beta, numbers.Real) and 1e-150 < beta < math.inf):
        raise ValueError(f"beta must be a positive number, not {beta!r}")
    return None if beta is None else float(beta)


def __getattr__(name: str) -> Any:
    """Import the names that need torch, scikit-learn or pandas on first use."""
    if name == "FlowMatching":
        from cp4gen.generative_models import FlowMatching

        return FlowMatching
    if name == "read_ensembles":
        from cp4gen.reading.ensemble_files import read_ensembles

        return read_ensembles
    if name == "CrossConformalRegressor":
        from cp4gen.supervised.cross_estimator import CrossConformalRegressor

        return CrossConformalRegressor
    if name in ("ConformalClassifier", "ConformalRegressor"):
        from cp4gen.supervised import estimators

        return getattr(estimators, name)
    raise AttributeError(f"module 'cp4gen' has no attribute {name!r}")
