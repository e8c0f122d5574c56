"""The numbers that steer Auto. `benchmarks/auto_ablation.py` turns its devices off in turn.

A saved fit depends on `SOFTENING`, `USUAL`, `TINY` and `MOST_MEMBERS`: changing one needs a
migration.
"""

from typing import NamedTuple


class Objective(NamedTuple):
    """The share held out, and the powers p of mean(volume^p)^(1/p) that are minimised.

    A power near 0 gives the geometric mean. That of the choice is larger, or sets that shrink to
    points on tied observations would outweigh all the others. `tilts` are the values of a shape's
    `tilt` and `case_tilt` to try; the second is that of pieces taken as they are.
    """

    share: float
    learning_power: float
    choosing_power: float
    tilts: tuple[tuple[float, float], ...]


# A mean suffers more from a noisy threshold, so it leaves more cases to calibrate on.
OBJECTIVES = {
    "log_volume": Objective(0.5, 0.01, 0.12, ((0.0, 0.0), (1.0, 0.0), (2.0, 0.0))),
    "mean_volume": Objective(0.25, 0.4, 1.0, ((0.0, 0.0), (1.0, 1.0), (2.0, 0.5))),
}

# Effort. The most cases used to learn the final shape, to compare candidates, and for volumes.
CASES = (1500, 600, 120)
# The members that tuning reads, and that EM reads for each piece.
MOST_MEMBERS = 256
# The multiplications in one step of the optimiser.
MOST_WORK = 5e7
# What is only rounding, as a share of a coordinate's scale.
TINY = 1e-4

# Pieces. EM fits sqrt(members / d) of them, and at most MOST_PIECES / 2.
MOST_PIECES = 32
EM_ROUNDS = 10
# In CLUSTERS and NEIGHBOURHOODS, later values are tried only if the first beats one ellipsoid.
CLUSTERS = (3, 2, 5, MOST_PIECES)
# Volumes, as multiples of a ball that joins 90% of the observations to a piece.
NEIGHBOURHOODS = (4.5, 2.0, 10.0)

# Features. Added to a standardised spread or squared distance, to keep its log finite.
SOFTENING = 0.1
# Log-spreads within about this of the typical one are usual.
USUAL = 0.7

# Shape. At first a set grows with these powers of the spread and of an unusual one.
SPREAD_POWERS = (0.6, 0.15)
# The initial weight of the ensemble's own shape, of a round floor, and of a piece's share.
FIRST_WEIGHT = 0.15
# A giant set is past this quantile of the volumes, with this many times the median width.
GIANT = (0.85, 8)

# Loss. The prior's standard deviations of a log-weight and of a slope. An intercept's is between.
STEPS = (1.0, 0.3)
# With this many cases, the ramp and the bump of `loss._rank_weights` count equally.
RAMP_CASES = 600
# The share of the weight on the largest distances, so that a small group is not left uncovered.
TAIL = 0.15
# Added to each squared distance, as a share of the threshold.
PADDING = 0.3

# Choice. Doubling the ellipsoids must save 2% of the volume, and in 1-d the intervals 10%.
PRICES = (0.03, 0.15)
# A candidate must beat a simpler one by these multiples of their difference's standard error and of
# its square (capped at 1), since the best of several noisy estimates is biased low.
MARGINS = (0.3, 1.5)
