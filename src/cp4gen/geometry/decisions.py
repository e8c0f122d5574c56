"""Optimising over regions. Each piece is convex: solve on every piece, and keep the best."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from cp4gen.core.chunks import map_chunks
from cp4gen.core.extras import require
from cp4gen.geometry.pieces import Counts, Flags, Floats, Pieces, within
from cp4gen.mixtures.mixture import Mixture

Membership = Callable[[Floats], Flags]

_VALUES_AT_ONCE = 2**18


def pull_inside(points: Floats, anchors: Floats, holds: Membership) -> Floats:
    """Move points (cases, p, d) that rounding left outside towards their pieces' anchors."""
    moved = points.copy()
    for step in 2.0 ** np.arange(-51, 1, 3):
        outside = ~holds(moved) & ~np.isnan(moved[:, :, 0])
        if not outside.any():
            break
        moved[outside] = anchors[outside] + (1 - step) * (points[outside] - anchors[outside])
    return moved


def best_points(pieces: Pieces, objectives: Floats, holds: Membership) -> tuple[Floats, Floats]:
    """The largest c'y over each case, and a point that attains it."""
    cases = np.arange(len(pieces))
    scale = np.abs(objectives).max(axis=1)
    c = objectives / np.where(scale > 0, scale, 1)[:, None]
    turned = np.einsum("nkij,ni->nkj", pieces.factors, c)
    lengths = np.linalg.norm(turned, axis=2)
    reach = np.einsum("nki,ni->nk", pieces.centers, c) + pieces.radii * lengths
    for at in pieces.cut_batches():
        reach[at] = np.einsum("mi,mi->m", _furthest(pieces, *at, c), c[at[0]])
    best = np.where(pieces.live, reach, -np.inf).argmax(axis=1)
    own = np.minimum(best, turned.shape[1] - 1)
    unit = turned[cases, own] / np.where(scale > 0, lengths[cases, own], 1)[:, None]
    step = np.einsum("nij,nj->ni", pieces.factors[cases, own], unit)
    anchors = pieces.anchors(cases, best)
    points = pieces.centers[cases, best] + pieces.radii[cases, best, None] * step
    if (cut := pieces.are_cut()[cases, best]).any():
        points[cut] = _furthest(pieces, cases[cut], best[cut], c)
    attained = pieces.live.any(axis=1) | (pieces.everything & (scale == 0))
    points[~attained] = np.nan
    values = np.where(pieces.everything, np.inf, -np.inf)
    values[attained] = (reach[cases, best] * scale)[attained]
    return values, pull_inside(points[:, None], anchors[:, None], holds)[:, 0]


def _furthest(pieces: Pieces, cases: Counts, chosen: Counts, objectives: Floats) -> Floats:
    from cp4gen.geometry.cuts import furthest

    return furthest(*pieces.listed(cases, chosen), objectives[cases, None])[:, 0]


