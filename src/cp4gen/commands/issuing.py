"""The part of `predict` that forecasters send out: bands, quantiles and chances."""

import argparse
import sys
from pathlib import Path
from typing import TextIO

from cp4gen import Band, Predictor, Sets
from cp4gen.bands.issued import Issued
from cp4gen.commands.console import note, print_json, print_table
from cp4gen.core.fields import FieldCases
from cp4gen.core.schema import Schema
from cp4gen.core.text import counted
from cp4gen.files.atomic import atomic_path
from cp4gen.reports.issued import HUB_LEVELS, SUFFIXES, cells_of, write_issued
from cp4gen.reports.writers import write_json

_MOST_ROWS_SHOWN = 20


def add_issuing_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    text = "Band: levels such as 0.05 0.5 0.95, or hub for a Hubverse file's 23"
    add("--quantiles", nargs="+", metavar="LEVEL", type=str.lower, help=text)
    add(
        "--above", nargs="+", metavar="VALUE", type=float, help="Band: the chance of more than this"
    )


def check_flags(args: argparse.Namespace, model: Predictor) -> str:
    """Refuse bad flags, and return the suffix of the output."""
    suffix = Path(args.output or "shown.json").suffix.lower()
    if suffix not in (".json", *SUFFIXES):
        raise ValueError(
            f"the output must be .csv, .parquet, .nc, .zarr or .json, not {args.output}"
        )
    if (args.quantiles or args.above) and not isinstance(model, Band):
        raise ValueError(f"--quantiles and --above need --method Band, and this is {model.name}")
    if model.calibration_.expected.grid and suffix not in (".nc", ".zarr"):
        raise ValueError("bands of fields are written as grids: give -o a name in .nc or .zarr")
    return suffix


def issue(args: argparse.Namespace, issued: Issued, sets: Sets | None = None) -> None:
    """Write or print what is issued, value by value; in JSON, set by set."""
    cases = issued.cases
    if args.output and Path(args.output).suffix.lower() == ".json":
        with atomic_path(args.output) as path, path.open("w", encoding="utf-8") as file:
            _write_json(file, issued, sets)
    elif args.output:
        is_from_hub = (cases.schema or Schema()).layout == "hubverse" and not args.above
        write_issued(
            args.output, issued, args.quantiles == ["hub"] or (is_from_hub and bool(issued.levels))
        )
    if args.output:
        note(f"saved the forecasts of {counted(len(cases), 'case')} in {args.output}")
    if args.json and isinstance(cases, FieldCases):
        grid = issued.dataset()
        print_json(
            issued.about
            | {"output": args.output, "variables": list(grid), "sizes": dict(grid.sizes)}
        )
    elif args.json:
        _write_json(sys.stdout, issued, sets)
    elif not args.output:
        table = issued.table()
        rows = cells_of(table[:_MOST_ROWS_SHOWN])
        print_table([dict(zip(table.columns, row, strict=True)) for row in rows])
        if len(table) > len(rows):
            note(f"and {len(table) - len(rows):,} more; -o bands.csv writes them all")


def _write_json(file: TextIO, issued: Issued, sets: Sets | None) -> None:
    marks = {"levels": list(issued.levels), "above": list(issued.above)}
    more = {"quantiles": issued.quantiles, "exceedance": issued.chances}
    write_json(
        file,
        issued.sets() if sets is None else sets,
        issued.about | {name: values for name, values in marks.items() if values},
        {name: values.swapaxes(0, 1) for name, values in more.items() if len(values)},
    )


def levels_from(words: list[str]) -> tuple[float, ...]:
    if words == ["hub"]:
        return HUB_LEVELS
    try:
        return tuple(sorted({float(each) for each in ",".join(words).split(",") if each}))
    except ValueError:
        raise ValueError("--quantiles takes levels such as 0.05 0.5 0.95, or hub") from None
