"""Which format a source has, by its first bytes and not by its name."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from cp4gen.core.limits import MAX_FILE_BYTES

GRIDS = ("netcdf", "grib", "zarr", "xarray")

_FORMATS = {
    "arrays": ((b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06"), (".npz", ".npy")),
    "netcdf": ((b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF"), (".nc", ".nc4", ".cdf")),
    "grib": ((b"GRIB",), (".grib", ".grib1", ".grib2", ".grb", ".grb2")),
    "parquet": ((b"PAR1",), (".parquet",)),
    "xlsx": ((), (".xlsx",)),
    "text": ((), (".csv", ".tsv", ".csv.gz", ".tsv.gz")),
}
SUFFIXES = tuple(suffix for _, known in _FORMATS.values() for suffix in known)


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put a file's name before the errors raised inside, and keep them to one line."""
    try:
        yield
    except ValueError as error:
        message = " ".join(str(error).split())
        prefix = "" if message.startswith(f"{source}: ") else f"{source}: "
        raise ValueError(prefix + message) from None


def is_zarr(path: Path) -> bool:
    return path.is_dir() and any((path / n).is_file() for n in ("zarr.json", ".zgroup"))


def format_of(source: Any) -> str:
    """One of "arrays", "netcdf", "grib", "zarr", "parquet", "xlsx" and "text" for a path.

    An object in memory is "frame" or "xarray".
    """
    if not isinstance(source, Path):
        return "frame" if hasattr(source, "iloc") else "xarray"
    if is_zarr(source):
        return "zarr"
    with naming(source):
        with source.open("rb") as file:
            start = file.read(8)
        found = next((name for name, (marks, _) in _FORMATS.items() if start.startswith(marks)), "")
        if source.stat().st_size > MAX_FILE_BYTES and found not in GRIDS:
            raise ValueError(f"the file is larger than the limit of {MAX_FILE_BYTES:,} bytes")
        if found:
            return "xlsx" if start.startswith(b"PK") and _is_workbook(source) else found
        suffix = source.suffix.lower()
        if suffix in _FORMATS["grib"][1]:
            return "grib"  # A bulletin's heading may stand before its first message.
        if suffix in SUFFIXES and suffix not in _FORMATS["text"][1]:
            raise ValueError(f"the content is not that of a {suffix} file")
    return "text"


def _is_workbook(path: Path) -> bool:
    try:
        with ZipFile(path) as archive:
            return "xl/workbook.xml" in archive.namelist()
    except BadZipFile:
        return path.suffix.lower() == ".xlsx"
