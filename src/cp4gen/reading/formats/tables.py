"""Users' tables as flat pandas frames: CSV, Parquet, xlsx, and frames of any library."""

from collections.abc import Collection, Sequence
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from zipfile import ZipFile

import pandas as pd

from cp4gen.core.extras import require
from cp4gen.core.limits import check_values
from cp4gen.core.schema import VALUE, VARIABLE
from cp4gen.core.text import listed
from cp4gen.reading.cells import numbers_or_text, tidy
from cp4gen.reading.formats.kinds import check_bytes, format_of, naming, undamaged
from cp4gen.reading.formats.text import read_bytes, read_text
from cp4gen.reading.labels import index_columns
from cp4gen.reading.names import find_name


def read_table(
    path: str | PathLike[str], as_typed: Collection[str] = (), sheets: Sequence[str] = ()
) -> pd.DataFrame:
    """Read a CSV, TSV, Parquet or xlsx table as people save it.

    The separator, the decimal mark and the header row are found from the first lines. Titles,
    closing notes and totals, empty rows and nameless empty columns are left out, and a row of
    units goes to `attrs[UNITS]`. Columns of numbers are numeric, with NaN for empty cells and
    words such as NA. Any other column is text, and so are codes such as "05" and the columns in
    `as_typed`; dates stay text until `parse_dates`. A column with no name is called
    "Unnamed: <position>", as in pandas. A workbook gives the one of `sheets` that it has.
    """
    path = Path(path)
    with naming(path):
        kind = format_of(path)
        if kind == "parquet":
            table = _read_parquet(path, as_typed)
        else:
            content = _sheet_as_text(path, sheets) if kind == "xlsx" else read_bytes(path)
            table = read_text(content, path, as_typed)
        if table.empty:
            raise ValueError("the table has no data rows")
    return table


def _read_parquet(path: Path, as_typed: Collection[str]) -> pd.DataFrame:
    require("pyarrow", "files")
    from pyarrow import parquet

    with undamaged("Parquet"):
        header = parquet.read_metadata(path)
    check_values(header.num_rows * header.num_columns, "the table")
    with undamaged("Parquet"), parquet.ParquetFile(path) as file:
        # As floats, long whole numbers beside a blank would lose their last digits.
        table = file.read().to_pandas(integer_object_nulls=bool(as_typed), date_as_object=False)
    table = table.reset_index(drop=not any(table.index.names))
    return table.rename(columns=lambda name: tidy(str(name)))


def _sheet_as_text(path: Path, wanted: Sequence[str]) -> bytes:
    """A workbook's sheet of numbers, as CSV, since people lay the two out alike."""
    require("python_calamine", "files")
    with ZipFile(path) as archive:
        check_bytes(sum(entry.file_size for entry in archive.infolist()), "once unpacked, the file")
    with undamaged("xlsx"):
        book = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    names = [name for name in book if find_name(name, wanted)] or list(book)
    filled = [n for n in names if any(isinstance(c, int | float) for c in book[n].to_numpy().flat)]
    if len(filled) > 1:
        raise ValueError(
            f"the sheets {listed(filled)} all hold numbers; save one as a file of its own, or for "
            f'ensembles pick it with `select={{"sheet": "{filled[0]}"}}`'
        )
    return book[(filled or names)[0]].to_csv(header=False, index=False).encode()


def partition_labels(path: Path) -> dict[str, Any]:
    """The columns that a partitioned table keeps in the names of its folders, as `target=a`."""
    labels = {}
    for folder in path.absolute().parents:
        name, equals, text = map(unquote, folder.name.partition("="))
        if not (name and equals):
            break
        cell = pd.Series([None if text == "__HIVE_DEFAULT_PARTITION__" else text], dtype=object)
        labels[name] = numbers_or_text(cell.rename(name), ".", ",").iloc[0]
    return labels


def as_table(data: pd.DataFrame | pd.Series) -> pd.DataFrame:
    """A pandas object as a flat table; its index, with or without a name, becomes columns."""
    if isinstance(data, pd.DataFrame) and data.columns.nlevels > 1:
        levels = [str(name or VARIABLE) for name in data.columns.names]
        data = data.rename_axis(columns=levels).stack(levels, future_stack=True)
    if isinstance(data, pd.Series):
        unnamed = data.name is None or data.name in data.index.names
        data = data.to_frame(VALUE if unnamed else data.name)
    data = data.rename(columns=str)
    if not data.columns.is_unique:
        raise ValueError(f"two columns are named {data.columns[data.columns.duplicated()][0]!r}")
    index = index_columns(data.index, "Unnamed: 0.0").drop(columns=data.columns, errors="ignore")
    table = pd.concat([index, data.reset_index(drop=True)], axis=1)
    arrow = [name for name, kind in table.dtypes.items() if isinstance(kind, pd.ArrowDtype)]
    return table.assign(**{str(name): _from_arrow(table[name]) for name in arrow})


def _from_arrow(column: pd.Series) -> pd.Series:
    import pyarrow

    return pyarrow.array(column).to_pandas(date_as_object=False)
