"""Which format a source has, by its first bytes and not by its name."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import ZipFile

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


def title(sources: Sequence[Any]) -> str:
    """How a message names sources."""
    first = sources[0] if isinstance(sources[0], str | Path) else f"the {type(sources[0]).__name__}"
    return f"{first}" + f" and {len(sources) - 1} more" * (len(sources) > 1)


@contextmanager
def naming(*sources: object) -> Iterator[None]:
    """Put the name of files before the errors raised inside, and keep those to one line."""
    try:
        yield
    except ValueError as error:
        prefix = f"{title(sources)}: " * isinstance(sources[0], str | Path)
        raise ValueError(prefix + " ".join(str(error).split()).removeprefix(prefix)) from None


@contextmanager
def undamaged(kind: str) -> Iterator[None]:
    """Around a library's reading of a file: each of them has errors of its own for damage."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        cause = str(getattr(error, "strerror", None) or error).split(". ")[0]
        raise ValueError(f"not a complete {kind} file ({cause})") from None


def check_bytes(size: int, what: str = "the file") -> None:
    if size > MAX_FILE_BYTES:
        raise ValueError(f"{what} is larger than the limit of {MAX_FILE_BYTES:,} bytes")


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
        if found not in GRIDS:
            check_bytes(source.stat().st_size)
        if found:
            return "xlsx" if start.startswith(b"PK") and _is_workbook(source) else found
        suffix = source.suffix.lower()
        if suffix in _FORMATS["grib"][1]:
            return "grib"  # A bulletin's heading may stand before its first message.
        if suffix in SUFFIXES and suffix not in _FORMATS["text"][1]:
            raise ValueError(f"the content is not that of a {suffix} file")
    return "text"


def _is_workbook(path: Path) -> bool:
    with undamaged("npz or xlsx"), ZipFile(path) as archive:
        return "xl/workbook.xml" in archive.namelist()
