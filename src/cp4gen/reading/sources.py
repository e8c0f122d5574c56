"""Whatever the user names as a source, as a list of files and objects; and their contents."""

from __future__ import annotations

import glob
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from cp4gen.core.checks import is_labelled, with_pandas_frame
from cp4gen.core.schema import VARIABLE
from cp4gen.reading.fields import Contents, Field, concatenate
from cp4gen.reading.formats.batches import read_tables
from cp4gen.reading.formats.columns import table_choices, table_contents, table_observations
from cp4gen.reading.formats.grids import dataset_choices, dataset_contents, dataset_observations
from cp4gen.reading.formats.hubverse import MODEL_OUTPUT, TARGET_DATA, TRUTHS, table_path
from cp4gen.reading.formats.kinds import GRIDS, SUFFIXES, format_of, is_zarr, naming
from cp4gen.reading.formats.stores import open_store
from cp4gen.reading.labels import check_selected, select_rows
from cp4gen.reading.names import UNITS, Request, find_name
from cp4gen.reading.settling import settled_forecasts, settled_observations

_OBSERVED_FILE = re.compile(
    r"(?<![a-z])(?:obs|observed|observations?|truth|oracle)(?![a-z])|^target-|^time-series\b"
)
Choices = list[dict[str, pd.Series]]


def list_sources(sources: Any) -> list[Any]:
    """Paths and objects, with folders and patterns expanded and no file twice."""
    if sources is None:
        return []
    if isinstance(sources, (str, PathLike)):
        path = Path(sources).expanduser()
        found = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
        if not found:
            raise FileNotFoundError(f"{path}: there is no such file")
        files = [f for path in found for f in (_in_folder(path) if _is_folder(path) else [path])]
        if not files:
            raise FileNotFoundError(f"{path}: the folder has no {', '.join(SUFFIXES)} file")
        return _in_numeric_order(files)
    if is_labelled(sources := with_pandas_frame(sources)):
        return [sources]
    if hasattr(sources, "shape") or not hasattr(sources, "__iter__"):
        raise ValueError(
            f"expected paths, or pandas or xarray objects, not {type(sources).__name__}; "
            "plain arrays go to the predictor directly"
        )
    found = [source for item in sources for source in list_sources(item)]
    return _in_numeric_order(list({_identity(source): source for source in found}.values()))


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not is_zarr(path)


def _in_folder(folder: Path) -> list[Path]:
    """A folder's files, with those of its partitions; or else those of the folders in it."""
    if (folder / MODEL_OUTPUT).is_dir():
        parts = (folder / name for name in (MODEL_OUTPUT, TARGET_DATA))
        return [file for part in parts if part.is_dir() for file in _in_folder(part)]
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))
    folders = list(filter(_is_folder, entries))
    files = [
        p for p in entries if p not in folders and (p.name.lower().endswith(SUFFIXES) or p.is_dir())
    ]
    if not all(map(_is_truth, files)):
        folders = [path for path in folders if "=" in path.name or path.name in TRUTHS]
    return files + [file for path in folders if not path.is_symlink() for file in _in_folder(path)]


def _in_numeric_order(sources: list[Any]) -> list[Any]:
    """A shell lists part10 before part2, which matters when cases have no labels."""
    if not all(isinstance(source, Path) for source in sources):
        return sources
    if len({re.sub(r"\d+", "0", str(path)) for path in sources}) > 1:
        return sources
    return sorted(sources, key=lambda path: list(map(int, re.findall(r"\d+", str(path)))))


def _identity(source: Any) -> object:
    """Equal for two names of one file."""
    return source.resolve() if isinstance(source, Path) else id(source)


def _is_hub_truth(source: Any) -> bool:
    table = table_path(source).absolute() if isinstance(source, Path) else Path()
    return table.parent.name == TARGET_DATA or table.name.partition(".")[0] in TRUTHS


def _is_truth(source: Any) -> bool:
    table = table_path(source).absolute() if isinstance(source, Path) else Path()
    is_model = table.parent.parent.name == MODEL_OUTPUT  # A model may be called "oracle".
    return _is_hub_truth(source) or (
        not is_model and bool(_OBSERVED_FILE.search(table.stem.lower()))
    )


def forecasts_and_truths(sources: Any, observations: Any) -> tuple[list[Any], list[Any]]:
    """The sources of forecasts, and those of observations: as named, or else found among them."""
    forecasts, truths = list_sources(sources), list_sources(observations)
    if not forecasts:
        raise ValueError("no forecasts were given")
    # A pattern or a folder of forecasts often takes in the observations' files too.
    given = set(map(_identity, truths))
    rest = [source for source in forecasts if _identity(source) not in given] or forecasts
    if truths:
        return [source for source in rest if not _is_hub_truth(source)] or rest, _one_kind(truths)
    forecasts = [source for source in rest if not _is_truth(source)] or rest
    truths = [source for source in rest if _is_truth(source)] if len(forecasts) < len(rest) else []
    if not truths and isinstance(forecasts[0], Path):
        hubs = [p.parent for p in forecasts[0].absolute().parents if p.name == MODEL_OUTPUT]
        truths = (
            _in_folder(hubs[0] / TARGET_DATA) if hubs and (hubs[0] / TARGET_DATA).is_dir() else []
        )
    return forecasts, _one_kind(truths)


