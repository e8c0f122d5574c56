"""Numbers as people and spreadsheets spell them in the cells of a table."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cp4gen.reading.names import is_id

# These mean "no value" among numbers and dates only: among text, NA may be Namibia.
MISSING_WORDS = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "nat", "<na>", "null", "none", "missing"}
    | {"-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "?"}
    | {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
)


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands} '\u2019]\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    return re.compile(rf"[+-]?(?:{digits}(?:e[+-]?\d+)?|inf|infinity)", re.IGNORECASE)


_THOUSANDS = {".": ",", ",": "."}
_NUMBER = {decimal: _number_pattern(decimal, mark) for decimal, mark in _THOUSANDS.items()}
_TO_PLAIN = {
    decimal: str.maketrans(decimal, ".", mark + " '\u2019") for decimal, mark in _THOUSANDS.items()
}
# Leading zeros, or more digits than a float holds, make a code and not a quantity.
_CODE = re.compile(r"0\d+|\d{19,}")
# Among ids, 1.10 is not 1.1 and 12E3 is not 12,000.
_NOT_WHOLE_ID = re.compile(r"0\d+|\d{16,}|\d+\.\d+0|\d+[eE]\d+")


def tidy(text: str) -> str:
    """Text without surrounding space, and with its accents composed."""
    return unicodedata.normalize("NFC", text).strip().rstrip("\0")


def is_missing(text: str) -> bool:
    """Whether a cell among numbers or dates says that it has no value."""
    return text.strip().lower() in MISSING_WORDS


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").strip()


def decimal_marks(text: str) -> set[str]:
    """The decimal marks under which `text` is a number.

    >>> [sorted(decimal_marks(text)) for text in ("0.125", "1.234,5", "1.234", "rain")]
    [['.'], [','], [',', '.'], []]
    """
    text = _plain(text)
    return {decimal for decimal, number in _NUMBER.items() if number.fullmatch(text)}


def evident_decimal(cells: Iterable[str]) -> str | None:
    """The decimal mark that the cells prove, or None when they prove neither or both."""
    proven = {marks.pop() for marks in map(decimal_marks, cells) if len(marks) == 1}
    return proven.pop() if len(proven) == 1 else None


def numbers_or_text(column: pd.Series, decimal: str | None, separator: str) -> pd.Series:
    """A column of raw cells as numbers when all are numbers, else as tidy text.

    `decimal` is the file's decimal mark, which settles a column of values such as 1.234.
    """
    codes, distinct = pd.factorize(column.to_numpy())
    # An empty cell has the code -1, which is the last of these.
    cells = [tidy(str(cell)) for cell in distinct.tolist()] + [""] * bool((codes < 0).any())
    if (decimal, separator) == (".", ";") and any(c.isdecimal() and len(c) == 3 for c in cells):
        decimal = None  # 597 beside 1.334, between semicolons, looks like thousands after all.
    values = None
    if not any(map((_NOT_WHOLE_ID if is_id(column.name) else _CODE).fullmatch, cells)):
        values = _parse_numbers(cells, decimal, column.name)
    if values is None:
        values = np.array([cell or None for cell in cells], dtype=object)
    return pd.Series(values, name=column.name).take(codes).set_axis(column.index)


def as_numbers(column: pd.Series) -> NDArray[np.float64]:
    """The column as floats, NaN where missing; an error names a cell that is no number."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    codes, distinct = pd.factorize(column)
    cells = [str(cell) for cell in distinct.tolist()]
    values = _parse_numbers(cells, None, column.name)
    if values is None:
        words = [cell for cell in cells if not is_missing(cell) and not decimal_marks(cell)]
        cause = f"holds {words[0]!r}" if words else "mixes decimal points and decimal commas"
        raise ValueError(f"column {column.name!r} must hold numbers, but {cause}")
    return np.append(values.astype(np.float64), np.nan)[codes]


def mostly_numbers(column: pd.Series) -> bool:
    """Whether a column is meant as numbers, even if some of its cells are mistyped."""
    if pd.api.types.is_numeric_dtype(column):
        return True
    counts = column.value_counts().head(1000)
    numbers = counts[[bool(decimal_marks(str(cell))) for cell in counts.index]]
    return bool(2 * len(numbers) > len(counts) or 2 * numbers.sum() > counts.sum())


def _parse_numbers(cells: list[str], decimal: str | None, name: object) -> np.ndarray | None:
    """Integers or floats for the cells, or None unless one spelling of numbers fits them all."""
    present = [not is_missing(cell) for cell in cells]
    texts = [_plain(cell) for cell, there in zip(cells, present, strict=True) if there]
    fitting = [mark for mark, number in _NUMBER.items() if all(map(number.fullmatch, texts))]
    if not fitting:
        return None
    marked = next((text for text in texts if "." in text or "," in text), None)
    if len(fitting) == 2 and marked is not None:
        if decimal is None:
            raise ValueError(
                f"{marked!r} in column {name!r} may have a decimal mark or a thousands separator; "
                "save the file with decimal points and commas between the columns"
            )
        fitting = [decimal]
    texts = [text.translate(_TO_PLAIN[fitting[0]]) for text in texts]
    if all(present) and all(text.lstrip("+-").isdigit() and len(text) < 19 for text in texts):
        return np.array([int(text) for text in texts], dtype=np.int64)
    values = np.full(len(cells), np.nan)
    values[present] = [float(text) for text in texts]
    return values
