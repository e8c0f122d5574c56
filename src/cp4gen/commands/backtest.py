"""Replay the past as a forecaster would have lived it: calibrate, issue sets, and track."""

import argparse

from cp4gen.commands.calibrate import add_predictor_arguments, keep_reading
from cp4gen.commands.console import show_progress
from cp4gen.commands.evaluate import add_outcome_arguments, check_report_path, show_outcome
from cp4gen.commands.fields import are_fields
from cp4gen.commands.methods import predictor_from
from cp4gen.commands.reading import add_file_arguments, read_cases
from cp4gen.metrics import NO_BACKTEST, assess_past


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser)
    add_predictor_arguments(parser)
    parser.add_argument(
        "--start", metavar="DATE", help="the first tested (default: the middle one)"
    )
    add_outcome_arguments(parser, saved="save the predictor that you would use tomorrow")


def run(args: argparse.Namespace) -> None:
    check_report_path(args.report)
    model = predictor_from(args)
    if are_fields(args, model):
        raise ValueError(NO_BACKTEST)
    cases, reading = read_cases(args, args.report, args.output, partial=model.takes_gaps)
    with show_progress() as progress:
        assessment = assess_past(model, cases, args.start, args.delay, args.step, progress)
    keep_reading(model, reading)
    show_outcome(args, model, assessment, ", backtest")
