"""Totals and peaks: each member, and each observation, as one number."""

from dataclasses import replace

import numpy as np

from cp4gen.core.cases import Cases, coordinate_names
from cp4gen.core.schema import VARIABLE, Schema
from cp4gen.core.text import listed
from cp4gen.reading.units import conversion

REDUCTIONS = ("sum", "mean", "max", "min")


def reduced(cases: Cases, how: str) -> Cases:
    """Reduce over the coordinates. A member with a gap is missing, and so is an observation.

    The one coordinate's name says what it was made of, so that a predictor of totals over two
    weeks refuses those over one.

    >>> total = reduced(Cases(np.ones((5, 2, 3)), coordinates=("day 1", "day 2", "day 3")), "sum")
    >>> total.coordinates, total.ensembles[0].tolist()
    (('sum of 3 from day 1 to day 3',), [[3.0], [3.0]])
    """
    schema, d, names = cases.schema or Schema(), cases.dimension, coordinate_names(cases)
    if how not in REDUCTIONS:
        raise ValueError(f"`reduce` must be one of {listed(REDUCTIONS)}, not {how!r}")
    if cases.levels is not None:
        raise ValueError("`reduce` needs members: quantiles do not say how values go together")
    if len(units := set(schema.units_of(d)) - {None}) > 1:
        raise ValueError(f"`reduce` needs values in one unit, and these are in {listed(units)}")
    name = f"{how} of {d} from {names[0]} to {names[-1]}"
    unit = next(iter(units), None)
    if how == "sum" and unit and _is_temperature(unit):
        name += f" in {unit}"  # A sum of temperatures does not convert as one of them does.

    def reduce(values: np.ndarray) -> np.ndarray:
        options = {"dtype": float} if how in ("sum", "mean") else {}
        return getattr(values, how)(axis=-1, keepdims=True, **options)

    gone = {*schema.coordinate_labels, *cases.value_labels}
    variables = schema.variables if len(schema.variables) == 1 else (how,)
    axes = schema.dimensions | {variables[0]: schema.dimensions.get(schema.variables[0], ())}
    return replace(
        cases,
        ensembles=reduce(cases.ensembles),
        observations=None if cases.observations is None else reduce(cases.observations),
        coordinates=(name,),
        value_labels={},
        schema=replace(
            schema,
            variables=variables,
            units={variables[0]: unit} if unit else {},
            coordinate_labels={},
            constants={k: v for k, v in schema.constants.items() if k != VARIABLE},
            dimensions={k: tuple(x for x in own if x not in gone) for k, own in axes.items()},
        ),
    )


def _is_temperature(units: str) -> bool:
    try:
        conversion(units, "K")
    except (ValueError, ImportError):
        return False
    return True
