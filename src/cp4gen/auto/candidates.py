"""The learned fits that Auto chooses among: one for each way of splitting an ensemble."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from cp4gen.auto.fit import Features, TunedFit
from cp4gen.auto.loss import learn
from cp4gen.auto.start import nearest_errors, standardised_fit, starting_fit

CLUSTER_COUNTS = (1, 2, 3, 5)
_MOST_PIECES = 32
# The neighbourhoods' volumes, as multiples of a ball that joins 90% of observations to a piece.
_NEIGHBOURHOODS = (2.0, 4.5, 10.0)


def layouts(
    ensembles: np.ndarray, observations: np.ndarray, most: int, seed: int
) -> Iterator[TunedFit]:
    """Yield ways to split ensembles into at most `most` pieces: clusters, then neighbourhoods."""
    base = standardised_fit(ensembles, observations, seed)
    for k in sorted({min(k, most) for k in CLUSTER_COUNTS}):
        yield replace(base, k=k)
    if most > 2:
        fine = replace(base, k=min(most, _MOST_PIECES))
        errors = nearest_errors(fine.pieces(ensembles), base.standardise(observations))[1]
        # Never 0, which would mean no blending: observations may sit exactly on members.
        distance = max(float(np.quantile(np.linalg.norm(errors, axis=1), 0.9)), 1e-4)
        for volume in _NEIGHBOURHOODS:
            yield replace(fine, reach=distance * volume ** (1 / observations.shape[1]))


def learner(
    layout: TunedFit,
    ensembles: np.ndarray,
    observations: np.ndarray,
    alpha: float,
    power: float,
    worth: float = 1.0,
) -> Callable[[np.ndarray], TunedFit]:
    """Split the ensembles once, and return a function that learns a fit from some of their rows."""
    pieces, observations = layout.pieces(ensembles), layout.standardise(observations)
    start = starting_fit(layout, pieces, observations)
    features, in_widths = start.features(pieces), observations / start.width

    def learn_from(rows: np.ndarray) -> TunedFit:
        chosen = Features(*(array[rows] for array in features))
        return learn(start, chosen, in_widths[rows], alpha, power, worth)

    return learn_from
