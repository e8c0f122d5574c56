"""Prediction sets with a coverage guarantee, from ensembles and generative models."""

import argparse
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cp4gen import Predictor, __version__, load
from cp4gen.ablations import add_arguments as ablate_arguments
from cp4gen.ablations import run as ablate
from cp4gen.commands import classify
from cp4gen.commands.console import (
    note,
    print_json,
    print_table,
    run_command,
    show_progress,
)
from cp4gen.commands.reading import add_file_arguments, read_cases
from cp4gen.conformal.rank import check_alpha
from cp4gen.conformal.splits import split_cases
from cp4gen.core.cases import coordinate_names
from cp4gen.core.text import counted
from cp4gen.job_launcher import add_arguments as launch_arguments
from cp4gen.job_launcher import run as launch
from cp4gen.main import (
    METHOD_OPTIONS,
    add_alpha_argument,
    add_method_arguments,
    build_predictor,
    methods_for,
)
from cp4gen.main import add_arguments as run_arguments
from cp4gen.main import run as run_one
from cp4gen.metrics import Summary, compare, evaluate
from cp4gen.reports.gallery import METHOD_COLORS, gallery
from cp4gen.reports.page import alerts, write_report
from cp4gen.reports.writers import check_regions_path, table_rows, write_json, write_regions
from cp4gen.summarise_results import add_arguments as summarise_arguments
from cp4gen.summarise_results import measures_line
from cp4gen.summarise_results import run as summarise

_MOST_ROWS_SHOWN = 20


class Command(NamedTuple):
    summary: str
    add_arguments: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace], int | None]


def _saved_predictor_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="the file that calibrate wrote")
    parser.add_argument("--alpha", type=float, help="another level than the calibrated one")


def _saved_predictor(args: argparse.Namespace) -> Predictor:
    model = load(args.model)
    if not isinstance(model, Predictor):
        raise ValueError(f"{args.model} holds a generator, not a calibrated predictor")
    return model if args.alpha is None else model.set_params(alpha=check_alpha(args.alpha))


def _compare_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser)
    add_alpha_argument(parser)
    add = parser.add_argument
    add("--splits", type=int, default=5, help="how many (default 5)")
    add(
        "--split_by",
        metavar="NAME",
        help="time: test on later cases; a label: keep its cases together; or random "
        "(default: random, with the cases of one time together)",
    )
    add("--seed", type=int, default=0, help="of the splits and the tuning share")


def _compare(args: argparse.Namespace) -> None:
    cases, _ = read_cases(args)
    splits, how = split_cases(cases, args.split_by, args.splits, args.seed)
    methods = methods_for(cases)
    rows: list[Summary] = []
    with show_progress() as progress:
        for method in methods:
            progress("comparing methods", len(rows), len(methods))
            rows.append(compare(build_predictor(method, args.alpha, args.seed), cases, splits))
    if args.json:
        print_json({"alpha": args.alpha, "splits": how, "unmatched": cases.unmatched, "rows": rows})
        return
    table = [{"method": row["method"], **measures_line(row, "range")} for row in rows]
    print_table(table, f"alpha = {args.alpha:g}, {how}")
    print("\nWorst fifth: the lowest coverage among fifths of the cases, by ensemble spread.")


def _calibrate_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser)
    parser.add_argument("-o", "--output", required=True, help="where to save the predictor")
    add_alpha_argument(parser)
    add_method_arguments(parser)
    parser.add_argument("--seed", type=int, default=0, help="of the tuning share and K-means")


def _calibrate(args: argparse.Namespace) -> None:
    options = {name: getattr(args, name) for name in METHOD_OPTIONS}
    model = build_predictor(args.method, args.alpha, args.seed, **options)
    cases, reading = read_cases(args, args.output)
    calibration = model.calibrate(cases).calibration_
    model.calibration_ = replace(
        calibration, expected=replace(calibration.expected, reading=reading)
    )
    model.save(args.output)
    summary = {
        **{"method": model.name, "alpha": model.alpha, "k": model.k_},
        **{"threshold": model.threshold_, "coordinates": coordinate_names(cases)},
        **{"calibration_cases": len(calibration.scores), "tuning_cases": calibration.tuning_cases},
        **{"unmatched": cases.unmatched, "learned": calibration.learned},
    }
    if args.json:
        print_json(summary)
    else:
        tuned = f"tuned on {calibration.tuning_cases:,} cases and " * bool(calibration.tuning_cases)
        groups = f" in {len(calibration.by_group.sorted)} groups" * calibration.by_group.grouped
        print(
            f"{model.name} with K = {model.k_} for {100 * (1 - model.alpha):g}% coverage, "
            f"{tuned}calibrated on {len(calibration.scores):,} cases{groups}."
        )
        if calibration.learned:
            print(calibration.learned["summary"])
    note(f"saved {args.output}")


