"""The rows of Hubverse files that hold samples, and those that hold the truth."""

import pandas as pd

from cp4gen.core.text import listed
from cp4gen.reading.labels import select_rows
from cp4gen.reading.names import find_name

_OUTPUT_TYPES = ("sample", "quantile", "mean", "median", "cdf", "pmf")


def samples_only(table: pd.DataFrame) -> pd.DataFrame:
    """A Hubverse file mixes samples with quantiles and other summaries."""
    kind = find_name("output_type", table.columns)
    if kind is None:
        return table
    samples = select_rows(table[kind], ["sample"])
    if not samples.any():
        kinds = listed(table[kind].dropna().unique())
        raise ValueError(f"no row has the output_type 'sample', only {kinds}; samples are needed")
    if not (known := select_rows(table[kind], _OUTPUT_TYPES)).all():
        raise ValueError(f"the output_type {listed(table[kind][~known].unique())} is unknown")
    return table[samples].drop(columns=kind)


def oracle_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Hubverse oracle output repeats the truth for each output type, as 0 or 1 for some."""
    kind = find_name("output_type", table.columns)
    if kind is None:
        return table
    rows = select_rows(table[kind], _OUTPUT_TYPES[:4])
    return table[rows].drop(columns=[kind, find_name("output_type_id", table)], errors="ignore")
