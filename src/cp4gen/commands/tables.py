"""`calibrate --target` and `predict` for a table of features."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from cp4gen import load
from cp4gen.commands.console import note, print_json
from cp4gen.commands.reading import reading_keywords
from cp4gen.core.sets import Sets
from cp4gen.core.text import listed
from cp4gen.experiments.settings import METHOD_OPTIONS
from cp4gen.files.atomic import refuse_overwriting
from cp4gen.files.outputs import refuse_replacing
from cp4gen.reports.writers import check_regions_path


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("a table of features, in place of ensembles").add_argument
    add("--target", nargs="+", metavar="NAME", help="the columns to predict")
    add("--split_by", metavar="NAME", help="a column of dates, or random (default: time if dated)")


def calibrate_table(args: argparse.Namespace) -> None:
    from cp4gen import GenerativeRegressor

    if not args.target:
        raise ValueError("--split_by is for a table of features; name its responses with --target")
    chosen = [name for name in METHOD_OPTIONS if getattr(args, name) is not None]
    if chosen or args.method != "Auto":
        raise ValueError(
            f"--{min(chosen, default='method')} is for ensembles; --target picks its own"
        )
    model = GenerativeRegressor(alpha=args.alpha, seed=args.seed, split_by=args.split_by)
    with _table(args) as table:
        summary = model.fit(table, args.target).summary_
    model.save(args.output)
    if args.json:
        print_json({**summary, "alpha": model.alpha, "coordinates": model.columns_.targets})
    else:
        print(
            "{method} on {members} members of {generator}, for {level:g}% coverage of {targets}: "
            "trained on {training_cases:,} rows, chosen on {tuning_cases:,} and calibrated on "
            "{calibration_cases:,}.".format(
                **summary, level=100 * (1 - model.alpha), targets=listed(model.columns_.targets)
            )
        )
    note(f"saved {args.output}")


def predict_table(args: argparse.Namespace) -> tuple[Sets, dict[str, Any]]:
    """Return the sets, named by the columns that predicted nothing, and what made them."""

    if args.quantiles or args.above:
        raise ValueError("--quantiles and --above need --method Band, and this is a regressor")
    if args.output:
        check_regions_path(args.output)
    model = load(args.model)
    alpha, columns = model.alpha if args.alpha is None else args.alpha, model.columns_
    with _table(args) as table:
        sets = model.predict(table, alpha=alpha)
    used = {*columns.encoder.kinds, *columns.targets} - {columns.time}
    names = [name for name in columns.given if name in table and name not in used]
    labels = {"case": np.arange(len(table))}
    labels |= {name: table[name].astype(object).fillna("").to_numpy(str) for name in names}
    if not getattr(sets, "bounds_are_exact", True):
        note("The bounds are approximate: a set may reach a little beyond them.")
    return sets.take(slice(None), labels), {"method": model.summary_["method"], "alpha": alpha}


@contextmanager
def _table(args: argparse.Namespace) -> Iterator[Any]:
    """Yield the one table, and name its file in any error."""
    from cp4gen.reading.formats.tables import read_table

    if flags := reading_keywords(args):
        raise ValueError(f"--{min(flags)} is for a file of ensembles, not a table of features")
    if len(args.files) != 1:
        raise ValueError(f"give one table of features, not {len(args.files)} files")
    refuse_overwriting([args.output], [*args.files, getattr(args, "model", None)])
    refuse_replacing(args.output, args.output_kind, args.force)
    table = read_table(args.files[0])
    try:
        yield table
    except ValueError as error:
        raise ValueError(f"{args.files[0]}: {error}") from error
