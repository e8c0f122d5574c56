"""An output replaces only a file of the kind that is being written, or an empty one."""

import csv
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cp4gen.files.archive import archive_kind
from cp4gen.files.atomic import PathLike

_START_BYTES = 1 << 20
FORECAST_FORMAT = "cp4gen forecast, version 1"
_REPORT = re.compile(
    r'<!doctype html><html lang="en"><head><meta charset="utf-8">.*<title>[^<]*coverage', re.DOTALL
)


def _start(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(_START_BYTES).decode("utf-8-sig", "replace")


def _header(path: Path) -> list[str]:
    return next(csv.reader(_start(path).splitlines()[:1]), [])


def _holds_sets(path: Path) -> bool:
    """Hubverse rows do not count: they look like the forecasts that they were made from."""
    if path.is_dir():
        headers = (path / name for name in ("zarr.json", ".zattrs"))
        return any(FORECAST_FORMAT in _start(each) for each in headers if each.is_file())
    if path.suffix.lower() in (".nc", ".parquet"):
        with path.open("rb") as file:  # NetCDF has its attributes first, and Parquet last.
            start = file.read(_START_BYTES)
            file.seek(max(path.stat().st_size - _START_BYTES, 0))
            return FORECAST_FORMAT.encode() in start + file.read()
    if re.match(r'\s*\{\s*"format": "cp4gen regions"', _start(path)):
        return True
    header = _header(path)
    if ",lower,median,upper," in f"{','.join(header)},":
        return True
    return {"volume", "complexity"} <= set(header) and any(n.endswith(" lower") for n in header)


def _holds_summary(path: Path) -> bool:
    """A table of results as CSV, Markdown or LaTeX has these among its first words."""
    words = set(re.findall(r"[a-z]+", " ".join(_start(path).lower().splitlines()[:3])))
    return {"dataset", "method", "coverage", "volume", "selected"} <= words


# For each kind of output, whether a file is one.
KINDS: dict[str, Callable[[Path], bool]] = {
    "predictor": lambda path: archive_kind(path) in ("predictor", "regressor"),
    "file of sets": _holds_sets,
    "table of class sets": lambda path: {"set", "size"} <= {n.rstrip("_") for n in _header(path)},
    "table of results": _holds_summary,
    "report": lambda path: _REPORT.match(_start(path)) is not None,
}


def refuse_replacing(path: PathLike | None, kind: str, force: bool = False) -> None:
    """Raise if writing to `path` would destroy anything but an earlier output of this kind.

    The shell turns `-o y*.npz` into `-o y2021.npz y2022.npz`, and the first of those is data.
    """
    if path is not None and Path(path).is_dir() and Path(path).suffix.lower() == ".zarr":
        if not any(Path(path).iterdir()):
            return
        if not any((Path(path) / name).is_file() for name in ("zarr.json", ".zgroup")):
            raise ValueError(f"{path} is a folder, and no Zarr store; choose another name")
    elif path is None or not Path(path).is_file() or not Path(path).stat().st_size:
        return
    if force:
        return
    with suppress(ValueError, csv.Error):
        if KINDS[kind](Path(path)):
            return
    raise ValueError(
        f"{path} is there already, and is no {kind} that cp4gen wrote; choose another name, or "
        "replace it with `force=True`"
    )
