"""Calibrating on fields: each layer's model, each point's shift and stretch, then the scores."""

from __future__ import annotations

import math
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from cp4gen.bands import model
from cp4gen.bands.curves import Curves
from cp4gen.bands.fields import tallies
from cp4gen.bands.fields.blocks import Forecasts, Layer
from cp4gen.bands.fields.fit import FieldFit, combined
from cp4gen.bands.fields.history import History, expected_of
from cp4gen.bands.fields.stacks import PLACE, area_weights
from cp4gen.bands.scores import value_scores
from cp4gen.bands.tuning import tune
from cp4gen.conformal.calibration import Calibration
from cp4gen.conformal.context import no_context
from cp4gen.conformal.holdout import holdout_mask
from cp4gen.conformal.rank import cases_needed, conformal_rank
from cp4gen.conformal.timeline import effective_size, spacing_of
from cp4gen.core.cases import Cases
from cp4gen.core.schema import VARIABLE

# A layer's few parameters are learned at so many points and starts.
_SAMPLE_POINTS, _SAMPLE_STARTS = 200, 24
# The prior of a point's shift or log stretch has the tails of Student's t with so many degrees.
_DEGREES = 4
_LEAST_STRETCH = 0.1


def tuning_size(n: int, alpha: float) -> int:
    """Return half the starts or a few less, so that the rank rule rounds up as little as it can.

    >>> tuning_size(100, 0.1), tuning_size(12, 0.1)
    (41, 3)
    """
    fewest = max(n - n // 2, min(cases_needed(alpha), n))
    counts = range(fewest, max(3 * n // 4, fewest) + 1)
    return n - min(counts, key=lambda count: round(conformal_rank(count, alpha) / (count + 1), 3))


def calibration_of(band: Any, past: History) -> Calibration:
    """Learn on some of the starts, and score the others."""
    stacks, n, alpha = past.stacks, len(past.starts), band.alpha
    size = tuning_size(n, alpha)
    if n - size < cases_needed(alpha) or not size:
        raise ValueError(
            f"a field at alpha = {alpha:g} needs at least {cases_needed(alpha) + 1} observed "
            f'starts, and there are {n}; `joint="none"` makes its points the cases'
        )
    held_out = holdout_mask(past.starts, size, alpha, band.seed)
    tuning, rest = past[held_out], past[~held_out]
    parts = [_learned(band, tuning, number) for number in range(len(stacks))]
    # A point of a map that is never observed is masked. A station may yet report.
    if PLACE not in stacks[0].places:
        for part, observed in zip(parts, past.observed, strict=True):
            part.shift[da.isnan(observed).all(axis=0, split_every=4).compute()] = np.nan

    weights, draws, lazy = area_weights(stacks[0]), rest.draws(), []
    work = partial(_scored, side=band.side, is_each=band.cover == "each")
    for part, members, observed in zip(parts, rest.members, rest.observed, strict=True):
        forecasts = part._replace(members=members)
        scores, positions = forecasts.each_value(work, 2, observed, *draws)
        each = {"positions": tallies.tally(positions, weights, tallies.BY_LAYER)}
        each["starts"] = tallies.tally(scores, weights, tallies.BY_START)
        if band.cover == "each":
            each["scores"] = tallies.tally(scores, weights, tallies.BY_LAYER)
            each["thresholds"] = _point_thresholds(scores, alpha)
        lazy.append(each)
    (found,) = dask.compute(lazy)
    counts = np.sum([each.pop("starts") for each in found], axis=0)
    kept = {name: np.concatenate([each[name] for each in found]) for name in found[0]}
    scores = tallies.start_scores(counts, band.cover, alpha)
    if np.isnan(scores).all():
        raise ValueError("no value has both a forecast and an observation")
    if band.cover != "each" and (outside := np.isinf(scores).mean()) > alpha / 2:
        warnings.warn(
            f"{outside:.0%} of the calibration fields pass the `limits`, so bands must be wider "
            "for the others, or infinite; correct them, or give `limits=None`",
            stacklevel=4,
        )
    fit = _fit(past, parts)
    kept |= {"alpha": np.array(alpha), "areas": (~np.isnan(fit.shift) * weights).sum(axis=1)}
    return Calibration(
        fit=fit,
        scores=scores,
        groups=None,
        tuning_cases=int(held_out.sum()),
        expected=expected_of(stacks),
        learned=_described(fit) | {"tuning_cases": len(tuning.starts), "unmatched": past.unmatched},
        keys=past.keys,
        effective_cases=effective_size(scores.argsort().argsort(), rest.clock),
        spacing=spacing_of(past.clock),
        kept=kept,
    )


def _learned(band: Any, tuning: History, number: int) -> Forecasts:
    """One variable's layers, and their points' shifts and stretches, from the tuning starts."""
    members, observed = tuning.members[number], tuning.observed[number]
    n, _, _, points = members.shape
    some = np.unique(np.linspace(0, n - 1, _SAMPLE_STARTS).round().astype(int))
    seen, forecast, negative = da.compute(
        (~da.isnan(observed[some])).any(axis=0, split_every=4),
        ~da.isnan(members[n - 1]).all(axis=1),
        (observed < 0).any(axis=(0, 2), split_every=4),
    )
    # Drawn at random among the points that have values, whatever the order of the file's.
    order = np.random.default_rng(band.seed).random(points)[tuning.ranks].argsort(kind="stable")
    merits = (2 * seen.astype("i1") + forecast)[:, order]
    chosen = np.array([order[(-x).argsort(kind="stable")[:_SAMPLE_POINTS]] for x in merits])
    sample, truth = (_sampled(x, some, chosen) for x in (members, observed[:, :, None]))
    levels = tuning.stacks[number].ensemble.levels
    labels = {} if tuning.clock is None else {"time": tuning.clock[some]}
    fits = da.blockwise(
        *(partial(_layer_fit, labels=labels, levels=levels, limits=band.limits), "l"),
        *(sample, "slmp", truth, "slop", da.from_array(negative, 1), "l"),
        concatenate=True,
        meta=np.empty(0, object),
    ).compute()
    plain = Forecasts(members, [Layer(fit, levels) for fit in fits], np.zeros(1), np.ones(1))
    moments = plain.each_value(_moments, 4, observed)
    halves = da.stack(
        [da.nansum(moments[:, half], 1, split_every=4) for half in np.s_[: n // 2, n // 2 :]], 1
    )
    halves = halves.rechunk((-1, -1, 1, -1))
    shift, stretch = halves.map_blocks(
        _effects, drop_axis=0, meta=np.empty((0,) * 3, "f4")
    ).compute()
    return plain._replace(shift=shift, stretch=stretch)


def _sampled(values: da.Array, starts: np.ndarray, chosen: np.ndarray) -> da.Array:
    """These starts and each layer's chosen points of a stack, with a chunk for each layer."""

    def pick(block: np.ndarray, block_info: Any) -> np.ndarray:
        _, layers, _, (first, last) = block_info[0]["array-location"]
        own = chosen[slice(*layers)][None, :, None] - first
        taken = np.take_along_axis(block, own.clip(0, last - first - 1), axis=3)
        return np.where((own >= 0) & (own < last - first), taken, 0)[..., None, :]

    chunks = (*values.chunks[:3], (1,) * values.numblocks[3], chosen.shape[1])
    meta = np.empty((0,) * 5, values.dtype)
    picked = values.map_blocks(pick, new_axis=4, chunks=chunks, meta=meta).sum(axis=3)
    return picked[starts].rechunk((-1, 1, -1, -1))


def _layer_fit(
    members: np.ndarray,
    observed: np.ndarray,
    negative: np.ndarray,
    labels: dict,
    levels: Any,
    limits: Any,
) -> np.ndarray:
    """Band's own tuning, with points as cases. Their context keeps their biases out of the rest."""
    starts, _, size, points = members.shape
    cases = Cases(
        members.swapaxes(2, 3).reshape(-1, size, 1),
        observed.reshape(-1, 1),
        labels={n: x.repeat(points) for n, x in labels.items()}
        | {"point": np.tile(range(points), starts)},
        levels=levels,
    )
    if np.isinf(cases.ensembles).any():
        raise ValueError("a forecast has an infinite member")
    usable = ~np.isnan(cases.ensembles).all(axis=(1, 2)) & ~np.isnan(cases.observed[:, 0])
    fit = tune(cases[usable], limits, ["point"])
    if negative[0] and fit.limits.inferred:  # Somewhere outside the sample.
        fit = replace(fit, limits=replace(fit.limits, lower=np.full(1, -np.inf)))
    return np.array([replace(fit, context=no_context(2, 1))])


def _moments(layer: Layer, _: Cases, curves: Curves, observed: np.ndarray) -> list[np.ndarray]:
    """Each error's weight, that times the error and its square, and whether it tells a size."""
    sizes = (curves.knots[-4] - curves.knots[3]) / 3 + layer.fit.frame.unit / 2
    errors = observed - curves.knots[model.MEDIAN].clip(curves.lower, curves.upper)
    weights = ~np.isnan(errors) / sizes**2
    # A dry day that was forecast to be dry says nothing of how wrong a wet one can be.
    return [weights, weights * errors, weights * errors**2, np.abs(errors) > 0]


def _effects(moments: np.ndarray) -> np.ndarray:
    """A layer's shifts and stretches, from its `_moments` in each half of the starts."""
    mass, sums, squares, counts = moments[:, :, 0]
    tiny = np.finfo(float).tiny
    mean = sums.sum(axis=0) / np.maximum(mass.sum(axis=0), tiny)
    left = (squares - 2 * mean * sums + mean**2 * mass).clip(0)
    # A point's errors are larger or smaller than its layer's, and its mean as much less certain.
    usual = max(left.sum() / max(counts.sum(), 1), tiny)
    variances = (left + usual) / (counts + 1)
    shift, _ = _shrunk(sums / np.maximum(mass, tiny), mass / variances.mean(axis=0) * usual)
    left = (squares - 2 * shift * sums + shift**2 * mass).clip(0)
    logs = np.log((left + usual) / (counts + 1)) / 2
    logs, typical = _shrunk(logs, counts)
    return np.array([shift, np.maximum(np.exp(logs - typical), _LEAST_STRETCH)], "f4")[:, None]


def _shrunk(halves: np.ndarray, mass: np.ndarray) -> tuple[np.ndarray, float]:
    """Each point's mean of two estimates, shrunk towards the mean of all points; and that mean.

    How far the two halves disagree gives the noise, however the starts depend on each other.
    """
    total, both = mass.sum(axis=0), (mass > 0).all(axis=0)
    if not (known := total > 0).any():
        return np.zeros(len(total)), 0.0
    own = np.divide((mass * halves).sum(axis=0), total, out=np.zeros(len(total)), where=known)
    centre = float(np.average(own, weights=total))
    if both.sum() < 2:
        return np.full(len(total), centre), centre
    gaps, worth = np.diff(halves[:, both], axis=0)[0], 1 / (1 / mass[:, both]).sum(axis=0)
    noise = (worth * (gaps - np.average(gaps, weights=worth)) ** 2).sum() / (both.sum() - 1)
    apart = np.where(known, own - centre, 0)
    signal = max(((total * apart**2).sum() - noise * (known.sum() - 1)) / total.sum(), 0)
    # With heavy tails, a bias far beyond the others, as on a mountain, is believed.
    far = (apart**2 * total - noise).clip(0)
    prior = (_DEGREES * signal * total + far) / (_DEGREES + 1)
    return centre + apart * prior / np.maximum(prior + noise, np.finfo(float).tiny), centre


def _scored(
    _: Layer,
    __: Cases,
    curves: Curves,
    observed: np.ndarray,
    draws: np.ndarray,
    apart: np.ndarray,
    *,
    side: str,
    is_each: bool,
) -> list[np.ndarray]:
    """Each value's score and position. A field judged whole has one draw for all its ties."""
    observed, own = observed.astype(float), (draws + apart) % 1
    scores = value_scores(curves, observed, side, own if is_each else draws)
    return [scores, value_scores(curves, observed.clip(curves.lower, curves.upper), "upper", own)]


def _point_thresholds(scores: da.Array, alpha: float) -> da.Array:
    """The rank rule at each point, from its few largest scores; NaN where it has too few."""
    n, missing = len(scores), da.isnan(scores)
    counts = (~missing).sum(axis=0, split_every=4)
    above = np.array([count - conformal_rank(count, alpha) for count in range(n + 1)])
    with np.errstate(over="ignore"):
        rounded = da.nextafter(
            da.where(missing, -np.inf, scores).astype(np.float32), np.float32(math.inf)
        )
    largest = da.topk(rounded, int(above.max()) + 1, axis=0, split_every=4)

    def pick(largest: np.ndarray, counts: np.ndarray) -> np.ndarray:
        found = np.take_along_axis(largest, above[counts][None], axis=0)[0]
        return np.where(above[counts] < 0, np.nan, found)

    return da.blockwise(
        pick,
        "lp",
        largest,
        "klp",
        counts,
        "lp",
        concatenate=True,
        meta=np.empty((0, 0), np.float32),
    )


def _fit(past: History, parts: list[Forecasts]) -> FieldFit:
    places = past.stacks[0].places
    places = places[[PLACE]] if PLACE in places else places
    are_numbers = all(places[name].dtype.kind in "iuf" for name in places)
    return FieldFit(
        layers=combined(
            [x.fit for part in parts for x in part.layers], partial(np.concatenate, axis=-1)
        ),
        shift=np.concatenate([part.shift for part in parts]),
        stretch=np.concatenate([part.stretch for part in parts]),
        labels=[
            {VARIABLE: stack.name} | {str(name): stack.layers[name][row] for name in stack.layers}
            for stack in past.stacks
            for row in stack.layers.index
        ],
        place_names=list(map(str, places)),
        places=places.to_numpy().T.astype(float if are_numbers else str),
        codes=past.codes,
    )


def _described(fit: FieldFit) -> dict[str, Any]:
    layers, points = fit.shift.shape
    summary = (
        f"A case is a field of {layers:,} x {points:,} values, each with its own bias and scale."
    )
    if masked := int(np.isnan(fit.shift).sum()):
        summary += f" {masked:,} are never observed, and stay missing."
    return {"layers": layers, "points": points, "summary": summary}
