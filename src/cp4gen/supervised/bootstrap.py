"""Bootstrap bags for the jackknife+-after-bootstrap."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cp4gen.core.checks import check_whole


@dataclass(frozen=True)
class Bootstrap:
    """A scikit-learn splitter that draws n of the n rows with replacement, about `bags` times.

    The guarantee of Kim, Xu and Barber (2020) needs a random number of bags,
    B ~ Binomial(B', (1 - 1 / (n + 1))^n), and B' is set so that B averages `bags`.
    Given `groups`, whole groups are drawn.

    >>> train, held_out = next(Bootstrap(bags=50, seed=0).split(np.zeros((100, 1))))
    >>> len(train), len(set(train) | set(held_out)), set(train) & set(held_out)
    (100, 100, set())
    """

    bags: int = 50
    seed: int | None = 0

    def __post_init__(self) -> None:
        check_whole("bags", self.bags, 1)

    def split(
        self, X: Any, y: Any = None, groups: ArrayLike | None = None
    ) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
        """The rows in each bag, with repeats, and the rows left out of it."""
        units = _units(X, groups)
        n = int(units.max()) + 1
        random = np.random.default_rng(self.seed)
        for _ in range(self._draw_count(n, random)):
            copies = np.bincount(random.integers(n, size=n), minlength=n)[units]
            # Shuffled, so that a model which depends on row order treats all rows alike.
            bag = random.permutation(np.repeat(np.arange(len(units)), copies))
            yield bag, np.flatnonzero(copies == 0)

    def get_n_splits(self, X: Any, y: Any = None, groups: ArrayLike | None = None) -> int:
        """The number of bags that `split` gives for these rows and this seed."""
        return self._draw_count(int(_units(X, groups).max()) + 1, np.random.default_rng(self.seed))

    def _draw_count(self, n: int, random: np.random.Generator) -> int:
        misses_test_row = (1 - 1 / (n + 1)) ** n
        return int(random.binomial(round(self.bags / misses_test_row), misses_test_row))


def _units(X: Any, groups: ArrayLike | None) -> NDArray[np.intp]:
    """For each row, the number of the thing that is drawn: the row itself or its group."""
    if groups is None:
        return np.arange(X.shape[0] if hasattr(X, "shape") else len(X))
    return np.unique(np.asarray(groups), return_inverse=True)[1].reshape(-1)
