"""Open whatever the user names as a source: files of any format, folders, objects in memory."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from cp4gen.core.checks import is_labelled
from cp4gen.reading.fields import Contents, Field, concatenate, for_observations
from cp4gen.reading.labels import check_selected, select_rows
from cp4gen.reading.names import Request, find_name
from cp4gen.reading.netcdf_fields import (
    as_dataset,
    dataset_choices,
    dataset_contents,
    dataset_observations,
    open_netcdf,
)
from cp4gen.reading.table_fields import as_table, table_choices, table_contents, table_observations
from cp4gen.reading.tables import NETCDF_MARKS, first_bytes, naming, read_table

_FORMATS = {
    "arrays": ((b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06"), (".npz", ".npy")),
    "netcdf": (NETCDF_MARKS, (".nc", ".nc4", ".cdf")),
    "table": ((b"PAR1",), (".csv", ".tsv", ".parquet")),
}
_OBSERVED_FILE = re.compile(
    r"(?<![a-z])(?:obs|observed|observations?|truth|oracle)(?![a-z])|^target-"
)


def list_sources(sources: Any) -> list[Any]:
    """Paths and objects, with folders and patterns expanded and no file twice."""
    if sources is None:
        return []
    if isinstance(sources, (str, PathLike)):
        return _in_numeric_order(_expand(Path(sources).expanduser()))
    if is_labelled(sources):
        return [sources]
    if hasattr(sources, "shape") or not hasattr(sources, "__iter__"):
        raise ValueError(
            f"expected paths, or pandas or xarray objects, not {type(sources).__name__}; "
            "plain arrays go to the predictor directly"
        )
    found = [source for item in sources for source in list_sources(item)]
    return _in_numeric_order(list({identity(source): source for source in found}.values()))


def _in_numeric_order(sources: list[Any]) -> list[Any]:
    """A shell lists part10 before part2, which matters when cases have no labels."""
    if not all(isinstance(source, Path) for source in sources):
        return sources
    if len({re.sub(r"\d+", "0", str(path)) for path in sources}) > 1:
        return sources
    return sorted(sources, key=lambda path: list(map(int, re.findall(r"\d+", str(path)))))


def identity(source: Any) -> object:
    """Equal for two names of one file."""
    return source.resolve() if isinstance(source, Path) else id(source)


def _expand(path: Path) -> list[Path]:
    if path.is_dir():
        suffixes = [suffix for _, known in _FORMATS.values() for suffix in known]
        files = [file for file in path.iterdir() if file.suffix.lower() in suffixes]
        files = sorted(file for file in files if not file.name.startswith("."))
        if not files:
            raise FileNotFoundError(f"{path}: the folder has no {', '.join(suffixes)} file")
        return files
    files = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
    if not files:
        raise FileNotFoundError(f"{path}: there is no such file")
    return files


def format_of(source: Any) -> str:
    """One of "arrays", "netcdf" and "table", by a file's first bytes and not by its name."""
    if not isinstance(source, Path):
        return "netcdf" if hasattr(source, "coords") else "table"
    with naming(source):
        start = first_bytes(source)
        for name, (marks, _) in _FORMATS.items():
            if start.startswith(marks):
                return name
        if start.startswith(b"GRIB"):
            raise ValueError("GRIB is not read; convert it to NetCDF")
        if start.startswith(b"\x1f\x8b"):
            raise ValueError("the file is compressed with gzip; unpack it")
        if source.suffix.lower() in _FORMATS["arrays"][1] + _FORMATS["netcdf"][1]:
            raise ValueError(f"the content is not that of a {source.suffix} file")
    return "table"


def split_off_observations(sources: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """Forecasts, and the files that their names call observations, as in a whole folder."""
    named = [isinstance(s, Path) and bool(_OBSERVED_FILE.search(s.stem.lower())) for s in sources]
    if all(named):
        return list(sources), []
    return (
        [source for source, seen in zip(sources, named, strict=True) if not seen],
        [source for source, seen in zip(sources, named, strict=True) if seen],
    )


@contextmanager
def _opened(source: Any) -> Iterator[Any]:
    """A flat table or a dataset. Errors raised while it is open name the file."""
    kind = format_of(source)
    if not isinstance(source, Path):
        yield as_table(source) if kind == "table" else as_dataset(source)
        return
    with naming(source):
        if kind == "arrays":
            raise ValueError("npz and npy files cannot be joined to forecasts in another format")
        if kind == "table":
            yield read_table(source)
        else:
            with open_netcdf(source, first_bytes(source)) as dataset:
                yield dataset


def read_forecasts(sources: Sequence[Any], request: Request, with_observed: bool) -> Contents:
    """The contents of tables and labelled arrays, joined."""
    parts, choices = [], []
    for source in sources:
        with _opened(source) as data:
            choices.append(_choices(data, request))
            if all(
                select_rows(choices[-1][name], request.select[name]).any() for name in choices[-1]
            ):
                read = table_contents if isinstance(data, pd.DataFrame) else dataset_contents
                parts.append(read(data, request, with_observed))
    _check_choices(choices, request)
    if not parts:
        raise ValueError("--select leaves no forecasts")
    observed = [part.observed for part in parts if part.observed is not None]
    confidence = [part.confidence for part in parts if part.confidence is not None]
    return Contents(
        concatenate([part.forecast for part in parts]),
        concatenate(observed) if observed else None,
        concatenate(confidence) if len(confidence) == len(parts) else None,
        tuple(name for name in request.select if not any(name in part for part in choices)),
    )


def _choices(data: Any, request: Request) -> dict[str, pd.Series]:
    """The labels that a source has for each name in `select`."""
    read = table_choices if isinstance(data, pd.DataFrame) else dataset_choices
    labels = {name: read(data, name) for name in request.select}
    return {name: column for name, column in labels.items() if column is not None}


def _check_choices(choices: list[dict[str, pd.Series]], request: Request) -> None:
    """Every selected label must be in one source or another."""
    for name, wanted in request.select.items():
        if labels := [part[name] for part in choices if name in part]:
            check_selected(pd.concat(labels, ignore_index=True), wanted)


def read_observations(sources: Sequence[Any], forecast: Field, request: Request) -> Field:
    """The observations in sources of their own, joined."""
    request, parts, choices = for_observations(request, forecast), [], []
    for source in sources:
        with _opened(source) as data:
            read = table_observations if isinstance(data, pd.DataFrame) else dataset_observations
            choices.append(_choices(data, request))
            parts.append(read(data, forecast, request))
    own = {name: v for name, v in request.select.items() if not find_name(name, forecast.keys)}
    _check_choices(choices, replace(request, select=own))
    return concatenate(parts)
