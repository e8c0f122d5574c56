"""`Blend`: a mixture of trained generators, each of which covers what the others miss."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cp4gen.files.archive import packed, read_archive, unpacked, write_archive
from cp4gen.files.atomic import PathLike

KIND, VERSION = "blend", 1


@dataclass(frozen=True, eq=False)
class Blend:
    """p(y | x) = the sum of weight * part's p(y | x). Each part has `from_noise`."""

    parts: list[Any]
    weights: list[float]

    def save(self, path: PathLike) -> None:
        arrays = {str(place): packed(part) for place, part in enumerate(self.parts)}
        write_archive(path, KIND, VERSION, {"weights": self.weights}, arrays)

    @classmethod
    def load(cls, path: PathLike, load_part: Callable[[PathLike], Any]) -> "Blend":
        header, arrays = read_archive(path, KIND, VERSION)
        if np.shape(header.get("weights", 0)) != (len(arrays),):
            raise ValueError(f"{path} is damaged: it needs a weight for each generator")
        return cls([unpacked(part, load_part, path) for part in arrays.values()], header["weights"])
