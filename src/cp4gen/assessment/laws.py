"""`check_method`: the six laws that every method keeps, whatever its input and state."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from cp4gen.assessment.trial import (
    Trial,
    dated,
    is_close,
    outcome,
    outcome_of,
    prepared_trial,
    reloaded,
    spoiled,
)
from cp4gen.bands.band import Band
from cp4gen.conformal.groups import by_group
from cp4gen.conformal.predictor import Predictor
from cp4gen.conformal.rank import conformal_rank
from cp4gen.conformal.replay import replay
from cp4gen.conformal.timeline import clock, spacing_of
from cp4gen.core.cases import Cases
from cp4gen.core.fields import FieldCases
from cp4gen.density.method import Density

# A law yields pairs: whether something holds, and what is wrong if it does not.
Findings = Iterator[tuple[Any, str]]
# Random splits, and the standard errors that their coverage may be off by chance.
_SPLITS, _CHANCE = 8, 4.5
# The share of the cases that an optimiser's rounding may move across the edge of their sets.
_MOVED = 0.05
_DATES, _DATES_LATE = 8, 3


class BrokenLawError(AssertionError, ValueError):
    """A method breaks the law that the message names."""


def check_method(
    model: Predictor,
    ensembles: Any = None,
    observations: Any = None,
    *,
    state: str = "fresh",
    laws: Iterable[int] = range(1, 7),
    **layout: Any,
) -> None:
    """Check a method against six laws, and raise an `AssertionError` that names a broken one.

    1. Coverage follows the Beta law on exchangeable cases.
    2. Sets grow as alpha falls, and membership, p-values, bounds, quantiles and chances agree.
    3. A case's set depends on no other new case, nor on order, chunks, threads or interface.
    4. Other units give the same cases covered; mixed ones too, if the method `mixes_units`.
    5. Saving and loading changes nothing.
    6. Nothing issued depends on an observation that had not arrived, and updating day by day
       equals one replay.

    Parameters
    ----------
    model : Predictor
        It is left as it is. Copies of it are calibrated about 25 times.
    ensembles, observations, **layout
        At least 60 cases, as `calibrate` takes them; by default 400 simulated ones.
    state : "fresh", "loaded" or "tracked"
        Check it as calibrated, after saving and loading, or after `update` under drift.
    laws : numbers from 1 to 6
        Those to check.

    Examples
    --------
    >>> import cp4gen
    >>> check_method(cp4gen.CP4Gen(k=2))
    """
    if unknown := set(laws := list(laws)) - _LAWS.keys():
        raise ValueError(f"`laws` are numbers from 1 to 6, not {unknown.pop()!r}")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # The laws give it odd cases on purpose.
        trial = prepared_trial(model, ensembles, observations, state, layout)
        for number in laws:
            name, law = _LAWS[number]
            for holds, fault in law(trial):
                if not np.all(holds):
                    raise BrokenLawError(f"{model.name} breaks law {number}, of {name}: {fault}")


def _coverage(trial: Trial) -> Findings:
    past, new, model = trial.past, trial.new, trial.calibrated(trial.past)
    calibrating, alpha = ~model.tuning_.held_out, model.alpha
    other = trial.calibrated(spoiled(past, calibrating, members_too=True))
    yield (
        is_close(model.nonconformity(new), other.nonconformity(new)),
        "the cases that calibrate its score also shape it",
    )
    hits = outcome(model, past[calibrating]).hits
    for _, rows in by_group(model.calibration_.groups, len(hits)) if hits.dtype == bool else ():
        rank = min(conformal_rank(len(rows), alpha), len(rows))
        yield (
            hits[rows].sum() >= rank,
            f"it holds fewer than {rank} of its {len(rows)} calibration cases",
        )

    # Values that are shuffled among the labels are exchangeable, whatever they were before.
    rng, cases, n, shares = np.random.default_rng(0), trial.cases, len(past), []
    for _ in range(_SPLITS):
        mixed = replace(cases[rng.permutation(len(cases))], labels=cases.labels, known=cases.known)
        model = trial.prepared(mixed[:n], mixed[n : n + len(new)])
        shares.append(np.nanmean(outcome(model, mixed[n + len(new) :]).hits))
    calibration, found = model.calibration_, np.mean(shares)
    count = len(calibration.scores)
    mean = min(conformal_rank(count, alpha) / (count + 1), 1)
    error = math.sqrt(alpha * (1 - alpha) * (1 / count + 1 / (len(cases) - n - len(new))) / _SPLITS)
    fault = f"it covers {found:.3f} over {_SPLITS} random splits, and should cover {mean:.3f}"
    yield found >= 1 - alpha - _CHANCE * error, fault
    # Ties, gaps, groups, an unseen context and drift may all raise it.
    is_plain = (
        calibration.groups is None and calibration.fallbacks is None and trial.state != "tracked"
    )
    if is_plain and hits.dtype == bool and len(np.unique(model.nonconformity(cases))) == len(cases):
        is_untied = is_close(model.scores(calibration.fit, cases), model.nonconformity(cases))
        yield found <= mean + _CHANCE * error or not is_untied, fault


def _one_story(trial: Trial) -> Findings:
    model, new = trial.model, trial.new
    alphas = [
        (1 + model.alpha) / 3,
        1.05 * model.alpha,
        model.alpha,
        0.95 * model.alpha,
        model.alpha / 2,
    ]
    outcomes = {
        alpha: outcome(model, new, alpha) for alpha in sorted(alphas, reverse=True) if alpha < 1
    }
    for (above, small), (below, large) in pairwise(outcomes.items()):
        has_grown = is_close(np.fmax(small.extent, large.extent), large.extent)
        yield (
            has_grown and not (small.hits > large.hits).any(),
            (f"a set at alpha = {below:.3g} lacks a part of that at {above:.3g}"),
        )
    if not (isinstance(new, FieldCases) and model.takes_gaps):
        p_values = model.p_value(new)
        for alpha, (_, hits) in outcomes.items():
            agree = np.isnan(p_values) | (hits == (p_values > round(alpha, 12)))
            yield agree, f"`contains` and `p_value` disagree at alpha = {alpha:.3g}"
    if not isinstance(new, FieldCases) and not isinstance(model, Band):
        sets = model.predict(new)
        lower, upper = (
            sets.bounds() if getattr(sets, "bounds_are_exact", True) else (-np.inf, np.inf)
        )
        slack = 1e-6 * np.abs(new.observed)
        is_within = ((lower - slack <= new.observed) & (new.observed <= upper + slack)).all(axis=1)
        yield is_within | ~sets.contains(new.observed), "a set holds a point outside its `bounds`"
    if isinstance(model, Band):
        levels, value = np.arange(1, 20) / 20, float(np.nanmedian(np.asarray(new.observed)))
        cases = model.new_cases(new)
        issued = model.issue(cases, model.thresholds(cases, model.alpha), levels, value)
        quantiles, (chances,) = np.asarray(issued.quantiles), np.asarray(issued.chances)
        yield ~(np.diff(quantiles, axis=0) < 0), "quantiles cross"
        # The levels whose quantiles pass the value are the chance of doing so, to one step.
        gaps = np.abs((quantiles > value).sum(axis=0) / 20 - chances)
        yield ~(gaps > 0.051), "`exceedance` is not the inverse of `quantiles`"
        lower, median, upper = map(np.asarray, issued.bounds.values())
        if model.side == "both":
            yield (
                is_close(median, quantiles[9].clip(lower, upper)),
                "the median is not the quantile at 0.5",
            )
        held = ((lower <= quantiles) & (quantiles <= upper))[:, ~np.isnan(median)].mean()
        share = 1 if isinstance(model.cover, str) else model.cover
        yield (
            held >= share * (1 - 2 * model.alpha),
            f"the band holds only {held:.0%} of the quantiles",
        )


def _independence(trial: Trial) -> Findings:
    model, new = trial.model, trial.new
    whole, order = outcome(model, new), np.random.default_rng(0).permutation(len(new))
    yield outcome(model, new).equals(whole), "a second call gives other sets"
    yield (
        outcome(model, new[order]).equals(whole, order),
        "the order of the cases changes their sets",
    )
    parts = [order[:1], order[1:4], order[4:]]
    with ThreadPoolExecutor(len(parts)) as pool:
        for rows, part in zip(
            parts, pool.map(lambda rows: outcome(model, new[rows]), parts), strict=True
        ):
            yield (
                part.equals(whole, rows),
                "a case's set depends on the other new cases, or on threads",
            )
    if isinstance(new, FieldCases):
        lazy: Any = trial.cases.ensembles
        chunks = {0: len(new) + 1, 2: 1, 3: lazy.shape[3] // 2 + 1}
        other = replace(trial, cases=replace(trial.cases, ensembles=lazy.rechunk(chunks)))
        yield outcome(other.model, other.new).equals(whole), "the chunks change the sets"
    elif not (new.labels or new.features or new.levels is not None):
        confidence = None if new.confidence is None else new.confidence.T
        given: dict = {"member_axis": 0, "groups": new.groups, "confidence": confidence}
        sets = model.predict(new.ensembles.swapaxes(0, 1), **given)
        yield outcome_of(sets, new).equals(whole), "plain arrays give other sets than `Cases`"


def _units(trial: Trial) -> Findings:
    method, d = trial.method, trial.cases.dimension
    given = [getattr(method, name, None) for name in ("beta", "limits")]
    if (
        isinstance(method, Density)
        or hasattr(method, "fit")
        or any(x is not None and not isinstance(x, str) for x in given)
    ):
        return  # Its generator, or a parameter, is in the data's units.

    def hits(scales: np.ndarray) -> np.ndarray:
        cases, by = trial.cases, trial.cases.by_coordinate(scales)
        other = replace(
            trial,
            cases=replace(cases, ensembles=cases.ensembles * by, observations=cases.observed * by),
        )
        return outcome(other.model, other.cases[len(other.past) + len(other.new) :]).hits * 1.0

    small = np.full(d, 2.0**-10 / 3)  # A third, so that counts are whole numbers in neither.
    large = small * 2.0 ** (20 - 6 * (np.arange(d) % 3) * method.mixes_units)
    moved = np.nanmean(np.abs(hits(small) - hits(large)))
    yield (
        moved <= _MOVED,
        f"in other units, {moved:.0%} of the cases go from covered to missed or back",
    )


def _saving(trial: Trial) -> Findings:
    model, new = copy(trial.model), trial.new
    if (loaded := reloaded(model)) is None:
        return
    for alpha in (None, model.alpha / 2):
        yield (
            outcome(loaded, new, alpha).equals(outcome(model, new, alpha)),
            "the loaded one gives other sets",
        )
    yield loaded.reused(trial.past) == model.reused(trial.past), "the loaded one forgets its cases"
    later = (outcome(each, new, delay=None) for each in (loaded, model))
    yield next(later).equals(next(later)), "the loaded one is tracked differently"


def _time(trial: Trial) -> Findings:
    trial = replace(trial, cases=dated(trial.cases))
    starts = np.asarray(clock(trial.cases))
    dates = np.unique(starts[len(trial.past) + len(trial.new) :])[1:][-_DATES:]
    wait = _DATES_LATE * (spacing_of(starts) or 1)
    delay: Any = (
        wait if trial.cases.times().dtype.kind in "iuf" else np.timedelta64(round(wait), "s")
    )
    new, own = trial.cases[np.isin(starts, dates)], starts[np.isin(starts, dates)]
    new = spoiled(new, np.searchsorted(dates, own) % 2 == 0)
    whole = outcome(copy(trial.model), new, delay=delay)
    other = outcome(copy(trial.model), spoiled(new, own > dates[-1] - wait), delay=delay)
    yield other.equals(whole), "`track` uses an observation before it arrives"

    def replayed(cases: Cases) -> list[np.ndarray]:
        model, start = copy(trial.method), trial.cases.times()[starts == dates[-2]][0]
        return [
            outcome(model, cases[rows]).extent
            for rows, _ in replay(model, cases, start, delay, None)
        ]

    runs = replayed(trial.cases), replayed(spoiled(trial.cases, starts > dates[-1] - wait))
    yield all(map(is_close, *runs)), "a backtest uses an observation before it arrives"
    model = copy(trial.model)
    for date in dates:
        today = new[own == date]
        yield (
            outcome(model, today).equals(whole, own == date),
            "daily updates differ from one replay",
        )
        if (
            trial.state == "tracked" and model.takes_gaps and today.dimension > 1
        ):  # Values come apart.
            first = today.by_coordinate(np.where(np.arange(today.dimension), np.nan, 1))
            model.update(replace(today, observations=today.observed * first), delay=delay)
        model.update(today, delay=delay)


_LAWS: dict[int, tuple[str, Callable[[Trial], Findings]]] = {
    1: ("coverage", _coverage),
    2: ("nested and consistent sets", _one_story),
    3: ("independence of other cases", _independence),
    4: ("units", _units),
    5: ("saving", _saving),
    6: ("time", _time),
}
