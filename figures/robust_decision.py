"""A robust decision on the two-city rain data: how much rain cover an insurer can sell.

A unit of cover pays its city's rain, counted from the dry level. The insurer sells as many units
as it can while the payout stays within its reserve for every outcome in the prediction set.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cp4gen import PCP, CP4Gen
from cp4gen.commands.console import print_table, run_command
from cp4gen.core.cases import Cases
from cp4gen.core.extras import require
from cp4gen.geometry.regions import Regions
from cp4gen.reports.gallery import METHOD_COLORS
from figures.paper_sets import add_figure_arguments, load_climate, save_figure

RESERVE = 100.0
SHOWN_CASE = 277  # the one in the paper's Figure 3
MIXES = np.linspace([0, 1], [1, 0], 201)  # how one unit of cover is split between the cities


class Plan(NamedTuple):
    """The cover (cases, 2) that a rule sells, and the sets behind it if it has any."""

    name: str
    cover: np.ndarray
    regions: Regions | None = None


def solve_case(region: Regions, dry: float) -> np.ndarray:
    """Maximise the cover sold, subject to (y - dry)'x <= RESERVE for every y in the region."""
    require("cvxpy", "cvxpy")
    import cvxpy as cp

    x = cp.Variable(2, nonneg=True)
    constraints = region.robust_constraints(x, RESERVE + dry * cp.sum(x))
    cp.Problem(cp.Maximize(cp.sum(x)), constraints).solve()
    return np.asarray(x.value)


def worst_rain(regions: Regions) -> np.ndarray:
    """The largest y'mix in each set, (cases, mixes)."""
    return np.stack([regions.maximize(mix)[0] for mix in MIXES], axis=1)


def best_cover(payouts: np.ndarray) -> np.ndarray:
    """The same problem for all cases at once: the cheapest mix, scaled up to the reserve.

    An empty set has a payout of -inf, and so sells nothing.
    """
    return RESERVE * MIXES[payouts.argmin(axis=1)] / payouts.min(axis=1, keepdims=True)


def make_plans(calibration: Cases, test: Cases, dry: float) -> list[Plan]:
    rain = test.ensembles @ MIXES.T - dry
    plans = [
        Plan("ensemble mean", best_cover(rain.mean(axis=1))),
        Plan("wettest member", best_cover(rain.max(axis=1))),
    ]
    for model in (PCP(), CP4Gen(k=1)):
        regions = model.calibrate(calibration).predict(test)
        plans.append(Plan(model.name, best_cover(worst_rain(regions) - dry), regions))
    return plans


def outcome(plan: Plan, test: Cases, dry: float) -> dict[str, object]:
    payouts = ((test.observed - dry) * plan.cover).sum(axis=1)
    return {
        "planning for": plan.name,
        "within reserve": round(float(np.mean(payouts <= RESERVE)), 3),
        "mean cover sold": round(float(plan.cover.sum(axis=1).mean()), 1),
    }


def draw(plans: Sequence[Plan], case: Cases, dry: float) -> Figure:
    figure = Figure(figsize=(7.6, 4.4), layout="constrained")
    outcomes, decisions = figure.subplots(1, 2)
    for plan in plans:
        if plan.regions is not None:
            _draw_method(outcomes, decisions, plan.name, plan.regions[SHOWN_CASE], dry)
    outcomes.plot(*case.ensembles[0].T, ".", color="0.25", markersize=4, label="members")
    outcomes.plot(*case.observed[0], "k*", markersize=10, label="observation")
    outcomes.plot([], [], "--", color="0.4", linewidth=1, label="payout = reserve")
    low, high = min(outcomes.dataLim.min) - 0.2, max(outcomes.dataLim.max) + 0.4
    outcomes.set(xlim=(low, high), ylim=(low, high), xlabel="Rain, Key West", ylabel="Rain, Miami")
    high = 1.08 * max(decisions.dataLim.max)
    decisions.set(xlim=(0, high), ylim=(0, high), xlabel="Cover, Key West", ylabel="Cover, Miami")
    for ax, title in ((outcomes, "Rain to plan for"), (decisions, "Cover that is safe to sell")):
        ax.set_title(title, loc="left", fontweight="bold")
        ax.set_aspect("equal")
    decisions.legend(title="Most cover", frameon=False, alignment="left")
    entries = outcomes.get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=5, frameon=False, columnspacing=1.2)
    return figure


def _draw_method(outcomes: Axes, decisions: Axes, name: str, region: Regions, dry: float) -> None:
    color, cover = METHOD_COLORS[name], solve_case(region, dry)
    region.plot(outcomes, color=color, label=name)
    touch = region.maximize(cover)[1][0]
    along = np.array([cover[1], -cover[0]]) / cover.sum()
    outcomes.axline(touch, touch + 1e-3 * along, color=color, linestyle="--", linewidth=1)
    frontier = RESERVE * MIXES / (worst_rain(region)[0, :, None] - dry)
    decisions.fill(*np.vstack([[0, 0], frontier]).T, color=color, alpha=0.22, linewidth=0)
    decisions.plot(*frontier.T, color=color, linewidth=1)
    decisions.plot(*cover, "o", color=color, label=f"{name}: {cover.sum():.1f} units")


def run(args: argparse.Namespace) -> None:
    data = load_climate("precip_2n", args.data_path)
    dry = float(data.calibration.ensembles.min())
    plans = make_plans(data.calibration, data.test, dry)
    rows = [outcome(plan, data.test, dry) for plan in plans]
    print_table(rows, f"Rain cover with a reserve of {RESERVE:g}, {len(data.test):,} test cases")
    save_figure(draw(plans, data.test[SHOWN_CASE : SHOWN_CASE + 1], dry), "robust_decision", args)


if __name__ == "__main__":
    sys.exit(run_command(add_figure_arguments, run, None, "robust_decision.py", __doc__))
