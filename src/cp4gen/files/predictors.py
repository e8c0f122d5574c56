"""The file of a saved predictor: named sections of plain values and arrays."""

from typing import Any

import numpy as np

from cp4gen.files.archive import read_archive, write_archive
from cp4gen.files.atomic import PathLike

KIND = "predictor"
VERSION = 2

Sections = dict[str, dict[str, Any]]


def write_predictor(path: PathLike, sections: Sections) -> None:
    """Store arrays as `<section>.<name>` entries, and everything else in the header."""
    plain: Sections = {section: {} for section in sections}
    arrays = {}
    for section, values in sections.items():
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                arrays[f"{section}.{name}"] = value
            else:
                plain[section][name] = value.item() if isinstance(value, np.generic) else value
    write_archive(path, KIND, VERSION, {"sections": plain}, arrays)


def read_predictor(path: PathLike) -> Sections:
    header, arrays = read_archive(path, KIND, VERSION)
    sections: Sections = header["sections"]
    for key, array in arrays.items():
        section, _, name = key.partition(".")
        sections[section][name] = array
    return _from_version_1(sections) if header["version"] == 1 else sections


def _from_version_1(sections: Sections) -> Sections:
    """Version 1 kept what new cases must look like among the calibration's own values."""
    calibration = sections["calibration"]
    names = ("members", "dimension", "coordinates", "reading")
    return {**sections, "expected": {name: calibration.pop(name) for name in names}}
