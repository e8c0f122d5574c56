"""Conformal wrappers around scikit-learn estimators."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GroupKFold, KFold, LeaveOneGroupOut, LeaveOneOut, check_cv
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from cp4gen.conformal.rank import check_alpha, conformal_quantile
from cp4gen.supervised.bootstrap import Bootstrap
from cp4gen.supervised.classification import (
    Seed,
    Sets,
    class_scores,
    class_thresholds,
    label_columns,
    label_scores,
    within,
)
from cp4gen.supervised.cross import AGGREGATIONS, METHODS, Residuals, pack_by_row
from cp4gen.supervised.cross_bounds import Indices, aggregate
from cp4gen.supervised.regression import (
    Floats,
    Levels,
    as_levels,
    as_vector,
    check_choice,
    check_row_order,
    regression_intervals,
    regression_scores,
)

_HASHED_FEATURES = 32
_PREDICTIONS_AT_ONCE = 1 << 25  # 256 MB
_Wrapper = TypeVar("_Wrapper", bound="_SplitWrapper")


class _SplitWrapper(BaseEstimator):
    """Calibrates a model that is already fitted. There is no `fit`, which invites training rows."""

    estimator: Any
    alpha: Levels
    scores_: Floats

    def __sklearn_clone__(self: _Wrapper) -> _Wrapper:
        """An uncalibrated copy whose model stays fitted."""
        return type(self)(**deepcopy(self.get_params(deep=False)))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "scores_")

    def predict(self, X: Any) -> Any:
        """The model's own predictions."""
        return self.estimator.predict(X)

    def _check_calibrated(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"call calibrate(X, y) on this {type(self).__name__} first")


class ConformalClassifier(_SplitWrapper):
    """Prediction sets from a fitted model with `predict_proba`.

    A set holds the true class with probability at least 1 - alpha; with `by_class`, whichever
    class is true. `score` is "lac" (the smallest sets) or "aps" (sets that adapt more to hard
    rows; `seed` is as in `aps_scores`).
    """

    def __init__(
        self,
        estimator: Any,
        alpha: Levels = 0.1,
        *,
        score: str = "lac",
        by_class: bool = False,
        seed: Seed = 0,
    ) -> None:
        self.estimator = estimator
        self.alpha = alpha
        self.score = score
        self.by_class = by_class
        self.seed = seed

    def calibrate(self, X: Any, y: ArrayLike) -> ConformalClassifier:
        """Score rows that the model was not trained on."""
        if not hasattr(self.estimator, "predict_proba"):
            raise ValueError(f"{type(self.estimator).__name__} has no predict_proba")
        _check_levels(self.alpha)
        check_row_order(X, y)
        scored_with = self.estimator, self.score, self.seed
        scores = _scores_of(X, *scored_with)
        classes = np.asarray(getattr(self.estimator, "classes_", range(scores.shape[1])))
        if len(classes) != scores.shape[1]:
            raise ValueError(f"the model has {len(classes)} classes and {scores.shape[1]} columns")
        columns = label_columns(y, classes)
        self.scores_ = label_scores(scores, columns)
        self.classes_, self.labels_ = classes, classes[columns]
        # Kept, so that set_params cannot pair these scores with another model or kind of set.
        self._scored_with = scored_with
        return self

    @property
    def threshold_(self) -> float | Floats:
        """The largest score in a set; with `by_class`, one for each class."""
        return self._threshold(self.alpha)

    def predict_set(self, X: Any, alpha: Levels | None = None) -> Sets:
        """A boolean (n, classes) matrix in the order of `classes_`; several alphas stack."""
        threshold = self._threshold(self.alpha if alpha is None else alpha)
        return within(_scores_of(X, *self._scored_with), threshold, self.by_class)

    def predict_labels(self, X: Any, alpha: Levels | None = None) -> list[Any]:
        """The same sets as a list of labels for each row."""
        return self._as_labels(self.predict_set(X, alpha))

    def _as_labels(self, sets: Sets) -> list[Any]:
        if sets.ndim > 1:
            return [self._as_labels(part) for part in sets]
        return list(self.classes_[sets].tolist())

    def _threshold(self, alpha: Levels) -> float | Floats:
        self._check_calibrated()
        if self.by_class:
            return class_thresholds(self.scores_, self.labels_, self.classes_, alpha)
        return conformal_quantile(self.scores_, alpha)


