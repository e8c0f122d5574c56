"""The files of a run: a JSON record, its arrays, and the plans that say what should exist."""

import hashlib
import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cp4gen.files.archive import check_format, write_archive
from cp4gen.files.atomic import PathLike, write_text
from cp4gen.files.strict_json import strict_json

Record = dict[str, Any]

VERSION = 1


def digest(*parts: Any) -> str:
    """Return a short, stable name for arrays and JSON values."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hasher.update(np.ascontiguousarray(part, dtype=float).data)
            part = part.shape
        hasher.update(json.dumps(part, sort_keys=True).encode())
    return hasher.hexdigest()[:10]


def write_result(path: Path, record: Record, arrays: Mapping[str, np.ndarray]) -> None:
    """Write the arrays and then the record, so that a record stands for a finished run."""
    header = {"settings": record["settings"]}
    write_archive(path.with_suffix(".npz"), "result arrays", VERSION, header, arrays)
    _write_json(path, "result", record)


def write_plan(output_path: PathLike, settings: Sequence[Record]) -> None:
    """Record the runs that a launch intends, so that a summary can name the missing ones."""
    _write_json(Path(output_path) / f"plan_{digest(settings)}.json", "plan", {"runs": settings})


def read_results(folder: PathLike) -> tuple[list[Record], list[Record]]:
    """Return the results in a folder or tree, and the settings of every planned run."""
    results, planned = [], []
    for path, record in _own_json_files(Path(folder)):
        if record["format"] == "cp4gen plan":
            check_format(record, path, "plan", VERSION)
            planned += record["runs"]
        elif record["format"] == "cp4gen result":
            check_format(record, path, "result", VERSION)
            results.append({**record, "rows": _with_infinities(record["rows"]), "path": path})
    return results, planned


def _write_json(path: Path, kind: str, content: Record) -> None:
    record = {"format": f"cp4gen {kind}", "version": VERSION, **content}
    write_text(path, json.dumps(strict_json(record), indent=1) + "\n")


def _own_json_files(root: Path) -> Iterator[tuple[Path, Record]]:
    if not root.exists():
        raise FileNotFoundError(f"there is no folder {root}")
    for path in [root] if root.is_file() else sorted(root.rglob("[!.]*.json")):
        try:
            record = json.loads(path.read_bytes())
        except ValueError as error:
            warnings.warn(f"left out {path}, which is not valid JSON: {error}", stacklevel=3)
            continue
        if isinstance(record, dict) and "format" in record:
            yield path, record


def _with_infinities(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_infinities(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_infinities(item) for item in value]
    return float(value) if value in ("Infinity", "-Infinity") else value
