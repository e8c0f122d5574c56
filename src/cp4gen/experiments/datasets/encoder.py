"""`Encoder`: how a table's columns become numbers, as its training rows decided."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cp4gen.core.limits import MAX_VALUES

MAX_CATEGORIES = 50  # indicator columns made from one text column


@dataclass(frozen=True)
class Encoder:
    """Each column's kind, "numbers", "dates" or "text", and its periods or categories.

    The training rows alone decide these, so the rows that calibrate shape nothing.
    """

    kinds: dict[str, str]
    parts: dict[str, list[str]]

    @classmethod
    def of(cls, training: pd.DataFrame) -> Encoder:
        kinds, parts = {}, {}
        for name in training.columns:
            column = training[name]
            if pd.api.types.is_datetime64_any_dtype(column):
                varying = [period for period, each in _phases(column).items() if each.nunique() > 1]
                kinds[name], parts[name] = "dates", varying
            elif pd.api.types.is_numeric_dtype(column):
                kinds[name] = "numbers"
            else:
                kinds[name], parts[name] = "text", _categories(column)
        return cls(kinds, parts)

    def __call__(self, features: pd.DataFrame) -> pd.DataFrame:
        """Return numeric columns. A rare or unseen category is zero in all of its column's."""
        encoded: dict[str, pd.Series] = {}
        for name, kind in self.kinds.items():
            column = features[name]
            if kind == "numbers":
                encoded[name] = column
            elif kind == "text":
                text = _as_in_training(column, self.parts[name])
                encoded |= {f"{name}={each}": text == each for each in self.parts[name]}
            else:
                encoded[f"{name}:days"] = (column - pd.Timestamp(0)) / pd.Timedelta(days=1)
                for period in self.parts[name]:
                    angle = 2 * np.pi * _phases(column)[period]
                    encoded[f"{name}:{period}_sin"] = angle.transform(np.sin)
                    encoded[f"{name}:{period}_cos"] = angle.transform(np.cos)
        if (size := len(features) * len(encoded)) > MAX_VALUES:
            raise ValueError(f"its features make {size:,} values; the limit is {MAX_VALUES:,}")
        return pd.DataFrame(encoded).astype(float)


def _phases(dates: pd.Series) -> dict[str, pd.Series]:
    return {
        "year": (dates.dt.day_of_year - 1) / 365.25,
        "week": dates.dt.day_of_week / 7,
        "day": (dates - dates.dt.normalize()) / pd.Timedelta(days=1),
    }


def _categories(text: pd.Series) -> list[str]:
    counts = text.value_counts().sort_index()
    if len(counts) > MAX_CATEGORIES:
        warnings.warn(
            f"column {text.name!r} has {len(counts):,} categories; all but the "
            f"{MAX_CATEGORIES} most common are treated as one",
            stacklevel=2,
        )
    return sorted(counts.nlargest(MAX_CATEGORIES).index)


def _as_in_training(text: pd.Series, categories: list[str]) -> pd.Series:
    """A file whose codes all look like numbers is read as numbers: 5.0 is then the code 05."""

    def key(cell: object) -> str:
        return re.sub(r"^0*(\d+?)(\.0+)?$", r"\1", str(cell))

    spelled = {key(category): category for category in categories}
    known = {cell: spelled.get(key(cell)) for cell in text.dropna().unique()}
    return text.map(known | {category: category for category in categories})
