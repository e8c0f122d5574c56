"""The part of `predict` that forecasters send out: bands, quantiles and chances."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cp4gen import Band, Bands, Cases, Predictor, Sets
from cp4gen.commands.console import note, print_table
from cp4gen.core.schema import Schema
from cp4gen.core.text import counted
from cp4gen.files.atomic import atomic_path
from cp4gen.reports.issued import HUB_LEVELS, SUFFIXES, Issued, cells_of, write_issued
from cp4gen.reports.writers import write_json

_MOST_ROWS_SHOWN = 20


def add_issuing_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    text = "Band: levels such as 0.05 0.5 0.95, or hub for a Hubverse file's 23"
    add("--quantiles", nargs="+", metavar="LEVEL", type=str.lower, help=text)
    add(
        "--above", nargs="+", metavar="VALUE", type=float, help="Band: the chance of more than this"
    )


def is_issued(args: argparse.Namespace, model: Predictor) -> bool:
    """Refuse bad flags, and say whether the output goes value by value, and not set by set."""
    suffix = Path(args.output or "shown.json").suffix.lower()
    if suffix not in (".json", *SUFFIXES):
        raise ValueError(
            f"the output must be .csv, .parquet, .nc, .zarr or .json, not {args.output}"
        )
    if (args.quantiles or args.above) and not isinstance(model, Band):
        raise ValueError(f"--quantiles and --above need --method Band, and this is {model.name}")
    return isinstance(model, Band) or suffix not in (".json", ".csv")


def issue(
    args: argparse.Namespace, model: Predictor, cases: Cases, sets: Sets, about: dict[str, Any]
) -> None:
    issued = _issued(args, model, cases, sets, about)
    more = {"quantiles": issued.quantiles, "exceedance": issued.chances}
    more = {name: values for name, values in more.items() if values is not None}
    marks = {"levels": issued.levels, "above": issued.above}
    header = issued.about | {name: list(values) for name, values in marks.items() if values}
    if args.output and Path(args.output).suffix.lower() == ".json":
        with atomic_path(args.output) as path, path.open("w", encoding="utf-8") as file:
            write_json(file, sets, header, more)
    elif args.output:
        is_from_hub = (cases.schema or Schema()).layout == "hubverse" and not args.above
        write_issued(args.output, issued, args.quantiles == ["hub"] or (is_from_hub and bool(more)))
    if args.output:
        note(f"saved the forecasts of {counted(len(cases), 'case')} in {args.output}")
    if args.json:
        write_json(sys.stdout, sets, header, more)
    elif not args.output:
        table = issued.table()
        rows = cells_of(table[:_MOST_ROWS_SHOWN])
        print_table([dict(zip(table.columns, row, strict=True)) for row in rows])
        if len(table) > len(rows):
            note(f"and {len(table) - len(rows):,} more; -o bands.csv writes them all")


def _issued(
    args: argparse.Namespace, model: Predictor, cases: Cases, sets: Sets, about: dict[str, Any]
) -> Issued:
    # The answers are in the predictor's order of coordinates, and in the file's own units.
    ordered = model.calibration_.expected.conform(cases, axis_is_known=True)
    if cases.schema and ordered.schema:
        ordered = replace(ordered, schema=replace(ordered.schema, units=cases.schema.units))
    lower, upper = sets.bounds()
    if not (isinstance(model, Band) and isinstance(sets, Bands)):
        return Issued(ordered, {"lower": lower, "upper": upper}, about)
    bounds = {"lower": lower, "median": sets.median, "upper": upper}
    issued = Issued(ordered, bounds, about | {"cover": model.cover, "side": model.side})
    if args.quantiles:
        levels = levels_from(args.quantiles)
        issued = replace(
            issued, levels=levels, quantiles=model.quantiles(cases, levels, member_axis=1)
        )
    if args.above:
        above = tuple(sorted(set(args.above)))
        chances = [model.exceedance(cases, value, member_axis=1) for value in above]
        issued = replace(issued, above=above, chances=np.stack(chances, axis=1))
    return issued


def levels_from(words: list[str]) -> tuple[float, ...]:
    if words == ["hub"]:
        return HUB_LEVELS
    try:
        return tuple(sorted({float(each) for each in ",".join(words).split(",") if each}))
    except ValueError:
        raise ValueError("--quantiles takes levels such as 0.05 0.5 0.95, or hub") from None
