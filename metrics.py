"""How good a batch of sets is: coverage, volume, complexity and conditional coverage."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cp4gen.conformal.calibration import Calibration
from cp4gen.conformal.choice import log_mean
from cp4gen.conformal.groups import by_group
from cp4gen.conformal.predictor import Predictor
from cp4gen.conformal.rank import conformal_rank
from cp4gen.conformal.splits import Split
from cp4gen.core.cases import Cases
from cp4gen.core.records import plain
from cp4gen.core.sets import Sets, VolumeEstimate
from cp4gen.core.summaries import (
    ByCase,
    Comparison,
    Conditional,
    Coverage,
    Group,
    Level,
    Measures,
    Part,
    Shift,
    Summary,
)
from cp4gen.reading.given import as_cases

CONFIDENCE = 0.95
_SHIFT_SIGNIFICANCE = 0.01
_LEVELS = (*(twentieths / 20 for twentieths in range(1, 20)), 0.99)
_TIME_PARTS = 10


class CaseMeasures(NamedTuple):
    """One value for each case; `intervals` only in one dimension."""

    covered: np.ndarray
    volume: np.ndarray
    log_volume: np.ndarray
    volume_error: np.ndarray
    complexity: np.ndarray
    intervals: np.ndarray | None

    @classmethod
    def joined(cls, parts: Sequence[CaseMeasures]) -> CaseMeasures:
        columns = zip(*parts, strict=True)
        return cls._make(None if each[0] is None else np.concatenate(each) for each in columns)


class Assessment(NamedTuple):
    """Sets for some cases, their volumes, and how they did."""

    summary: Summary
    cases: Cases
    sets: Sets
    volumes: np.ndarray

    def as_evaluation(self) -> Evaluation:
        return Evaluation(plain(self.summary), self.cases, self.sets, self.volumes)


class Evaluation(NamedTuple):
    """An `Assessment` as users get it, with the `summary` as a dict."""

    summary: dict[str, Any]
    cases: Cases
    regions: Sets
    volumes: np.ndarray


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


def coverage(hits: np.ndarray) -> Coverage:
    """Return the share of cases covered, with its confidence interval."""
    n, covered = len(hits), int(hits.sum())
    return Coverage(n, covered, covered / n if n else math.nan, *coverage_interval(covered, n))


def measure_cases(sets: Sets, observations: np.ndarray, volumes: VolumeEstimate) -> CaseMeasures:
    intervals = sets.interval_counts() if sets.dimension == 1 else None
    return CaseMeasures(sets.contains(observations), *volumes, sets.complexity, intervals)


def summarise(each: CaseMeasures) -> Measures:
    """Return coverage, mean and median volume, mean complexity and the share of empty sets."""
    return Measures(
        **vars(coverage(each.covered)),
        volume=float(each.volume.mean()),
        median_volume=float(np.median(each.volume)),
        volume_error=float(each.volume_error.mean()),
        log_volume=log_mean(each.log_volume),
        log_median_volume=float(np.quantile(each.log_volume, 0.5, method="lower")),
        complexity=float(each.complexity.mean()),
        empty_share=float((each.complexity == 0).mean()),
        intervals=None if each.intervals is None else float(each.intervals.mean()),
    )


def coverage_by_spread(hits: np.ndarray, spread: np.ndarray) -> list[Part]:
    """Return the coverage of each fifth of the cases, from the narrowest ensembles up."""
    return _coverage_of_parts(hits, spread, np.array_split(np.argsort(spread, kind="stable"), 5))


def coverage_by_time(hits: np.ndarray, times: np.ndarray) -> list[Part]:
    """Return the coverage of up to ten successive periods; one time is never split."""
    order = np.argsort(times, kind="stable")
    firsts = np.unique(times[order], return_index=True)[1]
    starts = [period[0] for period in np.array_split(firsts, _TIME_PARTS)[1:] if len(period)]
    return _coverage_of_parts(hits, times, np.split(order, starts))


def _coverage_of_parts(hits: np.ndarray, values: np.ndarray, parts: list[np.ndarray]) -> list[Part]:
    return [
        Part(**vars(coverage(hits[rows])), from_=values[rows[0]], to=values[rows[-1]])
        for rows in parts
        if len(rows)
    ]


def worst_fifth(hits: np.ndarray, spread: np.ndarray) -> float:
    """Return the lowest coverage among the fifths of the cases, sorted by ensemble spread."""
    return min(fifth.coverage for fifth in coverage_by_spread(hits, spread))


def coverage_by_group(hits: np.ndarray, groups: np.ndarray) -> list[Group]:
    each = by_group(groups, len(hits))
    return [Group(**vars(coverage(hits[rows])), group=name) for name, rows in each]


def conditional_coverage(hits: np.ndarray, cases: Cases) -> Conditional:
    """Return coverage by fifth of spread and, where there are groups, by group."""
    fifths = coverage_by_spread(hits, cases.spread())
    return Conditional(
        worst_fifth=min(fifth.coverage for fifth in fifths),
        by_spread=fifths,
        by_group=None if cases.groups is None else coverage_by_group(hits, cases.groups),
    )


def coverage_by_case(draw_hits: np.ndarray) -> ByCase:
    """Describe how coverage varies among cases, from (cases, draws) hits of true draws.

    A share of few draws varies by chance alone; `sd` has that binomial variance taken out.
    """
    draws = draw_hits.shape[1]
    shares = draw_hits.mean(axis=1)
    chance = (shares * (1 - shares)).mean() / (draws - 1)
    sd = math.sqrt(max(shares.var() - chance, 0))
    return ByCase(draws, float(shares.mean()), sd, float(np.quantile(shares, 0.1)))


def coverage_by_level(
    p_values: np.ndarray, calibration_cases: int, levels: Sequence[float]
) -> list[Level]:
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
        rows.append(Level(level, covered, *band))
    return rows


def score_shift(calibration: Calibration, scores: np.ndarray, groups: np.ndarray | None) -> Shift:
    """Test whether new scores look like their group's past ones (Kolmogorov-Smirnov, at 1%)."""
    from scipy.stats import ks_2samp

    past = calibration.by_group.uniform_ranks(calibration.scores, calibration.groups, new=False)
    test = ks_2samp(past, calibration.by_group.uniform_ranks(scores, groups, new=True))
    direction = "larger" if test.statistic_sign > 0 else "smaller"
    return Shift(bool(test.pvalue < _SHIFT_SIGNIFICANCE), float(test.pvalue), direction)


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


