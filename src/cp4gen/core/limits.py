"""The sizes past which input is refused before it is loaded."""

MAX_VALUES = 2**29
MAX_MEMBERS = 100_000
MAX_DIMENSIONS = 1_000
# In one start. A saved predictor has 12 bytes for each, and must stay within a file's limit.
MAX_FIELD_VALUES = 2**28
MAX_FILE_BYTES = 4 * 2**30
FIELDS = "the method Band takes whole fields of any size, from NetCDF, GRIB, Zarr or xarray"


def check_values(count: int, what: str, remedy: str = "") -> None:
    """Refuse to load `count` values when that is past the limit."""
    if count > MAX_VALUES:
        raise ValueError(f"{what} has {count:,} values; the limit is {MAX_VALUES:,}{remedy}")


def check_shape(cases: int, members: int, d: int) -> None:
    """Raise if ensembles of this shape are past a limit."""
    if members > MAX_MEMBERS:
        raise ValueError(f"{members:,} members are past the limit of {MAX_MEMBERS:,} a case")
    if d > MAX_DIMENSIONS:
        raise ValueError(f"{d:,} coordinates are past the limit of {MAX_DIMENSIONS:,}; {FIELDS}")
    if cases * members * d > MAX_VALUES:
        raise ValueError(
            f"{cases:,} cases x {members:,} members x {d:,} coordinates are past the limit of "
            f"{MAX_VALUES:,} values; use fewer cases at a time"
        )
