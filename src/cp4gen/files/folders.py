"""Replacing a Zarr store, which is a folder, so that a reader sees the old one or the new one."""

import ctypes
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cp4gen.files.atomic import PathLike

# The arguments of Linux's renameat2, which Python does not wrap.
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def hidden_folder(beside: PathLike) -> Iterator[Path]:
    """Yield an empty folder beside a path, and then delete whatever has its name."""
    folder = Path(beside).resolve().with_name(f".partial-{uuid.uuid4().hex[:12]}.zarr")
    try:
        folder.mkdir(parents=True)
        yield folder
    except OSError as error:
        if error.errno is None or str(error.strerror).startswith("cannot write"):
            raise
        raise OSError(error.errno, f"cannot write {beside}: {error.strerror}") from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        if folder.is_file():
            folder.unlink()


@contextmanager
def atomic_folder(path: PathLike) -> Iterator[Path]:
    """Yield a hidden folder that replaces `path` if the block succeeds."""
    target = Path(path).resolve()
    with hidden_folder(target) as folder:
        yield folder
        if not target.exists():
            folder.rename(target)
        elif not _exchanged(folder, target):
            # A kill between these leaves no store at the path, and both whole under hidden names.
            old = target.rename(folder.with_suffix(".old"))
            try:
                folder.rename(target)
            finally:
                old.rename(folder if target.exists() else target)


def _exchanged(one: Path, other: Path) -> bool:
    """Swap two names in one step, where the system and the file system can."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    names = (_AT_FDCWD, os.fsencode(one), _AT_FDCWD, os.fsencode(other), _RENAME_EXCHANGE)
    return swap is not None and swap(*names) == 0
