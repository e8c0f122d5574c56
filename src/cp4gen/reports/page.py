"""The evaluation report: one HTML page that needs no other file and runs no script."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from cp4gen.core.summaries import Coverage, Summary
from cp4gen.core.text import display, from_logarithm
from cp4gen.files.atomic import PathLike, write_text
from cp4gen.files.strict_json import strict_json

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;
       max-width: 980px; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h1 { font-size: 1.6rem; margin-bottom: .2rem; } h2 { font-size: 1.1rem; margin: 0; }
p { margin: .3rem 0; } section p, dt { color: #556070; }
dl { display: flex; flex-wrap: wrap; gap: .8rem; margin: 1.2rem 0; }
dl div { flex: 1 1 auto; background: #f2f5f8; border-radius: 6px; padding: .6rem .9rem; }
dd { margin: 0; font-size: 1.35rem; font-weight: 600; }
.alert { border-left: 4px solid #D55E00; background: #fdf3ec; padding: .5rem .9rem; }
main { display: flex; flex-wrap: wrap; gap: 2rem; margin-top: 2rem; }
section { flex: 1 1 24rem; max-width: 100%; } section.wide { flex-basis: 100%; }
img { width: 100%; }
"""


def alerts(summary: Summary) -> list[str]:
    """Return what the user must know about an evaluation, if anything."""
    found, target, shift = [], 1 - summary.alpha, summary.shift
    if summary.coverage_high < target:
        found.append(f"Coverage is {summary.coverage:.1%}, below the {target:.1%} asked for.")
    if shift.shifted:
        remedy = "Calibrate on recent cases, or follow the drift with `online=True`."
        found.append(
            "The new scores no longer look like the calibration scores: they are "
            f"{shift.direction} (p = {shift.p_value:.1g}), so the guarantee may not hold. "
            + ("The running level makes up for it in the long run." if summary.online else remedy)
        )
    if summary.whole_space_share:
        found.append(f"{summary.whole_space_share:.1%} of the sets are the whole space.")
    return found


def write_report(
    path: PathLike,
    title: str,
    remarks: Sequence[str],
    warnings: Sequence[str],
    summary: Summary,
    volumes: np.ndarray,
    coordinates: Sequence[str],
    gallery: Figure,
) -> None:
    figures = {
        "coverage": f"{summary.coverage:.1%}",
        "95% interval": f"{100 * summary.coverage_low:.1f}-{summary.coverage_high:.1%}",
        "mean volume": display(from_logarithm(summary.volume, summary.log_volume)),
        "median volume": display(from_logarithm(summary.median_volume, summary.log_median_volume)),
        "pieces per set": f"{summary.complexity:.1f}",
        "empty sets": f"{summary.empty_share:.1%}",
    }
    page = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head>",
        f"<body><h1>{escape(title)}</h1>",
        *(f"<p>{escape(remark)}</p>" for remark in remarks),
        "<dl>",
        *(f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in figures.items()),
        "</dl>",
        *(f'<p class="alert">{escape(alert)}</p>' for alert in warnings),
        "<main>",
        *(_section(*parts) for parts in _charts(summary, volumes, coordinates)),
        _section(
            "Some of the sets",
            "From the least to the most uncertain ensemble. Above two dimensions a set is "
            "projected on pairs of coordinates, where a miss can look like a hit."
            if len(coordinates) > 1
            else "Each bar is one case's set.",
            gallery,
        ),
        "</main></body></html>\n",
    ]
    write_text(path, "\n".join(page))


def _charts(
    summary: Summary, volumes: np.ndarray, coordinates: Sequence[str]
) -> list[tuple[str, str, Figure]]:
    from cp4gen.reports.charts import coverage_chart, level_chart, rank_chart, volume_chart

    def by(rows: Sequence[Coverage], labels: Sequence[str], wide: bool = False) -> Figure:
        return coverage_chart(rows, labels, 1 - summary.alpha, wide)

    spreads = [f"up to\n{float(f'{part.to:.3g}'):g}" for part in summary.by_spread]
    starts = [str(strict_json(part.from_)) for part in summary.by_time]
    charts = [
        (
            "Coverage against level",
            "At fixed levels, new cases that are like the calibration cases stay in the band. "
            "Ties and small groups lift coverage above it.",
            level_chart(summary.by_level),
        ),
        (
            "Coverage by ensemble spread",
            "Fifths of the cases, with 95% intervals. The guarantee is on average: "
            "red marks a part that gets less than was asked for.",
            by(summary.by_spread, spreads),
        ),
        (
            "Coverage over time",
            "Successive periods, each named by its first date or case.",
            by(summary.by_time, starts),
        ),
        ("Volumes", "Empty sets and the whole space are left out.", volume_chart(volumes)),
    ]
    if summary.by_group:
        groups = by(summary.by_group, [each.group for each in summary.by_group], wide=True)
        charts.append(("Coverage by group", "With 95% intervals; the lowest 60 at most.", groups))
    explanation = (
        "Where the observation falls among the raw members. Flat is ideal; a slope or one tall "
        "end shows bias, and a U shape an ensemble that is too narrow."
    )
    ranks = rank_chart(summary.rank_histogram, coordinates)
    return [*charts, ("Rank histogram", explanation, ranks)]


def _section(heading: str, explanation: str, figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=150)
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    width = "wide" if figure.get_figwidth() > 6 else "half"
    return (
        f'<section class="{width}"><h2>{heading}</h2><p>{explanation}</p>'
        f'<img alt="{heading}" src="{source}"></section>'
    )
