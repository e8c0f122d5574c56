"""The one hold-out: which cases tune a score, and so do not calibrate it."""

import numpy as np

from cp4gen.conformal.groups import by_group
from cp4gen.conformal.rank import cases_needed
from cp4gen.core.cases import Cases

_FEWEST_CASES = 20
_MOST_CASES = 1000


def holdout_size(n: int, alpha: float) -> int:
    """Return a quarter of n cases, up to 1,000, or 0 when that is too few to choose with."""
    size = min(n // 4, _MOST_CASES)
    return size if size >= _FEWEST_CASES and n - size >= cases_needed(alpha) else 0


def holdout_mask(cases: Cases, size: int, alpha: float, seed: int) -> np.ndarray:
    """Mark about `size` random cases, the same share of each group.

    A group that is large enough for a finite threshold stays so.
    """
    rng, needed = np.random.default_rng([seed, 1]), cases_needed(alpha)
    held_out = np.zeros(len(cases), dtype=bool)
    for _, rows in by_group(cases.groups, len(cases)):
        spare = len(rows) - needed if len(rows) >= needed else len(rows) - 1
        share = min(-(-size * len(rows) // len(cases)), spare)
        held_out[rng.choice(rows, share, replace=False)] = True
    return held_out
