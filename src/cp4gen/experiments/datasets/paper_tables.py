"""The features and responses that the paper takes from each of its tables."""

from __future__ import annotations

from collections.abc import Iterable
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from pandas import DataFrame

Columns = tuple["DataFrame", "DataFrame"]  # features, responses


def bio(file: IO[bytes]) -> Columns:
    """Protein structure: RMSD from the other nine columns."""
    return _separate(_read(file), ["RMSD"])


def bike(file: IO[bytes]) -> Columns:
    """Bike rentals: the count, without its two parts, from the weather and the calendar."""
    import pandas as pd

    table = _read(file, "datetime", "season", "weather")
    time = pd.to_datetime(table["datetime"]).dt
    table = pd.get_dummies(table, columns=["season", "weather"]).assign(
        hour=time.hour, weekday=time.day_of_week, month=time.month, year=time.year - 2011
    )
    return _separate(table, ["count"], ["datetime", "casual", "registered"])


def temperature(file: IO[bytes]) -> Columns:
    """Seoul's minimum temperature on the next day."""
    return _separate(_read(file), ["Next_Tmin"], ["station", "Date", "Next_Tmax"])


def taxi(file: IO[bytes]) -> Columns:
    """The end of a taxi trip from its start. The file's lat and lon labels are swapped."""
    table = _read(file).filter(regex="^(pickup|dropoff_loc)_")
    swap = {"lat": "lon", "lon": "lat"}
    table = table.rename(columns=lambda name: name[:-3] + swap.get(name[-3:], name[-3:]))
    return _separate(table, ["dropoff_loc_lon", "dropoff_loc_lat"])


def energy(file: IO[bytes]) -> Columns:
    """A building's heating and cooling loads."""
    features = [f"X{number}" for number in range(1, 9)]
    table = _read(file, *features, "Y1", "Y2")
    return table[features], table[["Y1", "Y2"]]


def blog(file: IO[bytes]) -> Columns:
    """Comments on a blog post: the last column of a file with no header."""
    import pandas as pd

    table = pd.read_csv(file, header=None, dtype=float).add_prefix("X")
    return table.iloc[:, :-1], table.iloc[:, -1].to_frame("comments")


def facebook(file: IO[bytes]) -> Columns:
    """Comments on a Facebook post: column 53 from columns 0 to 52."""
    table = _read(file)
    if table.shape[1] < 54:
        raise ValueError(f"it has {table.shape[1]} columns where 54 are expected")
    return table.iloc[:, :53], table.iloc[:, 53].to_frame("comments")


def meps(file: IO[bytes]) -> Columns:
    """Use of medical services, from every other column but the unnamed index."""
    table = _read(file)
    return _separate(table.filter(regex="^(?!Unnamed: )"), ["UTILIZATION_reg"])


def _read(file: IO[bytes], *needed: str) -> DataFrame:
    import pandas as pd

    table = pd.read_csv(file)
    _require(table, needed)
    return table


def _separate(table: DataFrame, responses: list[str], unused: Iterable[str] = ()) -> Columns:
    _require(table, [*responses, *unused])
    return table.drop(columns=[*responses, *unused]), table[responses]


def _require(table: DataFrame, columns: Iterable[str]) -> None:
    missing = [name for name in columns if name not in table.columns]
    if missing:
        raise ValueError(f"it has no column {', '.join(missing)}")
