"""What the Hubverse specification defines: a hub's folders, its output types and its truth."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cp4gen.core.text import counted, listed
from cp4gen.reading.codes import row_codes
from cp4gen.reading.names import find_name, role_of
from cp4gen.reading.request import Request, select_rows

MODEL_OUTPUT, TARGET_DATA = "model-output", "target-data"
# The two kinds of target data, the one that is meant for evaluation first.
TRUTHS = ("oracle-output", "time-series")
TYPE, TYPE_ID, MODEL = "output_type", "output_type_id", "model_id"

_OUTPUT_TYPES = ("sample", "quantile", "mean", "median", "cdf", "pmf")


def table_path(path: Path) -> Path:
    """The file itself, or the folder of the partitioned table that it is part of."""
    folders = path.absolute().parents
    outer = next(folder for folder in folders if "=" not in folder.name)
    return path if outer == folders[0] and outer.name not in TRUTHS else outer


def model_ids(paths: Sequence[Path]) -> dict[Path, str]:
    """Each file's model, from `<model_id>/<round_id>-<model_id>.csv`."""
    tables = {path: table_path(path).absolute() for path in paths}
    repeated = Counter(table.name for table in set(tables.values()))

    def model(table: Path) -> str:
        named = re.fullmatch(r"\d{4}-\d\d-\d\d-(.+?)(?:\.(?:csv|tsv|parquet|gz))+", table.name)
        if named and repeated[table.name] == 1 and f"{table.parent.name}." not in table.name:
            return named[1]
        return table.name if table.is_dir() else table.parent.name

    return {path: model(table) for path, table in tables.items()}


def forecast_rows(table: pd.DataFrame, request: Request) -> tuple[pd.DataFrame, bool, list[str]]:
    """The rows of samples or else of quantiles, whether they are quantiles, and notes.

    A task with quantiles alone among tasks with samples keeps a row with no member, so that its
    case is counted when it is left out.
    """
    kind, member = find_name(TYPE, table), find_name(TYPE_ID, table)
    if kind is None or member is None:
        return table, False, []
    if not (known := select_rows(table[kind], _OUTPUT_TYPES)).all():
        raise ValueError(f"the output_type {listed(table[kind][~known].unique())} is unknown")
    samples, quantiles = (select_rows(table[kind], [name]) for name in _OUTPUT_TYPES[:2])
    if not (samples | quantiles).any():
        kinds = listed(table[kind].unique())
        raise ValueError(f"no row has the output_type 'sample' or 'quantile', only {kinds}")
    taken, notes = samples if samples.any() else quantiles, []
    leads = [name for name in table.columns if request.role(name) == "lead"]
    timeless = taken & table[leads].isna().any(axis=1).to_numpy()
    if timeless.any() and not timeless[taken].all():
        notes.append(f"Left out {counted(int(timeless.sum()), 'row')} with no {listed(leads)}.")
        taken = taken & ~timeless
    rows = table[taken]
    if samples.any() and quantiles.any():
        targets = row_codes(table, leads + [n for n in table.columns if role_of(n) == "coordinate"])
        values = [name for name in table if role_of(name) == "value"]
        alike = table[quantiles & np.isin(targets, targets[taken])]
        tasks = alike.drop(columns=[member, *values]).drop_duplicates()
        rows = pd.concat([rows, tasks])
    return rows.drop(columns=kind), not samples.any(), notes


def oracle_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Oracle output repeats the truth for each output type, as 0 or 1 for some."""
    kind = find_name(TYPE, table.columns)
    if kind is None:
        return table
    rows = select_rows(table[kind], _OUTPUT_TYPES[:4])
    return table[rows].drop(columns=[kind, find_name(TYPE_ID, table)], errors="ignore")