def nearest_points(pieces: Pieces, points: Floats, holds: Membership) -> Floats:
    """For points (cases, p, d), the closest point of each case's set."""
    n, k, d = pieces.centers.shape
    nearest, anchors = points.copy(), points.copy()
    outside = ~holds(points)
    batch = max(_VALUES_AT_ONCE // (k * d * d), 1)

    def work(cases: slice) -> None:
        chunk = pieces[cases]
        directions, lengths, _ = np.linalg.svd(chunk.factors)
        pairs = np.argwhere(outside[cases])
        for start in range(0, len(pairs), batch):
            i, p = pairs[start : start + batch].T
            offsets = points[cases][i, p, None] - chunk.centers[i]
            along = np.einsum("mkij,mki->mkj", directions[i], offsets)
            reached = _clamp(along, chunk.radii[i, :, None] * lengths[i])
            distances = np.where(chunk.live[i], ((along - reached) ** 2).sum(axis=2), np.inf)
            best = distances.argmin(axis=1)
            axes = directions[i, np.minimum(best, directions.shape[1] - 1)]
            step = np.einsum("mij,mj->mi", axes, reached[np.arange(len(i)), best])
            found = chunk.centers[i, best] + step
            if chunk.limits is not None:
                past = ~within(found[:, None], chunk.limits[i])[:, 0] & chunk.live[i, best]
                if past.any():
                    wanted = points[cases][i[past], p[past]]
                    best[past], found[past] = _nearest_within(chunk[i[past]], wanted)
            anchors[cases][i, p], nearest[cases][i, p] = chunk.anchors(i, best), found

    map_chunks(work, n, 10 * k * d * (d * d + points.shape[1]))
    nearest[~pieces.live.any(axis=1) & ~pieces.everything] = np.nan
    return pull_inside(nearest, anchors, holds)


def _nearest_within(pieces: Pieces, points: Floats) -> tuple[Counts, Floats]:
    """For one point a case, the piece that comes closest within the limits, and where."""
    from cp4gen.geometry.cuts import closest

    found, at = pieces.centers.copy(), np.nonzero(pieces.radii)
    found[at] = closest(*pieces.listed(*at), points[at[0]])
    distances = np.where(pieces.live, ((found - points[:, None]) ** 2).sum(axis=2), np.inf)
    best = distances.argmin(axis=1)
    return best, found[np.arange(len(best)), best]


def _clamp(z: Floats, semiaxes: Floats) -> Floats:
    """The nearest point to z of an upright ellipsoid: s^2 z / (s^2 + t), for the t on its surface.

    Newton's method on 1 / |s z / (s^2 + t)| = 1 rises to t from below, in one step for a ball.
    """
    unit = np.maximum(np.abs(z).max(axis=-1), semiaxes.max(axis=-1))[..., None]
    unit[unit == 0] = 1
    s = np.maximum(semiaxes / unit, 1e-100)
    squared, pull = s * s, s * z / unit
    t = (np.abs(pull) - squared).max(axis=-1, keepdims=True).clip(min=0)
    for _ in range(100):
        terms = (pull / (squared + t)) ** 2
        total = terms.sum(axis=-1, keepdims=True)
        beyond = total > 1 + 1e-14
        if not beyond.any():
            break
        slope = (terms / (squared + t)).sum(axis=-1, keepdims=True)
        t += np.divide(total * (np.sqrt(total) - 1), slope, out=np.zeros_like(t), where=beyond)
    return np.where(semiaxes > 0, z * (squared / (squared + t)), 0)


def projection(mixture: Mixture, rows: Floats) -> Mixture:
    """The mixture whose level sets are the images of this one's under `rows` (cases or 1, m, d)."""
    # QR of (A L)' gives the new Cholesky factor without squaring the condition number.
    upper = np.asarray(np.linalg.qr((rows[:, None] @ mixture.factors).swapaxes(2, 3), mode="r"))
    factors = upper.swapaxes(2, 3) * np.sign(np.einsum("nkii->nki", upper))[:, :, None, :]
    centers = mixture.centers @ rows.swapaxes(1, 2)
    return Mixture(centers, np.ascontiguousarray(factors), mixture.offsets)


def projected_limits(limits: Floats, rows: Floats) -> Floats:
    """The least box (cases, 2, m) that holds the image of each case's limits under `rows`."""
    with np.errstate(invalid="ignore"):
        terms = np.where(rows[:, None] == 0, 0, rows[:, None] * limits[:, :, None])
    return np.sort(terms, axis=1).sum(axis=3)


def robust_constraints(pieces: Pieces, x: Any, bound: Any) -> list[Any]:
    """center'x + radius |factor'x| <= bound for each piece of a single case."""
    require("cvxpy", "cvxpy")
    import cvxpy as cp

    d = pieces.dimension
    x, bound = cp.Expression.cast_to_const(x), cp.Expression.cast_to_const(bound)
    if x.size != d or x.ndim > 1 or not x.is_affine():
        raise ValueError(f"x must be an affine expression of shape ({d},); its shape is {x.shape}")
    if bound.size != 1:
        raise ValueError(f"bound must be a number or a scalar expression, not shape {bound.shape}")
    x, bound = cp.reshape(x, (d,), order="C"), cp.sum(bound)
    if pieces.everything[0]:
        return [x == 0, bound >= 0]
    centers, axes = pieces.axes_of(0)
    if not len(centers):
        return []
    if pieces.limits is not None and pieces.are_cut().any():
        # By duality: for the best split of x, the limits answer for a part, the piece for the rest.
        rest, worst = cp.vstack([x] * len(centers)), 0
        for sign, ends in zip((-1, 1), pieces.limits[0], strict=True):
            if (closed := np.isfinite(ends)).any():
                part = sign * cp.Variable((len(centers), int(closed.sum())), nonneg=True)
                rest, worst = rest - part @ np.eye(d)[closed], worst + part @ ends[closed]
        cones = [centers[k] @ rest[k] + cp.norm(own.T @ rest[k]) for k, own in enumerate(axes)]
        return [cp.hstack(cones) + worst <= bound]
    if (axes == axes[0]).all():  # equal pieces share one cone
        return [centers @ x + cp.norm(axes[0].T @ x) <= bound]
    stretched = cp.reshape(axes.swapaxes(1, 2).reshape(-1, d) @ x, centers.shape, order="C")
    return [centers @ x + cp.norm(stretched, axis=1) <= bound]
