"""Labels as the numbers 0, 1, ..., in their natural order."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cp4gen.reading.labels import NUMBER, label_key, spelling


def _numbers_first(text: str) -> tuple[Any, ...]:
    return (0, float(text), text) if NUMBER.fullmatch(text) else (1, text)


def _natural(text: str) -> tuple[Any, ...]:
    """Numbers by size and before text, in which "h2" comes before "h10"."""
    if NUMBER.fullmatch(text):
        return _numbers_first(text)
    return (1, [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", text)], text)


def ranks(column: pd.Series, *, exact: bool = False) -> np.ndarray:
    """Number the labels 0, 1, ... in their natural order, with -1 for a missing one.

    Labels that differ only in letter case or leading zeros are the same. With `exact`, as for
    members, they are not, and text goes in plain alphabetical order.
    """
    if column.dtype.kind in "biufmM":
        return pd.factorize(column, sort=True)[0]
    codes, distinct = pd.factorize(column)
    keys = list(map(spelling if exact else label_key, distinct.tolist()))
    ordered = sorted(set(keys), key=_numbers_first if exact else _natural)
    order = {key: rank for rank, key in enumerate(ordered)}
    return np.array([*(order[key] for key in keys), -1])[codes]


def combine(codes: Iterable[np.ndarray], length: int) -> np.ndarray:
    """Number the combinations of several codes 0, 1, ..., sorted by the first code first."""
    combined = np.zeros(length, dtype=np.int64)
    for code in codes:
        combined = pd.factorize(combined * (code.max(initial=0) + 2) + code + 1, sort=True)[0]
    return combined


def row_codes(table: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """Number the rows so that those with equal labels in these columns get equal numbers."""
    return combine((ranks(table[name]) for name in names), len(table))


def count(codes: np.ndarray) -> int:
    """How many different codes there are, when they are 0, 1, ..."""
    return int(codes.max(initial=-1)) + 1


def first_rows(codes: np.ndarray) -> np.ndarray:
    """Where each of the codes 0, 1, ... first occurs."""
    first = np.zeros(count(codes), dtype=np.int64)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return first


def constant_within(codes: np.ndarray, groups: np.ndarray) -> bool:
    """Whether `codes` is constant within each of the groups 0, 1, ..."""
    return bool((codes == codes[first_rows(groups)][groups]).all())
