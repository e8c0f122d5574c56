"""Collect results, select K in each sweep, and tabulate them with means over seeds."""

import argparse
import itertools
import json
import math
import statistics
import sys
import warnings
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from cp4gen import METHODS
from cp4gen.commands.console import note, one_of, print_json, print_table, run_command
from cp4gen.core.text import display, from_logarithm
from cp4gen.dataset import DATASETS, kind_of
from cp4gen.experiments.results import Record, read_results
from cp4gen.files.atomic import refuse_overwriting, write_text
from cp4gen.files.tables import format_table

_MEASURES = ("coverage", "volume", "median_volume", "complexity", "intervals", "worst_fifth")
_CELL = ("dataset", "method", "seed")
_SUFFIXES = {".csv": "csv", ".md": "markdown", ".tex": "latex"}
_MOST_MISSING_NAMED = 30


def select_row(rows: Sequence[Record], split: str) -> int:
    """Return the first row of a sweep with the smallest mean volume on that split."""
    return min(range(len(rows)), key=lambda row: rows[row][split]["log_volume"])


def selected_summary(record: Record, split: str | None = None) -> Record:
    """Return a run's selected row, flat, with its test figures; by default as its protocol says."""
    rows, settings = record["rows"], record["settings"]
    if len(rows) > 1 and split and split not in rows[0]:
        warnings.warn(f"runs with no {split} split keep their own selection", stacklevel=2)
    if len(rows) == 1 or split not in rows[0]:
        split = record["select_on"]
    selected = select_row(rows, split) if split else 0
    row = rows[selected]
    summary = {
        **{name: settings[name] for name in ("dataset", "method", "protocol", "seed", "alpha")},
        **{name: row[name] for name in ("k", "keep", "threshold") if name in row},
        "selected_on": split,
        **row["test"],
    }
    if selected == record["selected"]:
        summary["worst_fifth"] = record["conditional"]["worst_fifth"]
    return summary


def measures_line(summary: Record, interval: str = "95% interval") -> Record:
    """Return whichever measures a summary has, as the cells of a table."""
    line: Record = {
        "coverage": f"{summary['coverage']:.3f}",
        interval: f"{summary['coverage_low']:.3f}-{summary['coverage_high']:.3f}",
    }
    if "worst_fifth" in summary:
        line["worst fifth"] = f"{summary['worst_fifth']:.3f}"
    if "volume" in summary:
        line["volume"] = from_logarithm(summary["volume"], summary["log_volume"])
        line["median"] = from_logarithm(summary["median_volume"], summary["log_median_volume"])
        line |= {
            name: round(summary[name], 1) for name in ("complexity", "intervals") if name in summary
        }
        line["empty"] = f"{summary['empty_share']:.1%}"
    return line


def sweep_table(record: Record, beside: Sequence[Record] = ()) -> list[Record]:
    """Return every row of one run, and the selected row of others, for people to read."""
    shown = [(record, row) for row in range(len(record["rows"]))]
    shown += [(other, other["selected"]) for other in beside]
    table = []
    for run, index in shown:
        row = run["rows"][index]
        line = {name: run["settings"][name] for name in ("method", "protocol")}
        line |= {"keep": row["keep"]} if "keep" in row else {"K": row["k"]}
        line |= measures_line(row["test"])
        if any(each["select_on"] for each in (record, *beside)):
            is_choice = run["select_on"] and index == run["selected"]
            line["selected"] = f"on {run['select_on']}" if is_choice else ""
        table.append(line)
    return table


def remarks(record: Record, beside: Sequence[Record]) -> list[str]:
    """Return what a run's table does not show."""
    lines = []
    if "summary" in record["learned"]:
        lines.append(record["learned"]["summary"])
    fifths = " ".join(f"{fifth['coverage']:.2f}" for fifth in record["conditional"]["by_spread"])
    lines.append(f"Coverage by fifth of ensemble spread, narrowest first: {fifths}")
    if by_case := record["conditional"].get("by_case"):
        lines.append(
            f"Coverage case by case, on {by_case['draws']} true draws each: "
            f"mean {by_case['mean']:.3f}, standard deviation {by_case['sd']:.3f}"
            + " (the draws drift away from the observation)"
            * (kind_of(record["settings"]["dataset"]) == "climate")
        )
    if (
        record["rows"][record["selected"]]["test"]["coverage_high"]
        < 1 - record["settings"]["alpha"]
    ):
        lines.append("Coverage is short: the test cases may not be like the calibration cases.")
    if any(each["settings"]["protocol"] == "paper" for each in (record, *beside)):
        lines.append("The paper protocol is for reproduction; its sets are outside the guarantee.")
    return lines


def summarise_tree(records: Sequence[Record], split: str | None = None) -> list[Record]:
    """Return a row for each dataset, method and settings: means over seeds, and their errors."""
    groups: dict[str, dict[int, Record]] = defaultdict(dict)
    for record in sorted(records, key=lambda record: _table_order(record["settings"])):
        key = _key(record["settings"], without=["seed"]) + record["data_fingerprint"]
        groups[key][record["settings"]["seed"]] = record  # A copy of a run counts once.
    firsts = [next(iter(runs.values())) for runs in groups.values()]
    telling = _telling_settings(firsts)
    table = []
    for first, runs in zip(firsts, groups.values(), strict=True):
        summaries = [selected_summary(run, split) for run in runs.values()]
        described = {**first["settings"], "data_fingerprint": first["data_fingerprint"]}
        row = {name: _cell(described[name]) for name in ("dataset", "method", "protocol", *telling)}
        ks = [summary["k"] for summary in summaries]
        row |= {"seeds": len(runs), "k": ks[0] if len(set(ks)) == 1 else "; ".join(map(str, ks))}
        row["selected_on"] = summaries[0]["selected_on"]
        for name in _MEASURES:
            if all(name in summary for summary in summaries):
                row[name], row[f"{name}_se"] = _mean_and_error([s[name] for s in summaries])
        table.append(row)
    return table


