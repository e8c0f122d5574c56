"""How good a batch of sets is: coverage, volume, complexity and conditional coverage."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cp4gen.conformal.calibration import Calibration
from cp4gen.conformal.groups import by_group
from cp4gen.conformal.rank import conformal_rank
from cp4gen.conformal.splits import Split
from cp4gen.conformal.tuning import log_mean
from cp4gen.core.cases import Cases
from cp4gen.geometry.regions import Regions
from cp4gen.geometry.volume import VolumeEstimate
from cp4gen.reading.given import as_cases

if TYPE_CHECKING:
    from cp4gen import Predictor

Summary = dict[str, Any]

CONFIDENCE = 0.95
_SHIFT_SIGNIFICANCE = 0.01
_LEVELS = (*(twentieths / 20 for twentieths in range(1, 20)), 0.99)
_TIME_PARTS = 10


def coverage_interval(covered: int, n: int) -> tuple[float, float]:
    """Return the exact (Clopper-Pearson) 95% interval for a share of independent cases.

    >>> [round(bound, 3) for bound in coverage_interval(90, 100)]
    [0.824, 0.951]
    """
    from scipy.special import betaincinv

    tail = (1 - CONFIDENCE) / 2
    low = float(betaincinv(covered, n - covered + 1, tail)) if covered else 0.0
    high = float(betaincinv(covered + 1, n - covered, 1 - tail)) if covered < n else 1.0
    return low, high


def coverage(hits: np.ndarray) -> Summary:
    """Return the share of cases covered, with its confidence interval."""
    n, covered = len(hits), int(hits.sum())
    low, high = coverage_interval(covered, n)
    share = covered / n if n else math.nan
    return {
        "cases": n,
        "covered": covered,
        "coverage": share,
        "coverage_low": low,
        "coverage_high": high,
    }


def measure_cases(regions: Regions, observations: np.ndarray, volumes: VolumeEstimate) -> Summary:
    """Return the arrays, one value for each case, that `summarise` reduces."""
    measures = {
        "covered": regions.contains(observations),
        "volume": volumes.volume,
        "log_volume": volumes.log_volume,
        "volume_error": volumes.standard_error,
        "complexity": regions.complexity,
    }
    if regions.dimension == 1:
        measures["intervals"] = regions.interval_counts()
    return measures


def summarise(measures: Summary) -> Summary:
    """Return coverage, mean and median volume, mean complexity and the share of empty sets."""
    summary = {
        **coverage(measures["covered"]),
        "volume": float(measures["volume"].mean()),
        "median_volume": float(np.median(measures["volume"])),
        "volume_error": float(measures["volume_error"].mean()),
        # In many dimensions only the logarithms are within floating point.
        "log_volume": log_mean(measures["log_volume"]),
        "log_median_volume": float(np.quantile(measures["log_volume"], 0.5, method="lower")),
        "complexity": float(measures["complexity"].mean()),
        "empty_share": float((measures["complexity"] == 0).mean()),
    }
    if "intervals" in measures:
        summary["intervals"] = float(measures["intervals"].mean())
    return summary


def coverage_by_spread(hits: np.ndarray, spread: np.ndarray) -> list[Summary]:
    """Return the coverage of each fifth of the cases, from the narrowest ensembles up."""
    return _coverage_of_parts(hits, spread, np.array_split(np.argsort(spread, kind="stable"), 5))


def coverage_by_time(hits: np.ndarray, times: np.ndarray) -> list[Summary]:
    """Return the coverage of up to ten successive periods; one time is never split."""
    order = np.argsort(times, kind="stable")
    firsts = np.unique(times[order], return_index=True)[1]
    starts = [period[0] for period in np.array_split(firsts, _TIME_PARTS)[1:] if len(period)]
    return _coverage_of_parts(hits, times, np.split(order, starts))


def _coverage_of_parts(
    hits: np.ndarray, values: np.ndarray, parts: list[np.ndarray]
) -> list[Summary]:
    return [
        {"from": values[rows[0]], "to": values[rows[-1]], **coverage(hits[rows])}
        for rows in parts
        if len(rows)
    ]


def worst_fifth(hits: np.ndarray, spread: np.ndarray) -> float:
    """Return the lowest coverage among the fifths of the cases, sorted by ensemble spread."""
    return min(fifth["coverage"] for fifth in coverage_by_spread(hits, spread))


def coverage_by_group(hits: np.ndarray, groups: np.ndarray) -> list[Summary]:
    return [{"group": name, **coverage(hits[rows])} for name, rows in by_group(groups, len(hits))]


def conditional_coverage(
    hits: np.ndarray, spread: np.ndarray, groups: np.ndarray | None = None
) -> Summary:
    """Return coverage by fifth of spread and, where there are groups, by group."""
    summary = {
        "worst_fifth": worst_fifth(hits, spread),
        "by_spread": coverage_by_spread(hits, spread),
    }
    if groups is not None:
        summary["by_group"] = coverage_by_group(hits, groups)
    return summary


def coverage_by_case(draw_hits: np.ndarray) -> Summary:
    """Describe how coverage varies among cases, from (cases, draws) hits of true draws.

    A share of few draws varies by chance alone; `sd` has that binomial variance taken out.
    """
    draws = draw_hits.shape[1]
    shares = draw_hits.mean(axis=1)
    chance = (shares * (1 - shares)).mean() / (draws - 1)
    return {
        "draws": draws,
        "mean": float(shares.mean()),
        "sd": math.sqrt(max(shares.var() - chance, 0)),
        "lowest_tenth": float(np.quantile(shares, 0.1)),
    }


def coverage_by_level(
    p_values: np.ndarray, calibration_cases: int, levels: Sequence[float]
) -> list[Summary]:
    """Return the coverage at each nominal level, and the 95% band that exchangeability gives.

    The number covered is then beta-binomial; ties among the scores can only raise it.
    """
    from scipy.stats import betabinom

    n, tail, rows = len(p_values), (1 - CONFIDENCE) / 2, []
    for level in levels:
        rank, band = conformal_rank(calibration_cases, 1 - level), [1.0, 1.0]
        if rank <= calibration_cases:
            law = betabinom(n, rank, calibration_cases + 1 - rank)
            band = [float(law.ppf(share)) / n for share in (tail, 1 - tail)]
        covered = float((p_values > round(1 - level, 12)).mean())
        rows.append({"level": level, "coverage": covered, "low": band[0], "high": band[1]})
    return rows


def score_shift(calibration: Calibration, scores: np.ndarray, groups: np.ndarray | None) -> Summary:
    """Test whether new scores look like their group's past ones (Kolmogorov-Smirnov, at 1%)."""
    from scipy.stats import ks_2samp

    past = calibration.by_group.uniform_ranks(calibration.scores, calibration.groups, new=False)
    test = ks_2samp(past, calibration.by_group.uniform_ranks(scores, groups, new=True))
    return {
        "shifted": bool(test.pvalue < _SHIFT_SIGNIFICANCE),
        "p_value": float(test.pvalue),
        "direction": "larger" if test.statistic_sign > 0 else "smaller",
    }