def _one_kind(truths: list[Any]) -> list[Any]:
    """A hub keeps its truth in several forms."""
    for kind in TRUTHS:
        if found := [
            s for s in truths if isinstance(s, Path) and table_path(s).name.startswith(kind)
        ]:
            return found
    return truths


def title(sources: Sequence[Any]) -> str:
    """How a message names sources."""
    first = str(sources[0]) if isinstance(sources[0], Path) else f"the {type(sources[0]).__name__}"
    return first if len(sources) == 1 else f"{first} and {len(sources) - 1} more"


@contextmanager
def _named(sources: Sequence[Any]) -> Iterator[None]:
    with naming(title(sources)) if isinstance(sources[0], Path) else nullcontext():
        yield


def _read_each(sources: Sequence[Any], request: Request, read: Callable[[Any], None]) -> None:
    """Call `read` on each table, and on each store while it is open."""
    kinds = [format_of(source) for source in sources]
    if "arrays" in kinds:
        path = sources[kinds.index("arrays")]
        raise ValueError(f"{path}: npz and npy files cannot be joined to sources in another format")
    tables = [source for source, kind in zip(sources, kinds, strict=True) if kind not in GRIDS]
    for batch, table in read_tables(tables, request):
        try:
            with _named(batch):
                read(table)
        except ValueError as error:
            _name_the_file(batch, request, read, str(error).removeprefix(f"{title(batch)}: "))
            raise
    for source in (source for source, kind in zip(sources, kinds, strict=True) if kind in GRIDS):
        with _named([source]), open_store(source) as store:
            read(store)


def _name_the_file(batch: list[Any], request: Request, read: Callable, fault: str) -> None:
    """If one of the tables that were read together has the same fault alone, raise it there."""
    for source in batch if len(batch) > 1 else ():
        try:
            read(read_tables([source], request)[0][1])
        except ValueError as error:
            if " ".join(str(error).split()) == fault:
                raise ValueError(f"{title([source])}: {fault}") from None


def read_forecasts(sources: Sequence[Any], request: Request, with_observed: bool) -> Contents:
    """The contents of tables and grids, joined and settled."""
    parts: list[Contents] = []
    choices: Choices = []

    def read(data: Any) -> None:
        if isinstance(data, pd.DataFrame):
            if _is_selected(data, request, choices):
                parts.append(table_contents(data, request, with_observed))
            return
        group, variables = data.forecasts(request)
        own, seen = replace(request, variable=tuple(variables)), data.observations(besides=group)
        if _is_selected(data.groups[group], own, choices):
            part = dataset_contents(data.groups[group], own, with_observed and seen is None)
            if with_observed and seen is not None:
                part = replace(part, observed=dataset_observations(seen, part.forecast, own))
            notes = (f"The group {group!r} was read.",) if group else ()
            parts.append(replace(part, forecast=replace(part.forecast, notes=notes)))

    _read_each(sources, request, read)
    with _named(sources):
        _check_choices(choices, request)
        if not parts:
            raise ValueError("`select` leaves no forecasts")
        observed = [part.observed for part in parts if part.observed is not None]
        confidence = [part.confidence for part in parts if part.confidence is not None]
        contents = Contents(
            concatenate([part.forecast for part in parts]),
            concatenate(observed) if observed else None,
            concatenate(confidence) if len(confidence) == len(parts) else None,
            tuple(n for n in request.select if n != "sheet" and not any(n in c for c in choices)),
        )
        return settled_forecasts(contents, request)


def _is_selected(data: Any, request: Request, choices: Choices) -> bool:
    """Whether a source has one of the labels for each name in `select`, which are noted."""
    read = table_choices if isinstance(data, pd.DataFrame) else dataset_choices
    labels = {name: column for name in request.select if (column := read(data, name)) is not None}
    choices.append(labels)
    return all(select_rows(labels[name], request.select[name]).any() for name in labels)


def _check_choices(choices: Choices, request: Request) -> None:
    """Every selected label must be in one source or another."""
    for name, wanted in request.select.items():
        if labels := [part[name] for part in choices if name in part]:
            check_selected(pd.concat(labels, ignore_index=True), wanted)


def read_observations(sources: Sequence[Any], forecast: Field, request: Request) -> Field:
    """The observations in sources of their own, joined and settled."""
    parts: list[Field] = []
    choices: Choices = []
    select = {n: labels for n, labels in request.select.items() if not find_name(n, forecast.keys)}
    own = forecast.request_for_observations(replace(request, select=select))

    def read(data: Any) -> None:
        is_table = isinstance(data, pd.DataFrame)
        data = data if is_table else data.observations()
        _is_selected(data, own, choices)
        parts.append(
            (table_observations if is_table else dataset_observations)(data, forecast, request)
        )

    _read_each(sources, request, read)
    with _named(sources):
        _check_choices(choices, own)
        return settled_observations(concatenate(parts), request)


def label_names(*fields: Field | None) -> list[str]:
    """The labels that a user could name."""
    names = (str(name) for field in fields if field for name in field.keys)
    return [name for name in dict.fromkeys(names) if name not in (VARIABLE, UNITS)]
