"""Figure 3 of the paper: one case's PCP and CP4Gen sets, on Precip-2 and Precip-2-N."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from matplotlib.figure import Figure

from cp4gen.commands.console import print_table, run_command
from cp4gen.core.cases import Cases
from cp4gen.files.atomic import PathLike
from cp4gen.geometry.regions import Regions
from cp4gen.reports.gallery import METHOD_COLORS, draw_case
from figures.paper_sets import (
    TITLES,
    add_figure_arguments,
    load_climate,
    paper_regions,
    save_figure,
)

# The test cases that the paper shows, and what their coordinates are.
SHOWN = {
    "precip_2": (121, "Northern hemisphere mean", "Southern hemisphere mean"),
    "precip_2n": (277, "Key West", "Miami"),
}


class Study(NamedTuple):
    dataset: str
    case: Cases
    sets: dict[str, Regions]


def case_study(dataset: str, data_path: PathLike | None = None) -> Study:
    data, index = load_climate(dataset, data_path), SHOWN[dataset][0]
    sets = {method: paper_regions(data, method)[index] for method in ("PCP", "CP4Gen")}
    return Study(dataset, data.test[index : index + 1], sets)


def draw(studies: Sequence[Study]) -> Figure:
    figure = Figure(figsize=(7.2, 3.4 * len(studies) + 0.3), layout="constrained")
    grid = figure.subplots(len(studies), 2, sharex="row", sharey="row", squeeze=False)
    for study, axes in zip(studies, grid, strict=True):
        for (method, region), ax in zip(study.sets.items(), axes, strict=True):
            draw_case(ax, region, study.case, METHOD_COLORS[method])
            pieces = int(region.complexity[0])
            shape = f"{pieces} discs" if method == "PCP" else f"{pieces} ellipse"
            ax.set_title(f"{TITLES[study.dataset]}: {method}", loc="left", fontweight="bold")
            area = f"area {region.volume()[0]:.4f}, {shape}"
            ax.text(0.03, 0.97, area, transform=ax.transAxes, va="top")
            ax.set_xlabel(SHOWN[study.dataset][1])
            ax.set_box_aspect(1)
            ax.locator_params(nbins=4)
        axes[0].set_ylabel(SHOWN[study.dataset][2])
        # One square window for both panels, so that discs are round and areas compare.
        x, y = axes[0].get_xlim(), axes[0].get_ylim()
        half = 0.56 * max(x[1] - x[0], y[1] - y[0])
        axes[0].set_xlim(sum(x) / 2 - half, sum(x) / 2 + half)
        axes[0].set_ylim(sum(y) / 2 - 0.92 * half, sum(y) / 2 + 1.08 * half)
    handles, labels = grid[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=2, frameon=False)
    return figure


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--combined", action="store_true", help="one figure, not one per dataset")
    add_figure_arguments(parser)


def run(args: argparse.Namespace) -> None:
    studies = [case_study(dataset, args.data_path) for dataset in SHOWN]
    if args.combined:
        save_figure(draw(studies), "figure3_climate_case_study", args)
    else:
        for study in studies:
            save_figure(draw([study]), f"figure3_{study.dataset}", args)
    print_table(
        [
            {"dataset": TITLES[study.dataset], "test case": SHOWN[study.dataset][0]}
            | {f"{name} area": f"{sets.volume()[0]:#.5g}" for name, sets in study.sets.items()}
            for study in studies
        ]
    )


if __name__ == "__main__":
    sys.exit(run_command(add_arguments, run, description=__doc__))
