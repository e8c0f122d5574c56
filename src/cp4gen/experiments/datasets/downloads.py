"""Find the paper's data files on disk, and download and check those that are missing."""

import hashlib
import logging
import os
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from cp4gen.experiments.datasets.checksums import CHECKSUMS

SOURCE_URL = (
    "https://raw.githubusercontent.com/Earth-Intelligence-Lab/CP4GenerativeModel/"
    "064c8a91550ca45105548b3460c4a06b422fcb83/data"
)
MEPS_TERMS = "https://meps.ahrq.gov/data_stats/data_use.jsp"
# Files that are also read straight from the archive in which UCI publishes them.
ARCHIVES = {"blogData_train.csv": "BlogFeedback.zip"}
TIMEOUT_SECONDS = 20

DataPath = str | os.PathLike[str] | None


def user_cache() -> Path:
    """The folder for downloads when cp4gen is installed, or when the data folder is read-only."""
    from platformdirs import user_cache_path

    return user_cache_path("cp4gen") / "data"


def data_folder(data_path: DataPath = None) -> Path:
    """`data_path`, else $CP4GEN_DATA, else data/ in a checkout, else the user's cache."""
    chosen = data_path or os.environ.get("CP4GEN_DATA")
    if chosen:
        folder = Path(chosen).expanduser()
        if folder.is_file():
            raise NotADirectoryError(f"the data path {folder} is a file; it must be a folder")
        return folder
    root = Path(__file__).resolve().parents[4]
    return root / "data" if (root / "cp4gen.py").is_file() else user_cache()


def find_file(name: str, data_path: DataPath = None) -> Path | None:
    """Where the data file `name`, or an archive that holds it, lies on disk; None if nowhere."""
    folder = data_folder(data_path)
    # folder/data serves those who name the top of a clone of the authors' repository.
    for place in (folder, folder / "data", user_cache()):
        for candidate in (name, ARCHIVES.get(name, name)):
            if (place / candidate).is_file():
                return place / candidate
    return None


@contextmanager
def open_file(name: str, data_path: DataPath = None) -> Iterator[IO[bytes]]:
    """Open the data file `name`, downloading it first if it is missing.

    A file that is already there is used as it is, with a warning if it is not the paper's.
    """
    path = find_file(name, data_path) or download(name, data_folder(data_path))
    try:
        with _open(path, name) as (stream, size):
            if not _matches(stream, size, CHECKSUMS[name]):
                warnings.warn(
                    f"{path} differs from the paper's copy and is used as it is; "
                    "delete it to download the original",
                    stacklevel=3,
                )
            stream.seek(0)
            yield stream
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        reason = " ".join(str(error).split())
        raise ValueError(f"cannot read {path}: {reason}") from error


def download(name: str, folder: Path) -> Path:
    """Download and check `name`, into `folder` or, if that is read-only, the user's cache."""
    import pooch

    url = f"{os.environ.get('CP4GEN_DATA_URL', SOURCE_URL).rstrip('/')}/{name}"
    if name.startswith("meps"):
        warnings.warn(f"using the MEPS data means accepting its terms: {MEPS_TERMS}", stacklevel=2)
    target, scratch = _destination(name, folder)
    logging.getLogger("cp4gen").info("downloading %s to %s", url, target)
    with scratch:
        partial = Path(scratch.name) / target.name
        try:
            pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)(url, str(partial), None)
        except OSError as error:  # the errors of requests are OSErrors
            raise OSError(
                f"could not download {url} ({_reason(error)}); fetch it and save it as {target}"
            ) from error
        with _open(partial, name) as (stream, size):
            if not _matches(stream, size, CHECKSUMS[name]):
                raise OSError(
                    f"the download of {url} failed its checksum and was discarded; "
                    f"try again, or fetch it and save it as {target}"
                )
        if not os.path.lexists(target):  # it may have appeared in the meantime
            partial.replace(target)
    return target


def _destination(name: str, folder: Path) -> tuple[Path, "tempfile.TemporaryDirectory[str]"]:
    """The path that `name` will have, and a scratch folder on the same file system."""
    for target in (folder / name, user_cache() / name):
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            return target, tempfile.TemporaryDirectory(prefix=".download-", dir=target.parent)
        except OSError:
            continue
    raise PermissionError(f"cannot save {name}: neither {folder} nor {user_cache()} is writable")


def _reason(error: OSError) -> str:
    response = getattr(error, "response", None)
    return "no connection" if response is None else f"HTTP status {response.status_code}"


@contextmanager
def _open(path: Path, name: str) -> Iterator[tuple[IO[bytes], int]]:
    """The content of `name`, which is the file at `path` or lies inside it, and its size."""
    if path.name != ARCHIVES.get(name):
        with path.open("rb") as stream:
            yield stream, path.stat().st_size
        return
    with zipfile.ZipFile(path) as archive:
        if name not in archive.namelist():
            raise ValueError(f"it holds no {name}")
        with archive.open(name) as member:
            yield member, archive.getinfo(name).file_size


def _matches(stream: IO[bytes], size: int, checksum: str) -> bool:
    digest = hashlib.sha256() if len(checksum) == 64 else hashlib.sha1(b"blob %d\0" % size)
    while block := stream.read(1 << 20):
        digest.update(block)
    return digest.hexdigest() == checksum
