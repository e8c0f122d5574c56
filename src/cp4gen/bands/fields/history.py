"""`History`: the starts that have observations, with every variable on the same points."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import dask.array as da
import numpy as np

from cp4gen.bands.fields.matching import forecast_codes, observations_of, without
from cp4gen.bands.fields.sources import Source
from cp4gen.bands.fields.stacks import Stack
from cp4gen.conformal.reuse import case_draws
from cp4gen.conformal.timeline import clock
from cp4gen.core.cases import Cases
from cp4gen.core.limits import MAX_FIELD_VALUES
from cp4gen.core.schema import VARIABLE, Schema
from cp4gen.core.text import listed
from cp4gen.reading.codes import row_codes
from cp4gen.reading.expected import Expected


@dataclass(frozen=True)
class History:
    """Each stack's lazy `members` and `observed` values, in time order.

    `starts` are cases that hold no more than a digest of each start's observations, and its time,
    which the `clock` has in seconds. `keys` recognise a start later: by its time, or that digest.
    """

    stacks: list[Stack]
    members: list[da.Array]
    observed: list[da.Array]
    starts: Cases
    clock: np.ndarray | None
    keys: np.ndarray
    codes: dict[str, list[float]]
    unmatched: int

    def __getitem__(self, kept: np.ndarray) -> History:
        rows = np.flatnonzero(kept) if kept.dtype == bool else kept
        # Slices, since Dask would copy the chunks to pick single rows.
        runs = [
            slice(x[0], x[-1] + 1) for x in np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
        ]
        return replace(
            self,
            members=[da.concatenate([each[run] for run in runs]) for each in self.members],
            observed=[da.concatenate([each[run] for run in runs]) for each in self.observed],
            starts=self.starts[rows],
            clock=None if self.clock is None else self.clock[rows],
            keys=self.keys[rows],
        )

    def draws(self) -> tuple[np.ndarray, np.ndarray]:
        """Uniform numbers that break ties: one for each start, and what each point adds to it."""
        return case_draws(self.starts)[:, :, None], self.ranks * (5**0.5 - 1) / 2 % 1

    @cached_property
    def ranks(self) -> np.ndarray:
        """Each point's place in the order of the points' labels."""
        return row_codes(self.stacks[0].places, list(self.stacks[0].places.columns))


def history_of(source: Source, stacks: list[Stack], partial: bool) -> History:
    """Unless `partial`, a start that lacks a lead or a level that most have is left out."""
    first = stacks[0]
    for stack in stacks[1:]:
        if stack.dims[0] != first.dims[0] or not stack.places.equals(first.places):
            raise ValueError(
                f"{listed([first.name, stack.name])} are on different grids; calibrate each on its "
                "own, with `variable`"
            )
    if (size := sum(len(x.layers) * len(x.places) for x in stacks)) > MAX_FIELD_VALUES:
        raise ValueError(
            f"a field of {size:,} values is past the limit of {MAX_FIELD_VALUES:,}; calibrate "
            "parts of it, with `variable` or `select`"
        )
    matched = observations_of(source, stacks)
    observed = [each.values for each in matched]
    bits = (da.nan_to_num(each).astype(np.float32).view(np.int32) for each in observed)
    digests, present = da.compute(
        sum(each.sum(axis=(1, 2), dtype=np.int64) for each in bits),
        da.concatenate([(~da.isnan(each)).any(axis=2) for each in observed], axis=1),
    )
    if not (usable := present.any(axis=1)).any():
        raise ValueError("every observation is missing")
    whole = present[:, 2 * present.sum(axis=0) > usable.sum()].all(axis=1)
    if not (rows := np.flatnonzero(usable & (whole | partial))).size:
        raise ValueError(
            'no start is observed at every lead and level, as all but `cover="each"` need'
        )
    starts = Cases((digests % 2**24)[:, None, None] + 0.0, np.zeros((len(digests), 1)))
    if times := {start: time for each in matched for start, time in each.times.items()}:
        labels = {"time": np.array([times.get(x, times[rows[0]]) for x in range(len(starts))])}
        starts = replace(
            starts, labels=labels, schema=Schema(calendar=source.schemas[first.name].calendar)
        )
    if (seconds := clock(starts)) is not None:
        rows = rows[np.argsort(seconds[rows], kind="stable")]
        if (repeated := np.diff(seconds[rows]) == 0).any():
            raise ValueError(f"the start {times[rows[repeated.argmax()]]} is there twice; keep one")
    codes = {stack.name: forecast_codes(stack, rows[0]) for stack in stacks}
    keys = digests if seconds is None else seconds
    members = [without(stack.values, codes[stack.name]) for stack in stacks]
    return History(
        stacks, members, observed, starts, seconds, keys, codes, len(starts) - len(rows)
    )[rows]


def ensemble_of(stacks: list[Stack]) -> Cases:
    """One case with a coordinate for each variable, for `Expected` to check."""
    names = [stack.name for stack in stacks]
    units = {n: x for stack in stacks for n, x in (stack.ensemble.schema or Schema()).units.items()}
    first = stacks[0].ensemble
    return Cases(
        np.zeros((1, first.members, len(names))),
        schema=Schema(
            variables=tuple(names), units=units, coordinate_labels={VARIABLE: np.array(names)}
        ),
        levels=first.levels,
    )


def expected_of(stacks: list[Stack]) -> Expected:
    return Expected.of(ensemble_of(stacks))