def _scores_of(X: Any, model: Any, score: str, seed: Seed) -> Floats:
    features = _leading_numbers(X) if score == "aps" else None
    return class_scores(model.predict_proba(X), score, seed, features)


def _leading_numbers(X: Any) -> Floats | None:
    """The first numeric features, so that rows in one leaf of a tree get their own APS draws."""
    if issparse(X):
        X = cast(Any, X).tocsr()[:, :_HASHED_FEATURES].toarray()
    elif isinstance(X, list) and X and isinstance(X[0], list | np.ndarray):
        X = [np.ravel(np.asarray(row, dtype=object))[:_HASHED_FEATURES] for row in X]
    if isinstance(X, np.ndarray):
        X = X.reshape(len(X), -1)[:, :_HASHED_FEATURES]
    elif not isinstance(X, list | pd.DataFrame):
        return None
    table = pd.DataFrame(X).iloc[:, :_HASHED_FEATURES].infer_objects()
    return table.select_dtypes(["number", "bool"]).to_numpy(float, na_value=0)


class ConformalRegressor(_SplitWrapper):
    """Split conformal intervals from a fitted regressor, with coverage of at least 1 - alpha.

    `score` is "absolute", "normalised" or "gamma", as in `regression_scores`.
    """

    def __init__(self, estimator: Any, alpha: Levels = 0.1, *, score: str = "absolute") -> None:
        self.estimator = estimator
        self.alpha = alpha
        self.score = score

    def calibrate(
        self, X: Any, y: ArrayLike, *, difficulty: ArrayLike | None = None
    ) -> ConformalRegressor:
        """Score rows that neither the model nor `difficulty` was trained on."""
        _check_levels(self.alpha)
        check_row_order(X, y, difficulty)
        self.scores_ = regression_scores(
            self.predict(X), y, score=self.score, difficulty=difficulty
        )
        self._scored_with = self.estimator, self.score
        return self

    def predict_interval(
        self, X: Any, alpha: Levels | None = None, *, difficulty: ArrayLike | None = None
    ) -> Floats:
        """Lower and upper bounds, (n, 2); several alphas stack."""
        self._check_calibrated()
        check_row_order(X, difficulty)
        levels = self.alpha if alpha is None else alpha
        model, score = self._scored_with
        return regression_intervals(
            model.predict(X), self.scores_, levels, score=score, difficulty=difficulty
        )


