"""The generator's two recipes, and the training lengths that the paper's authors chose."""

import math
from dataclasses import dataclass, replace
from numbers import Real

from cp4gen.core.checks import check_whole

PROTOCOLS = ("corrected", "paper")

# Epochs and batch size under the paper's protocol. The default recipe never looks at a name.
PAPER_TRAINING = {
    "s_curve": (20_000, 1000),
    "spiral": (2_000, 1000),
    "circle": (20_000, 1000),
    "moon": (5_000, 1000),
    "25-Gaussians": (50_000, 1000),
    "8-Gaussians": (50_000, 1000),
    "bio": (1_000, 256),
    "bike": (2_000, 256),
    "temperature": (1_000, 256),
    "taxi": (50_000, 256),
    "energy": (20_000, 256),
    "blog_data": (10_000, 256),
    "facebook_1": (5_000, 256),
    "facebook_2": (2_000, 256),
    "meps_19": (1_000, 256),
    "meps_20": (500, 256),
    "meps_21": (500, 256),
}
PAPER_TRAINING_OF_OTHER_TABLES = (1_000, 256)

MAX_HIDDEN_DIM = 4096
MAX_TIMESTEPS = 100_000


@dataclass(frozen=True)
class GeneratorSettings:
    """What a user may choose; None leaves a value to the protocol's recipe."""

    protocol: str = "corrected"
    seed: int = 0
    n_samples: int = 30
    n_epochs: int | None = None
    batch_size: int | None = None
    hidden_dim: int | None = None
    timesteps: int | None = None
    lr: float | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        if self.protocol not in PROTOCOLS:
            raise ValueError(f"protocol must be corrected or paper, not {self.protocol!r}")
        check_whole("seed", self.seed, 0)
        check_whole("n_samples", self.n_samples, 1)
        for name, least, most in (
            ("n_epochs", 1, math.inf),
            ("batch_size", 1, math.inf),
            ("hidden_dim", 2, MAX_HIDDEN_DIM),
            ("timesteps", 2, MAX_TIMESTEPS),
        ):
            if getattr(self, name) is not None:
                check_whole(name, getattr(self, name), least, most)
        if self.lr is not None and not (isinstance(self.lr, Real) and 0 < self.lr < math.inf):
            raise ValueError(f"lr must be a positive number, not {self.lr!r}")


@dataclass(frozen=True)
class Recipe:
    """Every number that training and sampling need, for one table."""

    protocol: str
    steps: int
    batches_per_epoch: int
    validation_rows: int
    hidden_dim: int
    lr: float
    timesteps: int


def with_paper_training(settings: GeneratorSettings, dataset: str) -> GeneratorSettings:
    """Under the paper's protocol, fill in the authors' epochs and batch size for this dataset."""
    if settings.protocol != "paper" or dataset not in PAPER_TRAINING:
        return settings
    epochs, batch_size = PAPER_TRAINING[dataset]
    return replace(
        settings, n_epochs=settings.n_epochs or epochs, batch_size=settings.batch_size or batch_size
    )


def choose_recipe(settings: GeneratorSettings, rows: int, d: int) -> Recipe:
    """Return the protocol's recipe for `rows` training rows of `d` responses, with overrides."""
    if settings.protocol == "paper":
        epochs, batch_size = PAPER_TRAINING_OF_OTHER_TABLES
        held_out, width, lr, timesteps = 0, 128, 1e-3, 100
        batches = math.ceil(rows / (settings.batch_size or batch_size))
        budget = epochs * batches
    else:
        held_out, width, lr, timesteps = min(rows // 10, 2000), min(max(64, 4 * d), 1024), 1e-2, 12
        batches = math.ceil((rows - held_out) / (settings.batch_size or 512))
        budget = min(max(rows // 5, 2000), 6000)
    return Recipe(
        protocol=settings.protocol,
        steps=int(settings.n_epochs) * batches if settings.n_epochs else budget,
        batches_per_epoch=batches,
        validation_rows=held_out,
        hidden_dim=int(settings.hidden_dim or width),
        lr=float(settings.lr or lr),
        timesteps=int(settings.timesteps or timesteps),
    )
