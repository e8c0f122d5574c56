"""The container for everything stored: an npz file with a versioned JSON header, no pickle."""

import json
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from cp4gen.core.limits import MAX_FILE_BYTES
from cp4gen.files.atomic import PathLike, atomic_path

_HEADER = "cp4gen_header"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, RuntimeError)


def write_archive(
    path: PathLike,
    kind: str,
    version: int,
    header: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
) -> None:
    text = json.dumps({"format": f"cp4gen {kind}", "version": version, **header})
    entries = {_HEADER: np.frombuffer(text.encode(), dtype=np.uint8), **arrays}
    if sum(np.asarray(array).nbytes + 2**10 for array in entries.values()) > MAX_FILE_BYTES:
        raise ValueError(
            f"the {kind} is past the limit of {MAX_FILE_BYTES / 2**30:g} GiB for a file"
        )
    with atomic_path(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, array in entries.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, np.asarray(array), allow_pickle=False)


def archive_kind(path: PathLike) -> str:
    """Return what a stored file holds, such as "predictor" or "generator"."""
    with _opened(path) as archive:
        return str(_read_header(archive)["format"]).removeprefix("cp4gen ")


def read_archive(
    path: PathLike, kind: str, version: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Read a file of this kind and of at most this version; zip's checksums reveal damage."""
    with _opened(path) as archive:
        header = _read_header(archive)
    check_format(header, path, kind, version)
    with _opened(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        return header, {name: _read_array(archive, name) for name in names if name != _HEADER}


def packed(model: Any) -> np.ndarray:
    """Return the bytes of the file that a model saves, so that another file can hold it."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "part.npz"))
        return np.fromfile(path, dtype=np.uint8)


def unpacked(content: np.ndarray, load: Callable[[Path], Any], holder: PathLike) -> Any:
    """Load a part that `packed` made, and that the file `holder` held."""
    with tempfile.TemporaryDirectory() as folder:
        np.asarray(content).tofile(path := Path(folder, "part.npz"))
        try:
            return load(path)
        except ValueError as error:
            raise ValueError(str(error).replace(str(path), f"a part of {holder}")) from error


def check_format(header: Mapping[str, Any], path: PathLike, kind: str, version: int) -> None:
    if header.get("format") != f"cp4gen {kind}":
        raise ValueError(f"{path} holds a {header.get('format')}, not a cp4gen {kind}")
    if not isinstance(header.get("version"), int) or header["version"] > version:
        raise ValueError(
            f"{path} has format version {header.get('version')} and this cp4gen reads up to "
            f"version {version}: upgrade cp4gen"
        )


@contextmanager
def _opened(path: PathLike) -> Iterator[zipfile.ZipFile]:
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > MAX_FILE_BYTES:
                    raise ValueError(f"it unpacks to over {MAX_FILE_BYTES / 2**30:g} GiB")
                yield archive
        except KeyError as error:
            raise ValueError(f"{path} is not a file that cp4gen saved") from error
        except (*_DAMAGE, OSError) as error:
            raise ValueError(f"{path} is damaged or was not saved by cp4gen ({error})") from error


def _read_header(archive: zipfile.ZipFile) -> dict[str, Any]:
    header = json.loads(_read_array(archive, _HEADER).tobytes())
    if not isinstance(header, dict) or "format" not in header:
        raise ValueError("its header names no format")
    return header


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as entry:
        # Reading to the end first has zipfile verify the checksum before numpy parses anything.
        while entry.read(2**24):
            pass
        entry.seek(0)
        return np.lib.format.read_array(entry, allow_pickle=False)