class CrossConformalRegressor(RegressorMixin, BaseEstimator):
    """Intervals that use every row both to train and to calibrate.

    `cv` is a number of shuffled folds (CV+), "jackknife", "bootstrap", a scikit-learn splitter or
    a list of (train, held-out) rows. `method` and `aggregation` are as in
    `cross_conformal_intervals`. Coverage is usually near 1 - alpha; the jackknife+ guarantees
    1 - 2 alpha, and CV+ that less a term of at most sqrt(2 / n).
    """

    def __init__(
        self,
        estimator: Any,
        cv: Any = 5,
        alpha: Levels = 0.1,
        *,
        method: str = "plus",
        aggregation: str = "mean",
        n_jobs: int | None = None,
        seed: int | None = 0,
    ) -> None:
        self.estimator = estimator
        self.cv = cv
        self.alpha = alpha
        self.method = method
        self.aggregation = aggregation
        self.n_jobs = n_jobs
        self.seed = seed

    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> CrossConformalRegressor:
        """Fit a copy of the estimator on each split and score the rows it held out."""
        _check_levels(self.alpha)
        check_choice("method", self.method, METHODS)
        check_choice("aggregation", self.aggregation, AGGREGATIONS)
        check_row_order(X, y, groups)
        if groups is not None and (missing := np.asarray(pd.isna(np.asarray(groups)))).any():
            raise ValueError(f"row {missing.argmax()} has no group: it is NaN or None")
        X, targets, groups = indexable(X, as_vector(y, "y"), groups)
        # One lazy pass: an unseeded splitter differs each time, and n splits are n x n numbers.
        fits = Parallel(n_jobs=self.n_jobs)(
            delayed(_fit_split)(clone(self.estimator), X, targets, train, held_out)
            for train, held_out in self._splitter(groups is not None).split(X, targets, groups)
        )
        if not fits:
            raise ValueError("cv gave no splits")
        estimators, rows, predictions = zip(*fits, strict=True)
        models = pack_by_row(len(targets), rows, range(len(fits)), np.int32)
        values = pack_by_row(len(targets), rows, predictions, np.float64)
        out_of_sample = aggregate(values, models >= 0, self.aggregation)
        self._residuals = Residuals.of(out_of_sample, targets, models, self.aggregation)
        self.estimators_, self.scores_ = list(estimators), np.abs(targets - out_of_sample)
        return self

    def predict(self, X: Any) -> Floats:
        """The mean or median prediction of all the fitted copies."""
        check_is_fitted(self)
        middle = np.mean if self._residuals.aggregation == "mean" else np.median
        return np.concatenate([middle(block, axis=1) for block in self._predictions(X)])

    def predict_interval(self, X: Any, alpha: Levels | None = None) -> Floats:
        """Lower and upper bounds, (n, 2); several alphas stack."""
        check_is_fitted(self)
        levels = self.alpha if alpha is None else alpha
        ranks = self._residuals.ranks(levels)
        parts = [self._residuals.intervals(p, ranks, self.method) for p in self._predictions(X)]
        intervals = np.concatenate(parts, axis=1)
        return intervals if np.ndim(levels) else intervals[0]

    def _predictions(self, X: Any) -> Iterator[Floats]:
        """Every model's predictions, for as many rows at a time as fit in one reused buffer."""
        (X,) = indexable(X)
        n = X.shape[0] if hasattr(X, "shape") else len(X)
        if n == 0:
            raise ValueError("X has no rows")
        step = min(n, max(1, _PREDICTIONS_AT_ONCE // len(self.estimators_)))
        buffer = np.empty((step, len(self.estimators_)))
        for start in range(0, n, step):
            rows = np.arange(start, min(start + step, n))
            part = X if step == n else _safe_indexing(X, rows)
            for column, model in enumerate(self.estimators_):
                buffer[: len(rows), column] = np.asarray(model.predict(part)).reshape(len(rows))
            yield buffer[: len(rows)]

    def _splitter(self, grouped: bool) -> Any:
        if isinstance(self.cv, int | np.integer):
            folds = int(self.cv)
            return (
                GroupKFold(folds) if grouped else KFold(folds, shuffle=True, random_state=self.seed)
            )
        if not isinstance(self.cv, str):
            return check_cv(self.cv)
        check_choice("a named cv", self.cv, ("jackknife", "bootstrap"))
        if self.cv == "bootstrap":
            return Bootstrap(seed=self.seed)
        return LeaveOneGroupOut() if grouped else LeaveOneOut()


def _fit_split(
    model: Any, X: Any, y: Floats, train: Indices, held_out: Indices
) -> tuple[Any, Indices, Floats]:
    """The fitted model, the rows it held out, and its predictions of them."""
    everything = np.arange(len(y))  # indexing it turns masks into row numbers
    train_rows, rows = everything[train], np.unique(everything[held_out])
    if np.isin(rows, train_rows).any():
        raise ValueError("cv gave a split that trains on rows it holds out")
    model.fit(_safe_indexing(X, train_rows), y[train_rows])
    predictions = model.predict(_safe_indexing(X, rows)) if len(rows) else []
    return model, rows, as_vector(predictions, "held-out predictions", len(rows))


def _check_levels(alpha: Levels) -> None:
    for level in as_levels(alpha):
        check_alpha(level)
