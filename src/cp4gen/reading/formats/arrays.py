"""npy and npz files, whose arrays are already laid out by case."""

from __future__ import annotations

import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
import pandas as pd

from cp4gen.core.cases import Cases
from cp4gen.core.limits import check_shape, check_values
from cp4gen.core.schema import Schema
from cp4gen.core.text import listed, name_key
from cp4gen.reading.labels import clean_labels, label_arrays
from cp4gen.reading.missing import fill_values
from cp4gen.reading.names import (
    PLACE_ROLES,
    TIME_ROLES,
    Request,
    find_name,
    is_observed,
    is_truth,
    quantity,
    resolve,
    role_of,
)

_ENSEMBLES = ("ensembles", "ensemble", "samples", "members", "draws", "y hat", "y pred")
_OBSERVATIONS = ("y", "target", "targets")
_COORDINATES = ("dim names", "coordinates", "variables")
_LEVELS = ("quantile levels", "quantile level")

Shapes = dict[str, tuple[int, ...]]


@contextmanager
def _undamaged() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise ValueError(f"not a complete npz or npy file ({error})") from None


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    try:
        old = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(file)
    except (ValueError, SyntaxError, TokenError):
        raise EOFError("an array's header is damaged") from None
    return shape, dtype


class ArrayFile:
    """The arrays of an npz or npy file, each loaded only once its size is checked."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            self.single = file.read(6) == np.lib.format.MAGIC_PREFIX
        self.headers = {}
        with _undamaged():
            if self.single:
                names = ["array"]
            else:
                with zipfile.ZipFile(path) as archive:
                    names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
            if not names:
                raise ValueError("this zip file holds no arrays")
            for name in names:
                with self._open(name) as (array, _):
                    self.headers[name] = _header(array)
        self.shapes: Shapes = {name: shape for name, (shape, _) in self.headers.items()}

    @contextmanager
    def _open(self, name: str) -> Iterator[tuple[IO[bytes], int]]:
        if self.single:
            with self.path.open("rb") as file:
                yield file, self.path.stat().st_size
        else:
            with zipfile.ZipFile(self.path) as archive, archive.open(name + ".npy") as entry:
                yield entry, archive.getinfo(name + ".npy").file_size

    def load(self, name: str) -> np.ndarray:
        shape, dtype = self.headers[name]
        size = math.prod(shape) * dtype.itemsize
        check_values(max(math.prod(shape), size // 8), repr(name))
        if dtype.hasobject:
            raise ValueError(f"{name!r} holds pickled objects; save it as numbers, text or dates")
        with _undamaged(), self._open(name) as (file, stored):
            if stored < size:
                raise EOFError(f"{stored:,} of {size:,} bytes are there")
            return np.lib.format.read_array(file, allow_pickle=False)

    def numbers(self, name: str) -> np.ndarray:
        if self.headers[name][1].kind not in "biufO":
            raise ValueError(f"{name!r} must hold numbers, not {self.headers[name][1]}")
        return self.load(name)

    def choose(self, asked: Sequence[str], usual: list[str], option: str) -> str:
        """The array that an option names, or else the only one with a usual name."""
        names = ["array"] if self.single else resolve(asked, self.shapes, option) or usual
        if len(names) != 1:
            choices = ", ".join(f"{name!r} {shape}" for name, shape in self.shapes.items())
            raise ValueError(f"name one array with `{option}`; the choices are {choices}")
        return names[0]

    def observed_names(self, forecast: str = "") -> list[str]:
        names = [n for n in self.shapes if is_observed(n) and quantity(n) == quantity(forecast)]
        names = names or list(filter(is_truth, self.shapes))
        return names or [name for name in self.shapes if name_key(name) in _OBSERVATIONS]

    def coordinates(self, d: int | None = None) -> tuple[str, ...] | None:
        name = next((name for name in self.shapes if name_key(name) in _COORDINATES), None)
        if name is None:
            return None
        names = tuple(self.load(name).ravel().astype(str).tolist())
        if d is not None and not len(names) == len(set(names)) == d:
            raise ValueError(f"{name!r} must hold {d} different names, not {listed(names)}")
        return names

    def labels(self, cases: int, taken: Sequence[str | None], request: Request) -> pd.DataFrame:
        """The arrays with one label for each case."""
        columns = {}
        for name, (shape, dtype) in self.headers.items():
            role = request.role(name)
            usual = role in (*TIME_ROLES, *PLACE_ROLES, "case") or name == "group"
            usual = usual or find_name(name, request.labels()) is not None
            if (
                name in taken
                or name_key(name) in _COORDINATES
                or is_observed(name)
                or role == "unused"
            ):
                continue
            if usual and shape != (cases,) and role not in PLACE_ROLES and shape:
                raise ValueError(f"{name!r} has shape {shape}, but there are {cases:,} cases")
            lone = usual and cases == 1 and not shape
            if lone or (shape == (cases,) and (usual or dtype.kind in "iuUSM")):
                columns[name] = clean_labels(pd.Series(self.load(name).ravel(), name=name), role)
        return pd.DataFrame(columns, index=range(cases))


def read_arrays(path: Path, request: Request, with_observed: bool) -> Cases:
    """The cases of one file, unchecked. The members are on axis 1 unless requested otherwise."""
    file = ArrayFile(path)
    usual = [
        name for name in file.shapes if name_key(name) in _ENSEMBLES or role_of(name) == "value"
    ]
    usual = usual or [name for name, shape in file.shapes.items() if len(shape) == 3]
    name = file.choose(request.variable, usual or list(file.shapes), "variable")
    shape = file.shapes[name]
    # One forecast may come without an axis of cases: (members,), or (members, d) with d names.
    lone = len(shape) == 1 or (len(shape) == 2 and len(file.coordinates() or ()) > 1)
    axis = _member_axis(request, shape, 0 if lone else 1) + lone
    sizes = [1] * lone + list(shape)
    members = sizes.pop(axis)
    check_shape(sizes[0], members, math.prod(sizes[1:]))

    def numbers(name: str) -> np.ndarray:
        return file.numbers(name)[None] if lone else file.numbers(name)

    ensembles = _without_fill_values(np.atleast_3d(np.moveaxis(numbers(name), axis, 1)), name)
    observations = confidence = None
    seen: list[str] = []
    if with_observed and not file.single and (request.observed or file.observed_names(name)):
        seen = [file.choose(request.observed, file.observed_names(name), "observed")]
        observations = as_observations(numbers(seen[0]), ensembles.shape)
        observations = _without_fill_values(observations, seen[0])
    if (weights := find_name("confidence", file.shapes)) is not None:
        confidence = numbers(weights).T if axis == 0 else numbers(weights)
        if confidence.shape != ensembles.shape[:2]:
            raise ValueError(
                f"confidence must have shape {ensembles.shape[:2]}, not {confidence.shape}"
            )
    levels = next((other for other in file.shapes if name_key(other) in _LEVELS), None)
    taken = [name, weights, levels, *request.observed, *seen, *file.observed_names(name)]
    labels = label_arrays(file.labels(len(ensembles), taken, request))
    unused = [
        n for n in file.shapes if n not in (*taken, *labels) and name_key(n) not in _COORDINATES
    ]
    reasons = dict.fromkeys(unused, "neither forecasts, observations nor a label of the cases")
    return Cases(
        ensembles,
        observations,
        confidence,
        labels=labels,
        coordinates=file.coordinates(ensembles.shape[2]),
        schema=Schema(members=(f"axis {axis - lone}",), observed=tuple(seen), unused=reasons),
        levels=None if levels is None else file.numbers(levels),
    )


def _without_fill_values(array: np.ndarray, name: str) -> np.ndarray:
    """Each coordinate of the last axis may have units of its own."""
    for j in range(array.shape[-1] if array.dtype.kind != "b" else 0):
        if (filled := fill_values(np.ascontiguousarray(array[..., j]), repr(name))) is not None:
            array = array if array.dtype.kind == "f" else array.astype(float)
            array[..., j][filled] = np.nan
    return array


def _member_axis(request: Request, shape: tuple[int, ...], default: int) -> int:
    if len(shape) not in (1, 2, 3):
        raise ValueError(f"ensembles must be (cases, members, d) or (cases, members), not {shape}")
    axes = [str(axis) for axis in range(-len(shape), len(shape))]
    asked = [str(axis) for axis in request.member or (default,)]
    if len(asked) != 1 or asked[0] not in axes:
        raise ValueError(
            f"`member` must be the number of an axis of shape {shape}, not {listed(asked)}"
        )
    return int(asked[0]) % len(shape)


def as_observations(observations: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Observations as (cases, d) for ensembles of this shape."""
    wanted = (shape[0], shape[2])
    if wanted not in (observations.shape, (*observations.shape, 1)):
        raise ValueError(
            f"ensembles read as (cases, members, d) = {shape} need observations of shape {wanted}, "
            f"not {observations.shape}; if the members are on another axis, say which with `member`"
        )
    return observations.reshape(wanted)


def read_observed_arrays(path: Path, request: Request) -> Cases:
    """The observations of one file, as cases of one member each."""
    file = ArrayFile(path)
    name = file.choose(request.observed, file.observed_names() or list(file.shapes), "observed")
    if len(file.shapes[name]) not in (1, 2):
        raise ValueError(f"observations must be (cases, d) or (cases,), not {file.shapes[name]}")
    values = _without_fill_values(np.atleast_3d(file.numbers(name)[:, None]), name)
    labels = label_arrays(file.labels(len(values), [name], request))
    names = file.coordinates(values.shape[2])
    return Cases(values, labels=labels, coordinates=names, schema=Schema(observed=(name,)))
