"""The one reader of users' CSV, TSV and Parquet tables."""

from __future__ import annotations

import csv
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import pandas as pd

from cp4gen.core.extras import require
from cp4gen.core.limits import MAX_FILE_BYTES, MAX_VALUES
from cp4gen.reading.cells import MISSING_WORDS, decimal_marks, numbers_or_text, tidy
from cp4gen.reading.table_layout import Layout, find_layout, split_rows

NETCDF_MARKS = (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF")

_SAMPLE_CHARACTERS = 1 << 15
_SAMPLE_LINES = 60
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put a file's name before the errors raised inside, and keep them to one line."""
    try:
        yield
    except ValueError as error:
        message = " ".join(str(error).split())
        prefix = "" if message.startswith(f"{source}: ") else f"{source}: "
        raise ValueError(prefix + message) from None


def first_bytes(path: Path) -> bytes:
    """The bytes that tell a file's format. Only NetCDF, read in parts, may pass the size limit."""
    with path.open("rb") as file:
        start = file.read(8)
    if path.stat().st_size > MAX_FILE_BYTES and not start.startswith(NETCDF_MARKS):
        raise ValueError(f"the file is larger than the limit of {MAX_FILE_BYTES:,} bytes")
    return start


def check_values(count: int, what: str) -> None:
    """Refuse to load `count` values when that is past the limit."""
    if count > MAX_VALUES:
        raise ValueError(f"{what} has {count:,} values; the limit is {MAX_VALUES:,}")


def read_table(path: str | PathLike[str]) -> pd.DataFrame:
    """Read a CSV, TSV or Parquet table as people save it.

    The separator, the decimal mark and the header row are found from the first lines. Titles, a
    row of units, closing notes and totals, empty rows and nameless empty columns are left out.
    Columns of numbers are numeric, with NaN for empty cells and words such as NA. Any other
    column is text, and so are codes such as "05"; dates stay text until `parse_dates`.
    A column with no name is called "Unnamed: <position>", as in pandas.
    """
    path = Path(path)
    with naming(path):
        parquet = first_bytes(path).startswith(b"PAR1") or path.suffix.lower() == ".parquet"
        table = _read_parquet(path) if parquet else _read_text(path)
        if table.empty:
            raise ValueError("the table has no data rows")
    return table


@contextmanager
def _whole_parquet(arrow_error: type[Exception]) -> Iterator[None]:
    try:
        yield
    except (arrow_error, OSError, ValueError, KeyError) as error:
        raise ValueError(f"not a complete Parquet file ({error})") from None


def _read_parquet(path: Path) -> pd.DataFrame:
    require("pyarrow", "files")
    import pyarrow
    import pyarrow.parquet

    with _whole_parquet(pyarrow.ArrowException):
        metadata = pyarrow.parquet.read_metadata(path)
    check_values(metadata.num_rows * metadata.num_columns, "the table")
    with _whole_parquet(pyarrow.ArrowException):
        table: pd.DataFrame = pyarrow.parquet.read_table(path).to_pandas(date_as_object=False)
    table = table.reset_index(drop=not any(table.index.names))
    return table.rename(columns=lambda name: tidy(str(name)))


def _read_text(path: Path) -> pd.DataFrame:
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = [file.readline() for _ in range(_SAMPLE_LINES)]
            layout = find_layout(
                [line for line in lines if line] + file.readlines(_SAMPLE_CHARACTERS)
            )
        _check_size(path, layout)
        _check_last_line(path, layout)
        floats = _float_columns(layout)
        table = _read_cells(path, layout, floats)
        if mistyped := {position for position in floats if table[position].dtype.kind != "f"}:
            table = _read_cells(path, layout, floats - mistyped)
    except UnicodeDecodeError:
        raise ValueError('not a table in UTF-8 text; save it as "CSV UTF-8"') from None
    except (csv.Error, pd.errors.ParserError) as error:
        raise ValueError(f"not a well-formed table ({str(error).split('C error: ')[-1]})") from None
    names = [name or f"Unnamed: {position}" for position, name in enumerate(layout.names)]
    table = _without_footer(table.set_axis(names, axis=1).dropna(how="all"), path)
    decimal, separator = layout.decimal, layout.separator
    columns = {
        name: column if column.dtype.kind == "f" else numbers_or_text(column, decimal, separator)
        for name, column in table.items()
    }
    table = pd.DataFrame(columns).dropna(how="all").reset_index(drop=True)
    nameless = [name for name, given in zip(names, layout.names, strict=True) if not given]
    return table.drop(columns=[name for name in nameless if table[name].isna().all()])


def _float_columns(layout: Layout) -> set[int]:
    """The columns that start with plain fractions, which pandas can parse at full speed."""
    return {
        position
        for row in layout.sample[:20]
        for position, cell in enumerate(row)
        if decimal_marks(cell) == {layout.decimal}
    }


def _read_cells(path: Path, layout: Layout, floats: set[int]) -> pd.DataFrame:
    """The `floats` columns as numbers where every cell is one; all the others as raw text."""
    width = max(map(len, [layout.names, *layout.sample]))
    words = sorted({spell(word) for word in MISSING_WORDS for spell in (str.upper, str.lower)})
    missing: dict = {p: [*words, "NaN"] if p in floats else [""] for p in range(width)}
    with path.open(encoding="utf-8-sig") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        table = pd.read_csv(
            file,
            sep=r"\s+" if layout.separator == " " else layout.separator,
            decimal=layout.decimal or ".",
            skiprows=layout.skip,
            names=range(width),
            dtype={position: object for position in range(width) if position not in floats},
            na_values=missing,
            keep_default_na=False,
            skipinitialspace=True,
        )
    if table.iloc[:, len(layout.names) :].notna().any(axis=None):
        raise ValueError(f"some rows have more cells than the header's {len(layout.names)}")
    return table.iloc[:, : len(layout.names)]


def _check_size(path: Path, layout: Layout) -> None:
    """Count the cells of a file that is large enough to hold too many."""
    if path.stat().st_size > MAX_VALUES:
        with path.open("rb") as file:
            lines = sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 24), b""))
        check_values((lines - layout.skip) * len(layout.names), "the table")


def _check_last_line(path: Path, layout: Layout) -> None:
    """A file that stops in the middle of a row was cut short."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - (1 << 20)))
        ending = file.read()
    last = ending.splitlines()[-1]
    if ending.endswith(last) and last.strip() and last.count(b'"') % 2 == 0:
        cells = split_rows([last.decode("utf-8-sig", "replace")], layout.separator)[0]
        if len(cells) < len(layout.names):
            raise ValueError(
                f"the last line has {len(cells)} of {len(layout.names)} cells; is it cut short?"
            )


def _without_footer(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Drop closing notes and totals."""
    while len(table) > 1 and (word := _footer_word(table)):
        warnings.warn(f"{path}: left out the closing row {word!r}", stacklevel=4)
        table = table.iloc[:-1]
    return table


def _footer_word(table: pd.DataFrame) -> str | None:
    """What marks the last row as no data: "Total", or lone text, found in no other row."""
    cells = table.iloc[-1].dropna()
    lone = len(cells) == 1 and table.shape[1] > 2
    for name, cell in cells.items():
        marked = isinstance(cell, str) and (
            _TOTAL.fullmatch(cell.strip()) or (lone and not cell[0].isdigit())
        )
        if marked and (table[name] == cell).sum() == 1:
            return cell
    return None
