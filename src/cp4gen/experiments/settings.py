"""`Settings`: all that decides a run's result."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cp4gen.core.checks import check_whole
from cp4gen.core.records import optional, plain
from cp4gen.files.digest import digest

DEFAULT_MEMBERS = 30
ENSEMBLE_SIZES = (10, 20, 30, 50, 100, 200, 300)
METHOD_OPTIONS = ("k", "keep", "objective", "max_components", "cover", "side", "limits", "context")
GENERATOR_OVERRIDES = ("n_samples", "n_epochs", "batch_size", "hidden_dim", "timesteps", "lr")
PUBLISHED_METHODS = ("PCP", "HD-PCP", "CP4Gen")
STUDY_METHODS = (*PUBLISHED_METHODS, "Auto", "Density")


@dataclass(frozen=True)
class Settings:
    """One run, as plain data: making it opens no file and imports no user's module.

    `n_ens` is None for all the members of a file, and `reading` says how that file is read.
    """

    dataset: str
    method: str = "Auto"
    protocol: str = "corrected"
    seed: int = 0
    alpha: float = 0.1
    n_ens: int | None = DEFAULT_MEMBERS
    k: int | None = None
    keep: float | None = None
    objective: str | None = None
    max_components: int | None = None
    volume_method: str | None = None
    mc_points: int | None = None
    target: tuple[str, ...] | None = None
    n_samples: int | None = None
    n_epochs: int | None = None
    batch_size: int | None = None
    hidden_dim: int | None = None
    timesteps: int | None = None
    lr: float | None = None
    # A later setting is optional, so that a run which does not use it keeps its name.
    generator: str | None = optional()
    cover: str | float | None = optional()
    side: str | None = optional()
    limits: str | None = optional()
    context: str | None = optional()
    split_by: str | None = optional()
    reading: dict[str, Any] | None = optional(hash=False)

    def __post_init__(self) -> None:
        """Check the settings and spell them one way, so that equal runs have equal names."""
        for name, least in (("seed", 0), ("n_ens", 1), ("k", 1), ("mc_points", 4)):
            if (value := getattr(self, name)) is not None:
                check_whole(f"`{name}`", value, least)
        if self.n_samples is not None and self.n_samples < (self.n_ens or 0):
            raise ValueError(f"`n_ens={self.n_ens}` is more than `n_samples={self.n_samples}`")
        is_boxed = self.is_paper and self.method != "Density"
        volume_method = self.volume_method or ("paper" if is_boxed else "exact")
        object.__setattr__(self, "volume_method", volume_method)
        object.__setattr__(self, "target", tuple(self.target) if self.target else None)

    @property
    def is_paper(self) -> bool:
        return self.protocol == "paper"

    @property
    def is_as_published(self) -> bool:
        """Whether K and beta follow the paper too, which they can only for its own methods."""
        return self.is_paper and self.method in PUBLISHED_METHODS

    @property
    def name(self) -> str:
        """A file stem that differs whenever a setting does."""
        dataset, method = (
            re.sub(r"[^A-Za-z0-9-]+", "_", text)[:60]
            for text in (Path(self.dataset).stem, self.method)
        )
        return f"{dataset}_{method}_{self.protocol}_seed{self.seed}_{digest(plain(self))}"
