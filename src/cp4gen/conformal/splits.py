"""Splitting past cases into calibration and test cases, to compare methods on them."""

import numpy as np

from cp4gen.core.cases import Cases

# The indices of the calibration cases and of the test cases.
Split = tuple[np.ndarray, np.ndarray]


def split_cases(cases: Cases, by: str | None, count: int, seed: int) -> tuple[list[Split], str]:
    """Return `count` splits, and how they were made.

    "time" calibrates on the past and tests on what follows. A label's name keeps the cases that
    share its value on one side, and "random" keeps nothing together. The default keeps the cases
    of one time together, since they are rarely independent.
    """
    if count < 1 or seed < 0:
        raise ValueError(f"`splits` must be at least 1 and `seed` 0, not {count} and {seed}")
    columns = {name.casefold(): values for name, values in cases.labels.items()}
    if cases.groups is not None:
        columns.setdefault("group", cases.groups)
    columns |= {"random": np.arange(len(cases)), "time": cases.times()}
    name = (by or "time").casefold()
    if name not in columns:
        raise ValueError(f"cannot split by {by!r}; the choices are {', '.join(columns)}")
    values, units = np.unique(columns[name], return_inverse=True)
    if len(values) < 2:
        if by is None and len(cases) > 1:
            return split_cases(cases, "random", count, seed)
        raise ValueError(f"cannot split by {name}: every case has the same value")
    if by is not None and name == "time":
        splits = _past_then_future(units, len(values), count)
        return splits, f"{len(splits)} splits, each testing on the times after its calibration"
    splits = [_random_halves(units, len(values), seed + index) for index in range(count)]
    together = f", the cases of one {name} kept together" if len(values) < len(cases) else ""
    return splits, f"{count} random halves{together}"


def _random_halves(units: np.ndarray, n_units: int, seed: int) -> Split:
    place = np.argsort(np.random.default_rng(seed).permutation(n_units))[units]
    order = np.argsort(place, kind="stable")
    first_half = int((place < n_units // 2).sum())
    return order[:first_half], order[first_half:]


def _past_then_future(units: np.ndarray, n_units: int, count: int) -> list[Split]:
    """Cut the second half of the times into blocks, and calibrate on all that precedes each."""
    blocks = np.array_split(np.arange(n_units // 2, n_units), count)
    return [
        (np.flatnonzero(units < block[0]), np.flatnonzero(np.isin(units, block)))
        for block in blocks
        if len(block)
    ]
