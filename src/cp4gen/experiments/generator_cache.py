"""The cache of generators: a folder for each, named by everything that decides its weights."""

import hashlib
import json
import logging
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from cp4gen.files.archive import read_archive, write_archive
from cp4gen.files.atomic import PathLike

# Part of every key. Raise it with any change to training or sampling that changes their result.
CACHE_VERSION = 1
_KIND = "generator cache"


def fingerprint(settings: Mapping[str, Any], *arrays: np.ndarray) -> str:
    """Return a SHA-256 of settings and of the shapes and values of arrays."""
    shapes = [array.shape for array in arrays]
    digest = hashlib.sha256(json.dumps([settings, shapes], sort_keys=True).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array, dtype="<f8").data)
    return digest.hexdigest()


class CacheEntry:
    """One generator's files: its checkpoint, its weights and its ensembles, each a named part."""

    def __init__(self, root: PathLike, dataset: str, contents: str) -> None:
        self.key = fingerprint({"contents": contents, "version": CACHE_VERSION})
        label = re.sub(r"[^A-Za-z0-9_-]", "_", Path(dataset).stem)[:40]
        self.folder = Path(root).expanduser() / f"{label}-{self.key[:16]}"

    def read(self, part: str, *, warn: bool = True) -> dict[str, np.ndarray] | None:
        """Return a part's arrays, or None if it is missing or damaged."""
        try:
            header, arrays = read_archive(self._path(part), _KIND, CACHE_VERSION)
            if (header.get("key"), header.get("part")) != (self.key, part):
                raise ValueError(f"{self._path(part)} was made from other data or settings")
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValueError as error:
            if warn:
                warnings.warn(f"{error}; making it again", stacklevel=2)
            return None
        return arrays

    def write(self, part: str, arrays: Mapping[str, np.ndarray]) -> None:
        header = {"key": self.key, "part": part}
        write_archive(self._path(part), _KIND, CACHE_VERSION, header, arrays)

    def remove(self, part: str) -> None:
        self._path(part).unlink(missing_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the right to write. The system releases it if the process is killed."""
        from filelock import FileLock, Timeout

        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OSError(
                f"cannot keep generators in {self.folder.parent}: {error.strerror}"
            ) from error
        lock = FileLock(self.folder / "lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            logging.getLogger("cp4gen").info("waiting for another run that writes %s", self.folder)
            lock.acquire()
        try:
            for leftover in self.folder.glob(".partial-*"):  # Of a writer that was killed.
                leftover.unlink()
            yield
        finally:
            lock.release()

    def _path(self, part: str) -> Path:
        return self.folder / f"{part}.npz"
