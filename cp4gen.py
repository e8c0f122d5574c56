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
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

if "__path__" not in globals():
    # In a checkout this file is found as a plain module. A path makes it the package that
    # src/cp4gen is once installed; the root comes first, so that no symbolic link is needed.
    __path__ = [str(Path(__file__).resolve().parent / folder) for folder in ("", "src/cp4gen")]

from cp4gen.auto.fit import TunedFit
from cp4gen.auto.method import Auto
from cp4gen.bands.band import Band
from cp4gen.bands.fields.fit import FieldFit
from cp4gen.bands.fit import BandFit
from cp4gen.bands.sets import Bands
from cp4gen.conformal.holdout import holdout_size
from cp4gen.conformal.limits import limits_from
from cp4gen.conformal.predictor import Predictor
from cp4gen.conformal.rank import conformal_quantile
from cp4gen.conformal.stored import read_model
from cp4gen.core.cases import Cases
from cp4gen.core.checks import check_whole
from cp4gen.core.sets import Sets
from cp4gen.dataset import load_dataset
from cp4gen.density.blend import Blend
from cp4gen.density.level_sets import LevelSets
from cp4gen.density.method import Density, DensityFit
from cp4gen.files.archive import archive_kind, unpacked
from cp4gen.files.atomic import PathLike
from cp4gen.geometry.regions import Regions
from cp4gen.metrics import backtest, evaluate
from cp4gen.mixtures.fits import (
    KEEP_GRID,
    BallFit,
    ClusterFit,
    common_beta,
    cp4gen_fit,
    k_grid,
    members_kept,
    require_confidence,
)
from cp4gen.mixtures.mixture import Fit, Mixture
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
    from cp4gen.tabular.process import GaussianProcess
    from cp4gen.tabular.regressor import GenerativeRegressor

__version__ = "0.2.0"
__all__ = [
    "HDPCP", "PCP", "Auto", "Band", "Bands", "Bootstrap", "CP4Gen", "Cases", "ConformalClassifier",
    "ConformalRegressor", "CrossConformalRegressor", "Density", "FlowMatching", "GaussianProcess",
    "GenerativeRegressor", "LevelSets", "Mixture", "Predictor", "Regions", "Sets",
    "aps_prediction_set", "aps_scores", "backtest", "class_thresholds", "conformal_quantile",
    "cross_conformal_intervals", "evaluate", "lac_scores", "load", "load_dataset", "out_of_sample",
    "prediction_set", "read_ensembles", "regression_intervals", "regression_scores",
    "write_regions",
]  # fmt: skip
_LAZY = {
    "ConformalClassifier": "supervised.estimators",
    "ConformalRegressor": "supervised.estimators",
    "CrossConformalRegressor": "supervised.cross_estimator",
    "FlowMatching": "generative_models",
    "GaussianProcess": "tabular.process",
    "GenerativeRegressor": "tabular.regressor",
    "read_ensembles": "reading.ensemble_files",
}


class _Published(Predictor):
    """The published methods take the limits that they are given, and infer none."""

    limits: Any

    def limits_of(self, fit: Fit, cases: Cases) -> tuple[np.ndarray, np.ndarray] | None:
        if isinstance(self.limits, str):
            raise ValueError(f"{self.name} infers no `limits`: give (lower, upper) or None")
        return None if self.limits is None else limits_from(self.limits, cases).of(cases.ensembles)


@dataclass(kw_only=True, eq=False)
class CP4Gen(_Published):
    """A union of up to k ellipsoids, one for each K-means cluster of the ensemble.

    With weight w, mean mu and S = covariance + beta^2 I for each cluster,

        score(y) = min of  -log w + (d/2) log 2 pi + (1/2) log|S| + (1/2) (y - mu)' inv(S) (y - mu)

    Parameters
    ----------
    alpha : float
        The share of misses allowed; 0.1 asks for 90% coverage.
    k : int or "auto"
        "auto" takes the K with the smallest mean volume on a held-out quarter of the cases, or 1
        when there are fewer than 80.
    beta : float, optional
        The least width of a cluster; by default a thousandth of the ensembles' spread.
    seed : int
        For the held-out cases and K-means.
    limits : (lower, upper), optional
        Numbers, or one for each coordinate, with None for open. Sets are cut there, and an
        observation outside them counts as a miss in calibration.

    Examples
    --------
    >>> import numpy as np
    >>> draws = np.random.default_rng(0).normal(size=(400, 21, 2))
    >>> ensembles, observations = draws[:, 1:], draws[:, 0]
    >>> model = CP4Gen(k=2).calibrate(ensembles[:300], observations[:300])
    >>> model.predict(ensembles[300:])
    Regions(100 cases, d=2, up to 2 pieces)
    """

    k: int | str = "auto"
    beta: float | None = None
    seed: int = 0
    limits: Any = None

    def tuning_size(self, n: int) -> int:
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
class PCP(_Published):
    """Equal balls around the members (Wang et al., 2022): CP4Gen with K = M.

    Parameters
    ----------
    alpha : float
        The share of misses allowed; 0.1 asks for 90% coverage.
    beta : float, optional
        It changes the scores and not the sets; with none, a score is half a squared distance.
    limits : (lower, upper), optional
        As for `CP4Gen`.

    Examples
    --------
    >>> import numpy as np
    >>> draws = np.random.default_rng(0).normal(size=(400, 21, 2))
    >>> ensembles, observations = draws[:, 1:], draws[:, 0]
    >>> PCP().calibrate(ensembles[:300], observations[:300]).predict(ensembles[300:])
    Regions(100 cases, d=2, up to 20 pieces)
    """

    beta: float | None = None
    limits: Any = None

    def candidates(self, tuning: Cases) -> list[Fit]:
        return [BallFit(tuning.members, _check_beta(self.beta))]


