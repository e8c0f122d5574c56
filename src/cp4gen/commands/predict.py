"""Make sets for new ensembles, or for new rows of a table."""

import argparse
import sys
from typing import Any

import numpy as np

from cp4gen.bands.fields.route import has_fields
from cp4gen.commands.console import note, print_table
from cp4gen.commands.fields import add_scheduler_argument, predict_fields
from cp4gen.commands.issuing import add_issuing_arguments, is_issued, issue
from cp4gen.commands.methods import add_saved_predictor_arguments, saved_predictor
from cp4gen.commands.reading import add_file_arguments, add_force_argument, read_cases
from cp4gen.commands.tables import predict_table
from cp4gen.core.sets import Sets
from cp4gen.core.text import counted
from cp4gen.files.archive import archive_kind
from cp4gen.reports.writers import table_rows, write_json, write_regions

_MOST_ROWS_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_saved_predictor_arguments(parser)
    add_file_arguments(parser, observations=False)
    parser.add_argument(
        "-o", "--output", help=".json (whole sets), or .csv, .parquet, .nc or .zarr (bounds)"
    )
    add_issuing_arguments(parser)
    add_scheduler_argument(parser)
    add_force_argument(parser, "file of sets")


def run(args: argparse.Namespace) -> None:
    if archive_kind(args.model) == "regressor":
        return _show(args, *predict_table(args))
    model = saved_predictor(args)
    if has_fields(model):
        return predict_fields(args, model)
    by_value = is_issued(args, model)
    cases, _ = read_cases(args, args.output, expected=model.calibration_.expected)
    regions = model.predict(cases, groups=cases.groups, member_axis=1 if args.member else None)
    about: dict[str, Any] = {"method": model.name, "alpha": model.alpha}
    if (levels := np.unique(model.levels(cases)).tolist()) != [model.alpha]:
        about["running_levels"] = levels
    if everything := int(regions.is_everything.sum()):
        note(f"warning: {everything:,} of the sets are the whole space")
    if by_value:
        return issue(args, model, cases, regions, about)
    _show(args, regions, about)


def _show(args: argparse.Namespace, regions: Sets, about: dict[str, Any]) -> None:
    if args.output:
        write_regions(args.output, regions, **about)
        note(f"saved {counted(len(regions), 'region')} in {args.output}")
    if args.json:
        write_json(sys.stdout, regions, about)
    elif not args.output:
        header, *rows = table_rows(regions[:_MOST_ROWS_SHOWN])
        print_table([dict(zip(header, row, strict=True)) for row in rows])
        if len(regions) > len(rows):
            note(f"and {len(regions) - len(rows):,} more; -o regions.csv writes them all")