def evaluate(
    model: Predictor,
    ensembles: Any,
    observations: Any = None,
    *,
    online: bool = False,
    **layout: Any,
) -> Evaluation:
    """Measure a calibrated predictor on new cases: overall, and by level, spread, group and time.

    Parameters
    ----------
    model : Predictor
    ensembles, observations, **layout
        The new cases, as `calibrate` takes them.
    online : bool
        Take the cases through `model.track` in time order, which updates the model.

    Returns
    -------
    A named tuple: `summary`, a dict with "coverage", "volume", "by_time" and more; the `cases`;
    their sets, `regions`; and the sets' `volumes`.

    Examples
    --------
    >>> import cp4gen
    >>> data = cp4gen.load_dataset("lorenz63")
    >>> summary = evaluate(cp4gen.PCP().calibrate(data.calibration), data.test).summary
    >>> summary["cases"], round(summary["coverage"], 1)
    (1000, 0.9)
    """
    return assess(model, as_cases(ensembles, observations, **layout), online).as_evaluation()


def assess(model: Predictor, cases: Cases, online: bool) -> Assessment:
    if not len(cases.observed):
        raise ValueError("there are no cases to evaluate")
    if online:
        cases = cases[np.argsort(cases.times(), kind="stable")]
    calibration = model.calibration_
    cases = calibration.expected.conform(cases, axis_is_known=True)
    sets = model.track(cases) if online else model.predict(cases)
    scores, groups = model.scores(calibration.fit, cases), calibration.groups_of(cases)
    p_values = calibration.by_group.p_values(scores, groups)
    each = measure_cases(sets, cases.observed, sets.volume_estimate())
    summary = Summary(
        **vars(summarise(each)),
        **vars(conditional_coverage(each.covered, cases)),
        method=model.name,
        k=model.k_,
        alpha=model.alpha,
        online=online,
        whole_space_share=float(sets.is_everything.mean()),
        unmatched=cases.unmatched,
        shift=score_shift(calibration, scores, groups),
        by_time=coverage_by_time(each.covered, cases.times()),
        by_level=coverage_by_level(p_values, len(calibration.scores), _LEVELS),
        rank_histogram=rank_histogram(cases.ensembles, cases.observed),
    )
    return Assessment(summary, cases, sets, each.volume)


def compare(model: Predictor, cases: Cases, splits: Sequence[Split]) -> Comparison:
    """Calibrate afresh on each split, and summarise all the test sets together."""
    measured = []
    for past, new in splits:
        test = cases[new]
        sets = model.calibrate(cases[past]).predict(test)
        measured.append(measure_cases(sets, test.observed, sets.volume_estimate()))
    pooled, coverages = CaseMeasures.joined(measured), [each.covered.mean() for each in measured]
    # The splits share cases, so the range over them stands in for the binomial interval.
    measures = replace(summarise(pooled), coverage_low=min(coverages), coverage_high=max(coverages))
    spread = cases.spread()[np.concatenate([new for _, new in splits])]
    worst = worst_fifth(pooled.covered, spread)
    return Comparison(**vars(measures), method=model.name, worst_fifth=worst)
