"""Opening any file that a model saved."""

from typing import Any

import cp4gen
from cp4gen import HDPCP, PCP, BallFit, ClusterFit, CP4Gen
from cp4gen.auto.fit import TunedFit
from cp4gen.auto.method import Auto
from cp4gen.bands.band import Band
from cp4gen.bands.fit import BandFit, FieldFit
from cp4gen.conformal.predictor import Predictor
from cp4gen.conformal.stored import read_model
from cp4gen.density.blend import Blend
from cp4gen.density.method import Density, DensityFit
from cp4gen.files.archive import archive_kind, unpacked
from cp4gen.files.atomic import PathLike

METHODS: dict[str, Any] = {method.name: method for method in (PCP, HDPCP, CP4Gen, Auto, Band)}
_FITS = (BallFit, ClusterFit, TunedFit, BandFit, FieldFit, DensityFit)
_STORED = {kind.__name__: kind for kind in (*METHODS.values(), Density, *_FITS)}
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
        return getattr(cp4gen, _READERS[kind]).load(path)
    if kind == "regressor":
        return cp4gen.GenerativeRegressor.restored(path, load)
    if kind == "blend":
        return Blend.load(path, load)
    model = read_model(path, Predictor, _STORED)
    if isinstance(model, Density):
        model.generator = unpacked(model.generator, load, path)
    return model
