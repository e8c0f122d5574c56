"""`calibrate`, `predict` and `evaluate` on whole fields."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cp4gen import Band, Cases, Predictor
from cp4gen.bands.fields.route import issue_fields, source_of
from cp4gen.commands.console import note, print_json, print_table, with_flags
from cp4gen.commands.issuing import levels_from
from cp4gen.commands.lines import band_lines
from cp4gen.commands.reading import files_text, guard_outputs, options_for, reading_keywords
from cp4gen.conformal.rank import cases_needed
from cp4gen.core.chunks import thread_count
from cp4gen.core.extras import require
from cp4gen.core.text import counted, listed
from cp4gen.metrics import assess_fields
from cp4gen.reports.page import alerts

if TYPE_CHECKING:
    from cp4gen.bands.fields.sources import Source


def add_scheduler_argument(parser: argparse.ArgumentParser) -> None:
    text = "fields: the address of a running Dask cluster (default: this machine's cores)"
    parser.add_argument("--scheduler", metavar="ADDRESS", help=text)


def are_fields(args: argparse.Namespace, model: Predictor) -> bool:
    """Whether the files that a new predictor is given are fields, judged by the first of them."""
    if not isinstance(model, Band) or model.context not in ("auto", None):
        return False
    from cp4gen.reading.formats.kinds import GRIDS, format_of
    from cp4gen.reading.sources import forecasts_and_truths

    options = reading_keywords(args)
    forecasts, truths = forecasts_and_truths(args.files, options.pop("observations", None))
    if any(format_of(source) not in GRIDS for source in (*forecasts, *truths)):
        return False
    require("xarray", "files")
    from cp4gen.bands.fields.sources import open_source, request_for

    try:
        # What is selected may be in any of the files.
        first = open_source(
            forecasts if args.select else forecasts[0], truths, request_for(options)
        )
    except ValueError:  # The readers of cases know more options, and say what is wrong.
        return False
    if not first.holds_fields():
        return False
    if model.cover != "each" or args.joint or first.starts > cases_needed(model.alpha):
        return True
    if (starts := source_of(forecasts, None, options).starts) <= cases_needed(model.alpha):
        note(f"A field needs more than {counted(starts, 'start')}, so its points are the cases.")
    return starts > cases_needed(model.alpha)


@contextmanager
def _fields(
    args: argparse.Namespace, model: Predictor, *outputs: str | None
) -> Iterator[tuple[Source, dict[str, Any]]]:
    """Open the files, and yield them and the reading flags while Dask's scheduler is set."""
    files = guard_outputs(args, outputs)
    options = options_for(
        args, files, getattr(getattr(model, "calibration_", None), "expected", None)
    )
    observed = {"observed": getattr(args, "observed", None)}
    source = source_of(files, getattr(args, "observations", None), options | observed)
    note(f"Reading {counted(source.starts, 'start')} of {listed(source.schemas, 6)} as fields.")
    import dask

    engine: Any = partial(dask.config.set, scheduler="threads", num_workers=thread_count())
    lost: tuple = ()
    if args.scheduler:
        require("distributed", "fields")
        from distributed import Client, KilledWorker

        engine, lost = partial(Client, args.scheduler), (KilledWorker,)
    try:
        with engine():
            yield source, options
    except lost:
        raise OSError("Dask's workers keep dying on one chunk; give them more memory") from None
    except RuntimeError as error:  # As the codecs and the NetCDF library report damage.
        raise OSError(f"a chunk of the files cannot be read ({error})") from None


def calibrate_on_fields(args: argparse.Namespace, model: Predictor) -> tuple[Cases, dict[str, Any]]:
    """Calibrate; return a case that stands for the fields, and the flags to keep for later."""
    from cp4gen.reading.options import worth_keeping
    from cp4gen.reading.sources import list_sources

    with _fields(args, model, args.output) as (source, options):
        learned = model.calibrate(source).calibration_.learned
    if unmatched := learned["unmatched"]:
        note(f"Left out {counted(unmatched, 'start')} with no observation.")
    schema = next(iter(source.schemas.values()))
    one = Cases(np.zeros((1, 1, len(source.schemas))), coordinates=tuple(source.schemas))
    times = {schema.valid or "": np.zeros(1, "M8[s]")}
    one = replace(one, schema=schema, labels=times, unmatched=unmatched)
    return one, worth_keeping(options, list_sources(args.files)[0], one)


def predict_fields(args: argparse.Namespace, model: Predictor) -> None:
    from cp4gen.reports.grids import write_grid

    if Path(args.output or "").suffix.lower() not in (".nc", ".zarr"):
        raise ValueError("bands of fields are written as grids: give -o a name in .nc or .zarr")
    with _fields(args, model, args.output) as (source, _):
        levels = levels_from(args.quantiles) if args.quantiles else ()
        bands = issue_fields(model, source, {}, None, levels, args.above or ())
        write_grid(args.output, bands)
    note(f"saved the forecasts of {counted(source.starts, 'start')} in {args.output}")
    if args.json:
        about = {name: bands.attrs[name] for name in ("method", "alpha", "cover", "side")}
        print_json(
            about | {"output": args.output, "variables": list(bands), "sizes": dict(bands.sizes)}
        )


def evaluate_fields(args: argparse.Namespace, model: Predictor) -> None:
    from cp4gen.reports.maps import write_field_report

    if args.online or args.delay or args.step:
        raise ValueError("fields are not tracked, so --online, --delay and --step do not apply")
    with _fields(args, model, args.report) as (source, _):
        summary, skill = assess_fields(model, source)
    title = f"Band for {100 * (1 - model.alpha):g}% coverage: {counted(summary.cases, 'field')}"
    title += f" of {files_text(args)}"
    warnings = list(map(with_flags, alerts(summary)))
    if args.report:
        write_field_report(args.report, title, warnings, model, summary, skill)
        note(f"saved {args.report}")
    if args.json:
        print_json(summary)
    else:
        print_table(band_lines(summary), title)
    for alert in warnings:
        note(f"warning: {alert}")
