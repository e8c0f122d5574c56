"""How good a batch of sets is: coverage, volume, complexity and conditional coverage."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cp4gen.bands.band import Band
from cp4gen.bands.fields.route import has_fields, is_field, source_of
from cp4gen.bands.skill import Skill, by_coordinate, mean_scores, skill_of
from cp4gen.conformal.calibration import Calibration
from cp4gen.conformal.choice import log_mean
from cp4gen.conformal.groups import by_group
from cp4gen.conformal.predictor import Predictor
from cp4gen.conformal.rank import conformal_rank
from cp4gen.conformal.replay import replay
from cp4gen.conformal.reuse import are_reused
from cp4gen.conformal.splits import Split
from cp4gen.conformal.timeline import clock, effective_size
from cp4gen.core.cases import Cases
from cp4gen.core.deferred import DeferredSets
from cp4gen.core.progress import Progress
from cp4gen.core.records import plain
from cp4gen.core.sets import Sets, VolumeEstimate
from cp4gen.core.summaries import (
    ByCase,
    Comparison,
    Conditional,
    Coverage,
    FieldSummary,
    Group,
    Level,
    Measures,
    Part,
    Shift,
    Summary,
)
from cp4gen.core.text import counted
from cp4gen.reading.given import as_cases

if TYPE_CHECKING:
    from cp4gen.bands.field_skill import FieldSkill

NO_BACKTEST = (
    "a backtest does not take whole fields: calibrate on the earlier starts and evaluate on the "
    'later ones, or make the points the cases with `joint="none"`'
)
CONFIDENCE = 0.95
_SHIFT_SIGNIFICANCE = 0.01
_LEVELS = (*(twentieths / 20 for twentieths in range(1, 20)), 0.99)
_TIME_PARTS = 10
# From here on sets are far larger than their ensembles; 512 MB of them are kept at most.
_MANY_DIMENSIONS, _MOST_NUMBERS_KEPT = 50, 2**26


class CaseMeasures(NamedTuple):
    """A row for each case; `intervals` only in one dimension. `covered` is as `Sets.hits`."""

    covered: np.ndarray
    volume: np.ndarray
    log_volume: np.ndarray
    volume_error: np.ndarray
    complexity: np.ndarray
    intervals: np.ndarray | None
    widths: np.ndarray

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
    skill: Skill | None

    def as_evaluation(self) -> Evaluation:
        return Evaluation(plain(self.summary), self.cases, self.sets, self.volumes)


class Evaluation(NamedTuple):
    """An `Assessment` as users get it, with the `summary` as a dict."""

    summary: dict[str, Any]
    cases: Cases
    regions: Sets
    volumes: np.ndarray


class FieldEvaluation(NamedTuple):
    """How Band did on fields: the `summary`, and an xarray dataset of `maps`."""

    summary: dict[str, Any]
    maps: Any


def coverage_interval(covered: float, n: float) -> tuple[float, float]:
    """Return the exact (Clopper-Pearson) 95% interval for a share of independent cases.

    >>> [round(bound, 3) for bound in coverage_interval(90, 100)]
    [0.824, 0.951]
    """
    from scipy.special import betaincinv

    tail = (1 - CONFIDENCE) / 2
    low = float(betaincinv(covered, n - covered + 1, tail)) if covered else 0.0
    high = float(betaincinv(covered + 1, n - covered, 1 - tail)) if covered < n else 1.0
    return low, high


def coverage(
    hits: np.ndarray, starts: np.ndarray | None = None, worth: float = 1.0, draws: float = 1.0
) -> Coverage:
    """Return the share of cases covered, or of values (cases, d), with its confidence interval.

    A case counts for `worth` of an independent one, or less if the dated hits show dependence.
    A hit that is the share of a field inside counts as so many independent `draws`.
    """
    n, share = len(hits), float(np.nanmean(hits)) if len(hits) else math.nan
    covered = round(share * n, 6) if n else 0.0
    worth = min(worth, effective_size(hits, starts) / n) if n else 1.0
    interval = coverage_interval(covered * worth * draws, n * worth * draws)
    return Coverage(n, round(covered), share, *interval)


def measure_cases(sets: Sets, observations: np.ndarray, volumes: VolumeEstimate) -> CaseMeasures:
    intervals = sets.interval_counts() if sets.dimension == 1 else None
    return CaseMeasures(
        sets.hits(observations), *volumes, sets.complexity, intervals, sets.widths()
    )


def summarise(each: CaseMeasures, starts: np.ndarray | None = None, worth: float = 1.0) -> Measures:
    """Return coverage, mean and median volume, mean complexity and the share of empty sets."""
    return Measures(
        **vars(coverage(each.covered, starts, worth)),
        volume=float(each.volume.mean()),
        median_volume=float(np.median(each.volume)),
        volume_error=float(each.volume_error.mean()),
        log_volume=log_mean(each.log_volume),
        log_median_volume=float(np.quantile(each.log_volume, 0.5, method="lower")),
        complexity=float(each.complexity.mean()),
        empty_share=float((each.complexity == 0).mean()),
        intervals=None if each.intervals is None else float(each.intervals.mean()),
        median_width=float(np.median(each.widths)),
    )


def _fifths(spread: np.ndarray) -> list[np.ndarray]:
    return [rows for rows in np.array_split(np.argsort(spread, kind="stable"), 5) if len(rows)]


def worst_fifth(hits: np.ndarray, spread: np.ndarray) -> float:
    """Return the lowest coverage among the fifths of the cases, sorted by ensemble spread."""
    return min(float(np.nanmean(hits[rows])) for rows in _fifths(spread))


class CoverageOfParts:
    """The coverage of parts of the cases, whose intervals allow for the cases' dependence.

    That is judged from `ranks` of the scores where there are any, since a few misses say little.
    """

    def __init__(self, hits: np.ndarray, cases: Cases, ranks: np.ndarray | None = None) -> None:
        self.hits, self.cases, self.starts = hits, cases, clock(cases)
        self.ranks, self.draws = hits if ranks is None else ranks, 1.0
        self.worth = effective_size(self.ranks, self.starts) / len(hits)

    def conditional(self) -> Conditional:
        """By fifth of spread, from the narrowest ensembles up, and by group if there are any."""
        spread, groups = self.cases.spread(), self.cases.groups
        each = by_group(groups, len(spread))
        named = [Group(**vars(self._of(rows)), group=name) for name, rows in each]
        return Conditional(
            worst_fifth=worst_fifth(self.hits, spread),
            by_spread=[self._part(spread, rows) for rows in _fifths(spread)],
            by_group=None if groups is None else named,
        )

    def by_time(self) -> list[Part]:
        """In up to ten successive periods; one time is never split."""
        times = self.cases.times()
        order = np.argsort(times, kind="stable")
        firsts = np.unique(times[order], return_index=True)[1]
        cuts = [period[0] for period in np.array_split(firsts, _TIME_PARTS)[1:] if len(period)]
        # Within a short period dependence cannot be seen, so the whole run's is used.
        return [self._part(times, rows, self.worth) for rows in np.split(order, cuts)]

    def _part(self, values: np.ndarray, rows: np.ndarray, worth: float | None = None) -> Part:
        return Part(**vars(self._of(rows, worth)), from_=values[rows[0]], to=values[rows[-1]])

    def _of(self, rows: np.ndarray, worth: float | None = None) -> Coverage:
        starts = None if self.starts is None else self.starts[rows]
        worth = worth or effective_size(self.ranks[rows], starts) / len(rows)
        return coverage(self.hits[rows], starts, worth, self.draws)


def coverage_by_case(draw_hits: np.ndarray) -> ByCase:
    """Describe how coverage varies among cases, from (cases, draws) hits of true draws.

    A share of few draws varies by chance alone; `sd` has that binomial variance taken out.
    """
    draws = draw_hits.shape[1]
    shares = draw_hits.mean(axis=1)
    chance = (shares * (1 - shares)).mean() / (draws - 1)
    sd = math.sqrt(max(shares.var() - chance, 0))
    return ByCase(draws, float(shares.mean()), sd, float(np.quantile(shares, 0.1)))


def coverage_by_level(p_values: np.ndarray, new: float, past: float) -> list[Level]:
    """Return the coverage at each nominal level, and the 95% band that exchangeability gives.

    Of so many `new` independent cases, after so many `past` ones, the number covered is
    beta-binomial; ties among the scores can only raise it.
    """
    from scipy.stats import betabinom

    n, m, tail, rows = round(new), round(past), (1 - CONFIDENCE) / 2, []
    p_values = p_values[~np.isnan(p_values)]
    for level in _LEVELS:
        # Dependent scores are more than they are worth, and still vouch for high levels.
        rank = conformal_rank(m, 1 - level) if past == m else level * (m + 1)
        band = [1.0, 1.0]
        if rank < m + 1:
            law = betabinom(n, rank, m + 1 - rank)
            band = [float(law.ppf(share)) / n for share in (tail, 1 - tail)]
        rows.append(Level(level, float((p_values > round(1 - level, 12)).mean()), *band))
    return rows


def score_shift(ranks: np.ndarray, new: float, calibration: Calibration) -> Shift:
    """Test whether new scores look like their group's past ones (Kolmogorov-Smirnov, at 1%).

    `ranks` place them among those, and they are worth `new` independent cases.
    """
    from scipy.stats import ks_2samp, kstwo

    past = calibration.by_group.uniform_ranks(calibration.scores, calibration.groups, new=False)
    test = ks_2samp(*(np.nanmean(each.reshape(len(each), -1), axis=1) for each in (past, ranks)))
    p_value = test.pvalue
    if new < len(ranks) or calibration.effective_cases:
        size = 1 / (1 / new + 1 / (calibration.effective_cases or len(past)))
        p_value = kstwo.sf(test.statistic, max(round(size), 1))
    direction = "larger" if test.statistic_sign > 0 else "smaller"
    return Shift(bool(p_value < _SHIFT_SIGNIFICANCE), float(p_value), direction)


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
        position = position[~np.isnan(observations[:, coordinate])]
        counts.append(np.histogram(position, members + 1, (0, 1))[0])
    return np.array(counts)


def evaluate(
    model: Predictor,
    ensembles: Any,
    observations: Any = None,
    *,
    online: bool = False,
    delay: Any = None,
    **layout: Any,
) -> Any:
    """Measure a calibrated predictor on new cases: overall, and by level, spread, group and time.

    Parameters
    ----------
    model : Predictor
    ensembles, observations, **layout
        The new cases, as `calibrate` takes them. Any that calibrated it are left out and counted.
    online : bool
        Take the cases through `model.track` in time order, which updates the model.
    delay : duration such as "14d", optional
        With `online`, how long after its start a case's observation arrives.

    Returns
    -------
    A named tuple: `summary`, a dict with "coverage", "volume", "by_time" and more; the `cases`;
    their sets, `regions`; and the sets' `volumes`. For fields, the `summary` and their `maps`.

    Examples
    --------
    >>> import cp4gen
    >>> data = cp4gen.load_dataset("lorenz63")
    >>> summary = evaluate(cp4gen.PCP().calibrate(data.calibration), data.test).summary
    >>> summary["cases"], round(summary["coverage"], 1)
    (1000, 0.9)
    """
    if has_fields(model):
        if online or delay is not None:
            raise ValueError("fields are not tracked, so `online` and `delay` do not apply")
        summary, skill = assess_fields(model, source_of(ensembles, observations, layout))
        return FieldEvaluation(plain(summary), skill.dataset())
    cases = as_cases(ensembles, observations, partial=model.takes_gaps, **layout)
    return assess(model, cases, online, delay).as_evaluation()


def backtest(
    model: Predictor,
    cases: Any,
    observations: Any = None,
    *,
    start: Any = None,
    delay: Any = None,
    step: float | None = None,
    **layout: Any,
) -> Evaluation:
    """Replay the past as a forecaster would have lived it, and measure the sets that were issued.

    Each date gets its sets from a calibration on what was known, and from a running level that
    follows the misses as they arrive. The model is calibrated afresh at most 30 times.

    Parameters
    ----------
    model : Predictor
        It is left calibrated on every case and at its running level, ready for tomorrow.
    cases, observations, **layout
        Dated cases, as `calibrate` takes them.
    start : date, optional
        The first date tested; by default the middle one.
    delay : duration such as "14d", optional
        How long after its start a case's observation arrives. By default that is its valid
        time, or else before the next date.
    step : float, optional
        Of the running level, as in `Predictor.update`.

    Returns
    -------
    What `evaluate` returns, for the tested cases in time order.

    Examples
    --------
    >>> import cp4gen
    >>> draws = np.random.default_rng(0).normal(size=(366, 11, 2))
    >>> days = np.arange("2024-01-01", "2025-01-01", dtype="datetime64[D]")
    >>> cases = cp4gen.Cases(draws[:, 1:], draws[:, 0], labels={"time": days})
    >>> summary = backtest(cp4gen.PCP(), cases, start="2024-07-01", delay="7d").summary
    >>> summary["cases"], round(summary["coverage"], 1)
    (184, 0.9)
    """
    if isinstance(model, Band) and is_field(cases, layout):
        raise ValueError(NO_BACKTEST)
    cases = as_cases(cases, observations, partial=model.takes_gaps, **layout)
    return assess_past(model, cases, start, delay, step).as_evaluation()


def assess(
    model: Predictor, cases: Cases, online: bool, delay: Any = None, step: float | None = None
) -> Assessment:
    if not len(cases.observed):
        raise ValueError("there are no cases to evaluate")
    if not online and (delay is not None or step is not None):
        raise ValueError("`delay` and `step` are for tracking, which needs `online=True`")
    calibration = model.calibration_
    cases = calibration.expected.conform(cases, axis_is_known=True)
    if (reused := are_reused(cases, calibration.keys)).all():
        raise ValueError(
            "the predictor was calibrated on all these cases, so they would flatter it; "
            "give later ones, or run a backtest"
        )
    if reused.any():
        warnings.warn(
            f"left out {counted(int(reused.sum()), 'case')} that calibrated the predictor",
            stacklevel=3,
        )
        cases = cases[~reused]
    if online:
        cases = cases[np.argsort(cases.times(), kind="stable")]
    sets = model.track(cases, delay=delay, step=step) if online else _predicted(model, cases)
    places, skill = _places(model, cases), skill_of(model, cases, sets)
    return _assessment(model, cases, sets, places, skill, online, int(reused.sum()))


def _predicted(model: Predictor, cases: Cases) -> Sets:
    """The cases' sets. Ellipsoids in many dimensions are measured in blocks, and not kept."""
    fit, model = model.calibration_.fit, copy(model)
    if model.k_ * len(cases) * cases.dimension**2 <= _MOST_NUMBERS_KEPT:
        return model.predict(cases)
    mixture = getattr(model.family(fit, cases[:1]), "mixture", None)
    size = 0 if mixture is None else sum(array.size for array in mixture.arrays())
    if size * len(cases) <= _MOST_NUMBERS_KEPT or cases.dimension < _MANY_DIMENSIONS:
        return model.predict(cases)
    thresholds = model.thresholds(cases, model.alpha)
    return DeferredSets(
        lambda rows: model.family(fit, cases[rows]).sets(thresholds[rows]),
        cases,
        step=max(_MOST_NUMBERS_KEPT // 8 // size, 1),
    )


def assess_fields(model: Any, source: Any) -> tuple[FieldSummary, FieldSkill]:
    from cp4gen.bands.field_skill import skill_on

    skill, calibration = skill_on(model, source), model.calibration_
    ranks = calibration.by_group.uniform_ranks(skill.scores, None, new=True)
    parts = CoverageOfParts(skill.hits, skill.history.starts, ranks)
    # Shares vary less than single hits do. One imagined start allows for there being few.
    chance, n = skill.hits.mean() * (1 - skill.hits.mean()), len(ranks)
    parts.draws = max(n * chance / (n * skill.hits.var() + chance), 1) if chance else 1.0
    summary = FieldSummary(
        **vars(coverage(skill.hits, parts.starts, parts.worth, parts.draws)),
        **skill.figures(),
        method=model.name,
        alpha=model.alpha,
        cover=model.cover,
        shift=score_shift(ranks, parts.worth * len(ranks), calibration),
        by_time=parts.by_time(),
    )
    return summary, skill


def assess_past(
    model: Predictor,
    cases: Cases,
    start: Any,
    delay: Any,
    step: float | None,
    progress: Progress | None = None,
) -> Assessment:
    runs = [
        (rows, sets, _places(model, cases[rows]), skill_of(model, cases[rows], sets))
        for rows, sets in replay(model, cases, start, delay, step, progress)
    ]
    rows, parts, places, skills = zip(*runs, strict=True)
    tested = cases[np.concatenate(rows)]
    sets = type(parts[0]).joined(parts, tested.labels)
    skill = skills[0] and Skill(*np.concatenate(skills, axis=1))
    return _assessment(model, tested, sets, np.concatenate(places, axis=1), skill, True, reused=0)


def _places(model: Predictor, cases: Cases) -> np.ndarray:
    """The p-values of the cases' scores, and their uniform ranks, as the model stands now."""
    calibration = model.calibration_
    scores, groups = model.scores(calibration.fit, cases), calibration.groups_of(cases)
    ranks = calibration.by_group.uniform_ranks(scores, groups, new=True)
    return np.stack([calibration.p_values(scores, cases), ranks])


def _assessment(
    model: Predictor,
    cases: Cases,
    sets: Sets,
    places: np.ndarray,
    skill: Skill | None,
    online: bool,
    reused: int,
) -> Assessment:
    calibration, (p_values, ranks) = model.calibration_, places
    each = measure_cases(sets, cases.observed, sets.volume_estimate())
    parts = CoverageOfParts(each.covered, cases, ranks)
    new, past = parts.worth * len(cases), calibration.effective_cases or len(calibration.scores)
    summary = Summary(
        # A running level undoes the dependence of the scores, which only the hits then show.
        **vars(summarise(each, parts.starts, 1.0 if online else parts.worth)),
        **vars(parts.conditional()),
        **vars(mean_scores(skill)),
        method=model.name,
        k=model.k_,
        alpha=model.alpha,
        online=online,
        whole_space_share=float(sets.is_everything.mean()),
        infinite_share=float((each.log_volume == np.inf).mean()),
        effective_cases=new,
        unmatched=cases.unmatched,
        reused=reused,
        shift=score_shift(ranks, new, calibration),
        by_time=parts.by_time(),
        by_level=coverage_by_level(p_values, new, past),
        by_coordinate=by_coordinate(cases, sets, skill),
        rank_histogram=rank_histogram(cases.ensembles, cases.observed),
    )
    return Assessment(summary, cases, sets, each.volume, skill)


def compare(model: Predictor, cases: Cases, splits: Sequence[Split]) -> Comparison:
    """Calibrate afresh on each split, and summarise all the test sets together."""
    measured = []
    for past, new in splits:
        test = cases[new]
        sets = _predicted(model.calibrate(cases[past]), test)
        measured.append(measure_cases(sets, test.observed, sets.volume_estimate()))
    pooled, coverages = (
        CaseMeasures.joined(measured),
        [np.nanmean(each.covered) for each in measured],
    )
    # The splits share cases, so the range over them stands in for the binomial interval.
    measures = replace(summarise(pooled), coverage_low=min(coverages), coverage_high=max(coverages))
    spread = cases.spread()[np.concatenate([new for _, new in splits])]
    worst = worst_fifth(pooled.covered, spread)
    return Comparison(**vars(measures), method=model.name, worst_fifth=worst)
