"""`GenerativeRegressor`: from a table to sets in one call."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np

from cp4gen.auto.method import Auto
from cp4gen.conformal.calibration import NotCalibratedError
from cp4gen.conformal.rank import check_alpha
from cp4gen.core.checks import check_whole
from cp4gen.core.sets import Sets
from cp4gen.density.blend import Blend
from cp4gen.density.method import Density, row_labels
from cp4gen.experiments.datasets.encoder import Encoder
from cp4gen.experiments.generator_weights import training_rows
from cp4gen.files.archive import packed, read_archive, unpacked, write_archive
from cp4gen.files.atomic import PathLike
from cp4gen.tabular.choice import Method, calibrated_method
from cp4gen.tabular.frames import Columns, split_table

KIND, VERSION = "regressor", 1


@dataclass(kw_only=True, eq=False)
class GenerativeRegressor:
    """Sets for the responses of new rows of a table, with a coverage guarantee.

    `fit` splits the rows, trains a `GaussianProcess` and a `FlowMatching` generator, blends them,
    picks `Density` or `Auto` on rows that do not calibrate, and calibrates. Features may be
    numbers, text or dates. It needs torch.

    Parameters
    ----------
    alpha : float
        The share of misses allowed; 0.1 asks for 90% coverage.
    seed : int
        For the split, the training and the members.
    split_by : str, optional
        A column of dates, or "random". By default the latest rows of a dated table calibrate.

    Examples
    --------
    >>> import pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> table = pd.DataFrame({"area": rng.uniform(30, 150, 70), "town": ["Ayr", "Ely"] * 35})
    >>> table["price"] = table["area"] * np.tile([2, 4], 35) + rng.normal(0, 10, 70)
    >>> model = GenerativeRegressor(alpha=0.1).fit(table, "price")
    >>> sets = model.predict(pd.DataFrame({"area": [100, 100], "town": ["Ayr", "Ely"]}))
    >>> sets.contains([400, 400]).tolist()
    [False, True]
    """

    alpha: float = 0.1
    seed: int = 0
    split_by: str | None = None

    def fit(self, X: Any, Y: Any, calibration: Any = None) -> "GenerativeRegressor":
        """Train, choose and calibrate. Rows with a gap are left out, with a warning.

        Parameters
        ----------
        X : DataFrame or array (rows, p)
        Y : DataFrame or array (rows, d), or the names of columns of X
        calibration : (X, Y), optional
            Other rows to choose and calibrate on; all of X and Y then train. By default 35% of the
            rows are set aside, up to 2,048.

        Returns
        -------
        This regressor.
        """
        alpha, seed = check_alpha(self.alpha), check_whole("`seed`", self.seed, 0)
        columns, train, held = split_table(X, Y, calibration, alpha, self.split_by, seed)
        training_rows(train.x, train.y, tuple(columns.targets))
        self.method_ = calibrated_method(train, held, Auto(alpha=alpha, seed=seed), seed)
        self.columns_, self.training_rows_ = columns, len(train.y)
        return self

    def predict(self, X: Any, *, alpha: Any = None) -> Any:
        """Return a set for each row. A row with a gap gets the whole space, with a warning.

        Parameters
        ----------
        X : DataFrame or array (rows, p)
            Named columns are matched to those of `fit`, and others are ignored.
        alpha : float or list of floats, optional
            Another level, with no new fit.

        Returns
        -------
        Sets, or a list of them for a list of levels: `LevelSets` or `Regions`.
        """
        predictor = self._method().predictor
        x, has_gap = self.columns_.new_rows(X)
        cases = replace(self.method_.cases(x), coordinates=tuple(self.columns_.targets))
        family = predictor.family(predictor.calibration_.fit, replace(cases, labels=row_labels(X)))
        sets: list[Sets] = [
            family.sets(np.where(has_gap, np.inf, predictor.thresholds(cases, level)))
            for level in np.ravel(self.alpha if alpha is None else alpha).tolist()
        ]
        return sets if np.ndim(alpha) else sets[0]

    @property
    def summary_(self) -> dict[str, Any]:
        """What `fit` chose, and how many rows it gave to each job."""
        predictor, generator, members = self._method()
        parts = generator.parts if isinstance(generator, Blend) else [generator]
        return {
            "method": predictor.name,
            "generator": " and ".join(type(part).__name__ for part in parts),
            "members": members,
            "training_cases": self.training_rows_,
            "tuning_cases": predictor.calibration_.tuning_cases,
            "calibration_cases": len(predictor.scores_),
        }

    def save(self, path: PathLike) -> None:
        """Write the whole regressor to one file, with no pickle, for `cp4gen.load`."""
        predictor, generator, members = self._method()
        parts = {"predictor": packed(predictor)}
        if not isinstance(predictor, Density):  # Which holds its own.
            parts["generator"] = packed(generator)
        header = {
            "parameters": {name: np.asarray(x).item() for name, x in self.get_params().items()},
            "columns": asdict(self.columns_),
            "members": members,
            "training_rows": self.training_rows_,
        }
        write_archive(path, KIND, VERSION, header, parts)

    @classmethod
    def restored(cls, path: PathLike, load: Callable[[PathLike], Any]) -> "GenerativeRegressor":
        """Read what `save` wrote, for `cp4gen.load`, which is given to read the parts."""
        header, arrays = read_archive(path, KIND, VERSION)
        parts = {name: unpacked(content, load, path) for name, content in arrays.items()}
        try:
            model, columns = cls(**header["parameters"]), header["columns"]
            model.columns_ = Columns(**columns | {"encoder": Encoder(**columns["encoder"])})
            generator = parts.get("generator") or parts["predictor"].generator
            model.method_ = Method(parts["predictor"], generator, header["members"])
            model.training_rows_ = header["training_rows"]
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"{path} is damaged: it holds no whole regressor ({error})") from error
        return model

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters by name, as scikit-learn's `clone` needs them."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _method(self) -> Method:
        if not hasattr(self, "method_"):
            raise NotCalibratedError("this regressor is not fitted: call fit(X, Y) first")
        return self.method_
