"""Measures as the cells of a table for people to read."""

from cp4gen.core.summaries import Coverage, Measures
from cp4gen.core.text import from_logarithm
from cp4gen.files.tables import Cells


def measures_line(summary: Coverage, interval: str = "95% interval") -> Cells:
    """Return whichever measures a summary has."""
    line: Cells = {
        "coverage": f"{summary.coverage:.3f}",
        interval: f"{summary.coverage_low:.3f}-{summary.coverage_high:.3f}",
    }
    if (worst_fifth := getattr(summary, "worst_fifth", None)) is not None:
        line["worst fifth"] = f"{worst_fifth:.3f}"
    if isinstance(summary, Measures):
        line["volume"] = from_logarithm(summary.volume, summary.log_volume)
        line["median"] = from_logarithm(summary.median_volume, summary.log_median_volume)
        line["complexity"] = round(summary.complexity, 1)
        if summary.intervals is not None:
            line["intervals"] = round(summary.intervals, 1)
        line["empty"] = f"{summary.empty_share:.1%}"
    return line
