"""The usual names of members, times, leads and observations, and what a user asks a reader for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from cp4gen.core.text import listed, name_key

# The label that tells apart the variables of a file, and the label of a variable with no name.
VARIABLE = "variable"
VALUE = "value"
# The label that stands in for row numbers and for an index with no name.
CASE = "case"
LAT_LON = ("latitude", "longitude")
TIME_ROLES = ("time", "start", "valid")

_MEMBER = r"members?|number|reali[sz]ations?|ensembles?|ens|samples?|draws?"
_UNIT = r"(?: in)?(?: (?:minutes?|mins?|hours?|hrs?|h|days?|d|weeks?|months?|years?))?"
_WHEN = r"(?: ?(?:date|time|datetime))?"
_ROLES = {
    "member": rf"(?:ensemble |ens )?(?:{_MEMBER})(?: (?:id|index|no|number))?|output type id",
    "start": rf"(?:start|init|initiali[sz]ation|issued?|reference|ref|origin|base){_WHEN}(?: at)?"
    r"|(?:forecast|run) (?:date|time)|forecast reference time|as of",
    "valid": rf"(?:valid|verification|target end){_WHEN}|(?:target|obs|observation) (?:date|time)",
    "lead": rf"(?:lead|lead ?time|horizon|step|forecast (?:period|hour|horizon|step)){_UNIT}"
    r"|(?:hours|days|weeks|months) ahead|forecast day|prediction timedelta|fhour",
    "time": r"time|date|date ?time|timestamp",
    "place": r"(?:location|station|site|region|basin)(?: id)?|latitude|longitude",
    "case": r"cases?(?: id)?",
    "coordinate": r"(?:variable|target|coordinate|dimension|dim|component|parameter|output)s?"
    r"(?: name)?",
    "value": r"values?|forecasts?|fcst|predictions?|predicted",
    "confidence": r"confidence",
}
_OBSERVED = frozenset(
    {"obs", "observed", "observation", "observations", "truth", "true", "actual", "oracle"}
)
_FILLER = _OBSERVED | {"value", "values", "forecast", "forecasts", "fcst", "fc", "pred"}
_FILLER |= {"prediction", "predictions", "predicted"}


def role_of(name: object) -> str | None:
    """What a column or dimension of this name usually is: "member", "start", "lead", ..."""
    key = name_key(name)
    return next((role for role, usual in _ROLES.items() if re.fullmatch(usual, key)), None)


def is_observed(name: object) -> bool:
    """Whether a name says that its values were observed, as in "obs" and "rain_observed"."""
    words = set(name_key(name).split())
    return bool(words & _OBSERVED) and not words & {"id", "date", "time"}


def usual_members(usual: list[str], names: Iterable[Any]) -> list[str]:
    """The one usual name of the members, with the "chain" that a sampler's draws come in."""
    if len(usual) != 1:
        raise ValueError(f"say what labels the members with --member: {listed(usual or names)}")
    chain = find_name("chain", names)
    return usual if chain is None else [chain, *usual]


def quantity(name: object) -> str:
    """What a name measures: "rain" for both "rain_fc" and "obs_rain", and "" for "value"."""
    return " ".join(word for word in name_key(name).split() if word not in _FILLER)


def find_name(wanted: object, names: Iterable[Any]) -> Any:
    """The one of `names` that is spelled as `wanted` or, failing that, like it; or None."""
    names = list(names)
    if wanted in names:
        return wanted
    alike = [name for name in names if name_key(name) == name_key(wanted)]
    return alike[0] if len(alike) == 1 else None


def resolve(wanted: Iterable[object], names: Iterable[Any], option: str) -> list[Any]:
    """The names that an option asks for; an error lists the choices."""
    names, found = list(names), []
    for name in wanted:
        if find_name(name, names) is None:
            raise ValueError(f"--{option} {name!r} is not there; the choices are {listed(names)}")
        found.append(find_name(name, names))
    return list(dict.fromkeys(found))


@dataclass(frozen=True)
class Request:
    """The options of `read_ensembles`. An empty tuple, or None for `joint`, leaves it open."""

    member: tuple[Any, ...] = ()
    joint: tuple[str, ...] | None = None
    variable: tuple[str, ...] = ()
    select: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    group: str | None = None
    observed: tuple[str, ...] = ()

    def labels(self) -> list[str]:
        """The names that the user has called labels."""
        return [*(self.joint or ()), *self.select, *([self.group] if self.group else [])]


def as_tuple(option: Any) -> tuple[Any, ...]:
    """An option given as one item, as text with commas, or as a sequence of those.

    >>> as_tuple(["4.5, 9.5", 14.5])
    ('4.5', '9.5', 14.5)
    """
    if option is None:
        return ()
    if isinstance(option, str):
        return tuple(part.strip() for part in option.split(",") if part.strip())
    if isinstance(option, Iterable):
        return tuple(part for item in option for part in as_tuple(item))
    return (option,)
