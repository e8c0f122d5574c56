"""Figure 4: how many disjoint intervals the sets of PCP and CP4Gen have, on 1-d responses."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from cp4gen.commands.console import print_table, run_command, show_progress
from cp4gen.dataset import EnsembleData, dataset_name
from cp4gen.experiments.settings import Settings
from cp4gen.main import load_ensembles, run_experiment
from cp4gen.reports.gallery import METHOD_COLORS
from cp4gen.selected_configs import PROTOCOLS
from figures.paper_sets import add_figure_arguments, save_figure

# For each dataset and method, the number of intervals in every test case's set.
Counts = dict[str, dict[str, np.ndarray]]


def interval_counts(data: EnsembleData, settings: Settings) -> np.ndarray:
    if data.test.dimension != 1:
        raise ValueError(f"intervals need one response, and {data.name} has {data.test.dimension}")
    return run_experiment(settings, data).sets.interval_counts()


def draw(counts: Counts) -> Figure:
    columns = min(len(counts), 2 if len(counts) == 4 else 3)
    lines = -(-len(counts) // columns)
    figure = Figure(figsize=(3.7 * columns, 2.5 * lines + 0.4), layout="constrained")
    for position, (dataset, methods) in enumerate(counts.items(), start=1):
        ax = figure.add_subplot(lines, columns, position)
        for shift, (method, each) in zip((-0.2, 0.2), methods.items(), strict=True):
            values, cases = np.unique(each, return_counts=True)
            ax.bar(
                values + shift, cases / len(each), 0.4, color=METHOD_COLORS[method], label=method
            )
        ax.set_title(dataset, loc="left", fontweight="bold", parse_math=False)
        ax.set(xlabel="disjoint intervals", ylabel="test cases")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        ax.yaxis.set_major_formatter(PercentFormatter(1, 0))
        ax.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *ax.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    return figure


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--datasets", nargs="+", default=["s_curve", "25-Gaussians", "bike", "temperature"])
    add("--protocol", choices=PROTOCOLS, default="corrected")
    add("--seed", type=int, default=0)
    add("--n_epochs", type=int, help="passes over the training rows")
    add("--model_path", default="models", help="the cache of generators (default models)")
    add_figure_arguments(parser)


def run(args: argparse.Namespace) -> None:
    counts: Counts = {}
    with show_progress() as progress:
        for name in map(dataset_name, args.datasets):
            runs = [
                Settings(name, method, args.protocol, args.seed, n_epochs=args.n_epochs)
                for method in ("PCP", "CP4Gen")
            ]
            data, _ = load_ensembles(runs[0], args.data_path, args.model_path, progress=progress)
            counts[data.name] = {each.method: interval_counts(data, each) for each in runs}
    save_figure(draw(counts), "figure4_intervals", args)
    means = [
        {"dataset": name, **{method: float(each.mean()) for method, each in methods.items()}}
        for name, methods in counts.items()
    ]
    print_table(means, "Mean number of disjoint intervals")


if __name__ == "__main__":
    sys.exit(run_command(add_arguments, run, description=__doc__))