def missing_cells(records: Sequence[Record], planned: Sequence[Record]) -> list[str]:
    """Name the runs that were planned or, with no plan, that would complete the table."""
    done = [record["settings"] for record in records]
    expected = list(planned)
    if not planned:
        no_confidence = {r["settings"]["dataset"] for r in records if not r["has_confidence"]}
        tables = defaultdict(list)
        for settings in done:
            tables[_key(settings, without=_CELL)].append(settings)
        for runs in tables.values():
            for cell in itertools.product(*({run[name] for run in runs} for name in _CELL)):
                if cell[1] != "HD-PCP" or cell[0] not in no_confidence:
                    expected.append(runs[0] | dict(zip(_CELL, cell, strict=True)))
    done_keys = {_key(settings) for settings in done}
    absent = {_key(run): run for run in expected if _key(run) not in done_keys}
    return [
        "{dataset}, {method}, seed {seed} ({protocol}, {n_ens} members)".format(**run)
        for run in sorted(absent.values(), key=_table_order)
    ]


def _key(settings: Record, without: Collection[str] = ()) -> str:
    kept = {name: value for name, value in settings.items() if name not in without}
    return json.dumps(kept, sort_keys=True)


def _table_order(settings: Record) -> tuple[Any, ...]:
    datasets, dataset = list(DATASETS), settings["dataset"]
    position = datasets.index(dataset) if dataset in datasets else len(datasets)
    method = list(METHODS).index(settings["method"])
    return position, dataset, settings["protocol"], settings["n_ens"], method, settings["seed"]


def _telling_settings(records: Sequence[Record]) -> list[str]:
    """Return the settings that need a column, because they tell rows of one protocol apart."""
    values: dict[tuple[str, str], set[str]] = defaultdict(set)
    fingerprints = defaultdict(set)
    for record in records:
        settings = record["settings"]
        fingerprints[_key(settings, without=["seed"])].add(record["data_fingerprint"])
        for name, value in settings.items():
            if name not in (*_CELL, "protocol", "k", "keep"):
                values[name, settings["protocol"]].add(json.dumps(value))
    telling = list(dict.fromkeys(name for (name, _), seen in values.items() if len(seen) > 1))
    return telling + ["data_fingerprint"] * any(len(seen) > 1 for seen in fingerprints.values())


def _cell(value: Any) -> Any:
    return " ".join(value) if isinstance(value, list) else value


def _mean_and_error(values: Sequence[float]) -> tuple[float, float | None]:
    mean = statistics.fmean(values)
    if len(values) < 2 or not math.isfinite(mean):
        return mean, None
    return mean, statistics.stdev(values) / math.sqrt(len(values))


def readable(table: Sequence[Record]) -> list[Record]:
    """Join each measure to its standard error, as `mean ± error`."""
    measures = [name for name in _MEASURES if any(name in row for row in table)]
    lines = []
    for row in table:
        line = {name: row[name] for name in row if name.removesuffix("_se") not in _MEASURES}
        for name in measures:
            mean, error = row.get(name), row.get(f"{name}_se")
            if name in ("coverage", "worst_fifth") and mean is not None:
                line[name] = f"{mean:.3f}" + (f" ± {error:.3f}" if error is not None else "")
            else:
                line[name] = display(mean) + (
                    f" ± {display(float(f'{error:.2g}'))}" if error else ""
                )
        lines.append({"K" if name == "k" else name.replace("_", " "): line[name] for name in line})
    return lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--results_path", default="output", help="a folder of results, or a tree (default output)")
    add(
        "--select_on_split",
        **one_of(["tune", "calib", "test"]),
        help="where K has the smallest volume (default: as each run's protocol says)",
    )
    add("--format", **one_of(["table", *_SUFFIXES.values()]), help="default: table, or by suffix")
    add("-o", "--output", type=Path, help="write the table to this .csv, .md or .tex file")
    add("--json", action="store_true", help="print the rows and the missing runs as JSON")


def run(args: argparse.Namespace) -> None:
    style = args.format or (_SUFFIXES.get(args.output.suffix.lower()) if args.output else "table")
    if args.output and style in (None, "table"):
        raise ValueError(f"give --format csv, markdown or latex to write {args.output}")
    records, planned = read_results(args.results_path)
    if not records:
        raise ValueError(f"there are no results under {args.results_path}")
    refuse_overwriting([args.output], [record["path"] for record in records])
    table, missing = summarise_tree(records, args.select_on_split), missing_cells(records, planned)
    if style != "table":
        text = format_table(table if style == "csv" else readable(table), str(style))
    if args.output:
        write_text(args.output, text)
        note(f"saved {args.output}")
    if args.json:
        print_json({"rows": table, "missing": missing})
    elif style == "table":
        print_table(readable(table))
    elif not args.output:
        print(text, end="")
    for split in sorted({row["selected_on"] for row in table} & {"calib", "test"}):
        note(f"K selected on {split} is outside the guarantee, which needs K fixed beforehand.")
    for cell in missing[:_MOST_MISSING_NAMED]:
        note(f"missing: {cell}")
    if len(missing) > _MOST_MISSING_NAMED:
        note(f"missing: {len(missing) - _MOST_MISSING_NAMED} more, which --json lists")


if __name__ == "__main__":
    sys.exit(run_command(add_arguments, run, description=__doc__))