def rank_histogram(ensembles: np.ndarray, observations: np.ndarray) -> np.ndarray:
    """Count the observation's rank among the members, (d, members + 1), ties broken at random.

    It is flat for a calibrated ensemble, sloped for a biased one and U-shaped for a narrow one.
    """
    n, members, d = ensembles.shape
    rng, counts = np.random.default_rng(0), []
    present = ~np.isnan(ensembles).any(axis=2)
    for coordinate in range(d):
        gaps = ensembles[:, :, coordinate] - observations[:, None, coordinate].astype(float)
        below, tied = ((gaps < 0) & present).sum(axis=1), ((gaps == 0) & present).sum(axis=1)
        position = (below + rng.random(n) * (tied + 1)) / (present.sum(axis=1) + 1)
        counts.append(np.histogram(position, members + 1, (0, 1))[0])
    return np.array(counts)


class Evaluation(NamedTuple):
    """A predictor's sets on new cases, their volumes, and the `summary` of how they did."""

    summary: Summary
    cases: Cases
    regions: Regions
    volumes: np.ndarray


def evaluate(
    model: Predictor,
    ensembles: Any,
    observations: Any = None,
    *,
    online: bool = False,
    **layout: Any,
) -> Evaluation:
    """Measure a calibrated predictor on new cases: overall, and by level, spread, group and time.

    With `online` the cases go through `model.track` in time order, which updates the model.
    """
    cases = as_cases(ensembles, observations, **layout)
    if not len(cases.observed):
        raise ValueError("there are no cases to evaluate")
    if online:
        cases = cases[np.argsort(cases.times(), kind="stable")]
    regions = model.track(cases) if online else model.predict(cases)
    calibration = model.calibration_
    cases = calibration.expected.conform(cases, axis_is_known=True)
    scores = regions.mixture.score(cases.observed[:, None])[:, 0]
    groups = calibration.groups_of(cases)
    p_values = calibration.by_group.p_values(scores, groups)
    measures = measure_cases(regions, cases.observed, regions.volume_estimate())
    hits = measures["covered"]
    summary = {
        "method": model.name,
        "k": model.k_,
        "alpha": model.alpha,
        "online": online,
        **summarise(measures),
        "whole_space_share": float(regions.is_everything.mean()),
        "unmatched": cases.unmatched,
        "shift": score_shift(calibration, scores, groups),
        **conditional_coverage(hits, cases.spread(), cases.groups),
        "by_time": coverage_by_time(hits, cases.times()),
        "by_level": coverage_by_level(p_values, len(calibration.scores), _LEVELS),
        "rank_histogram": rank_histogram(cases.ensembles, cases.observed),
    }
    return Evaluation(summary, cases, regions, measures["volume"])


def compare(model: Predictor, cases: Cases, splits: Sequence[Split]) -> Summary:
    """Calibrate afresh on each split, and summarise all the test sets together."""
    measured, coverages = [], []
    for past, new in splits:
        test = cases[new]
        regions = model.calibrate(cases[past]).predict(test)
        measures = measure_cases(regions, test.observed, regions.volume_estimate())
        measured.append({**measures, "spread": test.spread()})
        coverages.append(float(measures["covered"].mean()))
    pooled = {name: np.concatenate([each[name] for each in measured]) for name in measured[0]}
    summary = summarise(pooled)
    # The splits share cases, so the range over them stands in for the binomial interval.
    summary |= {"coverage_low": min(coverages), "coverage_high": max(coverages)}
    worst = worst_fifth(pooled["covered"], pooled["spread"])
    return {"method": model.name, **summary, "worst_fifth": worst}
