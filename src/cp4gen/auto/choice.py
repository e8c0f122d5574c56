"""Auto's choice among its candidates."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cp4gen.auto.fit import TunedFit, untuned_fit
from cp4gen.conformal.choice import TUNING_TOLERANCE, choose, log_mean
from cp4gen.conformal.groups import GroupedScores
from cp4gen.conformal.holdout import folds_of
from cp4gen.conformal.rank import cases_needed
from cp4gen.conformal.timeline import clock, effective_size
from cp4gen.core.cases import Cases
from cp4gen.geometry.regions import Regions
from cp4gen.mixtures.fits import BallFit, ClusterFit, common_beta
from cp4gen.mixtures.mixture import Fit, Mixture, fit_mixtures, kernel_input


class _Objective(NamedTuple):
    """The share held out, and the powers p of mean(volume^p)^(1/p) that are minimised.

    A power near 0 gives the geometric mean. That of the choice is larger, or sets that shrink to
    points on tied observations would outweigh all the others. `tilts` are the values of
    `TunedFit.tilt` and `case_tilt` to try.
    """

    share: float
    learning_power: float
    choosing_power: float
    tilts: tuple[tuple[float, float], ...]


# Learns a fit and its variants from some rows of the tuning cases.
_Candidate = Callable[[np.ndarray], Sequence[Fit]]
# A mean suffers more from a noisy threshold, so it leaves more cases to calibrate on.
_OBJECTIVES = {
    "log_volume": _Objective(0.5, 0.01, 0.12, ((0.0, 0.0), (1.0, 0.0), (2.0, 0.0))),
    "mean_volume": _Objective(0.25, 0.4, 1.0, ((0.0, 0.0), (1.0, 1.0), (2.0, 0.5))),
}
_FEWEST_CASES, _MOST_CASES, _MOST_MEMBERS = 10, 1500, 256
# A bound on the multiplications in one step of the optimiser.
_MOST_WORK = 5e7
_FOLDS, _MOST_COMPARED, _MOST_MEASURED = 3, 600, 120
# Doubling the ellipsoids must save 2% of the volume.
_PRICE = 0.03


def tuning_size(n_cases: int, alpha: float, objective: str = "log_volume") -> int:
    """Return how many cases to hold out: about half, at most 1,500, and 0 when there are too few.

    The number left is one at which the rank rule wastes no coverage, such as 19 for alpha = 0.1.

    >>> [tuning_size(n, 0.1) for n in (18, 30, 100, 1000, 100_000)]
    [0, 11, 51, 501, 1500]
    """
    share, needed = _objective(objective).share, cases_needed(alpha)
    if n_cases - needed < _FEWEST_CASES:
        return 0
    misses = round((n_cases * (1 - share) + 1) * alpha)
    left = max(needed, math.ceil(round(misses / alpha, 9)) - 1)
    return min(max(n_cases - left, _FEWEST_CASES), _MOST_CASES)


def tune(
    tuning: Cases, *, alpha: float, objective: str, max_components: int | None, seed: int
) -> Fit:
    """Return the candidate whose cross-validated sets are smallest, learned on all these cases.

    Each pays a price for its ellipsoids, so that the simpler of two near-equal candidates wins.
    With no cases, or if every candidate fails, the fit is an untuned one.
    """
    goal = _objective(objective)
    if len(tuning):
        members = tuning.members
        most = min(members, max_components or members)
        tuning = _evenly(tuning, max(int(_MOST_WORK / tuning.dimension**3), _FEWEST_CASES))
        tuning = _fewer_members(tuning, seed)
        with np.errstate(all="ignore"):
            candidates = _learned_candidates(tuning, alpha, goal, most, seed)
            if objective == "mean_volume":
                candidates += _published_candidates(tuning, members, most, seed)
            measured = _measured(candidates, tuning, alpha, goal)
            while measured:
                best = choose([1] * len(measured), lambda position: measured[position][0])
                _, candidate, variant = measured.pop(best)
                with _surviving():
                    return candidate(np.arange(len(tuning)))[variant]
    return untuned_fit(tuning.members, tuning.dimension)


def _objective(name: str) -> _Objective:
    if name not in tuple(_OBJECTIVES):
        raise ValueError(f"objective must be 'log_volume' or 'mean_volume', not {name!r}")
    return _OBJECTIVES[name]


@contextmanager
def _surviving() -> Iterator[None]:
    """Let one candidate fail without the others."""
    try:
        yield
    except (ValueError, ArithmeticError) as error:
        logging.getLogger("cp4gen").info("Auto left out a candidate that failed: %s", error)


def _even_rows(n: int, count: int) -> np.ndarray:
    return np.linspace(0, n - 1, min(count, n)).round().astype(int)


def _evenly(cases: Cases, count: int) -> Cases:
    return cases if count >= len(cases) else cases[_even_rows(len(cases), count)]


def _fewer_members(cases: Cases, seed: int) -> Cases:
    """Return a stratified sample of the members that are present, when there are very many."""
    if cases.members <= _MOST_MEMBERS:
        return cases
    jitter = np.random.default_rng(seed).random(_MOST_MEMBERS)
    places = (np.arange(_MOST_MEMBERS) + jitter) / _MOST_MEMBERS
    present = (members[~np.isnan(members).any(axis=1)] for members in cases.ensembles)
    sampled = [members[(places * len(members)).astype(int)] for members in present]
    return replace(cases, ensembles=np.stack(sampled), confidence=None)


def _learned_candidates(
    tuning: Cases, alpha: float, goal: _Objective, most: int, seed: int
) -> list[_Candidate]:
    from cp4gen.auto.candidates import layouts, learner

    arrays = kernel_input(tuning.ensembles), kernel_input(tuning.observed)
    affordable = max(1, int(_MOST_WORK / (len(tuning) * tuning.dimension**3)))

    worth = _worth(tuning)

    def candidate(layout: TunedFit) -> _Candidate:
        learn = learner(layout, *arrays, alpha, goal.learning_power, worth)
        return lambda rows: _tilted(learn(rows), goal.tilts)

    candidates = []
    with _surviving():
        for layout in layouts(*arrays, min(most, affordable), seed):
            with _surviving():
                candidates.append(candidate(layout))
    return candidates


def _worth(tuning: Cases) -> float:
    """Return what a case counts for beside an independent one, by the ranks of the errors."""
    errors = np.nanmean(tuning.ensembles, axis=1) - tuning.observed
    ranks = GroupedScores(errors, None).uniform_ranks(errors, None, new=False)
    return effective_size(ranks, clock(tuning)) / len(tuning)


def _tilted(fit: TunedFit, tilts: Sequence[tuple[float, float]]) -> list[Fit]:
    distinct = dict.fromkeys((within * (fit.k > 1), between) for within, between in tilts)
    return [replace(fit, tilt=within, case_tilt=between) for within, between in distinct]


def _published_candidates(tuning: Cases, members: int, most: int, seed: int) -> list[_Candidate]:
    """Return plain CP4Gen for a few K, and PCP, which have nothing to learn."""
    from cp4gen.auto.candidates import CLUSTER_COUNTS

    beta, largest = common_beta(tuning), min(most, members - 1)
    fits: list[Fit] = [ClusterFit(k, beta, seed) for k in CLUSTER_COUNTS if k <= largest]
    # Thousands of balls are slow to measure, and neighbourhoods do their job.
    if most == members <= _MOST_MEMBERS:
        fits.append(BallFit(most))

    def candidate(fit: Fit) -> _Candidate:
        return lambda rows: [fit]

    return list(map(candidate, fits))


def _measured(
    candidates: list[_Candidate], tuning: Cases, alpha: float, goal: _Objective
) -> list[tuple[float, _Candidate, int]]:
    """Return the candidates and variants that work, each after the size of its sets."""
    if len(candidates) == 1 or len(tuning) < _FOLDS:
        return [(0.0, candidate, 0) for candidate in candidates]
    rows = _even_rows(len(tuning), _MOST_COMPARED)
    folds = [rows[fold] for fold in folds_of(tuning[rows], _FOLDS)]
    worth = _worth(tuning)
    ranking: list[tuple[float, _Candidate, int]] = []
    errors = []
    for learn in candidates:
        with _surviving():
            learned = [learn(np.setdiff1d(rows, fold)) for fold in folds]
            for variant, fits in enumerate(zip(*learned, strict=True)):
                mixture, scores = _out_of_fold(fits, [tuning[fold] for fold in folds])
                size, error, count = _size(mixture, scores, alpha, goal.choosing_power, worth)
                errors.append(error)
                if isinstance(fits[0], TunedFit) and fits[0].k > 1:
                    # One of many noisy figures is low by luck, so each must win by a margin.
                    size += error / 2 + max(error, errors[0]) ** 2
                # The last term keeps candidates that tie in order, whatever the rounding.
                size += _PRICE * math.log(count) + 1e-6 * len(ranking)
                ranking.append((size, learn, variant))
    return ranking


def _out_of_fold(fits: Sequence[Fit], folds: list[Cases]) -> tuple[Mixture, np.ndarray]:
    """Return some cases' mixtures and all their scores, each from the fit that did not see it."""
    samples, scores = [], []
    for fit, fold in zip(fits, folds, strict=True):
        mixture = fit_mixtures(fit, fold)
        scores.append(mixture.score(fold.observed[:, None])[:, 0])
        samples.append(mixture[_even_rows(len(fold), _MOST_MEASURED // _FOLDS)].arrays())
    return Mixture(*map(np.concatenate, zip(*samples, strict=True))), np.concatenate(scores)


def _size(
    mixture: Mixture, scores: np.ndarray, alpha: float, power: float, worth: float
) -> tuple[float, float, float]:
    """Return the log of the sets' power-mean volume, its standard error, and their complexity."""
    if not np.isfinite(scores).all():
        raise ValueError("some scores are not finite")
    # Thresholds about a standard error below and above the quantile, each a mean over ranks.
    steps = math.sqrt(alpha * (1 - alpha) / (worth * len(scores))) * np.linspace(0.2, 1.8, 5)
    sizes = []
    for levels in 1 - alpha - steps, 1 - alpha + steps:
        threshold = np.quantile(scores, levels.clip(0, 1)).mean()
        regions = Regions(mixture, np.full(len(mixture), threshold))
        size = log_mean(power * regions.log_volume(tolerance=TUNING_TOLERANCE)) / power
        sizes.append(max(size, -1e6))  # Sets that are all points have no log-volume.
    low, high = sizes
    return (low + high) / 2, (high - low) / 2, max(float(regions.complexity.mean()), 1.0)