def _predict_arguments(parser: argparse.ArgumentParser) -> None:
    _saved_predictor_arguments(parser)
    add_file_arguments(parser, observations=False)
    parser.add_argument("-o", "--output", help="regions.json (ellipsoids) or regions.csv (bounds)")


def _predict(args: argparse.Namespace) -> None:
    if args.output:
        check_regions_path(args.output)
    model = _saved_predictor(args)
    cases, _ = read_cases(args, args.output, expected=model.calibration_.expected)
    regions = model.predict(cases, groups=cases.groups, member_axis=1 if args.member else None)
    about = {"method": model.name, "alpha": model.alpha}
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


def _evaluate_arguments(parser: argparse.ArgumentParser) -> None:
    _saved_predictor_arguments(parser)
    add_file_arguments(parser)
    add = parser.add_argument
    add("--report", metavar="HTML", help="write a page of charts")
    add("--online", action="store_true", help="follow drift, case by case in time order")
    add("-o", "--output", help="with --online: save the predictor at its running level")


def _evaluate(args: argparse.Namespace) -> None:
    if args.output and not args.online:
        raise ValueError("-o saves the predictor that --online updates; the page is --report")
    if args.report and Path(args.report).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"the report is a web page, so end its name in .html, not {args.report}")
    model = _saved_predictor(args)
    cases, _ = read_cases(args, args.report, args.output, expected=model.calibration_.expected)
    summary, cases, regions, volumes = evaluate(model, cases, online=args.online)
    title = f"{model.name} sets for {100 * (1 - model.alpha):g}% coverage"
    title += f"{', online' * args.online}: {len(cases):,} cases of {Path(args.files[0]).name}"
    title += f" and {len(args.files) - 1} more" * (len(args.files) > 1)
    if args.report:
        remarks = [*cases.notes, model.calibration_.learned.get("summary", "")]
        picture = gallery(regions, cases, "", METHOD_COLORS[model.name])
        names = coordinate_names(cases)
        write_report(args.report, title, remarks, summary, volumes, names, picture)
        note(f"saved {args.report}")
    if args.output:
        model.save(args.output)
        note(f"saved {args.output}")
    if args.json:
        print_json(summary)
    else:
        print_table([measures_line(summary)], title)
        if groups := summary.get("by_group"):
            print()
            print_table(
                [{"group": g["group"], "cases": g["cases"]} | measures_line(g) for g in groups]
            )
    for alert in alerts(summary):
        note(f"warning: {alert}")


COMMANDS: dict[str, Command] = {
    "compare": Command("Try every method on your past ensembles.", _compare_arguments, _compare),
    "calibrate": Command("Calibrate a method and save it.", _calibrate_arguments, _calibrate),
    "predict": Command("Make regions for new ensembles.", _predict_arguments, _predict),
    "evaluate": Command("Check a saved predictor on later cases.", _evaluate_arguments, _evaluate),
    "classify": Command(
        "Prediction sets from class probabilities; with no files, a demo.",
        classify.add_arguments,
        classify.run,
    ),
    "run": Command("Run one method on one dataset.", run_arguments, run_one),
    "summarise": Command("Tabulate a folder of results.", summarise_arguments, summarise),
    "ablate": Command("Vary K, the ensemble size or the fit.", ablate_arguments, ablate),
    "launch": Command("Run a grid of experiments, on Slurm or here.", launch_arguments, launch),
}


def _add_commands(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--version", action="version", version=f"cp4gen {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        command.add_arguments(
            commands.add_parser(name, help=command.summary, description=command.summary)
        )


def main(argv: Sequence[str] | None = None) -> int:
    def run(args: argparse.Namespace) -> int | None:
        return COMMANDS[args.command].run(args)

    return run_command(_add_commands, run, argv, "cp4gen", __doc__)


if __name__ == "__main__":
    sys.exit(main())