@dataclass(kw_only=True, eq=False)
class HDPCP(_Published):
    """PCP on the share `keep` of the members with the highest `confidence`.

    Parameters
    ----------
    alpha : float
        The share of misses allowed; 0.1 asks for 90% coverage.
    keep : float or "auto"
        "auto" picks among 1, 0.95, 0.6, 0.5 and 0.3 as CP4Gen picks K.
    beta : float, optional
        As for `PCP`.
    seed : int
        For the held-out cases.
    limits : (lower, upper), optional
        As for `CP4Gen`.

    Examples
    --------
    >>> import numpy as np
    >>> draws = np.random.default_rng(0).normal(size=(400, 21, 2))
    >>> ensembles, observations = draws[:, 1:], draws[:, 0]
    >>> density = -(ensembles**2).sum(axis=2)
    >>> model = HDPCP(keep=0.5)
    >>> model = model.calibrate(ensembles[:300], observations[:300], confidence=density[:300])
    >>> model.predict(ensembles[300:], confidence=density[300:])
    Regions(100 cases, d=2, up to 10 pieces)
    """

    name: ClassVar[str] = "HD-PCP"
    keep: float | str = "auto"
    beta: float | None = None
    seed: int = 0
    limits: Any = None

    def tuning_size(self, n: int) -> int:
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


METHODS: dict[str, Any] = {method.name: method for method in (PCP, HDPCP, CP4Gen, Auto, Band)}


_STORED = {
    kind.__name__: kind
    for kind in (*METHODS.values(), BallFit, ClusterFit, TunedFit, BandFit, FieldFit)
}
_STORED |= {"Density": Density, "DensityFit": DensityFit}
# The kinds of file that a class of their own reads.
_READERS = {"generator": "FlowMatching", "Gaussian process": "GaussianProcess"}


def load(path: PathLike) -> Any:
    """Read any model that `save` wrote, in this release or an earlier one.

    No code in the file is run, and nothing that it names is imported: import the module of a
    predictor of your own first.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    The `Predictor`, the generator or the `GenerativeRegressor`.

    Examples
    --------
    >>> import numpy as np
    >>> draws = np.random.default_rng(0).normal(size=(100, 11, 2))
    >>> CP4Gen(k=2).calibrate(draws[:, 1:], draws[:, 0]).save("model.npz")
    >>> load("model.npz")
    CP4Gen(alpha=0.1, k=2, beta=None, seed=0, limits=None)
    """
    if (kind := archive_kind(path)) in _READERS:
        return __getattr__(_READERS[kind]).load(path)
    if kind == "regressor":
        return __getattr__("GenerativeRegressor").restored(path, load)
    if kind == "blend":
        return Blend.load(path, load)
    model = read_model(path, Predictor, _STORED)
    if isinstance(model, Density):
        model.generator = unpacked(model.generator, load, path)
    return model


def _check_beta(beta: float | None) -> float | None:
    if beta is not None and not (isinstance(beta, numbers.Real) and 1e-150 < beta < math.inf):
        raise ValueError(f"beta must be a positive number, not {beta!r}")
    return None if beta is None else float(beta)


def __getattr__(name: str) -> Any:
    """Import the names that need torch, scikit-learn or pandas on first use."""
    if name not in _LAZY:
        raise AttributeError(f"module 'cp4gen' has no attribute {name!r}")
    return getattr(import_module(f"cp4gen.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
