"""Replay the past as a forecaster would have lived it: calibrate, issue sets, and track."""

import argparse

from cp4gen.assessment.evaluation import assess_past
from cp4gen.commands.calibrate import add_predictor_arguments
from cp4gen.commands.console import show_progress
from cp4gen.commands.evaluate import add_outcome_arguments, check_report_path, show_outcome
from cp4gen.commands.methods import predictor_from
from cp4gen.commands.reading import add_file_arguments, read_cases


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
    with read_cases(args, model) as cases, show_progress() as progress:
        assessment = assess_past(
            model, model.cases(cases), args.start, args.delay, args.step, progress
        )
    show_outcome(args, model, assessment, ", backtest")
