"""Check a saved predictor on later cases."""

import argparse
from pathlib import Path

from cp4gen.commands.console import note, print_json, print_table, with_flags
from cp4gen.commands.lines import measures_line
from cp4gen.commands.methods import (
    add_saved_predictor_arguments,
    saved_predictor,
)
from cp4gen.commands.reading import add_file_arguments, read_cases
from cp4gen.core.cases import coordinate_names
from cp4gen.metrics import assess
from cp4gen.reports.gallery import gallery
from cp4gen.reports.page import alerts, write_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_saved_predictor_arguments(parser)
    add_file_arguments(parser)
    add = parser.add_argument
    add("--report", metavar="HTML", help="write a page of charts")
    add("--online", action="store_true", help="follow drift, case by case in time order")
    add("-o", "--output", help="with --online: save the predictor at its running level")


def run(args: argparse.Namespace) -> None:
    if args.output and not args.online:
        raise ValueError("-o saves the predictor that --online updates; the page is --report")
    if args.report and Path(args.report).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"the report is a web page, so end its name in .html, not {args.report}")
    model = saved_predictor(args)
    cases, _ = read_cases(args, args.report, args.output, expected=model.calibration_.expected)
    summary, cases, regions, volumes = assess(model, cases, args.online)
    title = f"{model.name} sets for {100 * (1 - model.alpha):g}% coverage"
    title += f"{', online' * args.online}: {len(cases):,} cases of {Path(args.files[0]).name}"
    title += f" and {len(args.files) - 1} more" * (len(args.files) > 1)
    warnings = list(map(with_flags, alerts(summary)))
    if args.report:
        remarks = [*cases.notes, model.calibration_.learned.get("summary", "")]
        picture = gallery(regions, cases, "", model.name)
        names = coordinate_names(cases)
        write_report(args.report, title, remarks, warnings, summary, volumes, names, picture)
        note(f"saved {args.report}")
    if args.output:
        model.save(args.output)
        note(f"saved {args.output}")
    if args.json:
        print_json(summary)
    else:
        print_table([measures_line(summary)], title)
        if groups := summary.by_group:
            print()
            print_table([{"group": g.group, "cases": g.cases} | measures_line(g) for g in groups])
    for alert in warnings:
        note(f"warning: {alert}")
